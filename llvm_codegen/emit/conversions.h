#pragma once

// How each dtype is held, and the conversions among them. In registers a `Bool` is an i1, and a
// `BFloat16` is the float of the same value, which makes widening it free. All here works on
// scalars and on vectors.

#include "llvm_codegen/emit/ir_builder.h"
#include "tensorexpr/ir/scalar.h"

namespace fusewire {

Type* memoryType(IrBuilder& builder, DType dtype);

Value* fromMemoryForm(IrBuilder& builder, Value* stored, DType dtype);
Value* toMemoryForm(IrBuilder& builder, Value* value, DType dtype);

Value* emitConstant(IrBuilder& builder, Scalar value, DType dtype);
Value* emitCast(IrBuilder& builder, Value* value, DType from, DType to);
Value* emitBitcast(IrBuilder& builder, Value* value, DType from, DType to);

/// A shorter cast from `Float32` to `BFloat16`, for values whose NaNs have a low half of zeros.
Value* roundToBFloat16(IrBuilder& builder, Value* value);

}  // namespace fusewire
