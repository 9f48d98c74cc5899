/* The operations whose meaning in the language is not that of a C operator. */

//@ div i\d+
INLINE $T div_$T($T a, $T b) { return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

//@ mod i\d+
INLINE $T mod_$T($T a, $T b) { return a - div_$T(a, b) * b - (b == 0 ? a : 0); }

//@ div u\d+
INLINE $T div_$T($T a, $T b) { return b ? a / b : 0; }

//@ mod u\d+
INLINE $T mod_$T($T a, $T b) { return b ? a % b : 0; }

//@ div_by i.*
/* By a positive constant, for which the C compiler multiplies. Flipping a negative number's bits makes it floor. */
INLINE $T div_by_$T($T a, $S b) {
  $T sign = a >> ($W / $L - 1);
  return (a ^ sign) / b ^ sign;
}

//@ div_by u.*
INLINE $T div_by_$T($T a, $S b) { return a / b; }

//@ mod_by .*
INLINE $T mod_by_$T($T a, $S b) { return a - div_by_$T(a, b) * b; }

//@ mod f\d+
static inline $T mod_$T($T a, $T b) {
  $T rest = __builtin_fmod$F(a, b);
  return rest == 0 ? __builtin_copysign$F(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//@ shl [iu]\d+
INLINE $T shl_$T($T a, $T b) { return ($U)b < $W ? ($T)(($U)a << b) : 0; }

//@ shr u\d+
INLINE $T shr_$T($T a, $T b) { return b < $W ? a >> b : 0; }

//@ shr i\d+
INLINE $T shr_$T($T a, $T b) { return a >> (($U)b < $W ? b : $W - 1); }

//@ shl .*x.*
INLINE $T shl_$T($T a, $T b) { return ($T)((($U)a << (($U)b & ($W / $L - 1))) & ($U)(($U)b < $W / $L)); }

//@ shr u.*x.*
INLINE $T shr_$T($T a, $T b) { return (a >> (b & ($W / $L - 1))) & ($T)(b < $W / $L); }

//@ shr i.*x.*
INLINE $T shr_$T($T a, $T b) { return a >> ((b | ($T)(($U)b >= $W / $L)) & ($W / $L - 1)); }

//@ fma f.*x.*
INLINE $T fma_$T($T a, $T b, $T c) {
#if defined(HAS_FMA) && defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(HAS_FMA) && $B == 64 && X86_BYTES == 64
  return __builtin_ia32_vfmaddp${P}512_mask(a, b, c, -1, 4 /* the current rounding */);
#elif defined(HAS_FMA) && $B == 32 && X86_BYTES
  return __builtin_ia32_vfmaddp${P}256(a, b, c);
#elif defined(HAS_FMA) && $B == 16 && X86_BYTES
  return __builtin_ia32_vfmaddp$P(a, b, c);
#elif $B == 16 && defined(__aarch64__)
  return __builtin_aarch64_fmav$L${P}f(a, b, c);
#else
  for (int l = 0; l < $L; l++) a[l] = __builtin_fma$F(a[l], b[l], c[l]);
  return a;
#endif
}

//@ multiply_add f.*
/* Rounded once where the processor can. The C compiler fuses nothing by itself. */
INLINE $T multiply_add_$T($T a, $T b, $T c) {
#ifdef HAS_FMA
  return fma_$T(a, b, c);
#else
  return a * b + c;
#endif
}

//@ mad f.*x.*
/* The same, for operands of which some are scalars. */
#define mad_$T(a, b, c) multiply_add_$T((a) - ($T){0}, (b) - ($T){0}, (c) - ($T){0})

//@ accumulate f.*
/* The same, in the place of c. Left to itself, GCC moves a tile's accumulators about, and spills some. */
INLINE $T accumulate_$T($T a, $T b, $T c) {
#if defined(HAS_FMA) && 16 <= $B && $B <= GCC_X86_BYTES
  __asm__("vfmadd231p$P %2, %1, %0" : "+v"(c) : "%v"(a), "vm"(b));
  return c;
#else
  return multiply_add_$T(a, b, c);
#endif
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
/* All ones is a NaN. Left to itself, GCC would delay the last step of each in a tile, and spill. */
INLINE $T max_$T($T a, $T b) { return in_register_$T(($T)(($I)higher_$T(b, a) | ($I)(b != b))); }

//@ min f.*x.*
INLINE $T min_$T($T a, $T b) { return in_register_$T(($T)(($I)lower_$T(b, a) | ($I)(b != b))); }

//@ (min|max) [iu](8|16|32)x.*
INLINE $T ${NAME}_$T($T a, $T b) {
#if 16 <= $B && $B <= GCC_X86_BYTES
  __asm__("vp$NAME$KIND %2, %1, %0" : "=v"(a) : "%v"(a), "vm"(b));
  return a;
#else
  return select_$T(($I)(a $BEYOND b), a, b);
#endif
}

//@ max .*x.*
INLINE $T max_$T($T a, $T b) { return select_$T(($I)(a > b), a, b); }

//@ min .*x.*
INLINE $T min_$T($T a, $T b) { return select_$T(($I)(a < b), a, b); }

//@ max [iu]\d+
INLINE $T max_$T($T a, $T b) { return a > b ? a : b; }

//@ min [iu]\d+
INLINE $T min_$T($T a, $T b) { return a < b ? a : b; }

//@ max f\d+
INLINE $T max_$T($T a, $T b) { return a > b || a != a ? a : b; }

//@ min f\d+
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

//@ trunc f.*x.*
INLINE $T trunc_$T($T a) {
#if X86_BYTES == 64 && 16 <= $B && $B <= 64
  __asm__("vrndscalep$P $$11, %1, %0" : "=v"(a) : "v"(a));
  return a;
#elif 16 <= $B && $B <= X86_BYTES
  __asm__("vroundp$P $$11, %1, %0" : "=x"(a) : "x"(a));
  return a;
#else
  const $S rounder = 1 / $EPSILON; /* from here on, every number is whole */
  $T size = fabs_$T(a), nearest = size + rounder - rounder;
  $T whole = select_$T(($I)(nearest > size), nearest - 1, nearest);
  return select_$T(($I)(size < rounder), copysign_$T(whole, a), a);
#endif
}

//@ floor f.*x.*
INLINE $T floor_$T($T a) { $T whole = trunc_$T(a); return select_$T(($I)(whole > a), whole - 1, whole); }

//@ ceil f.*x.*
INLINE $T ceil_$T($T a) { $T whole = trunc_$T(a); return select_$T(($I)(whole < a), whole + 1, whole); }

//@ round f.*x.*
/* Adds the number just below one half, since a half would carry that very number up to 1. */
INLINE $T round_$T($T a) { return trunc_$T(a + copysign_$T(splat_$T(0.5f - $EPSILON / 4), a)); }
