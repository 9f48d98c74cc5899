BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE "bests" (
	workload_key TEXT NOT NULL, 
	device_id TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	options JSON NOT NULL, 
	seconds DOUBLE NOT NULL, 
	updated DOUBLE NOT NULL, 
	default_seconds DOUBLE, 
	space_version INTEGER NOT NULL, 
	compiler_version TEXT NOT NULL, 
	toolchain_version TEXT NOT NULL, 
	kernel_id TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	scale DOUBLE NOT NULL, 
	CONSTRAINT pk_bests PRIMARY KEY (workload_key, device_id), 
	CONSTRAINT fk_bests_workload_key FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	CONSTRAINT fk_bests_device_id FOREIGN KEY(device_id) REFERENCES devices (id), 
	CONSTRAINT fk_bests_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803','373cdff0bb61d22c','{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}',0.5,1.79820830054808068277e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',1.45849625007211560756e+01);
INSERT INTO "bests" VALUES('7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803','1625603b803e341a','{"s0.rows": 8}',0.25,1.79820830055615282056e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',1.65849625007211542992e+01);
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb','6d6a1f75ce9e0d30','{"s0.rows": 1}',0.125,1.79820830056415724754e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','sm_90',1.45849625007211560756e+01);
INSERT INTO "bests" VALUES('d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803','595794a6cc4904bf','{"s0.unroll": 2}',0.3,1.79820830058013749128e+09,1.0,1,'0.1.0','cc 1.0','k1-f854cfa0435253abe57ddc63','avx2',6.58496250072115607565e+00);
CREATE TABLE devices (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (id)
);
INSERT INTO "devices" VALUES('cpu-avx2-4t-7309e803','cpu','Some CPU','avx2',4);
INSERT INTO "devices" VALUES('cuda-sm_90-132t-04f3b1fb','cuda','Some GPU','sm_90',132);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	workload_key TEXT NOT NULL, 
	device_id TEXT NOT NULL, 
	open_key TEXT, 
	state TEXT NOT NULL, 
	strategy TEXT NOT NULL, 
	seed BIGINT NOT NULL, 
	pin JSON NOT NULL, 
	cancel_requested BOOLEAN NOT NULL, 
	kept BOOLEAN NOT NULL, 
	lost_leases INTEGER NOT NULL, 
	trials INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	budget_trials BIGINT, 
	space_version INTEGER, 
	best_trial INTEGER, 
	budget_seconds DOUBLE, 
	lease_expires DOUBLE, 
	best_seconds DOUBLE, 
	default_seconds DOUBLE, 
	started DOUBLE, 
	finished DOUBLE, 
	lease_token TEXT, 
	compiler_version TEXT, 
	toolchain_version TEXT, 
	phase TEXT, 
	stop TEXT, 
	reason TEXT, 
	error TEXT, 
	CONSTRAINT pk_jobs PRIMARY KEY (number), 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT fk_jobs_workload_key FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	CONSTRAINT fk_jobs_device_id FOREIGN KEY(device_id) REFERENCES devices (id), 
	CONSTRAINT uq_jobs_open_key UNIQUE (open_key)
);
INSERT INTO "jobs" VALUES(1,'564fbc7f05775db1','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.7982083004363102913e+09,4,1,1,NULL,NULL,0.75,1.0,1.79820830044464850423e+09,1.79820830053775811193e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(2,'373cdff0bb61d22c','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.7982083005421960354e+09,4,1,1,NULL,NULL,0.5,1.0,1.79820830054358077052e+09,1.79820830054851293561e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(3,'1625603b803e341a','7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79820830055104398728e+09,4,1,1,NULL,NULL,0.25,1.0,1.79820830055225348471e+09,1798208300.55653,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(4,'6d6a1f75ce9e0d30','53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79820830055886197087e+09,4,1,1,NULL,NULL,0.125,1.0,1.79820830056004381182e+09,1.79820830056457829472e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(5,'f28d86d45755c894','ab02f25c270fe349741c1dff7178d5c6','cpu-avx2-4t-7309e803',NULL,'failed','genetic',0,'{}',0,0,0,1,0,1.79820830056737279893e+09,4,1,0,NULL,NULL,1.0,1.0,1.79820830056861066812e+09,1.79820830058109688755e+09,NULL,'0.1.0','cc 1.0',NULL,NULL,NULL,'The compiler is missing.');
INSERT INTO "jobs" VALUES(6,'f733dc5a7469a328','6200bfe9df77ee2d2578f0f1e99f5dc6','cpu-avx2-4t-7309e803',NULL,'cancelled','genetic',0,'{}',0,0,0,0,0,1.79820830057213854784e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1.7982083005824232102e+09,NULL,NULL,NULL,NULL,'cancelled','The job was cancelled.',NULL);
INSERT INTO "jobs" VALUES(7,'595794a6cc4904bf','d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803',NULL,'done','random',-9223372036854775808,'{"s0.unroll": 2}',0,1,0,3,1,1.79820830057463788981e+09,NULL,1,2,2.5,NULL,0.3,1.0,1.79820830057557964325e+09,1.79820830058049392695e+09,NULL,'0.1.0','cc 1.0',NULL,'seconds','Spent.',NULL);
INSERT INTO "jobs" VALUES(8,'f6752e2133a862f3','479b521f8e79b487b9a93d34c4b235b3','cpu-avx2-4t-7309e803','64df0c80e97ce9d2dfb86106b78ca1cc','running','genetic',0,'{}',0,0,0,2,0,1.79820830058572769163e+09,4,1,1,NULL,1.79820831058710932726e+09,0.9,1.0,1.79820830058710932732e+09,NULL,'e69d7ded772eabd70013ee51949d0c84','0.1.0','cc 1.0','preparing',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(9,'349f39c84711a365','23649f0864d6921ad5bac59f29d36dbc','cpu-avx2-4t-7309e803','b0c36399310b9c36b4d0dddb0145355c','queued','genetic',0,'{}',0,0,0,0,0,1.79820830059158778195e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE kernels (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	source TEXT NOT NULL, 
	program TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (number), 
	CONSTRAINT uq_kernels_id UNIQUE (id)
);
INSERT INTO "kernels" VALUES(1,'k1-042b01ab5525900cbb118622','tmm','def tmm(float(M, K) A, float(N, K) B) -> (C) {
    C(m, n) +=! A(m, k) * B(n, k)
}
','def f(float32(N0, N1) X0, float32(N2, N1) X1) -> (Y0) {
    Y0(i0, i1) +=! X0(i0, i2) * X1(i1, i2)
}
',1798208300.42987);
INSERT INTO "kernels" VALUES(2,'k1-f854cfa0435253abe57ddc63','every','def every(float(R, C) X, int step) -> (Y) {
    Y(r, c) = X(step * r, c)  # größer, 大
}','def f(float32(N0, N1) X0, int32 X1) -> (Y0) {
    Y0(i0, i1) = X0(X1 * i0, i1)
}
',1.79820830057346510888e+09);
CREATE TABLE peaks (
	device_id TEXT NOT NULL, 
	operations_per_second DOUBLE NOT NULL, 
	bandwidths JSON NOT NULL, 
	measured DOUBLE NOT NULL, 
	CONSTRAINT pk_peaks PRIMARY KEY (device_id), 
	CONSTRAINT fk_peaks_device_id FOREIGN KEY(device_id) REFERENCES devices (id)
);
CREATE TABLE trials (
	job_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	options JSON NOT NULL, 
	status TEXT NOT NULL, 
	message TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	started DOUBLE NOT NULL, 
	finished DOUBLE NOT NULL, 
	seconds DOUBLE, 
	predicted_seconds DOUBLE, worker TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job_id, number), 
	CONSTRAINT fk_trials_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "trials" VALUES('564fbc7f05775db1',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('564fbc7f05775db1',1,0,'{"s0.rows": 2}','ok','','',1.0,2.0,0.75,NULL,'');
INSERT INTO "trials" VALUES('373cdff0bb61d22c',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('373cdff0bb61d22c',1,0,'{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}','ok','','',1.0,2.0,0.5,NULL,'');
INSERT INTO "trials" VALUES('1625603b803e341a',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('1625603b803e341a',1,0,'{"s0.rows": 8}','ok','','',1.0,2.0,0.25,NULL,'');
INSERT INTO "trials" VALUES('6d6a1f75ce9e0d30',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('6d6a1f75ce9e0d30',1,0,'{"s0.rows": 1}','ok','','',1.0,2.0,0.125,NULL,'');
INSERT INTO "trials" VALUES('f28d86d45755c894',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('595794a6cc4904bf',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('595794a6cc4904bf',1,0,'{"tile": 1}','crashed','signal 11','',1.0,2.0,NULL,NULL,'');
INSERT INTO "trials" VALUES('595794a6cc4904bf',2,1,'{"s0.unroll": 2}','ok','','',1.0,2.0,0.3,NULL,'');
INSERT INTO "trials" VALUES('f6752e2133a862f3',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'');
INSERT INTO "trials" VALUES('f6752e2133a862f3',1,0,'{"tile": 1}','ok','','',1.0,2.0,0.9,NULL,'');
CREATE TABLE workers (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	device_id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	hardware TEXT NOT NULL, 
	cores INTEGER NOT NULL, 
	compiler_version TEXT NOT NULL, 
	toolchain_version TEXT NOT NULL, 
	job_id TEXT, 
	started DOUBLE NOT NULL, 
	seen DOUBLE NOT NULL, 
	stopped BOOLEAN NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (number), 
	CONSTRAINT uq_workers_id UNIQUE (id), 
	CONSTRAINT fk_workers_device_id FOREIGN KEY(device_id) REFERENCES devices (id)
);
CREATE TABLE workloads (
	"key" TEXT NOT NULL, 
	kernel_id TEXT NOT NULL, 
	shapes JSON NOT NULL, 
	constants JSON NOT NULL, 
	layouts JSON NOT NULL, 
	scale DOUBLE NOT NULL, 
	CONSTRAINT pk_workloads PRIMARY KEY ("key"), 
	CONSTRAINT fk_workloads_kernel_id FOREIGN KEY(kernel_id) REFERENCES kernels (id)
);
INSERT INTO "workloads" VALUES('53cdc7d784164f09a3155e3b43f5f80d','k1-042b01ab5525900cbb118622','[[16, 8], [24, 8]]','[]','[]',1.45849625007211560756e+01);
INSERT INTO "workloads" VALUES('7befccee8df0e32c2e160dc838c7de5e','k1-042b01ab5525900cbb118622','[[64, 8], [24, 8]]','[]','[]',1.65849625007211542992e+01);
INSERT INTO "workloads" VALUES('ab02f25c270fe349741c1dff7178d5c6','k1-042b01ab5525900cbb118622','[[3, 8], [24, 8]]','[]','[]',1.21699250014423121513e+01);
INSERT INTO "workloads" VALUES('6200bfe9df77ee2d2578f0f1e99f5dc6','k1-042b01ab5525900cbb118622','[[4, 8], [24, 8]]','[]','[]',1.25849625007211560754e+01);
INSERT INTO "workloads" VALUES('d130a788e9892d1f0dc2169dee429061','k1-f854cfa0435253abe57ddc63','[[8, 6]]','[2]','[[1, 0]]',6.58496250072115607565e+00);
INSERT INTO "workloads" VALUES('479b521f8e79b487b9a93d34c4b235b3','k1-042b01ab5525900cbb118622','[[5, 8], [24, 8]]','[]','[]',1.29068905956085178132e+01);
INSERT INTO "workloads" VALUES('23649f0864d6921ad5bac59f29d36dbc','k1-042b01ab5525900cbb118622','[[6, 8], [24, 8]]','[]','[]',1.31699250014423121515e+01);
CREATE INDEX ix_workloads_scale ON workloads (kernel_id, scale);
CREATE INDEX ix_jobs_state ON jobs (state, number);
CREATE INDEX ix_jobs_workload ON jobs (workload_key, device_id);
CREATE INDEX ix_bests_nearest ON bests (kernel_id, isa, scale);
CREATE INDEX ix_bests_job ON bests (job_id);
COMMIT;
