#pragma once

#include "llvm_codegen/emit/ir_builder.h"
#include "tensorexpr/ir/op.h"

namespace fusewire {

/// Calls SLEEF once for each register of `operands`, which are float32 or float64. It has
/// `Op::NextAfter` and all the approximate functions but `Op::Rsqrt`.
Value* callSleef(IrBuilder& builder, Op op, const Values& operands);

}  // namespace fusewire
