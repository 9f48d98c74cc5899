/* Conversions between vectors. `from_i8_f32x8` is C's conversion of each lane. GCC would do most of them lane by
   lane, so they go in steps that it has instructions for. */

//@ from_[iu](8|16) f.*|from_f\d+ [iu](8|16)x.*
INLINE $T ${NAME}_$T(${A}x$L a) { return from_i32_$T(${NAME}_i32x$L(a)); }

//@ from_[iu]8 [iu](16|32|64)x.*|from_[iu]16 [iu](32|64)x.*|from_[iu]32 [iu]64x.*
INLINE $T ${NAME}_$T(${A}x$L a) {
#if 16 <= $B && $B <= GCC_X86_BYTES && $AB >= 4
  $T wide;
  __asm__("vpmov${EXTEND}x$WIDTHS %1, %0" : "=v"(wide) : "vm"(a));
  return wide;
#else
  return from_${STEP}_$T(__builtin_convertvector(a, ${STEP}x$L));
#endif
}

//@ from_[iu]64 [iu](8|16|32)x.*|from_[iu]32 [iu](8|16)x.*|from_[iu]16 [iu]8x.*
INLINE $T ${NAME}_$T(${A}x$L a) {
#if GCC_X86_BYTES == 64 && 16 <= $AB && $AB <= 64 && $B >= 8
  $T narrow;
  __asm__("vpmov$WIDTHS %1, %0" : "=v"(narrow) : "v"(a));
  return narrow;
#else
  return from_${STEP}_$T(__builtin_convertvector(a, ${STEP}x$L));
#endif
}

//@ from_f32 f64x.*
INLINE $T from_f32_$T(f32x$L a) {
#if 32 <= $B && $B <= GCC_X86_BYTES
  $T wide;
  __asm__("vcvtps2pd %1, %0" : "=v"(wide) : "vm"(a));
  return wide;
#else
  return __builtin_convertvector(a, $T);
#endif
}

//@ from_[fiu]\d+ .*x.*
INLINE $T ${NAME}_$T(${A}x$L a) { return __builtin_convertvector(a, $T); }

//@ from_bfloat16 f32x.*
INLINE $T from_bfloat16_$T(u16x$L a) { return ($T)(from_u16_$U(a) << 16); }

//@ to_bfloat16 u16x.*
INLINE $T to_bfloat16_$T(f32x$L a) {
  u32x$L bits = (u32x$L)a, nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return from_u32_$T(select_u32x$L((i32x$L)(a != a), bits >> 16 | 0x40, nearest_even));
}

//@ from_float16 f32x.*
INLINE $T from_float16_$T(u16x$L a) {
#if 32 <= $B && $B <= X86_BYTES
  $T wide;
  __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(a));
  return wide;
#elif $L == 4 && defined(__aarch64__)
  $T wide;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(a));
  return wide;
#else
  $U bits = from_u16_$U(a), size = (bits & 0x7fff) << 13;
  $U subnormal = ($U)(($T)(size + (113 << 23)) - 0x1p-14f); /* takes away the leading 1 */
  $U finite = select_$U(($I)(size < 0x00800000), subnormal, size + (112 << 23));
  return ($T)(select_$U(($I)(size >= 0x0f800000), size | 0x7f800000, finite) | (bits & 0x8000) << 16);
#endif
}

//@ to_float16 u16x.*
INLINE $T to_float16_$T(f32x$L a) {
#if 16 <= $B && 2 * $B <= X86_BYTES
  $T narrow;
  __asm__("vcvtps2ph $$0, %1, %0" : "=v"(narrow) : "v"(a));
  return narrow;
#elif $L == 4 && defined(__aarch64__)
  $T narrow;
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(narrow) : "w"(a));
  return narrow;
#else
  u32x$L size = (u32x$L)a & 0x7fffffff;
  u32x$L bits = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  u32x$L subnormal = (u32x$L)((f32x$L)size + 0.5f) - 0x3f000000; /* the addition rounds to units of 2^-24 */
  bits = select_u32x$L((i32x$L)(size < 0x38800000), subnormal, bits);
  bits = select_u32x$L((i32x$L)(size >= 0x47800000), ((u32x$L)(a != a) & 0x200) | 0x7c00, bits);
  return from_u32_$T(bits | ((u32x$L)a >> 16 & 0x8000));
#endif
}

//@ from_bfloat16 f32
INLINE f32 from_bfloat16_f32(u16 a) { return from_bfloat16_f32x4((u16x4){a})[0]; }

//@ to_bfloat16 u16
INLINE u16 to_bfloat16_u16(f32 a) { return to_bfloat16_u16x4((f32x4){a})[0]; }

//@ from_float16 f32
INLINE f32 from_float16_f32(u16 a) { return from_float16_f32x4((u16x4){a})[0]; }

//@ to_float16 u16
INLINE u16 to_float16_u16(f32 a) { return to_float16_u16x4((f32x4){a})[0]; }
