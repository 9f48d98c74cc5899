#pragma once
#include "narrow_floats.h"

using __nv_bfloat16 = sim::Narrow<7>;
SIM_NARROW(__nv_bfloat16, bfloat16)
