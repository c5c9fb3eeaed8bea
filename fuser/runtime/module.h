#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "fuser/program/program.h"
#include "fuser/program/source_line.h"
#include "fuser/runtime/inputs/quantized_inputs.h"

namespace fusewire {

class Fallback;

/// A program, with what of it only PyTorch or its front end can hold.
struct Module {
  /// The background may still be planning with it when the module is gone.
  std::shared_ptr<const Program> program;
  std::vector<c10::IValue> constants;                    ///< In the order of their values.
  std::unordered_map<ValueId, c10::TypePtr> tupleTypes;  ///< Of the tuples that have a name.
  std::shared_ptr<Fallback> fallback;
  /// Where the instruction at a position was written, and then each call that led there. A front
  /// end works that out only when asked, which may be slow.
  std::function<std::vector<SourceLine>(size_t position)> sourcesOf;
  std::shared_ptr<PackedShapes> packedShapes = std::make_shared<PackedShapes>();
};

}  // namespace fusewire
