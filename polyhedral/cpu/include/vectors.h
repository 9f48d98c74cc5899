/* Moving vectors and their lanes. `support.py` describes the form of these files. */

//@ load .*
INLINE $T load_$T(const $S *p) { return ((const struct __attribute__((packed, may_alias)) { $T a; } *)p)->a; }

//@ store .*x.*
INLINE void store_$T($S *p, $T a) { ((struct __attribute__((packed, may_alias)) { $T a; } *)p)->a = a; }

//@ store_first .*x2
INLINE void store_first_$T($S *p, $T a, int lanes) { if (lanes) p[0] = a[0]; }

//@ store_first .*x.*
/* For fewer lanes than all. Before AVX-512, masked stores are slow on some processors. */
INLINE void store_first_$T($S *p, $T a, int lanes) {
#if X86_BYTES == 64 && 16 <= $B && $B <= 64
  typedef char bytes __attribute__((vector_size($B)));
  __builtin_ia32_storedquqi${W}_mask((void *)p, (bytes)a, (1ull << lanes * sizeof *p) - 1);
#else
  $H rest = PART($H, a, $LOW);
  if (lanes >= $L / 2) {
    store_$H(p, rest);
    p += $L / 2, lanes -= $L / 2, rest = PART($H, a, $HIGH);
  }
  store_first_$H(p, rest, lanes);
#endif
}

//@ store_up_to .*x.*
/* Not inlined, since a tile at a run-time edge has one for each of its vectors. */
static __attribute__((noinline, unused)) void store_up_to_$T($S *p, $T a, i64 lanes) {
  if (lanes >= $L) store_$T(p, a);
  else if (lanes > 0) store_first_$T(p, a, lanes);
}

//@ load_masked .(32x16|64x8)
INLINE $T load_masked_$T(const $S *p, $I mask) {
#if X86_BYTES >= 64
  u16 bits = __builtin_ia32_cmpd512_mask((i32x16)mask, (i32x16){0}, 4 /* not equal */, 0xffff);
  return ($T)__builtin_ia32_loadups512_mask((const void *)p, (f32x16){0}, bits);
#else
  return load_lanes_$T(p, mask);
#endif
}

//@ load_masked .(32x8|64x4)
INLINE $T load_masked_$T(const $S *p, $I mask) {
#if X86_BYTES
  return ($T)__builtin_ia32_maskloadps256((const f32x8 *)p, (i32x8)mask);
#else
  return load_lanes_$T(p, mask);
#endif
}

//@ load_masked .(32x4|64x2)
INLINE $T load_masked_$T(const $S *p, $I mask) {
#if X86_BYTES
  return ($T)__builtin_ia32_maskloadps((const f32x4 *)p, (i32x4)mask);
#else
  return load_lanes_$T(p, mask);
#endif
}

//@ load_masked .*x.*
INLINE $T load_masked_$T(const $S *p, $I mask) {
#if X86_BYTES == 64 && 16 <= $B && $B <= 64
  typedef char bytes __attribute__((vector_size($B)));
  return ($T)__builtin_ia32_loaddquqi${W}_mask((const void *)p, (bytes){0}, __builtin_ia32_cvtb2mask$W((bytes)mask));
#else
  return load_lanes_$T(p, mask);
#endif
}

//@ load_lanes .*x[248]
/* Unrolled, so that a constant mask leaves only the loads. */
INLINE $T load_lanes_$T(const $S *p, $I mask) {
  $T a = {0};
#pragma GCC unroll 8
  for (int l = 0; l < $L; l++) if (mask[l]) a[l] = load_$S(p + l);
  return a;
}

//@ load_lanes .*x.*
static inline __attribute__((unused)) $T load_lanes_$T(const $S *p, $I mask) {
  $T a = {0};
  for (int l = 0; l < $L; l++) if (mask[l]) a[l] = load_$S(p + l);
  return a;
}

//@ in_register .*x.*
INLINE $T in_register_$T($T a) {
#if 16 <= $B && $B <= X86_BYTES
  __asm__("" : "+v"(a));
#endif
  return a;
}

//@ after_loop .*x.*
/* Ends an accumulator's life. GCC would else choose its register to suit the later code, and move it at every step. */
INLINE $T after_loop_$T($T a) {
#if 16 <= $B && $B <= GCC_X86_BYTES
  __asm__ volatile("" : "+v"(a));
#endif
  return a;
}

