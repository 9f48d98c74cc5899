/* Elementary functions on vectors. docs/math.md gives their errors. For float32 the polynomials are weighted minimax
   fits on the stated intervals, with rounded coefficients; for float64 they are Taylor's. */

//@ (exp|expm1|tanh|sigmoid|log|log1p|erf|sin|cos) f32
/* A scalar takes the vectors' way, so that a value has the same bits wherever it is computed. */
INLINE f32 ${NAME}_f32(f32 a) { return ${NAME}_f32x4(splat_f32x4(a))[0]; }

//@ (exp|tanh|sigmoid|log) f64
INLINE f64 ${NAME}_f64(f64 a) { return ${NAME}_f64x2(splat_f64x2(a))[0]; }

//@ pow f32
INLINE f32 pow_f32(f32 a, f32 b) { return pow_f32x4(splat_f32x4(a), splat_f32x4(b))[0]; }

//@ reduced_expm1 f32x.*
/* For a = n ln 2 + r with |r| <= ln 2 / 2: returns exp(r) - 1, and n + 254 in the low bits of `exponent`. */
INLINE $T reduced_expm1_$T($T a, $U *exponent) {
  const f32 rounder = 0x1.8p23f + 254;
  $T shifted = mad_$T(a, 1.44269504f, rounder), n = shifted - rounder;
  $T r = mad_$T(n, 2.12194440e-4f, mad_$T(n, -0.693359375f, a));
  $T p = mad_$T(r, mad_$T(r, 0.0013820995f, 0.008368673f), 0.041668262f);
  *exponent = ($U)shifted;
  return mad_$T(r * r, mad_$T(r, mad_$T(r, p, 0.16666521f), 0.49999994f), r);
}

//@ exp f32x.*
INLINE $T exp_$T($T a) {
  $U exponent;
  /* At -176 both factors below are 0, which spares -inf a slow underflow. */
  $T fraction = reduced_expm1_$T(lower_$T(splat_$T(89), higher_$T(splat_$T(-176), a)), &exponent);
  /* 2^n in two factors, so that subnormal and infinite results come out right. */
  $T first = ($T)(exponent >> 1 << 23), second = ($T)((exponent - (exponent >> 1)) << 23);
  return mad_$T(fraction, first, first) * second;
}

//@ expm1 f32x.*
INLINE $T expm1_$T($T a) {
  $U exponent;
  $T fraction = reduced_expm1_$T(lower_$T(splat_$T(89), higher_$T(splat_$T(-20), a)), &exponent);
  $T half = ($T)((exponent - 128) << 23); /* 2^(n - 1), since 2^n may overflow where the result does not */
  return select_$T(($I)(fabs_$T(a) < 0x1p-25f), a, 2 * mad_$T(half, fraction, half - 0.5f));
}

//@ tanh f32x.*
INLINE $T tanh_$T($T a) {
  $U exponent;
  $T fraction = reduced_expm1_$T(2 * lower_$T(splat_$T(10), fabs_$T(a)), &exponent);
  $T power = ($T)((exponent - 127) << 23), grown = mad_$T(power, fraction, power - 1);
  return copysign_$T(grown / (grown + 2), a);
}

//@ sigmoid f.*x.*
INLINE $T sigmoid_$T($T a) {
  $T small = exp_$T(-fabs_$T(a));
  return select_$T(($I)(a < 0), small, splat_$T(1)) / (1 + small);
}

