/* The builtins that the C library lacks. They are scalar, and computed in float64. */

//@ exp10 f\d+
static inline $T exp10_$T(f64 a) { return __builtin_pow(10, a); }

//@ rcbrt f\d+
static inline $T rcbrt_$T(f64 a) { return 1 / __builtin_cbrt(a); }

//@ rhypot f\d+
static inline $T rhypot_$T(f64 a, f64 b) { return 1 / __builtin_hypot(a, b); }

//@ norm3d f\d+
static inline $T norm3d_$T(f64 a, f64 b, f64 c) { return __builtin_hypot(__builtin_hypot(a, b), c); }

//@ rnorm3d f\d+
static inline $T rnorm3d_$T(f64 a, f64 b, f64 c) { return 1 / norm3d_f64(a, b, c); }

//@ norm4d f\d+
static inline $T norm4d_$T(f64 a, f64 b, f64 c, f64 d) { return __builtin_hypot(norm3d_f64(a, b, c), d); }

//@ rnorm4d f\d+
static inline $T rnorm4d_$T(f64 a, f64 b, f64 c, f64 d) { return 1 / norm4d_f64(a, b, c, d); }

//@ lgamma f\d+
double lgamma_r(double, int *); /* lgamma itself writes a global */
static inline $T lgamma_$T(f64 a) { int sign; return lgamma_r(a, &sign); }

//@ j0 f\d+
double j0(double);
static inline $T j0_$T(f64 a) { return j0(a); }

//@ j1 f\d+
double j1(double);
static inline $T j1_$T(f64 a) { return j1(a); }

//@ y0 f\d+
double y0(double);
static inline $T y0_$T(f64 a) { return y0(a); }

//@ y1 f\d+
double y1(double);
static inline $T y1_$T(f64 a) { return y1(a); }

//@ sinpi f\d+
static inline $T sinpi_$T(f64 a) {
  f64 r = __builtin_remainder(a, 2), size = __builtin_fabs(r); /* exact, so that whole numbers give 0 */
  if (size == 0 || size == 1) return __builtin_copysign(0, a);
  return __builtin_copysign(__builtin_sin(3.141592653589793 * (size > 0.5 ? 1 - size : size)), r);
}

//@ cospi f\d+
static inline $T cospi_$T(f64 a) {
  return __builtin_sin(3.141592653589793 * (0.5 - __builtin_fabs(__builtin_remainder(a, 2))));
}

//@ digamma f\d+
/* Reflected to positive arguments, and stepped up to where the asymptotic series serves. */
static $T digamma_$T(f64 a) {
  if (a < 0 && a == __builtin_floor(a)) return __builtin_nan("");
  f64 x = a < 0 ? 1 - a : a, steps = 0;
  int count = x < 14 ? 14 - (int)x : 0;
  for (int k = count - 1; k > 0; k--) steps += 1 / (x + k);
  f64 y = x + count, z = 1 / (y * y);
  f64 tail = 1.0 / 240 - z * (1.0 / 132 - z * (691.0 / 32760 - z / 12));
  f64 sum = __builtin_log(y) - steps - (0.5 / y + z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * tail))));
  if (count) sum -= 1 / x;
  return a < 0 ? sum - 3.141592653589793 * cospi_f64(a) / sinpi_f64(a) : sum;
}

//@ trigamma f\d+
static $T trigamma_$T(f64 a) {
  f64 x = a > 0 ? a : 1 - a;
  int count = x < 14 ? 14 - (int)x : 0;
  f64 y = x + count, z = 1 / (y * y);
  f64 tail = 1.0 / 30 - z * (5.0 / 66 - z * (691.0 / 2730 - z * 7 / 6));
  f64 sum = (1 + (0.5 / y + z * (1.0 / 6 - z * (1.0 / 30 - z * (1.0 / 42 - z * tail))))) / y;
  for (int k = count - 1; k >= 0; k--) sum += 1 / (x + k) / (x + k);
  if (a > 0) return sum;
  f64 root = 3.141592653589793 / sinpi_f64(a);
  return root * root - sum;
}

