/* Moving vectors and their lanes. `support.py` describes the form of these files. */

//@ load .*x.*
INLINE $T load_$T(const $S *p) { $T a; __builtin_memcpy(&a, p, $B); return a; }

//@ store .*x.*
INLINE void store_$T($S *p, $T a) { __builtin_memcpy(p, &a, $B); }

//@ store_first .*x.*
/* In pieces of constant size: a masked store is slow on some processors. */
INLINE void store_first_$T($S *p, $T a, int lanes) { __builtin_memcpy(p, &a, lanes * sizeof *p); }

//@ load_masked .(32x16|64x8)
INLINE $T load_masked_$T(const $S *p, $I mask) {
#if X86_BYTES >= 64
  u16 bits = __builtin_ia32_cmpd512_mask((i32x16)mask, (i32x16){0}, 4 /* not equal */, 0xffff);
  return ($T)__builtin_ia32_loadups512_mask((const f32 *)p, (f32x16){0}, bits);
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
INLINE $T load_masked_$T(const $S *p, $I mask) { return load_lanes_$T(p, mask); }

//@ load_lanes .*x.*
static inline $T load_lanes_$T(const $S *p, $I mask) {
  $T a = {0};
  for (int l = 0; l < $L; l++) if (mask[l]) a[l] = p[l];
  return a;
}

//@ in_register .*x.*
INLINE $T in_register_$T($T a) {
#if 16 <= $B && $B <= X86_BYTES
  __asm__("" : "+v"(a));
#endif
  return a;
}

//@ splat .*x.*
INLINE $T splat_$T($S a) { return ($T){$SPLAT}; }

//@ select .*x.*
INLINE $T select_$T($I mask, $T a, $T b) { return ($T)((mask & ($I)a) | (~mask & ($I)b)); }

//@ join .*x.*
INLINE $T join_$T($H low, $H high) {
#ifdef HAS_SHUFFLEVECTOR
  return __builtin_shufflevector(low, high, $LANES);
#else
  return ((union { $H halves[2]; $T whole; }){{low, high}}).whole;
#endif
}

//@ checked i64
/* The subscript, or 0 if it is outside. The first such fault is recorded. */
INLINE i64 checked_i64(i64 subscript, i64 extent, i64 is_evaluated, i64 *fault, i64 check) {
  if (__builtin_expect((u64)subscript < (u64)extent, 1)) return subscript;
  if (is_evaluated && __sync_bool_compare_and_swap(fault, -1, check)) fault[1] = subscript;
  return 0;
}
