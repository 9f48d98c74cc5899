/* AMX. The sums of up to 16 rows by 2 vectors wait in its tiles 0 and 1; 2 holds the rows of `a`, 3 and 4 a pack. */

//@ matrix_steps i64
/* Those of the steps that AMX can take. Linux grants its registers on request, and may refuse. */
static inline i64 matrix_steps_i64(i64 steps) {
#if defined(__AMX_INT8__) && defined(__linux__)
  static int known; /* 1 if granted, -1 if refused */
  int answer = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  if (!answer) {
    extern long syscall(long, ...);
    answer = syscall(158L /* arch_prctl */, 0x1023L /* ARCH_REQ_XCOMP_PERM */, 18L /* XTILEDATA */) ? -1 : 1;
    __atomic_store_n(&known, answer, __ATOMIC_RELEASE);
  }
  if (answer > 0) return steps & -16;
#endif
  return 0;
}

//@ matrix_product i32
/* Adds to `sums`, 16 rows of 32, which start as zeros. The pitches are in bytes. */
static __attribute__((noinline)) i32 *matrix_product_i32(
    const void *a, i64 a_pitch, const void *b, i64 b_pitch, i64 steps, i64 rows, int vectors, int is_signed, i32 *sums) {
#if defined(__AMX_INT8__) && defined(__linux__)
#define MOVE_TILE(text, p, pitch) __asm__ volatile(text :: "r"(p), "r"((i64)(pitch)) : "memory")
  struct { u8 palette, unused[15]; i16 bytes[16]; u8 rows[16]; } __attribute__((aligned(64))) shapes = {
      1, {0}, {64, 64, 64, 64, 64}, {rows, rows, rows, 16, 16}};
  __asm__ volatile("ldtilecfg (%0)" :: "r"(&shapes) : "memory"); /* it also clears the tiles */
  for (i64 step = 0; step < steps; step += 16) {
    const char *panel = (const char *)b + step * b_pitch;
    MOVE_TILE("tileloadd (%0,%1,1), %%tmm2", (const char *)a + 4 * step, a_pitch);
    MOVE_TILE("tileloadd (%0,%1,1), %%tmm3", panel, b_pitch);
    if (is_signed) __asm__ volatile("tdpbssd %tmm3, %tmm2, %tmm0");
    else __asm__ volatile("tdpbusd %tmm3, %tmm2, %tmm0");
    if (vectors == 1) continue;
    MOVE_TILE("tileloadd (%0,%1,1), %%tmm4", panel + 64, b_pitch);
    if (is_signed) __asm__ volatile("tdpbssd %tmm4, %tmm2, %tmm1");
    else __asm__ volatile("tdpbusd %tmm4, %tmm2, %tmm1");
  }
  MOVE_TILE("tilestored %%tmm0, (%0,%1,1)", sums, 128);
  MOVE_TILE("tilestored %%tmm1, (%0,%1,1)", sums + 16, 128);
  __asm__ volatile("tilerelease");
#endif
  return sums;
}
