#pragma once

// What a file says of the tensors of a call, from which a plan foresees the results.

#include <unordered_map>

#include "fuser/frontend/export/fields.h"
#include "fuser/frontend/export/graph.h"

namespace fusewire::pt2 {

/// Nothing unless it is a dense CPU tensor of a dtype that kernels know, with examples of its
/// sizes.
std::optional<TracedTensor> readTracedTensor(const json& meta, const Placement& placement);

class TracedCalls {
 public:
  explicit TracedCalls(const Graph& graph);

  /// Nothing unless the file describes all its results.
  std::optional<TracedCall> describe(const Node& call) const;

 private:
  /// The items of a list, as far as they are known, or else the value itself.
  Ids flattened(Id id) const;

  const Graph* graph_;
  std::unordered_map<Id, Ids> itemsByList_;
};

}  // namespace fusewire::pt2
