#pragma once

#include <unordered_map>

#include "loopnest/graph/passes.h"

namespace fusewire {

/// For each buffer, the positions of the stages that read it. Those on which no output, check or
/// draw depends are left out.
using Readers = std::unordered_map<std::string, std::vector<size_t>>;

Readers findReaders(const Stages& stages, const BufferNames& outputs);

/// Whether `stage` has one formula for all its elements, and no reduction.
inline bool isOneFormula(const Stage& stage) {
  return stage.pieces.size() == 1 && stage.isPointwise() && !stage.isCheck;
}

}  // namespace fusewire
