#pragma once

// `Op::Philox`. All operands are 64-bit integers.

#include "llvm_codegen/emit/ir_builder.h"

namespace fusewire {

/// For scalars or vectors, in any mixture. Each lane computes a block of its own.
Value* emitRandomWords(IrBuilder& builder, Value* key, Value* stream, Value* position);

/// The words at `lanes` positions from `first` on, with one block for every four. The operands are
/// scalars and `lanes` is a multiple of 4. `isAligned` promises that `first` is one too.
Value* emitConsecutiveRandomWords(IrBuilder& builder, Value* key, Value* stream, Value* first,
                                  int lanes, bool isAligned);

}  // namespace fusewire
