#include "loopnest/fusion/connected_components.h"

#include <algorithm>

namespace fusewire {

ConnectedComponents::ConnectedComponents(const std::vector<Stage>& stages) {
  if (stages.empty() || !stages.back().is<InputWrite>()) {  // Only writes ask.
    return;
  }
  for (const Stage& stage : stages) {
    if (stage.pieces.empty() || !stage.isPointwise()) {
      continue;
    }
    for (const Expr& load : loadsOf(stage)) {
      const auto isFollowed = [&](const Expr& variable) {
        return variable->bounds.isPoint() || contains(load, variable);
      };
      if (std::ranges::all_of(stage.pieces.front().variables, isFollowed)) {
        join(stage.buffer.name, load->buffer.name);
      }
    }
    if (const auto* write = stage.as<InputWrite>()) {
      join(stage.buffer.name, write->input);
    }
  }
}

bool ConnectedComponents::areConnected(const Stage& a, const Stage& b) const {
  return rootOf(a.buffer.name) == rootOf(b.buffer.name);
}

std::string ConnectedComponents::rootOf(std::string buffer) const {
  while (parents_.contains(buffer)) {
    buffer = parents_.at(buffer);
  }
  return buffer;
}

/// Roots are the oldest buffers, and each later one points at its root, so paths stay short.
void ConnectedComponents::join(const std::string& buffer, const std::string& earlier) {
  const std::string root = rootOf(buffer);
  const std::string earlierRoot = rootOf(earlier);
  if (root == earlierRoot) {
    return;
  }
  if (root == buffer) {
    parents_[buffer] = earlierRoot;
  } else {
    parents_[earlierRoot] = root;
  }
}

}  // namespace fusewire
