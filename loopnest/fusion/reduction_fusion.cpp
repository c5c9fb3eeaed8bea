#include "loopnest/fusion/reduction_fusion.h"

#include <algorithm>
#include <unordered_map>

#include "loopnest/fusion/stage_points.h"
#include "loopnest/transforms/compute_at.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// Bounds a kernel's code, and with it compile time and registers.
constexpr size_t kMaxReductionsPerCluster = 16;

/// Of a reduction that is read at a few more places than it has elements.
constexpr double kMaxRepeats = 1.25;

/// Whether a reduction loads its terms from an array in which its rows are the neighbours.
bool isOuter(const Stage& stage, const Assumptions& assume) {
  return std::ranges::any_of(loadsOf(stage), [&](const Expr& load) {
    const auto isDenseIn = [&](const Expr& variable) {
      return estimateStride(load, variable, assume) == 1;
    };
    const auto isRead = [&](const Expr& variable) { return contains(load, variable); };
    return std::ranges::any_of(stage.pieces.front().variables, isDenseIn) &&
           std::ranges::any_of(stage.reduced(), isRead);
  });
}

FusionBlocker tryToAddScanOrSort(StageCluster& cluster, const Stage& stage, size_t along,
                                 const StageRead& read, Assumptions& assume) {
  if (!cluster.hasRoomToScanOrSort(stage)) {
    return "its reader reduces, scatters, scans or sorts in another way";
  }
  Exprs across = read.indices;
  across.erase(across.begin() + static_cast<ptrdiff_t>(along));
  const RowSplit split = splitIntoRows(cluster.variables(), across, assume);
  if (valuesOf(split.columns) != Exprs{read.indices[along]} ||
      !assume.holds(eq(split.columns.front().extent, stage.sizes[along])) ||
      cluster.rowSplit.value_or(split) != split || !cutsBetweenRows(cluster.regions, split)) {
    return "its reader does not run along its lines";
  }
  if (read.share * estimateIterations(cluster.variables(), assume) >
      kMaxRepeats * estimateElements(stage.sizes, assume)) {
    return "its reader would repeat it";
  }
  cluster.rowSplit = split;
  cluster.reductions.push_back(&stage);
  return nullptr;
}

}  // namespace

FusionBlocker tryToAddReduction(StageCluster& cluster, const Stage& stage, const StageRead& read,
                                Assumptions& assume) {
  if (holdsLoad(read.indices)) {
    return "it is gathered";
  }
  if (const auto* lines = stage.as<ScanOrSort>()) {
    return tryToAddScanOrSort(cluster, stage, lines->along, read, assume);
  }
  if (cluster.reductions.size() == kMaxReductionsPerCluster || cluster.scansOrSorts()) {
    return "its reader has too many reductions, or scans or sorts";
  }
  if (cluster.update && cluster.device.isCpu() && isOuter(stage, assume)) {
    return "its reader scatters, and would gather its terms";
  }
  RowSplit split = splitIntoRows(cluster.variables(), read.indices, assume);
  Exprs added;
  if (!cluster.rowSplit && split.columns.empty()) {
    added.assign(stage.reduced().begin(), stage.reduced().end());
    std::ranges::transform(added, std::back_inserter(split.columns), Digit::whole);
  }
  if (cluster.rowSplit.value_or(split) != split) {
    return "its reader reduces along other dimensions";
  }
  if (product(extentsOf(split.columns)) != product(reducedExtentsOf(stage))) {
    return "its reader's rows have another length";
  }
  if (read.share * estimateElements(extentsOf(split.rows), assume) >
      kMaxRepeats * estimateElements(stage.sizes, assume)) {
    return "its reader would repeat it";
  }
  if (!cutsBetweenRows(cluster.regions, split)) {
    return "its reader's rows are joined from pieces";
  }
  if (!cluster.rowSplit && added.empty() && !cluster.allowsColumns(split.columns)) {
    return "its reader scatters along its terms";
  }
  if (!cluster.rowSplit) {
    cluster.rowSplit = split;
    cluster.addedVariables = added;
  }
  cluster.reductions.push_back(&stage);
  return nullptr;
}

Reduction termIn(const StageCluster& cluster, const Stage& stage, const StageRead& read) {
  if (stage.is<ScanOrSort>()) {
    return termAt(stage, read.indices, {}, {});
  }
  const std::vector<Digit>& columns = cluster.rowSplit.value().columns;
  return termAt(stage, read.indices, valuesOf(columns), extentsOf(columns));
}

BufferNames findStatistics(const std::vector<Stage>& stages) {
  BufferNames statistics;
  std::unordered_map<std::string, Expr> elementCounts;
  for (const Stage& stage : stages) {
    const auto loadsStatistic = [&](const Expr& node) {
      const auto found = elementCounts.find(node->buffer.name);
      return found != elementCounts.end() && found->second == product(stage.sizes);
    };
    const bool followsFromOne =
        stage.isPointwise() && stage.pieces.size() == 1 &&
        std::ranges::any_of(postOrder(stage.pieces[0].value), loadsStatistic);
    if (stage.is<Reduce>() || followsFromOne) {
      statistics.insert(stage.buffer.name);
      elementCounts.emplace(stage.buffer.name, product(stage.sizes));
    }
  }
  return statistics;
}

}  // namespace fusewire