//@ log f32x.*
INLINE $T log_$T($T a) {
  /* a = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
  $I is_tiny = ($I)(a < 0x1p-126f), bits = ($I)select_$T(is_tiny, a * 0x1p23f, a);
  $I exponent = (bits - 0x3f3504f3) >> 23;
  $T f = ($T)(($U)bits - (($U)exponent << 23)) - 1, n = __builtin_convertvector(exponent - (is_tiny & 23), $T);
  $T p = mad_$T(f, mad_$T(f, mad_$T(f, mad_$T(f, -0.0762317f, 0.12914729f), -0.132475f), 0.14180596f), -0.1660843f);
  p = mad_$T(f, mad_$T(f, mad_$T(f, mad_$T(f, p, 0.20002013f), -0.2500161f), 0.33333325f), -0.49999988f);
  $T result = mad_$T(n, 0.693359375f, f + mad_$T(f * f, p, n * -2.12194440e-4f));
  result = select_$T(($I)(a < __builtin_inff()), result, a);
  return ($T)(($I)select_$T(($I)(a == 0), splat_$T(-__builtin_inff()), result) | ($I)(a < 0));
}

//@ log1p f32x.*
INLINE $T log1p_$T($T a) {
  $T sum = 1 + a, lost = (a - (sum - 1)) / sum;
  return select_$T(($I)(sum == 1), a, log_$T(sum) + select_$T(($I)(lost == lost), lost, ($T){0}));
}

//@ erf f32x.*
INLINE $T erf_$T($T a) {
  $T x = lower_$T(splat_$T(4), fabs_$T(a)), s = x * x;
  /* Below 0.92, erf(x) / x as a polynomial in x^2; from there to 4, log(erfc(x)) / x as one in x. */
  $T near = mad_$T(s, mad_$T(s, mad_$T(s, -0.00060082314f, 0.0049969982f), -0.026769552f), 0.11281908f);
  near = mad_$T(x, mad_$T(s, mad_$T(s, near, -0.37612504f), 0.12837915f), x);
  $T far = mad_$T(x, mad_$T(x, mad_$T(x, -1.1524551e-05f, 0.00032567728f), -0.0036538728f), 0.023785597f);
  far = x * mad_$T(x, mad_$T(x, mad_$T(x, far, -0.10626346f), -0.6351357f), -1.1286522f);
  $U exponent;
  $T fraction = reduced_expm1_$T(far, &exponent), power = ($T)((exponent - 127) << 23);
  return copysign_$T(select_$T(($I)(x < 0.92f), near, mad_$T(-power, fraction, 1 - power)), a);
}

//@ shifted_sin f32x.*
/* sin(a + turn * pi). The reduction is in float64, and exact enough up to 10^5. */
INLINE $T shifted_sin_$T($T a, f32 turn) {
  $T shifted = mad_$T(a, 0.318309886f, turn) + 0x1.8p23f;
  f64x$L n = __builtin_convertvector(shifted - 0x1.8p23f - turn, f64x$L);
  $T r = __builtin_convertvector(__builtin_convertvector(a, f64x$L) - n * 0x1.921fb544p1 - n * 0x1.0b4611a626331p-33, $T);
  $T s = r * r, p = mad_$T(s, mad_$T(s, mad_$T(s, -2.5973216e-08f, 2.7650958e-06f), -0.00019843475f), 0.008333352f);
  return ($T)(($U)mad_$T(r * s, mad_$T(s, p, -0.16666667f), r) ^ ($U)shifted << 31);
}

//@ sin f32x.*
static inline $T sin_$T($T a) {
  $T result = select_$T(($I)(a == 0), a, shifted_sin_$T(a, 0));
  $I is_large = ($I)(fabs_$T(a) > 1e5f);
  return __builtin_expect(any_$I(is_large), 0) ? mended_$T(result, is_large, sinf, a) : result;
}

//@ cos f32x.*
static inline $T cos_$T($T a) {
  $T result = select_$T(($I)(fabs_$T(a) < 0x1p-12f), splat_$T(1), shifted_sin_$T(a, 0.5f));
  $I is_large = ($I)(fabs_$T(a) > 1e5f);
  return __builtin_expect(any_$I(is_large), 0) ? mended_$T(result, is_large, cosf, a) : result;
}

//@ mended f32x.*
/* Only the masked lanes change, so that no result depends on its neighbours. */
float sinf(float), cosf(float);
static __attribute__((noinline)) $T mended_$T($T result, $I mask, f32 function(f32), $T a) {
  for (int l = 0; l < $L; l++) if (mask[l]) result[l] = function(a[l]);
  return result;
}