//@ is_likely_inside i64
INLINE i64 is_likely_inside_i64(i64 margin) { return __builtin_expect(margin >= 0, 1); }

//@ opaque f\d+
/* The C compiler would evaluate a function of a constant itself, and round it otherwise than the library does. */
INLINE $T opaque_$T($T a) {
  __asm__("" : "+g"(a));
  return a;
}

//@ splat .*x.*
INLINE $T splat_$T($S a) { return ($T){$SPLAT}; }

//@ select .*x.*
INLINE $T select_$T($I mask, $T a, $T b) { return ($T)((mask & ($I)a) | (~mask & ($I)b)); }

//@ any i32x2
INLINE int any_$T($T mask) { return (i64)mask != 0; }

//@ any i32x.*
INLINE int any_$T($T mask) {
#if $B == 32 && X86_BYTES
  return __builtin_ia32_movmskps256((f32x8)mask) != 0;
#else
  return any_$H(PART($H, mask, $LOW) | PART($H, mask, $HIGH));
#endif
}

//@ join .*x.*
INLINE $T join_$T($H low, $H high) {
#if 32 <= $B && $B <= GCC_X86_BYTES
  $T whole;
#if $B == 64
  __asm__("vinsertf64x4 $$1, %2, %g1, %0" : "=v"(whole) : "v"(low), "vm"(high));
#elif X86_BYTES == 64
  __asm__("vinsertf32x4 $$1, %2, %t1, %0" : "=v"(whole) : "v"(low), "vm"(high));
#else
  __asm__("vinsertf128 $$1, %2, %t1, %0" : "=x"(whole) : "x"(low), "xm"(high));
#endif
  return whole;
#elif defined(HAS_SHUFFLEVECTOR)
  return __builtin_shufflevector(low, high, $LOW, $HIGH);
#else
  return ((union { $H halves[2]; $T whole; }){{low, high}}).whole;
#endif
}

//@ gather .32x.*
/* At subscripts that it checks. The lanes outside the mask are 0. */
INLINE $T gather_$T(const $S *p, i64 start, $I subscripts, $I mask, i64 extent, i64 *fault, i64 check) {
#if 16 <= $B && $B <= X86_BYTES
  if (__builtin_expect(!any_$I(mask & ($I)(($U)subscripts >= (u32)extent)), 1)) {
    $T a = {0};
#if $B == 64
    u16 bits = __builtin_ia32_cmpd512_mask(mask, ($I){0}, 4 /* not equal */, 0xffff);
    a = ($T)__builtin_ia32_gathersiv16sf((f32x16){0}, p + start, subscripts, bits, 4);
#else
    __asm__("vgatherdps %1, (%2,%3,4), %0" : "+&x"(a), "+&x"(mask) : "r"(p + start), "x"(subscripts) : "memory");
#endif
    return a;
  }
#endif
  return gather_lanes_$T(p + start, subscripts, mask, extent, fault, check);
}

//@ gather_at .32x.*
/* The same for subscripts in memory. On most processors, single loads are quicker than a gather instruction. */
INLINE $T gather_at_$T(const $S *p, i64 start, const i32 *q, i64 first, i64 extent, i64 *fault, i64 check) {
  p += start, q += first;
  $I subscripts = load_$I(q);
  if (__builtin_expect(any_$I(($I)(($U)subscripts >= (u32)extent)), 0))
    return gather_lanes_$T(p, subscripts, ~($I){0}, extent, fault, check);
  __asm__("" : "+r"(q)); /* or the compiler would take the lanes out of the vector */
  return ($T){$GATHERED};
}

//@ gather_lanes .32x.*
static __attribute__((noinline, unused)) $T gather_lanes_$T(
    const $S *p, $I subscripts, $I mask, i64 extent, i64 *fault, i64 check) {
  $T a = {0};
  for (int l = 0; l < $L; l++) if (mask[l]) a[l] = p[checked_i64(subscripts[l], extent, -1, fault, check)];
  return a;
}

//@ checked i64
/* The subscript, or 0 if it is outside. The first such fault is recorded. */
INLINE i64 checked_i64(i64 subscript, i64 extent, i64 is_evaluated, i64 *fault, i64 check) {
  if (__builtin_expect((u64)subscript < (u64)extent, 1)) return subscript;
  if (is_evaluated && __sync_bool_compare_and_swap(fault, -1, check)) fault[1] = subscript;
  return 0;
}
