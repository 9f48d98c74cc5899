/* The operations whose meaning in the language is not that of a C operator. All are exact. */

//@ div i\d+
INLINE $T div_$T($T a, $T b) { return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

//@ mod i\d+
INLINE $T mod_$T($T a, $T b) { return a - div_$T(a, b) * b - (b == 0 ? a : 0); }

//@ div u\d+
INLINE $T div_$T($T a, $T b) { return b ? a / b : 0; }

//@ mod u\d+
INLINE $T mod_$T($T a, $T b) { return b ? a % b : 0; }

//@ mod f\d+
static inline $T mod_$T($T a, $T b) {
  $T rest = __builtin_fmod$F(a, b);
  return rest == 0 ? __builtin_copysign$F(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//@ abs u.*
INLINE $T abs_$T($T a) { return a; }

//@ abs i\d+
INLINE $T abs_$T($T a) { return a < 0 ? -a : a; }

//@ abs i.*
INLINE $T abs_$T($T a) { return select_$T(($I)(a < 0), -a, a); }

//@ abs f.*
INLINE $T abs_$T($T a) { return fabs_$T(a); }

//@ fabs f.*x.*
INLINE $T fabs_$T($T a) { return ($T)(($U)a & (~($U){0} >> 1)); }

//@ copysign f.*x.*
INLINE $T copysign_$T($T a, $T b) { return ($T)(($U)fabs_$T(a) | (($U)b & ~(~($U){0} >> 1))); }

//@ higher f.*x.*
/* b if either is NaN. */
INLINE $T higher_$T($T a, $T b) {
#if 16 <= $B && $B <= X86_BYTES
  __asm__("vmaxp$P %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#else
  return select_$T(($I)(a > b), a, b);
#endif
}

//@ lower f.*x.*
/* b if either is NaN. */
INLINE $T lower_$T($T a, $T b) {
#if 16 <= $B && $B <= X86_BYTES
  __asm__("vminp$P %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#else
  return select_$T(($I)(a < b), a, b);
#endif
}

//@ max f.*x.*
INLINE $T max_$T($T a, $T b) { return ($T)(($I)higher_$T(b, a) | ($I)(b != b)); /* all ones is a NaN */ }

//@ min f.*x.*
INLINE $T min_$T($T a, $T b) { return ($T)(($I)lower_$T(b, a) | ($I)(b != b)); /* all ones is a NaN */ }

//@ max .*x.*
INLINE $T max_$T($T a, $T b) { return select_$T(($I)(a > b), a, b); }

//@ min .*x.*
INLINE $T min_$T($T a, $T b) { return select_$T(($I)(a < b), a, b); }

//@ max .*
INLINE $T max_$T($T a, $T b) { return a > b || a != a ? a : b; }

//@ min .*
INLINE $T min_$T($T a, $T b) { return a < b || a != a ? a : b; }

//@ fmax f.*x.*
INLINE $T fmax_$T($T a, $T b) { return select_$T(($I)(b != b), a, higher_$T(a, b)); }

//@ fmin f.*x.*
INLINE $T fmin_$T($T a, $T b) { return select_$T(($I)(b != b), a, lower_$T(a, b)); }

//@ fmax f\d+
INLINE $T fmax_$T($T a, $T b) { return a > b || b != b ? a : b; }

//@ fmin f\d+
INLINE $T fmin_$T($T a, $T b) { return a < b || b != b ? a : b; }

//@ sqrt f.*x.*
INLINE $T sqrt_$T($T a) {
#if 16 <= $B && $B <= X86_BYTES
  __asm__("vsqrtp$P %1, %0" : "=v"(a) : "v"(a));
#else
  for (int l = 0; l < $L; l++) a[l] = __builtin_sqrt$F(a[l]);
#endif
  return a;
}

//@ trunc f32x.*
INLINE $T trunc_$T($T a) {
  $I has_fraction = ($I)(fabs_$T(a) < 0x1p23f);
  $I whole = __builtin_convertvector(select_$T(has_fraction, a, ($T){0}), $I);
  return select_$T(has_fraction, copysign_$T(__builtin_convertvector(whole, $T), a), a);
}

//@ floor f32x.*
INLINE $T floor_$T($T a) { $T whole = trunc_$T(a); return select_$T(($I)(whole > a), whole - 1, whole); }

//@ ceil f32x.*
INLINE $T ceil_$T($T a) { return -floor_$T(-a); }

//@ round f32x.*
INLINE $T round_$T($T a) { return trunc_$T(a + copysign_$T(splat_$T(0.49999997f), a)); }

//@ from_bfloat16 f32x.*
INLINE $T from_bfloat16_$T(u16x$L a) { return ($T)(__builtin_convertvector(a, $U) << 16); }

//@ to_bfloat16 u16x.*
INLINE $T to_bfloat16_$T(f32x$L a) {
  u32x$L bits = (u32x$L)a, nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_convertvector(select_u32x$L((i32x$L)(a != a), bits >> 16 | 0x40, nearest_even), $T);
}

//@ from_float16 f32x.*
INLINE $T from_float16_$T(u16x$L a) {
#if 32 <= $B && $B <= X86_BYTES
  $T wide;
  __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(a));
  return wide;
#else
  $U bits = __builtin_convertvector(a, $U), size = (bits & 0x7fff) << 13;
  $U finite = ($U)(($T)size * 0x1p112f); /* moves the exponent's bias, for subnormals too */
  return ($T)(select_$U(($I)(size >= 0x0f800000), size | 0x7f800000, finite) | (bits & 0x8000) << 16);
#endif
}

//@ to_float16 u16x.*
INLINE $T to_float16_$T(f32x$L a) {
#if 16 <= $B && 2 * $B <= X86_BYTES
  $T narrow;
  __asm__("vcvtps2ph $$0, %1, %0" : "=v"(narrow) : "v"(a));
  return narrow;
#else
  u32x$L size = (u32x$L)a & 0x7fffffff;
  u32x$L bits = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  u32x$L subnormal = (u32x$L)((f32x$L)size + 0.5f) - 0x3f000000; /* the addition rounds to units of 2^-24 */
  bits = select_u32x$L((i32x$L)(size < 0x38800000), subnormal, bits);
  bits = select_u32x$L((i32x$L)(size >= 0x47800000), ((u32x$L)(a != a) & 0x200) | 0x7c00, bits);
  return __builtin_convertvector(bits | ((u32x$L)a >> 16 & 0x8000), $T);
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
