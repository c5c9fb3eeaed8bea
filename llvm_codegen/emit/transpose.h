#pragma once

#include "llvm_codegen/emit/ir_builder.h"

namespace fusewire {

/// The columns of a square matrix, whose size is a power of two.
Values transposeInRegisters(IrBuilder& builder, Values rows);

}  // namespace fusewire
