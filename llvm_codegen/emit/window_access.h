#pragma once

#include "llvm_codegen/emit/memory_access.h"
#include "llvm_codegen/emit/windows.h"

namespace fusewire {

/// Computes an index that is the same in all lanes.
using ScalarIndexEmitter = llvm::function_ref<Value*(const Expr&)>;

/// The windows cover the true lanes of a constant `mask`, and all lanes of any other. The lanes
/// that are masked off get zeros or the values of others.
Value* loadWindows(IrBuilder& builder, const MemoryAccess& memory,
                   const std::vector<Window>& windows, Value* mask, ScalarIndexEmitter emitIndex);

/// Likewise. No two lanes share an element.
void storeWindows(IrBuilder& builder, const MemoryAccess& memory,
                  const std::vector<Window>& windows, Value* values, Value* mask,
                  ScalarIndexEmitter emitIndex);

}  // namespace fusewire
