// CUDA's math library and intrinsics, on the C library's. The last bits may differ from a GPU's.
#pragma once

// Each has a double form, a float form that ends in f, and a float overload.
#define SIM_1(name) \
  extern "C" double name(double); \
  extern "C" float name##f(float); \
  inline float name(float a) { return name##f(a); }
#define SIM_2(name) \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float a, float b) { return name##f(a, b); }
SIM_1(acos) SIM_1(acosh) SIM_1(asin) SIM_1(asinh) SIM_1(atan) SIM_1(atanh) SIM_1(cbrt) SIM_1(ceil) SIM_1(cos)
SIM_1(cosh) SIM_1(erf) SIM_1(erfc) SIM_1(exp) SIM_1(exp10) SIM_1(exp2) SIM_1(expm1) SIM_1(fabs) SIM_1(floor) SIM_1(j0)
SIM_1(j1) SIM_1(lgamma) SIM_1(log) SIM_1(log10) SIM_1(log1p) SIM_1(log2) SIM_1(logb) SIM_1(nearbyint) SIM_1(rint)
SIM_1(round) SIM_1(sin) SIM_1(sinh) SIM_1(sqrt) SIM_1(tan) SIM_1(tanh) SIM_1(tgamma) SIM_1(trunc) SIM_1(y0) SIM_1(y1)
SIM_2(atan2) SIM_2(copysign) SIM_2(fdim) SIM_2(fmax) SIM_2(fmin) SIM_2(fmod) SIM_2(hypot) SIM_2(nextafter) SIM_2(pow)
SIM_2(remainder)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float rsqrtf(float a) { return rsqrt(double(a)); }
inline float rsqrt(float a) { return rsqrtf(a); }

inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float a) { return 1 / a; }
inline float __fsqrt_rn(float a) { return sqrtf(a); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
#define __expf expf
#define __logf logf

#define SIM_REAL(T, letter) \
  inline bool isnan(T a) { return a != a; } \
  inline bool isinf(T a) { return __builtin_isinf(a); } \
  inline bool isfinite(T a) { return __builtin_isfinite(a); } \
  inline bool signbit(T a) { return __builtin_signbit(a); } \
  inline T min(T a, T b) { return fmin(a, b); } \
  inline T max(T a, T b) { return fmax(a, b); } \
  inline T abs(T a) { return fabs(a); } \
  inline T __##letter##add_rn(T a, T b) { return a + b; } \
  inline T __##letter##sub_rn(T a, T b) { return a - b; } \
  inline T __##letter##mul_rn(T a, T b) { return a * b; } \
  inline T __##letter##div_rn(T a, T b) { return a / b; }
SIM_REAL(float, f)
SIM_REAL(double, d)

#define SIM_WHOLE(T) \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a < b ? b : a; }
SIM_WHOLE(int) SIM_WHOLE(unsigned) SIM_WHOLE(long long) SIM_WHOLE(unsigned long long)
inline int abs(int a) { return a < 0 ? -a : a; }
inline long long abs(long long a) { return a < 0 ? -a : a; }
inline long long llabs(long long a) { return abs(a); }

#define SIM_BITS(name, To, From) inline To name(From a) { return sim::bits_as<To>(a); }
SIM_BITS(__float_as_int, int, float)
SIM_BITS(__float_as_uint, unsigned, float)
SIM_BITS(__int_as_float, float, int)
SIM_BITS(__uint_as_float, float, unsigned)
SIM_BITS(__double_as_longlong, long long, double)
SIM_BITS(__longlong_as_double, double, long long)

// These saturate. A NaN gives 0 only from float to 32 bits, and otherwise the word with just its highest bit set.
#define SIM_TRUNCATE(name, T, least, most) \
  inline T __double2##name##_rz(double a) { \
    return a != a ? (T)(1ull << (8 * sizeof(T) - 1)) : a <= double(least) ? least : a >= double(most) ? most : (T)a; \
  } \
  inline T __float2##name##_rz(float a) { return a != a && sizeof(T) == 4 ? 0 : __double2##name##_rz(a); }
SIM_TRUNCATE(int, int, -__INT_MAX__ - 1, __INT_MAX__)
SIM_TRUNCATE(uint, unsigned, 0u, ~0u)
SIM_TRUNCATE(ll, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)
SIM_TRUNCATE(ull, unsigned long long, 0ull, ~0ull)
