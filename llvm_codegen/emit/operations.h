#pragma once

#include "llvm_codegen/emit/ir_builder.h"
#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// Computes `node`, whose operation is `Op::Add` or a later one, from the values of its operands.
/// These are all scalars, or all vectors with as many lanes.
Value* emitOperation(IrBuilder& builder, const Expr& node, const Values& operands);

}  // namespace fusewire
