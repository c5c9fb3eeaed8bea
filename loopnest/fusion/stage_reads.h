#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// A place where a stage is read.
struct StageRead {
  size_t cluster = 0;
  Exprs indices;
  double share = 1;  ///< Of the cluster's iterations: a piece of a join has only some of them.
  bool isPredicated = false;
  bool needsMemory = false;  ///< It is by a sealed cluster, and has no indices.
};

/// Where the clusters so far read each stage. Reads of inputs are not kept.
class StageReads {
 public:
  explicit StageReads(const std::vector<Stage>& stages);

  /// Reads by one cluster at the same indices count as one.
  void add(const std::string& buffer, StageRead read);

  /// Adds a read for each load in `values`.
  void addLoads(const Exprs& values, size_t cluster, double share);

  /// Removes and returns those of `stage`.
  std::vector<StageRead> take(const Stage& stage);

 private:
  std::unordered_map<std::string, std::vector<StageRead>> reads_;
};

}  // namespace fusewire
