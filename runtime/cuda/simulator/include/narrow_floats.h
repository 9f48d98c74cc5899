// 16-bit floats with `Fraction` bits after the point, as a form of storage.
#pragma once

extern "C" double ldexp(double, int);
extern "C" int ilogb(double);

namespace sim {
template <int Fraction> struct Narrow {
  static constexpr int BIAS = (1 << (14 - Fraction)) - 1, INFINITE = 0x7fff >> Fraction << Fraction;
  unsigned short bits;

  SIM_UNCHECKED static float widen(Narrow a) {
    int size = a.bits & 0x7fff, exponent = max(size >> Fraction, 1);
    float value = size > INFINITE    ? __builtin_nanf("")
                  : size == INFINITE ? __builtin_inff()
                                     : ldexp(size - ((exponent - 1) << Fraction), exponent - BIAS - Fraction);
    return a.bits >> 15 ? -value : value;
  }

  SIM_UNCHECKED static Narrow nearest(double a) {
    if (isnan(a)) return {0x7fff};
    double size = fmin(fabs(a), 0x1p130);
    int exponent = size == 0 ? 1 : max(ilogb(size) + BIAS, 1);
    int rounded = ((exponent - 1) << Fraction) + int(rint(ldexp(size, Fraction + BIAS - exponent)));
    return {(unsigned short)(signbit(a) << 15 | min(rounded, INFINITE))};
  }
};
}  // namespace sim
