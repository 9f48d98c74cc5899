BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE bests (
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
	CONSTRAINT pk_bests PRIMARY KEY (workload_key, device_id), 
	CONSTRAINT fk_bests_workload_key FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	CONSTRAINT fk_bests_device_id FOREIGN KEY(device_id) REFERENCES devices (id), 
	CONSTRAINT fk_bests_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803','2a40d894b8da3e5d','{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}',0.5,1.7982077672001869678e+09,1.0,1,'0.1.0','cc 1.0');
INSERT INTO "bests" VALUES('7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803','087ab42d8691452a','{"s0.rows": 8}',0.25,1.79820776720730924605e+09,1.0,1,'0.1.0','cc 1.0');
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb','ccb3c3a7c82762d8','{"s0.rows": 1}',0.125,1.79820776721427583698e+09,1.0,1,'0.1.0','cc 1.0');
INSERT INTO "bests" VALUES('d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803','d29d9fe49a57fd9f','{"s0.unroll": 2}',0.3,1.79820776724438476557e+09,1.0,1,'0.1.0','cc 1.0');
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
INSERT INTO "jobs" VALUES(1,'82fae11ae7843734','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79820776717008829121e+09,4,1,1,NULL,NULL,0.75,1.0,1.79820776718152761453e+09,1.79820776719196414941e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(2,'2a40d894b8da3e5d','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.7982077671949574947e+09,4,1,1,NULL,NULL,0.5,1.0,1.79820776719615030292e+09,1.79820776720050787928e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(3,'087ab42d8691452a','7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79820776720282196996e+09,4,1,1,NULL,NULL,0.25,1.0,1.79820776720395803446e+09,1.79820776720766210563e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(4,'ccb3c3a7c82762d8','53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79820776720975327497e+09,4,1,1,NULL,NULL,0.125,1.0,1.79820776721076393128e+09,1.79820776721458172793e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL);
INSERT INTO "jobs" VALUES(5,'bae809d13e3047d7','ab02f25c270fe349741c1dff7178d5c6','cpu-avx2-4t-7309e803',NULL,'failed','genetic',0,'{}',0,0,0,1,0,1.79820776722763776781e+09,4,1,0,NULL,NULL,1.0,1.0,1.79820776722887134546e+09,1.79820776724847316736e+09,NULL,'0.1.0','cc 1.0',NULL,NULL,NULL,'The compiler is missing.');
INSERT INTO "jobs" VALUES(6,'8dad1fdafe59de1c','6200bfe9df77ee2d2578f0f1e99f5dc6','cpu-avx2-4t-7309e803',NULL,'cancelled','genetic',0,'{}',0,0,0,0,0,1.79820776723176145549e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1.79820776724981856351e+09,NULL,NULL,NULL,NULL,'cancelled','The job was cancelled.',NULL);
INSERT INTO "jobs" VALUES(7,'d29d9fe49a57fd9f','d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803',NULL,'done','random',-9223372036854775808,'{"s0.unroll": 2}',0,1,0,3,1,1.79820776723345279691e+09,NULL,1,2,2.5,NULL,0.3,1.0,1.79820776723408246042e+09,1.79820776724466943738e+09,NULL,'0.1.0','cc 1.0',NULL,'seconds','Spent.',NULL);
INSERT INTO "jobs" VALUES(8,'40f75ad93b1609a9','479b521f8e79b487b9a93d34c4b235b3','cpu-avx2-4t-7309e803','64df0c80e97ce9d2dfb86106b78ca1cc','running','genetic',0,'{}',0,0,0,2,0,1.7982077672586193085e+09,4,1,1,NULL,1.79820777725970363612e+09,0.9,1.0,1.79820776725970363617e+09,NULL,'01fe9836f4b4b7002584482530d3aea1','0.1.0','cc 1.0','preparing',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(9,'fd10847eb56fe021','23649f0864d6921ad5bac59f29d36dbc','cpu-avx2-4t-7309e803','b0c36399310b9c36b4d0dddb0145355c','queued','genetic',0,'{}',0,0,0,0,0,1.79820776726327395439e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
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
',1.79820776714874744415e+09);
INSERT INTO "kernels" VALUES(2,'k1-f854cfa0435253abe57ddc63','every','def every(float(R, C) X, int step) -> (Y) {
    Y(r, c) = X(step * r, c)  # größer, 大
}','def f(float32(N0, N1) X0, int32 X1) -> (Y0) {
    Y0(i0, i1) = X0(X1 * i0, i1)
}
',1.79820776723270535466e+09);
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
	predicted_seconds DOUBLE, 
	CONSTRAINT pk_trials PRIMARY KEY (job_id, number), 
	CONSTRAINT fk_trials_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "trials" VALUES('82fae11ae7843734',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('82fae11ae7843734',1,0,'{"s0.rows": 2}','ok','','',1.0,2.0,0.75,NULL);
INSERT INTO "trials" VALUES('2a40d894b8da3e5d',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('2a40d894b8da3e5d',1,0,'{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}','ok','','',1.0,2.0,0.5,NULL);
INSERT INTO "trials" VALUES('087ab42d8691452a',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('087ab42d8691452a',1,0,'{"s0.rows": 8}','ok','','',1.0,2.0,0.25,NULL);
INSERT INTO "trials" VALUES('ccb3c3a7c82762d8',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('ccb3c3a7c82762d8',1,0,'{"s0.rows": 1}','ok','','',1.0,2.0,0.125,NULL);
INSERT INTO "trials" VALUES('bae809d13e3047d7',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('d29d9fe49a57fd9f',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('d29d9fe49a57fd9f',1,0,'{"tile": 1}','crashed','signal 11','',1.0,2.0,NULL,NULL);
INSERT INTO "trials" VALUES('d29d9fe49a57fd9f',2,1,'{"s0.unroll": 2}','ok','','',1.0,2.0,0.3,NULL);
INSERT INTO "trials" VALUES('40f75ad93b1609a9',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL);
INSERT INTO "trials" VALUES('40f75ad93b1609a9',1,0,'{"tile": 1}','ok','','',1.0,2.0,0.9,NULL);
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
COMMIT;
