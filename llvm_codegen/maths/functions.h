#pragma once

// The float32 functions that are inlined. Each is within 2 ULP of the true result for every input,
// and treats NaN, infinities, signed zeros and subnormals as C does.

#include "llvm_codegen/maths/floats.h"

namespace fusewire {

Floats inlineExp(Floats x);
Floats inlineExp2(Floats x);
Floats inlineExpm1(Floats x);

Floats inlineLog(Floats x);
Floats inlineLog2(Floats x);
Floats inlineLog10(Floats x);
Floats inlineLog1p(Floats x);

Floats inlineTanh(Floats x);
Floats inlineErf(Floats x);

/// These two branch, to SLEEF for huge arguments.
Floats inlineSin(Floats x);
Floats inlineCos(Floats x);

}  // namespace fusewire
