#pragma once

#include <unordered_map>

#include "loopnest/graph/passes.h"

namespace fusewire {

/// For each buffer, the positions of the stages that read it. Those on which no output, check or
/// `RngCall` depends are left out.
using Readers = std::unordered_map<std::string, std::vector<size_t>>;

Readers findReaders(const Stages& stages, const BufferNames& outputs);

/// Whether `stage` is a map with one formula for all its elements.
inline bool isOneFormula(const Stage& stage) {
  return stage.pieces.size() == 1 && stage.is<Map>();
}

}  // namespace fusewire
