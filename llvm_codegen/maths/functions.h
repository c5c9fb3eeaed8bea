#pragma once

// The functions that are inlined. Unless its comment says otherwise, each takes float32, is within
// 2 ULP of the true result for every input, and treats NaN, infinities, signed zeros and subnormals
// as C does.

#include "llvm_codegen/maths/floats.h"

namespace fusewire {

Floats inlineExp(Floats x);
Floats inlineExp2(Floats x);
Floats inlineExpm1(Floats x);

Floats inlineLog(Floats x);
Floats inlineLog2(Floats x);
Floats inlineLog10(Floats x);
Floats inlineLog1p(Floats x);
/// In float64. Far from 1 it has a few more right bits than a float32 holds.
Floats widenedLog(Floats x);

Floats inlineTanh(Floats x);
Floats inlineErf(Floats x);
/// Of float64, for which SLEEF 3.5 is slower than eager.
Floats inlineWideErf(Floats x);

/// These two branch, to SLEEF for huge arguments.
Floats inlineSin(Floats x);
Floats inlineCos(Floats x);
/// It branches to SLEEF for negative arguments, where the bound does not hold near its zeros.
Floats inlineLgamma(Floats x);

}  // namespace fusewire
