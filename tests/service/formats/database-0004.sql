BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE aliases (
	id TEXT NOT NULL, 
	kernel_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	source TEXT NOT NULL, 
	submitted DOUBLE NOT NULL, 
	CONSTRAINT pk_aliases PRIMARY KEY (id), 
	CONSTRAINT fk_aliases_kernel_id FOREIGN KEY(kernel_id) REFERENCES kernels (id)
);
INSERT INTO "aliases" VALUES('05cc5602ad198fb575944ac5','k1-042b01ab5525900cbb118622','product','def product(float(P,R) Left, float(Q,R) Right) -> (Out) { Out(p,q) +=! Left(p,r)*Right(q,r) }  # the same',1.79869216768405032155e+09);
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
	scale DOUBLE NOT NULL, configurations JSON DEFAULT '[]' NOT NULL, fixed_places TEXT DEFAULT '' NOT NULL, fixed_values TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_bests PRIMARY KEY (workload_key, device_id), 
	CONSTRAINT fk_bests_workload_key FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	CONSTRAINT fk_bests_device_id FOREIGN KEY(device_id) REFERENCES devices (id), 
	CONSTRAINT fk_bests_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803','32db66972eb73654','{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}',0.5,1.79869216760500717161e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',1.45849625007211560756e+01,'[]','','');
