#include "loopnest/fusion/crossed_layouts.h"

#include <algorithm>

#include "loopnest/fusion/stage_points.h"
#include "loopnest/schedulers/common/access_patterns.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// So many times as long as dense loads do gathers take, at least.
constexpr double kGatherSlowdown = 4;
constexpr double kMinElementsForOwnKernel = 1024;

/// Of a stage that has several elements.
size_t densestDimension(const Stage& stage, const Assumptions& assume) {
  return std::ranges::min(loopedDimensions(stage.sizes), {},
                          [&](size_t dim) { return assume.estimate(stage.buffer.strides[dim]); });
}

/// Whether the reader's innermost loop runs across the layout of `stage`, and that has loads which
/// no kernel transposes in tiles: many, or some with clamps or divisions. They would all gather.
bool wouldGatherWindows(const Stage& stage, const StageRead& read, const StageCluster& reader,
                        const Assumptions& assume) {
  const auto isIrregular = [](const Expr& load) {
    return varyingComplexityOf(load->loadIndices()) > 0;
  };
  const Exprs loads = loadsOf(stage);
  const std::vector<size_t> dims = loopedDimensions(stage.sizes);
  if (dims.empty() || reader.layoutOrder.empty() ||
      (loads.size() <= kMaxTransposedLoads && std::ranges::count_if(loads, isIrregular) < 2)) {
    return false;
  }
  const bool reduces = reader.rowSplit && !reader.rowSplit->columns.empty();
  const Expr innermost = reduces ? reader.rowSplit->columns.back().variable
                                 : reader.variables()[reader.layoutOrder.back()];
  const auto isAlongInnermost = [&](size_t dim) { return contains(read.indices[dim], innermost); };
  return !isAlongInnermost(densestDimension(stage, assume)) &&
         std::ranges::any_of(dims, isAlongInnermost);
}

/// Whether `stage` is large, and loads an array that is dense along another dimension than its own.
bool transposesMuch(const Stage& stage, const Assumptions& assume) {
  const double fewest = stage.device.isCpu() ? 1 << 15 : 1 << 20;
  if (!isOneFormula(stage) || estimateElements(stage.sizes, assume) < fewest) {
    return false;
  }
  const Exprs& variables = stage.pieces.front().variables;
  return std::ranges::any_of(loadsOf(stage), [&](const Expr& load) {
    const auto strideAlong = [&](const Expr& variable) {
      return estimateStride(load, variable, assume);
    };
    return strideAlong(variables[densestDimension(stage, assume)]) > 1 &&
           std::ranges::count(variables, 1, strideAlong) > 0;
  });
}

}  // namespace

bool wouldGatherInReaders(const Stage& stage, const std::vector<StageRead>& reads,
                          const std::vector<StageCluster>& clusters, const Target& target,
                          const Assumptions& assume) {
  const double elements = estimateElements(stage.sizes, assume);
  if (!stage.isPointwise() || elements < kMinElementsForOwnKernel) {
    return false;
  }
  double gathered = 0;
  for (const StageRead& read : reads) {
    const StageCluster& reader = clusters[read.cluster];
    if (read.needsMemory) {
      return false;
    }
    if (reader.scansOrSorts() && transposesMuch(stage, assume)) {
      return true;  // Such a kernel has no tiles.
    }
    if (!target.isGpu && wouldGatherWindows(stage, read, reader, assume)) {
      gathered += read.share * estimateIterations(reader.variables(), assume);
    }
  }
  return gathered * kGatherSlowdown > elements;
}

}  // namespace fusewire
