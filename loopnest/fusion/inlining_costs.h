#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "loopnest/fusion/anchors.h"
#include "loopnest/fusion/stage_cluster.h"
#include "loopnest/fusion/stage_reads.h"

namespace fusewire {

/// Weighs computing a stage wherever it is read against storing it and loading it again.
class InliningCosts {
 public:
  InliningCosts(const std::vector<Stage>& stages, const BufferNames& outputs,
                const Anchors& anchors);

  /// Whether the work that `reads` would repeat costs no more than storing `stage` does.
  bool isWorthInlining(const Stage& stage, const std::vector<StageRead>& reads,
                       const std::vector<StageCluster>& clusters, const Target& target,
                       Assumptions& assume) const;

 private:
  double costWithProducers(const Stage& stage, const BufferNames& outputs) const;

  std::unordered_map<std::string, double> costs_;
};

}  // namespace fusewire