INSERT INTO "bests" VALUES('7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803','3f2a364b4fd6268e','{"s0.rows": 8}',0.25,1.79869216761637902264e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',1.65849625007211542992e+01,'[]','','');
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb','b055932b0168d6d8','{"s0.rows": 1}',0.125,1.79869216762740826605e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','sm_90',1.45849625007211560756e+01,'[]','','');
INSERT INTO "bests" VALUES('d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803','5ea9c847af5ee7f7','{"s0.unroll": 2}',0.3,1.79869216764874243733e+09,1.0,1,'0.1.0','cc 1.0','k1-f854cfa0435253abe57ddc63','avx2',6.58496250072115607565e+00,'[]','','');
INSERT INTO "bests" VALUES('3eadcb2cf17c12e7351001837eb24649','cpu-avx2-4t-7309e803','3163797acd6f9c70','{"tile": 1}',0.625,1.79869216767704606053e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',2.59292584086369686251e+01,'[{"options": {"tile": 1}, "boxes": [[[2, 700]]], "trial": 1}, {"options": {"tile": 2}, "boxes": [[[1, 1]]], "trial": 2}]','[1, 2]','c42aa5f5a768caa534cfdad1aca2849d');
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
	error TEXT, weights JSON DEFAULT '[]' NOT NULL, configurations JSON DEFAULT '[]' NOT NULL, best_timings JSON DEFAULT '[]' NOT NULL, default_timings JSON DEFAULT '[]' NOT NULL, alias TEXT, spent_seconds DOUBLE, counted DOUBLE, blocked JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_jobs PRIMARY KEY (number), 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT fk_jobs_workload_key FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	CONSTRAINT fk_jobs_device_id FOREIGN KEY(device_id) REFERENCES devices (id), 
	CONSTRAINT uq_jobs_open_key UNIQUE (open_key)
);
INSERT INTO "jobs" VALUES(1,'074d2bd99a543ddb','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869216755773830415e+09,4,1,1,NULL,NULL,0.75,1.0,1.79869216757446122173e+09,1.79869216759222126005e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,1.19564533233642578125e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(2,'32db66972eb73654','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869216759703373911e+09,4,1,1,NULL,NULL,0.5,1.0,1798692167.59871,1.79869216760557126995e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,4.68921661376953125e-03,NULL,'[]');
INSERT INTO "jobs" VALUES(3,'3f2a364b4fd6268e','7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869216760902786251e+09,4,1,1,NULL,NULL,0.25,1.0,1.79869216761046314236e+09,1.79869216761694741251e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,4.48513031005859375e-03,NULL,'[]');
INSERT INTO "jobs" VALUES(4,'b055932b0168d6d8','53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869216762012767789e+09,4,1,1,NULL,NULL,0.125,1.0,1.79869216762154340741e+09,1.79869216762810683243e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,4.539012908935546875e-03,NULL,'[]');
INSERT INTO "jobs" VALUES(5,'d46ca2acbff039b7','ab02f25c270fe349741c1dff7178d5c6','cpu-avx2-4t-7309e803',NULL,'failed','genetic',0,'{}',0,0,0,1,0,1798692167.63137,4,1,0,NULL,NULL,1.0,1.0,1798692167.63284,1.79869216765055751796e+09,NULL,'0.1.0','cc 1.0',NULL,NULL,NULL,'The compiler is missing.','[]','[]','[]','[]',NULL,1.7400264739990234375e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(6,'1c3851e052c918e9','6200bfe9df77ee2d2578f0f1e99f5dc6','cpu-avx2-4t-7309e803',NULL,'cancelled','genetic',0,'{}',0,0,0,0,0,1.79869216763766026495e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1.7986921676521847248e+09,NULL,NULL,NULL,NULL,'cancelled','The job was cancelled.',NULL,'[]','[]','[]','[]',NULL,NULL,NULL,'[]');
INSERT INTO "jobs" VALUES(7,'5ea9c847af5ee7f7','d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803',NULL,'done','random',-9223372036854775808,'{"s0.unroll": 2}',0,1,0,3,1,1.79869216764078593251e+09,NULL,1,2,2.5,NULL,0.3,1.0,1.7986921676418330669e+09,1.79869216764928793904e+09,NULL,'0.1.0','cc 1.0',NULL,'seconds','Spent.',NULL,'[]','[]','[]','[]',NULL,5.456447601318359375e-03,NULL,'[]');
INSERT INTO "jobs" VALUES(8,'c1f5f48847f91fd0','479b521f8e79b487b9a93d34c4b235b3','cpu-avx2-4t-7309e803','64df0c80e97ce9d2dfb86106b78ca1cc','running','genetic',0,'{}',0,0,0,2,0,1.79869216765621495243e+09,4,1,1,NULL,1.79869217765767478939e+09,0.9,1.0,1.79869216765767478945e+09,NULL,'2b3c39c088f0f7e7a17d773d9ab567d4','0.1.0','cc 1.0','preparing',NULL,NULL,NULL,'[]','[]','[]','[]',NULL,0.0,1.79869216765767478945e+09,'[]');
INSERT INTO "jobs" VALUES(9,'a0e0d369e4da67c6','23649f0864d6921ad5bac59f29d36dbc','cpu-avx2-4t-7309e803','b0c36399310b9c36b4d0dddb0145355c','queued','genetic',0,'{}',0,0,0,0,0,1.79869216766368579868e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','[]','[]','[]',NULL,NULL,NULL,'[]');
INSERT INTO "jobs" VALUES(10,'3163797acd6f9c70','3eadcb2cf17c12e7351001837eb24649','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,4,1,1.79869216766715884214e+09,4,1,1,NULL,NULL,0.625,1.0,1.79869216766861796377e+09,1.79869216767766213413e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[[[1], 8.0]]','[{"options": {"tile": 1}, "boxes": [[[2, 700]]], "trial": 1}, {"options": {"tile": 2}, "boxes": [[[1, 1]]], "trial": 2}]','[[[1], 0.3125], [[700], 1.25]]','[[[1], 0.5], [[700], 2.0]]',NULL,6.8352222442626953125e-03,NULL,'[]');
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
',1.79869216754525303842e+09);
INSERT INTO "kernels" VALUES(2,'k1-f854cfa0435253abe57ddc63','every','def every(float(R, C) X, int step) -> (Y) {
    Y(r, c) = X(step * r, c)  # größer, 大
}','def f(float32(N0, N1) X0, int32 X1) -> (Y0) {
    Y0(i0, i1) = X0(X1 * i0, i1)
}
',1.79869216763921546935e+09);
CREATE TABLE misses (
	workload_key TEXT NOT NULL, 
	device_id TEXT NOT NULL, 
	kernel_id TEXT NOT NULL, 
	workload JSON NOT NULL, 
	request JSON NOT NULL, 
	lookups BIGINT NOT NULL, 
	asked DOUBLE NOT NULL, 
	CONSTRAINT pk_misses PRIMARY KEY (workload_key, device_id), 
	CONSTRAINT fk_misses_kernel_id FOREIGN KEY(kernel_id) REFERENCES kernels (id)
);
CREATE TABLE models (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	device_id TEXT NOT NULL, 
	library TEXT NOT NULL, 
	kernels JSON NOT NULL, 
	updated DOUBLE NOT NULL, 
	CONSTRAINT pk_models PRIMARY KEY (id)
);
INSERT INTO "models" VALUES('cccccccccccccccccccccccccccccccc','Net','cpu-avx2-4t-7309e803','torch 2','[{"kernel_id": "k1-0", "name": "fused_gelu", "operators": ["mm"], "shapes": [[16, 8], [24, 8]], "count": 1, "seconds": 1.0, "pytorch_seconds": 2.0}, {"kernel_id": "k1-042b01ab5525900cbb118622", "name": "tmm", "operators": ["mm"], "shapes": [[16, 8], [24, 8]], "count": 3, "seconds": 1.0, "pytorch_seconds": 2.0}]',1.79869216768637490274e+09);
CREATE TABLE peaks (
	device_id TEXT NOT NULL, 
	operations_per_second DOUBLE NOT NULL, 
	bandwidths JSON NOT NULL, 
	measured DOUBLE NOT NULL, 
	CONSTRAINT pk_peaks PRIMARY KEY (device_id), 
	CONSTRAINT fk_peaks_device_id FOREIGN KEY(device_id) REFERENCES devices (id)
);
CREATE TABLE regions (
	device_id TEXT NOT NULL, 
	library TEXT NOT NULL, 
	family TEXT NOT NULL, 
	region TEXT NOT NULL, 
	content JSON NOT NULL, 
	updated DOUBLE NOT NULL, 
	CONSTRAINT pk_regions PRIMARY KEY (device_id, library, family, region)
);
INSERT INTO "regions" VALUES('cpu-avx2-4t-7309e803','torch 2','aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa','bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb','{"wins": [[1, 64]]}',1.79869216767866182331e+09);
CREATE TABLE roll_call (
	taken DOUBLE NOT NULL, 
	obstacle TEXT, 
	CONSTRAINT pk_roll_call PRIMARY KEY (taken)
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
	predicted_seconds DOUBLE, worker TEXT DEFAULT '' NOT NULL, timings JSON DEFAULT '[]' NOT NULL, serves BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job_id, number), 
	CONSTRAINT fk_trials_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "trials" VALUES('074d2bd99a543ddb',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('074d2bd99a543ddb',1,0,'{"s0.rows": 2}','ok','','',1.0,2.0,0.75,NULL,'','[]',0);
INSERT INTO "trials" VALUES('32db66972eb73654',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('32db66972eb73654',1,0,'{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}','ok','','',1.0,2.0,0.5,NULL,'','[]',0);
INSERT INTO "trials" VALUES('3f2a364b4fd6268e',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('3f2a364b4fd6268e',1,0,'{"s0.rows": 8}','ok','','',1.0,2.0,0.25,NULL,'','[]',0);
INSERT INTO "trials" VALUES('b055932b0168d6d8',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('b055932b0168d6d8',1,0,'{"s0.rows": 1}','ok','','',1.0,2.0,0.125,NULL,'','[]',0);
INSERT INTO "trials" VALUES('d46ca2acbff039b7',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('5ea9c847af5ee7f7',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('5ea9c847af5ee7f7',1,0,'{"tile": 1}','crashed','signal 11','',1.0,2.0,NULL,NULL,'','[]',0);
INSERT INTO "trials" VALUES('5ea9c847af5ee7f7',2,1,'{"s0.unroll": 2}','ok','','',1.0,2.0,0.3,NULL,'','[]',0);
INSERT INTO "trials" VALUES('c1f5f48847f91fd0',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('c1f5f48847f91fd0',1,0,'{"tile": 1}','ok','','',1.0,2.0,0.9,NULL,'','[]',0);
INSERT INTO "trials" VALUES('3163797acd6f9c70',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[[[1], 0.5], [[700], 2.0]]',0);
INSERT INTO "trials" VALUES('3163797acd6f9c70',1,0,'{"tile": 1}','ok','','',1.0,2.0,0.625,NULL,'','[[[1], 0.3125], [[700], 1.25]]',1);
INSERT INTO "trials" VALUES('3163797acd6f9c70',2,1,'{"tile": 2}','ok','','',1.0,2.0,0.75,NULL,'','[[[1], 0.375], [[700], 1.5]]',1);
INSERT INTO "trials" VALUES('3163797acd6f9c70',3,1,'{"tile": 3}','ok','','',1.0,2.0,0.9,NULL,'','[[[1], 0.45], [[700], 1.8]]',0);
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
	scale DOUBLE NOT NULL, ranges JSON DEFAULT '[]' NOT NULL, least_numbers JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_workloads PRIMARY KEY ("key"), 
	CONSTRAINT fk_workloads_kernel_id FOREIGN KEY(kernel_id) REFERENCES kernels (id)
);
INSERT INTO "workloads" VALUES('53cdc7d784164f09a3155e3b43f5f80d','k1-042b01ab5525900cbb118622','[[16, 8], [24, 8]]','[]','[]',1.45849625007211560756e+01,'[]','[]');
INSERT INTO "workloads" VALUES('7befccee8df0e32c2e160dc838c7de5e','k1-042b01ab5525900cbb118622','[[64, 8], [24, 8]]','[]','[]',1.65849625007211542992e+01,'[]','[]');
INSERT INTO "workloads" VALUES('ab02f25c270fe349741c1dff7178d5c6','k1-042b01ab5525900cbb118622','[[3, 8], [24, 8]]','[]','[]',1.21699250014423121513e+01,'[]','[]');
INSERT INTO "workloads" VALUES('6200bfe9df77ee2d2578f0f1e99f5dc6','k1-042b01ab5525900cbb118622','[[4, 8], [24, 8]]','[]','[]',1.25849625007211560754e+01,'[]','[]');
INSERT INTO "workloads" VALUES('d130a788e9892d1f0dc2169dee429061','k1-f854cfa0435253abe57ddc63','[[8, 6]]','[2]','[[1, 0]]',6.58496250072115607565e+00,'[]','[]');
INSERT INTO "workloads" VALUES('479b521f8e79b487b9a93d34c4b235b3','k1-042b01ab5525900cbb118622','[[5, 8], [24, 8]]','[]','[]',1.29068905956085178132e+01,'[]','[]');
INSERT INTO "workloads" VALUES('23649f0864d6921ad5bac59f29d36dbc','k1-042b01ab5525900cbb118622','[[6, 8], [24, 8]]','[]','[]',1.31699250014423121515e+01,'[]','[]');
INSERT INTO "workloads" VALUES('3eadcb2cf17c12e7351001837eb24649','k1-042b01ab5525900cbb118622','[[700, 320], [24, 320]]','[]','[]',2.59292584086369686251e+01,'[[0, 1, 700], [1, 320, 320], [2, 24, 24]]','[1, 320, 24, 320]');
CREATE INDEX ix_workloads_scale ON workloads (kernel_id, scale);
CREATE INDEX ix_jobs_state ON jobs (state, number);
CREATE INDEX ix_jobs_workload ON jobs (workload_key, device_id);
CREATE INDEX ix_bests_nearest ON bests (kernel_id, isa, scale);
CREATE INDEX ix_bests_job ON bests (job_id);
CREATE INDEX ix_bests_ranges ON bests (kernel_id, device_id, fixed_places, fixed_values);
CREATE INDEX ix_aliases_kernel ON aliases (kernel_id);
CREATE INDEX ix_jobs_finished ON jobs (finished);
COMMIT;
