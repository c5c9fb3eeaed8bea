#include "loopnest/fusion/inlining_costs.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/fusion/stage_points.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {
namespace {

// What storing an element and loading it again costs, as instructions that could run meanwhile:
// about 8 bytes at each device's ratio of arithmetic to cache or memory bandwidth.
constexpr double kCpuReloadCost = 32;
constexpr double kGpuReloadCost = 160;
/// That of a division. Less than this hides behind the loads of a reduction's other terms.
constexpr double kMinCostToStoreTerms = 12;

/// Whether each row of a reduction computes it anew, since it differs from column to column.
bool variesAlongRows(const StageRead& read, const StageCluster& cluster) {
  const auto isRead = [&](const Digit& column) {
    return std::ranges::any_of(read.indices,
                               [&](const Expr& index) { return contains(index, column.variable); });
  };
  return cluster.rowSplit && std::ranges::any_of(cluster.rowSplit->columns, isRead);
}

}  // namespace

InliningCosts::InliningCosts(const std::vector<Stage>& stages, const BufferNames& outputs,
                             const Anchors& anchors) {
  for (const Stage& stage : stages) {
    const bool mayBeInlined = stage.isPointwise() && anchors.storing(stage) == nullptr;
    costs_[stage.buffer.name] = mayBeInlined ? costWithProducers(stage, outputs) : costOf(Op::Load);
  }
}

bool InliningCosts::isWorthInlining(const Stage& stage, const std::vector<StageRead>& reads,
                                    const std::vector<StageCluster>& clusters, const Target& target,
                                    Assumptions& assume) const {
  const double elements = estimateElements(stage.sizes, assume);
  const double cost = costs_.at(stage.buffer.name);
  double evaluated = 0;
  for (const StageRead& read : reads) {
    const StageCluster& reader = clusters[read.cluster];
    if (!target.isGpu && cost >= kMinCostToStoreTerms && variesAlongRows(read, reader)) {
      evaluated += read.share * estimateIterations(reader.variables(), assume);
      continue;
    }
    // The CPU scheduler hoists a broadcast out of the loops that it does not depend on. A GPU
    // repeats it, but mostly while it waits for memory, so that counts as once more.
    const RowSplit split = splitIntoRows(reader.variables(), read.indices, assume);
    const bool isRepeated = target.isGpu && !split.columns.empty();
    const double rows = estimateElements(extentsOf(split.rows), assume);
    evaluated += read.share * rows * (isRepeated ? 2 : 1);
  }
  const double extraWork = (evaluated - elements) * cost;
  return extraWork <= elements * (target.isGpu ? kGpuReloadCost : kCpuReloadCost);
}

/// For one element, if all that it reads were inlined too. Shared producers count twice.
double InliningCosts::costWithProducers(const Stage& stage, const BufferNames& outputs) const {
  constexpr double kCeiling = 1e6;
  double worst = 0;
  for (const Piece& piece : stage.pieces) {
    const Exprs nodes = postOrder(piece.value);
    auto cost = static_cast<double>(costOf(nodes));
    for (const Expr& node : nodes) {
      const auto producer = costs_.find(node->buffer.name);
      if (producer != costs_.end() && !outputs.contains(producer->first)) {
        cost += producer->second - costOf(Op::Load);
      }
    }
    worst = std::max(worst, cost);
  }
  return std::min(worst, kCeiling);
}

}  // namespace fusewire