//@ erfcx f\d+
static $T erfcx_$T(f64 a) {
  if (a < -27) return __builtin_inf();
  if (!(a > 25)) {
    f64 square = a * a;
    return __builtin_exp(square) * (1 + __builtin_fma(a, a, -square)) * __builtin_erfc(a);
  }
  f64 sum = 1; /* the asymptotic series */
  for (int k = 10; k > 0; k--) sum = 1 - sum * (k - 0.5) / a / a;
  return 0.5641895835477563 * sum / a;
}

//@ normcdf f\d+
static inline $T normcdf_$T(f64 a) {
  f64 x = -a * 0.7071067811865476, tail = 0.5 * __builtin_erfc(x);
  /* In the tail, the rounding of x is magnified by 2 x^2; the first derivative takes it back. */
  f64 lost = __builtin_fma(-a, 0.7071067811865476, -x) + a * 4.833646656726457e-17;
  return x > 1 && x < 28 ? tail * (1 - 2 * x * lost) : tail;
}

//@ central_erfinv f64
/* For |a| <= 1/2, by Newton's method. */
static f64 central_erfinv_f64(f64 a) {
  f64 x = 0.886226925452758 * a;
  for (int step = 0; step < 5 && x != 0; step++) x -= (__builtin_erf(x) - a) * 0.886226925452758 * __builtin_exp(x * x);
  return x;
}

//@ tail_erfcinv f64
/* For a <= 1/2, by Newton's method on log(erfc(x)) = log(erfcx(x)) - x^2, which is concave and never underflows. */
static f64 tail_erfcinv_f64(f64 a) {
  if (!(a > 0)) return a == 0 ? __builtin_inf() : __builtin_nan("");
  f64 target = __builtin_log(a), x = __builtin_sqrt(-target);
  for (int step = 0; step < 7; step++) {
    f64 scaled = erfcx_f64(x);
    x += (__builtin_log(scaled) - x * x - target) * scaled * 0.886226925452758;
  }
  return x;
}

//@ erfinv f\d+
static inline $T erfinv_$T(f64 a) {
  f64 size = __builtin_fabs(a);
  return size <= 0.5 ? central_erfinv_f64(a) : __builtin_copysign(tail_erfcinv_f64(1 - size), a);
}

//@ erfcinv f\d+
static inline $T erfcinv_$T(f64 a) {
  return a < 0.5 ? tail_erfcinv_f64(a) : a > 1.5 ? -tail_erfcinv_f64(2 - a) : central_erfinv_f64(1 - a);
}

//@ normcdfinv f\d+
static inline $T normcdfinv_$T(f64 a) { return 0 - 1.4142135623730951 * erfcinv_f64(2 * a); }

//@ modified_bessel f64
/* Of order 0 or 1, for a >= 0: the power series up to 20, and the asymptotic one beyond. */
static f64 modified_bessel_f64(f64 a, int order) {
  f64 sum = 1;
  if (!(a > 20)) {
    for (int k = 45; k > 0; k--) sum = 1 + sum * a * a / (4.0 * k * (k + order));
    return order ? sum * a / 2 : sum;
  }
  if (a > 720) return __builtin_inf();
  for (int k = 30; k > 0; k--) sum = 1 + sum * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * a);
  f64 root = __builtin_exp(a / 2);
  return root * sum / __builtin_sqrt(6.283185307179586 * a) * root;
}

//@ cyl_bessel_i0 f\d+
static inline $T cyl_bessel_i0_$T(f64 a) { return modified_bessel_f64(__builtin_fabs(a), 0); }

//@ cyl_bessel_i1 f\d+
static inline $T cyl_bessel_i1_$T(f64 a) { return __builtin_copysign(modified_bessel_f64(__builtin_fabs(a), 1), a); }
