#pragma once

// The functions that generated code may call. It names them, and the loader supplies addresses.

#include <string_view>
#include <vector>

#include "llvm_codegen/llvm_backend.h"

namespace fusewire {

struct RuntimeSymbol {
  std::string_view name;
  void (*address)();
};

std::vector<RuntimeSymbol> runtimeSymbols();

/// SLEEF's most accurate version of `op`, on one register of `Float32` or `Float64`.
std::string_view sleefName(Op op, DType dtype, VectorIsa isa);

}  // namespace fusewire
