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
	CONSTRAINT fk_bests_job_id FOREIGN KEY(job_id) REFERENCES jobs (id), 
	CONSTRAINT fk_bests_device_id FOREIGN KEY(device_id) REFERENCES devices (id)
);
INSERT INTO "bests" VALUES('52f1b02d5c6b6206b69a031d21a77f33','cpu-avx2-2t-6d8d35d0','9321f240e9aac5bb','{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "i0", "s0.rows": 2, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": true, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": 25, "s0.tile.i1": "auto", "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "static", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto"}',4.04068750015085242921e-06,1.79860967996812176703e+09,4.04068750015085242921e-06,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-5454480ded086d612af2da8c','avx2',2.82877123795494469496e+01);
INSERT INTO "bests" VALUES('234955e2d1c1627bd523b1682baf4f0f','cpu-avx2-2t-6d8d35d0','29bda656a4ae6f0e','{"s0.split": 1, "s0.vector": "i0", "s0.vectors": 8, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}',3.87142398529774825737e-07,1.79860968343496847149e+09,3.87142398529774825737e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-74931c93b395973f9ee1e013','avx2',12.0);
INSERT INTO "bests" VALUES('70e59203145883beaa9a07f64f7db024','cpu-avx2-2t-6d8d35d0','119dfa34f2c96a5e','{"s0.vector": "i1", "s0.vectors": 3, "s0.row_axis": "none", "s0.rows": "auto", "s0.rows_innermost": "auto", "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}',3.13050781297619096221e-07,1.79860968516554141048e+09,3.13050781297619096221e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-f854cfa0435253abe57ddc63','avx2',9.58496250072115607565e+00);
INSERT INTO "bests" VALUES('a54881a8f2baa102061defa51d459df1','cpu-avx2-2t-6d8d35d0','7167cfcb703379dd','{"s0.split": 1, "s0.vector": "i0", "s0.vectors": 5, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto"}',3.46517485170279077358e-07,1.79860968703340888021e+09,3.46517485170279077358e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-33b77105fabf9fd823b2cb9f','avx2',9.96578428466208698921e+00);
INSERT INTO "bests" VALUES('7f2329ff3d13524f1e01e26facefb915','cpu-avx2-2t-6d8d35d0','fb25659852397b98','{"s0.split": 1, "s0.vector": "none", "s0.vectors": "auto", "s0.unroll": 4, "s0.reload": false, "s0.tile.i0": "all", "s0.prefetch": "auto", "s0.threading": "auto"}',3.30894531108683054299e-07,1.7986096889687354565e+09,3.66234375048790639084e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-98c59de047fb8d81c6c318e1','avx2',1.32877123795494487266e+01);
INSERT INTO "bests" VALUES('a9749168e4729d76d55cc3bba0cba1a3','cpu-avx2-2t-6d8d35d0','c843087d3011eeea','{"s0.vector": "i0", "s0.vectors": 8, "s0.row_axis": "auto", "s0.rows": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}',3.1563281255309050266e-07,1.79860969061086606972e+09,3.1563281255309050266e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-37350a4758b4254164a833ba','avx2',6.0);
INSERT INTO "bests" VALUES('91c75bc0c5094776fb3e200eca66ccfa','cpu-avx2-2t-6d8d35d0','a94723fa93e01581','{"s0.vector": "i0", "s0.vectors": "auto", "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto"}',3.08497767181772148065e-07,1.79860969195283794406e+09,3.08497767181772148065e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-910c9dfc5f5275ac2039988d','avx2',3.90689059560851825736e+00);
INSERT INTO "bests" VALUES('92d8cb89ac051da256bb2a9b0abe5db4','cpu-avx2-2t-6d8d35d0','822573508d5b683e','{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "i0", "s0.rows": 2, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": true, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "auto", "s1.inline": false, "s1.merge": true, "s1.fuse": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": "auto", "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 2, "s2.row_axis": "i0", "s2.rows": 6, "s2.rows_innermost": true, "s2.unroll": 2, "s2.reload": true, "s2.pack0": false, "s2.pack1": false, "s2.tile.i0": "auto", "s2.tile.i1": "all", "s2.tile.i2": "all", "s2.prefetch": "auto", "s2.threading": "auto"}',6.04131249914985346549e-06,1.79860969389653730394e+09,6.04131249914985346549e-06,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-9f949a0938d969498be28594','avx2',3.92534966642115321642e+01);
INSERT INTO "bests" VALUES('75b00c423bd1ac0075c21a7a24831ccb','cpu-avx2-2t-6d8d35d0','d0e26ce2eba2896b','{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 2, "s0.row_axis": "none", "s0.rows": "auto", "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.inline": false, "s1.merge": "auto", "s1.fuse": true, "s1.vector": "i1", "s1.vectors": 4, "s1.row_axis": "none", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": false, "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 1, "s2.row_axis": "i0", "s2.rows": 2, "s2.unroll": "auto", "s2.reload": "auto", "s2.tile.i0": "auto", "s2.tile.i1": "auto", "s2.prefetch": "auto", "s2.threading": "auto", "s3.merge": "auto", "s3.fuse": true, "s3.in_place": true, "s3.vector": "i1", "s3.vectors": 4, "s3.row_axis": "none", "s3.rows": "auto", "s3.rows_innermost": "auto", "s3.tile.i0": "auto", "s3.tile.i1": "auto", "s3.prefetch": "auto", "s3.threading": "auto"}',4.77167880483526868438e-07,1.79860969674096107481e+09,4.94757812496970927895e-07,1,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0','k1-5eceaf7dd1b79efa46b56b89','avx2',8.0);
CREATE TABLE devices (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (id)
);
INSERT INTO "devices" VALUES('cpu-avx2-2t-6d8d35d0','cpu','AMD EPYC (25/1)','avx2',2);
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
INSERT INTO "jobs" VALUES(1,'9321f240e9aac5bb','52f1b02d5c6b6206b69a031d21a77f33','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,4,3,1.79860967779573655131e+09,4,1,0,NULL,NULL,4.04068750015085242921e-06,4.04068750015085242921e-06,1.79860967780021643643e+09,1.79860967996961474421e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(2,'29bda656a4ae6f0e','234955e2d1c1627bd523b1682baf4f0f','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,4,3,1.79860968207840776441e+09,4,1,0,NULL,NULL,3.87142398529774825737e-07,3.87142398529774825737e-07,1.79860968208178663256e+09,1.79860968343616223338e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(3,'119dfa34f2c96a5e','70e59203145883beaa9a07f64f7db024','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,4,3,1.79860968378144598007e+09,4,1,0,NULL,NULL,3.13050781297619096221e-07,3.13050781297619096221e-07,1.79860968378462839122e+09,1.79860968516686224941e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(4,'7167cfcb703379dd','a54881a8f2baa102061defa51d459df1','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,4,3,1.79860968548203706742e+09,4,1,0,NULL,NULL,3.46517485170279077358e-07,3.46517485170279077358e-07,1.79860968548547077178e+09,1.79860968703457903858e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(5,'fb25659852397b98','7f2329ff3d13524f1e01e26facefb915','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,4,3,1.79860968747704887387e+09,4,1,3,NULL,NULL,3.30894531108683054299e-07,3.66234375048790639084e-07,1.79860968748040413863e+09,1.79860968896990346911e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(6,'c843087d3011eeea','a9749168e4729d76d55cc3bba0cba1a3','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,2,1,1.79860968935025382041e+09,2,1,0,NULL,NULL,3.1563281255309050266e-07,3.1563281255309050266e-07,1.79860968935396146775e+09,1.79860969061281657224e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(7,'a94723fa93e01581','91c75bc0c5094776fb3e200eca66ccfa','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,2,1,1.79860969069145441054e+09,2,1,0,NULL,NULL,3.08497767181772148065e-07,3.08497767181772148065e-07,1.79860969069502520554e+09,1.79860969195406889919e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(8,'822573508d5b683e','92d8cb89ac051da256bb2a9b0abe5db4','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,3,2,1.79860969210254836078e+09,3,1,0,NULL,NULL,6.04131249914985346549e-06,6.04131249914985346549e-06,1.79860969210600066181e+09,1.79860969389776206017e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
INSERT INTO "jobs" VALUES(9,'d0e26ce2eba2896b','75b00c423bd1ac0075c21a7a24831ccb','cpu-avx2-2t-6d8d35d0',NULL,'done','genetic',0,'{}',0,1,0,2,1,1.79860969534765982626e+09,2,1,1,NULL,NULL,4.77167880483526868438e-07,4.94757812496970927895e-07,1.7986096953521203994e+09,1.79860969674234795565e+09,NULL,'0.1.0','cc (Debian 12.2.0-14+deb12u1) 12.2.0',NULL,'trials','The budget of trials was spent.',NULL);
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
INSERT INTO "kernels" VALUES(1,'k1-5454480ded086d612af2da8c','linear_relu','def linear_relu(float(T, K) X, float(N, K) W, float(N) Bias) -> (Y) {
    Z(t, n) +=! X(t, k) * W(n, k)
    Y(t, n) = fmax(Z(t, n) + Bias(n), 0)
}','def f(float32(N0, N1) X0, float32(N2, N1) X1, float32(N2) X2) -> (Y0) {
    T0(i0, i1) +=! X0(i0, i2) * X1(i1, i2)
    Y0(i0, i1) = fmax(T0(i0, i1) + X2(i1), 0)
}
',1.79860967779102373124e+09);
INSERT INTO "kernels" VALUES(2,'k1-74931c93b395973f9ee1e013','total','def total(float(N) X) -> (S) { S +=! X(i) }','def f(float32(N0) X0) -> (Y0) {
    Y0 +=! X0(i0)
}
',1.79860968207551121713e+09);
INSERT INTO "kernels" VALUES(3,'k1-f854cfa0435253abe57ddc63','every','def every(float(R, C) X, int step) -> (Y) { Y(r, c) = X(step * r, c) }','def f(float32(N0, N1) X0, int32 X1) -> (Y0) {
    Y0(i0, i1) = X0(X1 * i0, i1)
}
',1.79860968377649950975e+09);
INSERT INTO "kernels" VALUES(4,'k1-33b77105fabf9fd823b2cb9f','half_mean','def half_mean(half(N) X) -> (O) {
    S +=! X(i)
    O = S / N
}','def f(float16(N0) X0) -> (Y0) {
    T0 +=! X0(i0)
    Y0 = T0 / N0
}
',1.7986096854791913033e+09);
INSERT INTO "kernels" VALUES(5,'k1-98c59de047fb8d81c6c318e1','byte_dot','def byte_dot(int8(N) X, int8(N) W) -> (int O) { O +=! X(i) * W(i) }','def f(int8(N0) X0, int8(N0) X1) -> (int32 Y0) {
    Y0 +=! X0(i0) * X1(i0)
}
',1.7986096874730429649e+09);
INSERT INTO "kernels" VALUES(6,'k1-37350a4758b4254164a833ba','halved','def halved(float(N) X) -> (Y) { Y(i) = 1 / 2 * X(i) }','def f(float32(N0) X0) -> (Y0) {
    Y0(i0) = 1 / 2 * X0(i0)
}
',1.79860968934682726857e+09);
INSERT INTO "kernels" VALUES(7,'k1-910c9dfc5f5275ac2039988d','uneven_dot','def uneven_dot(float(N) X, float(M) Y) -> (S) { S +=! X(i) * Y(i) }','def f(float32(N0) X0, float32(N1) X1) -> (Y0) {
    Y0 +=! X0(i0) * X1(i0)
}
',1.79860969068806457512e+09);
INSERT INTO "kernels" VALUES(8,'k1-9f949a0938d969498be28594','linear_relu_gradient','def linear_relu_gradient(float32(T, K) X, float32(N, K) W, float32(N) Bias, float32(T, N) dY)
        -> (float32(N, K) dW) {
    Z(t, n) +=! X(t, k) * W(n, k)
    dZ(t, n) = Z(t, n) + Bias(n) > 0.0 ? dY(t, n) : 0.0
    dW(n, k) +=! dZ(t, n) * X(t, k)
}','def f(float32(N0, N1) X0, float32(N2, N1) X1, float32(N2) X2, float32(N0, N2) X3) -> (float32(N2, N1) Y0) {
    T0(i0, i1) +=! X0(i0, i2) * X1(i1, i2)
    T1(i0, i1) = T0(i0, i1) + X2(i1) > 0.0 ? X3(i0, i1) : 0.0
    Y0(i0, i1) +=! T1(i2, i0) * X0(i2, i1)
}
',1.798609692099571228e+09);
INSERT INTO "kernels" VALUES(9,'k1-5eceaf7dd1b79efa46b56b89','traced_lambda','def traced_lambda(float(8, 32) X) -> (float(8, 32) Output) {
    Amax(i) max=! X(i, j) * 1.7
    Exp(i, j) = exp(X(i, j) * 1.7 - Amax(i))
    Sum(i) +=! Exp(i, j)
    Output(i, j) = Exp(i, j) / Sum(i)
}','def f(float32(8, 32) X0) -> (float32(8, 32) Y0) {
    T0(i0) max=! X0(i0, i1) * 1.7
    T1(i0, i1) = exp(X0(i0, i1) * 1.7 - T0(i0))
    T2(i0) +=! T1(i0, i1)
    Y0(i0, i1) = T1(i0, i1) / T2(i0)
}
',1.79860969534333014485e+09);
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
INSERT INTO "trials" VALUES('9321f240e9aac5bb',0,0,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "i0", "s0.rows": 2, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": true, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": 25, "s0.tile.i1": "auto", "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "static", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto"}','ok','','25a07329dc57e217e87a7e87d4f57bbc',1.79860967797803592677e+09,1.79860967905942702293e+09,3.68312500143019860843e-06,NULL,'');
INSERT INTO "trials" VALUES('9321f240e9aac5bb',1,1,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "none", "s0.rows": "auto", "s0.rows_innermost": "auto", "s0.unroll": 4, "s0.reload": false, "s0.pack0": "auto", "s0.pack1": true, "s0.tile.i0": 25, "s0.tile.i1": "auto", "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "static", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto"}','ok','','08c98bb14a958a1e32b5b1d8b35b72cb',1.79860967906908273696e+09,1.79860967933268475534e+09,4.43703256617083956897e-06,NULL,'');
INSERT INTO "trials" VALUES('9321f240e9aac5bb',2,2,'{"s0.split": 1, "s0.vector": "none", "s0.vectors": "auto", "s0.row_axis": "i1", "s0.rows": 8, "s0.rows_innermost": "auto", "s0.unroll": 2, "s0.reload": false, "s0.pack0": "auto", "s0.pack1": false, "s0.tile.i0": 25, "s0.tile.i1": "all", "s0.tile.i2": 32, "s0.prefetch": "auto", "s0.threading": "static", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto"}','ok','','c2a89b7ae519f1e7d488f76f50fcb694',1.79860967934165811533e+09,1.79860967947738671296e+09,1.52099852524028136455e-05,NULL,'');
INSERT INTO "trials" VALUES('9321f240e9aac5bb',3,3,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "i0", "s0.rows": 2, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": false, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": 25, "s0.tile.i1": "auto", "s0.tile.i2": 32, "s0.prefetch": "auto", "s0.threading": "static", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto"}','ok','','1fb3b4653cdb93888676c9ad7c55b1a7',1.79860967948104929926e+09,1.79860967974759864808e+09,3.77571917730925100389e-06,NULL,'');
INSERT INTO "trials" VALUES('29bda656a4ae6f0e',0,0,'{"s0.split": 1, "s0.vector": "i0", "s0.vectors": 8, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','b4ebfe34b4a7d1bc0552c0dd8215a10c',1.79860968212097644802e+09,1.79860968295020961756e+09,3.85957031223682633935e-07,NULL,'');
INSERT INTO "trials" VALUES('29bda656a4ae6f0e',1,1,'{"s0.split": 4, "s0.vector": "i0", "s0.vectors": 1, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','920508a387c51c5a21db8eca59912435',1.7986096829577789307e+09,1.7986096830403478146e+09,7.17282162674956068858e-07,NULL,'');
INSERT INTO "trials" VALUES('29bda656a4ae6f0e',2,2,'{"s0.split": 2, "s0.vector": "i0", "s0.vectors": 1, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','437fd26ad23b8ef118f8d924448e5bcd',1798609683.04562,1.79860968313408946988e+09,7.86804641786697127672e-07,NULL,'');
INSERT INTO "trials" VALUES('29bda656a4ae6f0e',3,3,'{"s0.split": 1, "s0.vector": "none", "s0.vectors": "auto", "s0.unroll": 4, "s0.reload": false, "s0.tile.i0": "all", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','77c0bd57396f67348e0857f42ba04bd7',1.79860968313838100436e+09,1.79860968320451760291e+09,3.82525426837717e-06,NULL,'');
INSERT INTO "trials" VALUES('119dfa34f2c96a5e',0,0,'{"s0.vector": "i1", "s0.vectors": 3, "s0.row_axis": "none", "s0.rows": "auto", "s0.rows_innermost": "auto", "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','5a65ec0e2910a17afd12f72dbdec3777',1.79860968382054519656e+09,1.79860968459945273398e+09,3.03378906219009536471e-07,NULL,'');
INSERT INTO "trials" VALUES('119dfa34f2c96a5e',1,1,'{"s0.vector": "i0", "s0.vectors": "auto", "s0.row_axis": "i1", "s0.rows": 8, "s0.rows_innermost": false, "s0.tile.i0": "auto", "s0.tile.i1": 16, "s0.prefetch": "auto", "s0.threading": "serial"}','ok','','10eb6593b5c94c4e03e940e6c9e1426a',1.79860968461058712006e+09,1.79860968470298743246e+09,3.41822937376967340679e-07,NULL,'');
INSERT INTO "trials" VALUES('119dfa34f2c96a5e',2,2,'{"s0.vector": "i1", "s0.vectors": 2, "s0.row_axis": "none", "s0.rows": "auto", "s0.rows_innermost": "auto", "s0.tile.i0": "all", "s0.tile.i1": 16, "s0.prefetch": "auto", "s0.threading": "serial"}','ok','','05cab3d27c2cc5c6a8f85128dbde00ae',1.79860968470701479914e+09,1.79860968482148122788e+09,3.16174565203053220541e-07,NULL,'');
INSERT INTO "trials" VALUES('119dfa34f2c96a5e',3,3,'{"s0.vector": "none", "s0.vectors": "auto", "s0.row_axis": "none", "s0.rows": "auto", "s0.rows_innermost": "auto", "s0.tile.i0": "all", "s0.tile.i1": "all", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','20b66c1ff6bb322bd543d2b467b58930',1.79860968482565379143e+09,1.79860968493503499028e+09,3.11355028567579380778e-07,NULL,'');
INSERT INTO "trials" VALUES('7167cfcb703379dd',0,0,'{"s0.split": 1, "s0.vector": "i0", "s0.vectors": 5, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto"}','ok','','ca96860ab413742fefe76a643ba9d4c3',1.79860968551044654844e+09,1.79860968643748068808e+09,3.59308593766982653505e-07,NULL,'');
INSERT INTO "trials" VALUES('7167cfcb703379dd',1,1,'{"s0.split": 4, "s0.vector": "i0", "s0.vectors": 1, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto"}','ok','','490c60c92dbd33ed3ec95a60d5d621bc',1.79860968644479489323e+09,1.79860968655606961248e+09,4.48641106437911124649e-07,NULL,'');
INSERT INTO "trials" VALUES('7167cfcb703379dd',2,2,'{"s0.split": 2, "s0.vector": "i0", "s0.vectors": 1, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto"}','ok','','16a83b5adcc240a99f8628f2e79bf356',1.79860968656209731101e+09,1.79860968667480707171e+09,4.48395372018649718791e-07,NULL,'');
INSERT INTO "trials" VALUES('7167cfcb703379dd',3,3,'{"s0.split": 2, "s0.vector": "i0", "s0.vectors": 5, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.merge": true, "s1.fuse": "auto", "s1.in_place": "auto"}','ok','','9ab37b57fcb256afe8a6a0b6a84032a4',1.79860968667786145212e+09,1.79860968680175042151e+09,4.07456057747165765071e-07,NULL,'');
INSERT INTO "trials" VALUES('fb25659852397b98',0,0,'{"s0.split": 1, "s0.vector": "i0", "s0.vectors": 5, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','c5ff77a65d660d6380179798c705c51b',1.7986096875083215237e+09,1.79860968833763074873e+09,3.62867187631010779114e-07,NULL,'');
INSERT INTO "trials" VALUES('fb25659852397b98',1,1,'{"s0.split": 4, "s0.vector": "i0", "s0.vectors": 1, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','139bf28d463f288699bd63804ccbc692',1.79860968834565472605e+09,1.79860968846044802669e+09,3.93655990298385465757e-07,NULL,'');
INSERT INTO "trials" VALUES('fb25659852397b98',2,2,'{"s0.split": 2, "s0.vector": "i0", "s0.vectors": 1, "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','34aee91827cdd389838d90a759d242fd',1.79860968846543979645e+09,1.79860968856429648396e+09,3.9109139495075e-07,NULL,'');
INSERT INTO "trials" VALUES('fb25659852397b98',3,3,'{"s0.split": 1, "s0.vector": "none", "s0.vectors": "auto", "s0.unroll": 4, "s0.reload": false, "s0.tile.i0": "all", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','b5838f5d179cb226c6f5daeab6ca5b2d',1.79860968856943535809e+09,1798609688.73752,3.29900123113172315811e-07,NULL,'');
INSERT INTO "trials" VALUES('c843087d3011eeea',0,0,'{"s0.vector": "i0", "s0.vectors": 8, "s0.row_axis": "auto", "s0.rows": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','e5cc74f6f47062c23cc82fe2eae39aa4',1.79860968938509488109e+09,1.79860969026246666907e+09,3.26628906366366322799e-07,NULL,'');
INSERT INTO "trials" VALUES('c843087d3011eeea',1,1,'{"s0.vector": "none", "s0.vectors": "auto", "s0.row_axis": "none", "s0.rows": "auto", "s0.tile.i0": "all", "s0.prefetch": "auto", "s0.threading": "auto"}','ok','','73e47fbac48e37444a7b06c59aaca790',1798609690.26949,1.79860969038888907434e+09,3.26749238360718112289e-07,NULL,'');
INSERT INTO "trials" VALUES('a94723fa93e01581',0,0,'{"s0.vector": "i0", "s0.vectors": "auto", "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "auto", "s0.prefetch": "auto"}','ok','','91db74845ff09694ee28bb4a3a86f551',1.79860969072465276714e+09,1.79860969164290571209e+09,3.17980468844680785878e-07,NULL,'');
INSERT INTO "trials" VALUES('a94723fa93e01581',1,1,'{"s0.vector": "none", "s0.vectors": "auto", "s0.unroll": 4, "s0.reload": true, "s0.tile.i0": 1, "s0.prefetch": "auto"}','ok','','ecc914ecd0fca49194c5c2c610fc5cee',1.79860969164775085448e+09,1.79860969173088836668e+09,3.46130132772333421516e-07,NULL,'');
INSERT INTO "trials" VALUES('822573508d5b683e',0,0,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "i0", "s0.rows": 2, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": true, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "auto", "s1.inline": false, "s1.merge": true, "s1.fuse": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": "auto", "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 2, "s2.row_axis": "i0", "s2.rows": 6, "s2.rows_innermost": true, "s2.unroll": 2, "s2.reload": true, "s2.pack0": false, "s2.pack1": false, "s2.tile.i0": "auto", "s2.tile.i1": "all", "s2.tile.i2": "all", "s2.prefetch": "auto", "s2.threading": "auto"}','ok','','a70054b1c623e660a4a19de89bb45d44',1.79860969220712447165e+09,1.79860969318756747244e+09,7.61549999950261735648e-06,NULL,'');
INSERT INTO "trials" VALUES('822573508d5b683e',1,1,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 5, "s0.row_axis": "i0", "s0.rows": 2, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": false, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "auto", "s1.inline": false, "s1.merge": true, "s1.fuse": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": "auto", "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 2, "s2.row_axis": "i0", "s2.rows": 2, "s2.rows_innermost": true, "s2.unroll": 2, "s2.reload": true, "s2.pack0": false, "s2.pack1": false, "s2.tile.i0": "auto", "s2.tile.i1": "all", "s2.tile.i2": "all", "s2.prefetch": "auto", "s2.threading": "auto"}','ok','','d065fbb612dec5bbdf381cf9edcbe6bc',1.79860969319717693324e+09,1.79860969339073133469e+09,9.5083937712751449402e-06,NULL,'');
INSERT INTO "trials" VALUES('822573508d5b683e',2,2,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 4, "s0.row_axis": "i0", "s0.rows": 4, "s0.rows_innermost": true, "s0.unroll": 2, "s0.reload": false, "s0.pack0": false, "s0.pack1": true, "s0.tile.i0": "all", "s0.tile.i1": 32, "s0.tile.i2": "all", "s0.prefetch": "auto", "s0.threading": "static", "s1.inline": false, "s1.merge": true, "s1.fuse": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": "auto", "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 2, "s2.row_axis": "i0", "s2.rows": 2, "s2.rows_innermost": true, "s2.unroll": 1, "s2.reload": "auto", "s2.pack0": false, "s2.pack1": false, "s2.tile.i0": "auto", "s2.tile.i1": "all", "s2.tile.i2": "all", "s2.prefetch": "auto", "s2.threading": "auto"}','ok','','c97f384131850da5e11fd99553a97b08',1.79860969339921021462e+09,1.79860969367503261565e+09,1.16691507475087866141e-05,NULL,'');
INSERT INTO "trials" VALUES('d0e26ce2eba2896b',0,0,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 2, "s0.row_axis": "none", "s0.rows": "auto", "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.inline": false, "s1.merge": "auto", "s1.fuse": "auto", "s1.vector": "auto", "s1.vectors": "auto", "s1.row_axis": "auto", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": true, "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 1, "s2.row_axis": "none", "s2.rows": "auto", "s2.unroll": "auto", "s2.reload": "auto", "s2.tile.i0": "auto", "s2.tile.i1": "auto", "s2.prefetch": "auto", "s2.threading": "auto", "s3.merge": "auto", "s3.fuse": true, "s3.in_place": true, "s3.vector": "i1", "s3.vectors": 4, "s3.row_axis": "none", "s3.rows": "auto", "s3.rows_innermost": "auto", "s3.tile.i0": "auto", "s3.tile.i1": "auto", "s3.prefetch": "auto", "s3.threading": "auto"}','ok','','b9c5e6f77bef38c28c67a09a5cf33149',1.798609695391156435e+09,1.79860969625013327596e+09,5.02187500028838940124e-07,NULL,'');
INSERT INTO "trials" VALUES('d0e26ce2eba2896b',1,1,'{"s0.split": 1, "s0.vector": "i1", "s0.vectors": 2, "s0.row_axis": "none", "s0.rows": "auto", "s0.unroll": "auto", "s0.reload": "auto", "s0.tile.i0": "all", "s0.tile.i1": "auto", "s0.prefetch": "auto", "s0.threading": "auto", "s1.inline": false, "s1.merge": "auto", "s1.fuse": true, "s1.vector": "i1", "s1.vectors": 4, "s1.row_axis": "none", "s1.rows": "auto", "s1.rows_innermost": "auto", "s1.tile.i0": "auto", "s1.tile.i1": "auto", "s1.prefetch": "auto", "s1.threading": "auto", "s2.merge": false, "s2.fuse": true, "s2.split": 1, "s2.vector": "i1", "s2.vectors": 1, "s2.row_axis": "i0", "s2.rows": 2, "s2.unroll": "auto", "s2.reload": "auto", "s2.tile.i0": "auto", "s2.tile.i1": "auto", "s2.prefetch": "auto", "s2.threading": "auto", "s3.merge": "auto", "s3.fuse": true, "s3.in_place": true, "s3.vector": "i1", "s3.vectors": 4, "s3.row_axis": "none", "s3.rows": "auto", "s3.rows_innermost": "auto", "s3.tile.i0": "auto", "s3.tile.i1": "auto", "s3.prefetch": "auto", "s3.threading": "auto"}','ok','','130464faa20e04b45c94b42bc77b5b4e',1.79860969628267717366e+09,1.798609696519215107e+09,4.83035286000280859918e-07,NULL,'');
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
INSERT INTO "workloads" VALUES('52f1b02d5c6b6206b69a031d21a77f33','k1-5454480ded086d612af2da8c','[[50, 64], [40, 64], [40]]','[]','[]',2.82877123795494469496e+01);
INSERT INTO "workloads" VALUES('234955e2d1c1627bd523b1682baf4f0f','k1-74931c93b395973f9ee1e013','[[4096]]','[]','[]',12.0);
INSERT INTO "workloads" VALUES('70e59203145883beaa9a07f64f7db024','k1-f854cfa0435253abe57ddc63','[[16, 24]]','[2]','[]',9.58496250072115607565e+00);
INSERT INTO "workloads" VALUES('a54881a8f2baa102061defa51d459df1','k1-33b77105fabf9fd823b2cb9f','[[1000]]','[]','[]',9.96578428466208698921e+00);
INSERT INTO "workloads" VALUES('7f2329ff3d13524f1e01e26facefb915','k1-98c59de047fb8d81c6c318e1','[[100], [100]]','[]','[]',1.32877123795494487266e+01);
INSERT INTO "workloads" VALUES('a9749168e4729d76d55cc3bba0cba1a3','k1-37350a4758b4254164a833ba','[[64]]','[]','[]',6.0);
INSERT INTO "workloads" VALUES('91c75bc0c5094776fb3e200eca66ccfa','k1-910c9dfc5f5275ac2039988d','[[5], [3]]','[]','[]',3.90689059560851825736e+00);
INSERT INTO "workloads" VALUES('92d8cb89ac051da256bb2a9b0abe5db4','k1-9f949a0938d969498be28594','[[50, 64], [40, 64], [40], [50, 40]]','[]','[]',3.92534966642115321642e+01);
INSERT INTO "workloads" VALUES('75b00c423bd1ac0075c21a7a24831ccb','k1-5eceaf7dd1b79efa46b56b89','[[8, 32]]','[]','[]',8.0);
CREATE INDEX ix_workloads_scale ON workloads (kernel_id, scale);
CREATE INDEX ix_jobs_state ON jobs (state, number);
CREATE INDEX ix_jobs_workload ON jobs (workload_key, device_id);
CREATE INDEX ix_bests_nearest ON bests (kernel_id, isa, scale);
CREATE INDEX ix_bests_job ON bests (job_id);
COMMIT;
