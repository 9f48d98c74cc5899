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
INSERT INTO "aliases" VALUES('05cc5602ad198fb575944ac5','k1-042b01ab5525900cbb118622','product','def product(float(P,R) Left, float(Q,R) Right) -> (Out) { Out(p,q) +=! Left(p,r)*Right(q,r) }  # the same',1798693762.12154);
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
	scale DOUBLE NOT NULL, configurations JSON DEFAULT '[]' NOT NULL, fixed_places TEXT DEFAULT '' NOT NULL, fixed_values TEXT DEFAULT '' NOT NULL, sizes TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_bests PRIMARY KEY (workload_key, device_id), 
	CONSTRAINT fk_bests_job_id FOREIGN KEY(job_id) REFERENCES jobs (id), 
	CONSTRAINT fk_bests_device_id FOREIGN KEY(device_id) REFERENCES devices (id), 
	CONSTRAINT fk_bests_workload_key FOREIGN KEY(workload_key) REFERENCES workloads ("key")
);
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803','65de1bbc7706fa3b','{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}',0.5,1.79869376180670213693e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',1.45849625007211560756e+01,'[]','','','[[16, 8], [24, 8]];[];[];[]');
INSERT INTO "bests" VALUES('7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803','f4f6361b5f18fa49','{"s0.rows": 8}',0.25,1.7986937618600718975e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',1.65849625007211542992e+01,'[]','','','[[64, 8], [24, 8]];[];[];[]');
INSERT INTO "bests" VALUES('53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb','91d2e2f3d2a28bdd','{"s0.rows": 1}',0.125,1.79869376190851473808e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','sm_90',1.45849625007211560756e+01,'[]','','','[[16, 8], [24, 8]];[];[];[]');
INSERT INTO "bests" VALUES('d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803','2e4e13e42d6328a9','{"s0.unroll": 2}',0.3,1.79869376198916053766e+09,1.0,1,'0.1.0','cc 1.0','k1-f854cfa0435253abe57ddc63','avx2',6.58496250072115607565e+00,'[]','','','[[8, 6]];[2];[[1, 0]];[]');
INSERT INTO "bests" VALUES('3eadcb2cf17c12e7351001837eb24649','cpu-avx2-4t-7309e803','2deea893ebaac968','{"tile": 1}',0.625,1.79869376210839915274e+09,1.0,1,'0.1.0','cc 1.0','k1-042b01ab5525900cbb118622','avx2',2.59292584086369686251e+01,'[{"options": {"tile": 1}, "boxes": [[[2, 700]]], "trial": 1}, {"options": {"tile": 2}, "boxes": [[[1, 1]]], "trial": 2}]','[1, 2]','c42aa5f5a768caa534cfdad1aca2849d','[[700, 320], [24, 320]];[];[];[1, 320, 24, 320]');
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
INSERT INTO "jobs" VALUES(1,'b8f2c9d1aa992671','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869376163374519346e+09,4,1,1,NULL,NULL,0.75,1.0,1.79869376168007421494e+09,1.7986937617523126602e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,3.86793613433837890625e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(2,'65de1bbc7706fa3b','53cdc7d784164f09a3155e3b43f5f80d','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869376176573610298e+09,4,1,1,NULL,NULL,0.5,1.0,1.79869376176742100719e+09,1.79869376181111049646e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,2.98035144805908203125e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(3,'f4f6361b5f18fa49','7befccee8df0e32c2e160dc838c7de5e','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869376183286499974e+09,4,1,1,NULL,NULL,0.25,1.0,1798693761.83469,1.79869376186084341997e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,1.560497283935546875e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(4,'91d2e2f3d2a28bdd','53cdc7d784164f09a3155e3b43f5f80d','cuda-sm_90-132t-04f3b1fb',NULL,'done','genetic',0,'{}',0,1,0,2,0,1.79869376187147307394e+09,4,1,1,NULL,NULL,0.125,1.0,1.7986937618815281391e+09,1.79869376190921115873e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[]','[]','[]','[]',NULL,1.68077945709228515625e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(5,'62f3a91910f0333c','ab02f25c270fe349741c1dff7178d5c6','cpu-avx2-4t-7309e803',NULL,'failed','genetic',0,'{}',0,0,0,1,0,1.79869376192174935339e+09,4,1,0,NULL,NULL,1.0,1.0,1.79869376192359209064e+09,1.79869376199135231966e+09,NULL,'0.1.0','cc 1.0',NULL,NULL,NULL,'The compiler is missing.','[]','[]','[]','[]',NULL,6.74045085906982421875e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(6,'3c8e85537fcc9d51','6200bfe9df77ee2d2578f0f1e99f5dc6','cpu-avx2-4t-7309e803',NULL,'cancelled','genetic',0,'{}',0,0,0,0,0,1.79869376193933916095e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1.79869376200142455104e+09,NULL,NULL,NULL,NULL,'cancelled','The job was cancelled.',NULL,'[]','[]','[]','[]',NULL,NULL,NULL,'[]');
INSERT INTO "jobs" VALUES(7,'2e4e13e42d6328a9','d130a788e9892d1f0dc2169dee429061','cpu-avx2-4t-7309e803',NULL,'done','random',-9223372036854775808,'{"s0.unroll": 2}',0,1,0,3,1,1.79869376195818376539e+09,NULL,1,2,2.5,NULL,0.3,1.0,1.79869376195946693419e+09,1.79869376198985147477e+09,NULL,'0.1.0','cc 1.0',NULL,'seconds','Spent.',NULL,'[]','[]','[]','[]',NULL,2.30853557586669921875e-02,NULL,'[]');
INSERT INTO "jobs" VALUES(8,'4fcfb5139e112ea1','479b521f8e79b487b9a93d34c4b235b3','cpu-avx2-4t-7309e803','64df0c80e97ce9d2dfb86106b78ca1cc','running','genetic',0,'{}',0,0,0,2,0,1.79869376201495885852e+09,4,1,1,NULL,1.79869377202426505087e+09,0.9,1.0,1.79869376202426505093e+09,NULL,'9788e046b6078560e580f2289accfebe','0.1.0','cc 1.0','preparing',NULL,NULL,NULL,'[]','[]','[]','[]',NULL,0.0,1.79869376202426505093e+09,'[]');
INSERT INTO "jobs" VALUES(9,'f30a1b94ebb37522','23649f0864d6921ad5bac59f29d36dbc','cpu-avx2-4t-7309e803','b0c36399310b9c36b4d0dddb0145355c','queued','genetic',0,'{}',0,0,0,0,0,1.79869376204794144628e+09,4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[]','[]','[]','[]',NULL,NULL,NULL,'[]');
INSERT INTO "jobs" VALUES(10,'2deea893ebaac968','3eadcb2cf17c12e7351001837eb24649','cpu-avx2-4t-7309e803',NULL,'done','genetic',0,'{}',0,1,0,4,1,1.79869376205791711804e+09,4,1,1,NULL,NULL,0.625,1.0,1.79869376205948233605e+09,1.79869376210923552516e+09,NULL,'0.1.0','cc 1.0',NULL,'trials','Spent.',NULL,'[[[1], 8.0]]','[{"options": {"tile": 1}, "boxes": [[[2, 700]]], "trial": 1}, {"options": {"tile": 2}, "boxes": [[[1, 1]]], "trial": 2}]','[[[1], 0.3125], [[700], 1.25]]','[[[1], 0.5], [[700], 2.0]]',NULL,3.75745296478271484375e-02,NULL,'[]');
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
',1.7986937615998709202e+09);
INSERT INTO "kernels" VALUES(2,'k1-f854cfa0435253abe57ddc63','every','def every(float(R, C) X, int step) -> (Y) {
    Y(r, c) = X(step * r, c)  # größer, 大
}','def f(float32(N0, N1) X0, int32 X1) -> (Y0) {
    Y0(i0, i1) = X0(X1 * i0, i1)
}
',1.798693761950250864e+09);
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
INSERT INTO "models" VALUES('cccccccccccccccccccccccccccccccc','Net','cpu-avx2-4t-7309e803','torch 2','[{"kernel_id": "k1-0", "name": "fused_gelu", "operators": ["mm"], "shapes": [[16, 8], [24, 8]], "count": 1, "seconds": 1.0, "pytorch_seconds": 2.0}, {"kernel_id": "k1-042b01ab5525900cbb118622", "name": "tmm", "operators": ["mm"], "shapes": [[16, 8], [24, 8]], "count": 3, "seconds": 1.0, "pytorch_seconds": 2.0}]',1.79869376213421750063e+09);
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
INSERT INTO "regions" VALUES('cpu-avx2-4t-7309e803','torch 2','aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa','bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb','{"wins": [[1, 64]]}',1.79869376211045789719e+09);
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
INSERT INTO "trials" VALUES('b8f2c9d1aa992671',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('b8f2c9d1aa992671',1,0,'{"s0.rows": 2}','ok','','',1.0,2.0,0.75,NULL,'','[]',0);
INSERT INTO "trials" VALUES('65de1bbc7706fa3b',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('65de1bbc7706fa3b',1,0,'{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": true}','ok','','',1.0,2.0,0.5,NULL,'','[]',0);
INSERT INTO "trials" VALUES('f4f6361b5f18fa49',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('f4f6361b5f18fa49',1,0,'{"s0.rows": 8}','ok','','',1.0,2.0,0.25,NULL,'','[]',0);
INSERT INTO "trials" VALUES('91d2e2f3d2a28bdd',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('91d2e2f3d2a28bdd',1,0,'{"s0.rows": 1}','ok','','',1.0,2.0,0.125,NULL,'','[]',0);
INSERT INTO "trials" VALUES('62f3a91910f0333c',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('2e4e13e42d6328a9',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('2e4e13e42d6328a9',1,0,'{"tile": 1}','crashed','signal 11','',1.0,2.0,NULL,NULL,'','[]',0);
INSERT INTO "trials" VALUES('2e4e13e42d6328a9',2,1,'{"s0.unroll": 2}','ok','','',1.0,2.0,0.3,NULL,'','[]',0);
INSERT INTO "trials" VALUES('4fcfb5139e112ea1',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[]',0);
INSERT INTO "trials" VALUES('4fcfb5139e112ea1',1,0,'{"tile": 1}','ok','','',1.0,2.0,0.9,NULL,'','[]',0);
INSERT INTO "trials" VALUES('2deea893ebaac968',0,0,'{"tile": 0}','ok','','',1.0,2.0,1.0,NULL,'','[[[1], 0.5], [[700], 2.0]]',0);
INSERT INTO "trials" VALUES('2deea893ebaac968',1,0,'{"tile": 1}','ok','','',1.0,2.0,0.625,NULL,'','[[[1], 0.3125], [[700], 1.25]]',1);
INSERT INTO "trials" VALUES('2deea893ebaac968',2,1,'{"tile": 2}','ok','','',1.0,2.0,0.75,NULL,'','[[[1], 0.375], [[700], 1.5]]',1);
INSERT INTO "trials" VALUES('2deea893ebaac968',3,1,'{"tile": 3}','ok','','',1.0,2.0,0.9,NULL,'','[[[1], 0.45], [[700], 1.8]]',0);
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
CREATE INDEX ix_bests_job ON bests (job_id);
CREATE INDEX ix_bests_ranges ON bests (kernel_id, device_id, fixed_places, fixed_values);
CREATE INDEX ix_aliases_kernel ON aliases (kernel_id);
CREATE INDEX ix_jobs_finished ON jobs (finished);
CREATE INDEX ix_bests_nearest ON bests (kernel_id, isa, scale, device_id, workload_key, sizes);
COMMIT;
