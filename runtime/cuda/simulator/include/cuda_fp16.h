#pragma once
#include "narrow_floats.h"

using __half = sim::Narrow<10>;
using half = __half;
SIM_NARROW(__half, half)