//@ reduced_expm1 f64x.*
/* As for float32, with n + 2046 in `exponent`. */
INLINE $T reduced_expm1_$T($T a, $U *exponent) {
  const f64 rounder = 0x1.8p52 + 2046;
  $T shifted = mad_$T(a, 1.4426950408889634, rounder), n = shifted - rounder;
  $T r = mad_$T(n, -0x1.a39ef35793c76p-33, mad_$T(n, -0x1.62e42feep-1, a));
  $T p = mad_$T(r, mad_$T(r, mad_$T(r, 1. / 6227020800, 1. / 479001600), 1. / 39916800), 1. / 3628800);
  p = mad_$T(r, mad_$T(r, mad_$T(r, mad_$T(r, p, 1. / 362880), 1. / 40320), 1. / 5040), 1. / 720);
  p = mad_$T(r, mad_$T(r, mad_$T(r, p, 1. / 120), 1. / 24), 1. / 6);
  *exponent = ($U)shifted;
  return mad_$T(r * r, mad_$T(r, p, 0.5), r);
}

//@ exp f64x.*
INLINE $T exp_$T($T a) {
  $U exponent;
  $T fraction = reduced_expm1_$T(lower_$T(splat_$T(710), higher_$T(splat_$T(-1418), a)), &exponent);
  $T first = ($T)(exponent >> 1 << 52), second = ($T)((exponent - (exponent >> 1)) << 52);
  return mad_$T(fraction, first, first) * second;
}

//@ tanh f64x.*
INLINE $T tanh_$T($T a) {
  $U exponent;
  $T fraction = reduced_expm1_$T(2 * lower_$T(splat_$T(20), fabs_$T(a)), &exponent);
  $T power = ($T)((exponent - 1023) << 52), grown = mad_$T(power, fraction, power - 1);
  return copysign_$T(grown / (grown + 2), a);
}

//@ log f64x.*
INLINE $T log_$T($T a) {
  /* a = 2^n (1 + f) as for float32, and log(1 + f) = 2 atanh(s). n is biased, for want of a signed 64-bit shift. */
  $I is_tiny = ($I)(a < 0x1p-1022);
  $U bits = ($U)select_$T(is_tiny, a * 0x1p52, a), biased = (bits + 0x00095f619980c433) >> 52;
  $T f = ($T)(bits - ((biased - 1023) << 52)) - 1, s = f / (2 + f), z = s * s;
  $T n = ($T)((biased + 52 - (($U)is_tiny & 52)) | 0x4330000000000000) - (0x1p52 + 1023 + 52);
  $T p = mad_$T(z, mad_$T(z, mad_$T(z, mad_$T(z, 2. / 21, 2. / 19), 2. / 17), 2. / 15), 2. / 13);
  p = z * mad_$T(z, mad_$T(z, mad_$T(z, mad_$T(z, mad_$T(z, p, 2. / 11), 2. / 9), 2. / 7), 2. / 5), 2. / 3);
  $T result = mad_$T(n, 0x1.62e42feep-1, f - mad_$T(s, f - p, n * -0x1.a39ef35793c76p-33));
  result = select_$T(($I)(a < __builtin_inf()), result, a);
  return ($T)(($I)select_$T(($I)(a == 0), splat_$T(-__builtin_inf()), result) | ($I)(a < 0));
}

//@ half_pow f32x.*
INLINE $T half_pow_$T($T a, $T b) {
  f64x$L logarithm = log_f64x$L(__builtin_convertvector(a, f64x$L));
  return __builtin_convertvector(exp_f64x$L(__builtin_convertvector(b, f64x$L) * logarithm), $T);
}

//@ pow f32x(4|8|16)
/* exp(b log a) in float64, half of the lanes at a time. The C library takes the cases that this leaves open. */
static $T pow_$T($T a, $T b) {
  $H low = half_pow_$H(PART($H, a, $LOW), PART($H, b, $LOW));
  $T result = join_$T(low, half_pow_$H(PART($H, a, $HIGH), PART($H, b, $HIGH)));
  $I is_open = ($I)(result != result) | ($I)(($I)a < 0);
  if (__builtin_expect(any_$I(is_open), 0))
    for (int l = 0; l < $L; l++) if (is_open[l]) result[l] = __builtin_powf(opaque_f32(a[l]), opaque_f32(b[l]));
  return result;
}
