#pragma once

#include "llvm_codegen/emit/ir_builder.h"
#include "tensorexpr/ir/op.h"

namespace fusewire {

/// For an `op` of which `isFloatFunction` holds. A value's result has the same bits in a scalar
/// and in any lane of any vector, except that SLEEF's sin, cos and tan choose their method for a
/// whole register.
Value* emitFloatFunction(IrBuilder& builder, Op op, const Values& operands);

}  // namespace fusewire
