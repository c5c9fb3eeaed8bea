#include "loopnest/fusion/clustering.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "loopnest/fusion/anchors.h"
#include "loopnest/fusion/connected_components.h"
#include "loopnest/fusion/crossed_layouts.h"
#include "loopnest/fusion/inlining_costs.h"
#include "loopnest/fusion/live_bytes.h"
#include "loopnest/fusion/recurrences.h"
#include "loopnest/fusion/reduction_fusion.h"
#include "loopnest/fusion/stage_cluster.h"
#include "loopnest/fusion/stage_points.h"
#include "loopnest/fusion/stage_reads.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

// These bound a kernel's code, and with it compile time, registers and parameters.
constexpr size_t kMaxEvaluationsPerRegion = 192;
/// One region of a long join may take them all, and inlining recurses once for each.
constexpr size_t kMaxEvaluationsPerCluster = 1024;
constexpr size_t kMaxDuplicatedEvaluations = 256;
constexpr size_t kMaxStoresPerCluster = 12;
/// Of the clusters that a stage tries to join, so that thousands of unrelated ones take linear
/// time.
constexpr size_t kMaxCandidates = 32;
/// Each pad, reshape or gather that is inlined wraps the indices of all before it in more clamps or
/// divisions, and algebra takes time exponential in those. This allows four pads in a row.
constexpr int64_t kMaxIndexComplexity = 8;

bool wouldGrowTooComplex(const Stage& stage, const std::vector<StageRead>& reads) {
  const auto isAtLimit = [](const StageRead& read) {
    return varyingComplexityOf(read.indices) >= kMaxIndexComplexity;
  };
  const auto addsMore = [](const Expr& load) {
    return varyingComplexityOf(load->loadIndices()) > 0;
  };
  return std::ranges::any_of(reads, isAtLimit) && std::ranges::any_of(loadsOf(stage), addsMore);
}

/// Writes that read one another's inputs need one kernel, which unrelated writes must not fill.
bool joinsOnlyConnected(const Stage& stage) {
  return stage.is<InputWrite>() && !product(stage.sizes).is(1);
}

class Clusterer {
 public:
  Clusterer(const std::vector<Stage>& stages, const BufferNames& outputs, const TargetOf& targetOf,
            Assumptions& assume)
      : outputs_(&outputs),
        targetOf_(&targetOf),
        assume_(&assume),
        anchors_(stages, outputs, targetOf, assume),
        components_(stages),
        costs_(stages, outputs, anchors_),
        statistics_(findStatistics(stages)),
        recurrences_(findRecurrences(stages, assume)),
        reads_(stages),
        live_(stages, outputs, anchors_, assume) {
    for (const Stage& stage : std::views::reverse(stages)) {
      place(stage);
    }
  }

  std::vector<KernelCluster> kernelClusters() const {
    std::vector<KernelCluster> result;
    for (const StageCluster& cluster : std::views::reverse(clusters_)) {
      KernelCluster& added = result.emplace_back(cluster.toKernelCluster(*assume_));
      for (const Stage* stage : added.stored) {
        if (const auto found = blockers_.find(stage); found != blockers_.end()) {
          added.materializations.push_back({stage->buffer.name, found->second});
        }
      }
    }
    return result;
  }

 private:
  void place(const Stage& stage) {
    const std::vector<StageRead> reads = reads_.take(stage);
    const bool isRequired =
        stage.is<Assertion>() || isRngCall(stage) || outputs_->contains(stage.buffer.name);
    const bool hasWork =
        !stage.pieces.empty() || stage.is<Scatter>() || anchors_.storing(stage) != nullptr;
    if (!hasWork || (reads.empty() && !isRequired)) {
      return;
    }
    const std::optional<size_t> home = computeOrStore(stage, reads, isRequired);
    if (home && !reads.empty() && !outputs_->contains(stage.buffer.name)) {
      live_.add(stage, *home, std::ranges::min(reads, {}, &StageRead::cluster).cluster);
    }
  }

  /// Returns the cluster that stores `stage`, if any.
  std::optional<size_t> computeOrStore(const Stage& stage, const std::vector<StageRead>& reads,
                                       bool isRequired) {
    const auto* write = stage.as<InputWrite>();
    if (anchors_.storing(stage) != nullptr || (write != nullptr && write->standsAlone)) {
      placeAlone(stage);
      return clusters_.size() - 1;
    }
    if (const auto* scatter = stage.as<Scatter>()) {
      return placeScatter(stage, *scatter);
    }
    if (wouldGatherInReaders(stage, reads, clusters_, (*targetOf_)(stage.device), *assume_)) {
      blockers_[&stage] = "its reader runs across the layout of its operands";
      return storeInNewCluster(stage);
    }
    const FusionBlocker blocker = isRequired ? "it is an output" : tryToCompute(stage, reads);
    if (blocker == nullptr) {
      return std::nullopt;
    }
    const size_t home = store(stage, reads);
    if (std::ranges::any_of(reads, [&](const StageRead& read) { return read.cluster != home; })) {
      blockers_[&stage] = blocker;
    }
    return home;
  }

  void placeAlone(const Stage& stage) {
    for (const std::string& operand : anchors_.buffersReadFor(stage)) {
      reads_.add(operand, {.cluster = clusters_.size(), .needsMemory = true});
    }
    const Exprs variables = loopVariablesOf(stage.sizes);
    clusters_.push_back({.device = stage.device,
                         .regions = Regions(variables),
                         .members = {{&stage, indicesAt(stage.sizes, variables)}},
                         .computed = {{stage.buffer.name, &stage}},
                         .isSealed = true,
                         .anchor = anchors_.storing(stage)});
  }

  /// In a cluster of its own, after one that stores the pieces, if it has any. Returns the earlier.
  size_t placeScatter(const Stage& stage, const Scatter& scatter) {
    const size_t home = clusters_.size();
    const Exprs variables = loopVariablesOf(extentsOf(scatter));
    const Exprs point = indicesAt(extentsOf(scatter), variables);
    const Store update = updateAt(stage, point);
    clusters_.push_back({.device = stage.device,
                         .regions = Regions(variables),
                         .members = {{&stage, point}},
                         .update = update});
    bySize_[product(extentsOf(scatter))].push_back(home);
    if (recurrences_.contains(stage.buffer.name)) {
      placePiecesLast(stage);
      return home + 1;
    }
    addReads(expressionsOf(update), home, 1);
    const size_t ofPieces =
        stage.pieces.empty() ? home : store(stage, {{.cluster = home, .needsMemory = true}});
    latestCluster_ = home;  // Its checks belong with its indices.
    if (scatter.target && stage.device.isCpu()) {
      firstClusterForChecks_ = home + 1;
    }
    return ofPieces;
  }

  /// Has all that the latest cluster's scatter reads stored before a new cluster stores its pieces.
  void placePiecesLast(const Stage& scatter) {
    clusters_.back().isSealed = true;
    const size_t home = storeInNewCluster(scatter);
    clusters_.back().isSealed = true;
    Stage updates = scatter;
    updates.pieces.clear();
    for (const std::string& operand : buffersReadBy(updates)) {
      reads_.add(operand, {.cluster = home, .needsMemory = true});
    }
  }

  /// Has `stage` computed at each of `reads`. After a blocker nothing has changed.
  FusionBlocker tryToCompute(const Stage& stage, const std::vector<StageRead>& reads) {
    if (std::ranges::any_of(reads, &StageRead::needsMemory)) {
      return "a contraction or a library call reads it, or it is copied to an input";
    }
    if (std::ranges::any_of(reads, &StageRead::isPredicated)) {
      return "a read of it has a condition";
    }
    if (std::ranges::min(reads, {}, &StageRead::cluster).cluster < live_.firstOpenCluster()) {
      return "its reader would keep too much memory alive";
    }
    if (wouldGrowTooComplex(stage, reads)) {
      return "its reader's indices would grow too complex";
    }
    if (stage.reduction() != nullptr) {
      return reads.size() == 1 ? tryToFuseReduction(stage, reads.front())
                               : "it is read in several places";
    }
    if (!isWorthInlining(stage, reads)) {
      return "its readers would repeat too much work, or grow too large";
    }
    if (!cutRegionsFor(stage, reads)) {
      return "its reader's loops cannot be cut along its pieces";
    }
    for (const StageRead& read : reads) {
      evaluate(stage, read);
    }
    return nullptr;
  }

  FusionBlocker tryToFuseReduction(const Stage& stage, const StageRead& read) {
    StageCluster& cluster = clusters_[read.cluster];
    const FusionBlocker blocker = tryToAddReduction(cluster, stage, read, *assume_);
    if (blocker == nullptr) {
      addReads(termIn(cluster, stage, read).operands, read.cluster, read.share);
    }
    return blocker;
  }

  bool isWorthInlining(const Stage& stage, const std::vector<StageRead>& reads) const {
    const auto wouldGrowTooLarge = [&](const StageRead& read) {
      const StageCluster& cluster = clusters_[read.cluster];
      return cluster.evaluations + reads.size() >
             std::min(kMaxEvaluationsPerRegion * cluster.regions.count(),
                      kMaxEvaluationsPerCluster);
    };
    return std::ranges::none_of(reads, wouldGrowTooLarge) &&
           costs_.isWorthInlining(stage, reads, clusters_, (*targetOf_)(stage.device), *assume_);
  }

  /// Makes the cuts that evaluating `stage` at `reads` needs, or none if any is not possible.
  bool cutRegionsFor(const Stage& stage, const std::vector<StageRead>& reads) {
    if (stage.pieces.size() == 1) {
      return true;
    }
    std::unordered_map<size_t, Regions> changed;
    for (const StageRead& read : reads) {
      const StageCluster& cluster = clusters_[read.cluster];
      Regions& regions = changed.try_emplace(read.cluster, cluster.regions).first->second;
      const std::optional<Regions> cut = regions.cutFor(stage, read.indices, *assume_);
      if (!cut || !cluster.allowsCuts(*cut) ||
          (cut->count() > regions.count() &&
           cut->count() * cluster.evaluations > kMaxDuplicatedEvaluations)) {
        return false;
      }
      regions = *cut;
    }
    for (const auto& [cluster, regions] : changed) {
      clusters_[cluster].regions = regions;
    }
    return true;
  }

  /// The looped dimensions, as positions among themselves, from the largest stride down.
  std::vector<size_t> layoutOrderOf(const Stage& stage) const {
    const std::vector<size_t> dims = loopedDimensions(stage.sizes);
    std::vector<size_t> order(dims.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t position) {
      return assume_->estimate(stage.buffer.strides[dims[position]]);
    });
    return order;
  }

  /// Returns the cluster that `stage` joins.
  size_t store(const Stage& stage, const std::vector<StageRead>& reads) {
    std::optional<StageRead> own = tryToStoreWhereRead(stage, reads);
    if (!own) {
      own = tryToStoreWithAlike(stage, reads);
    }
    if (!own && stage.is<Assertion>()) {
      own = tryToCheckWithLatest(stage);
    }
    if (!own) {
      return storeInNewCluster(stage);
    }
    clusters_[own->cluster].members.push_back({&stage, own->indices});
    return own->cluster;
  }

  size_t storeInNewCluster(const Stage& stage) {
    const Exprs variables = loopVariablesOf(stage.sizes);
    const StageRead own{clusters_.size(), indicesAt(stage.sizes, variables)};
    clusters_.push_back({stage.device, Regions(variables), layoutOrderOf(stage)});
    bySize_[product(stage.sizes)].push_back(own.cluster);
    byComponent_[components_.rootOf(stage.buffer.name)].push_back(own.cluster);
    ensure(tryToEvaluate(stage, own), "a stage fits a cluster of its own");
    clusters_[own.cluster].members.push_back({&stage, own.indices});
    return own.cluster;
  }

  bool tryToEvaluate(const Stage& stage, const StageRead& own) {
    if (stage.reduction() != nullptr) {
      return tryToFuseReduction(stage, own) == nullptr;
    }
    if (!cutRegionsFor(stage, {own})) {
      return false;
    }
    evaluate(stage, own);
    return true;
  }

  /// Once a cluster is, it stays so.
  bool isFull(size_t position) const {
    const StageCluster& cluster = clusters_[position];
    return position < live_.firstOpenCluster() || cluster.isSealed ||
           cluster.members.size() >= kMaxStoresPerCluster ||
           cluster.evaluations >= kMaxEvaluationsPerRegion;
  }

  bool hasRoom(size_t position, const Stage& stage) const {
    const StageCluster& cluster = clusters_[position];
    if (isFull(position) ||
        (stage.is<Assertion>() ? cluster.writesInput() || position < firstClusterForChecks_
                               : cluster.update.has_value())) {
      return false;
    }
    const Stage& first = *cluster.members.front().stage;
    return cluster.device == stage.device &&
           (!joinsOnlyConnected(stage) || components_.areConnected(stage, first));
  }

  /// In the first cluster that reads `stage`, if that has reductions or will get them from it.
  std::optional<StageRead> tryToStoreWhereRead(const Stage& stage,
                                               const std::vector<StageRead>& reads) {
    if (reads.empty()) {
      return std::nullopt;
    }
    StageRead own = std::ranges::max(reads, {}, &StageRead::cluster);
    own.share = 1;
    StageCluster& cluster = clusters_[own.cluster];
    if (own.isPredicated || !hasRoom(own.cluster, stage) ||
        std::ranges::count(reads, own.cluster, &StageRead::cluster) > 1) {
      return std::nullopt;
    }
    const RowSplit split = splitIntoRows(cluster.variables(), own.indices, *assume_);
    const bool setsRows = !cluster.rowSplit && statistics_.contains(stage.buffer.name) &&
                          (stage.reduction() != nullptr || !split.columns.empty()) &&
                          cutsBetweenRows(cluster.regions, split);
    const bool fitsRows = cluster.rowSplit && (split.columns.empty() || split == cluster.rowSplit);
    if ((!setsRows && !fitsRows) || !covers(stage, own.indices, split.rows, *assume_) ||
        !tryToEvaluate(stage, own)) {
      return std::nullopt;
    }
    cluster.rowSplit = cluster.rowSplit.value_or(split);
    return own;
  }

  /// In a cluster of the same sizes and layout that runs no later than all its readers.
  std::optional<StageRead> tryToStoreWithAlike(const Stage& stage,
                                               const std::vector<StageRead>& reads) {
    const Exprs variables = loopVariablesOf(stage.sizes);
    const std::vector<size_t> layoutOrder = layoutOrderOf(stage);
    std::vector<size_t>& candidates = joinsOnlyConnected(stage)
                                          ? byComponent_[components_.rootOf(stage.buffer.name)]
                                          : bySize_[product(stage.sizes)];
    std::erase_if(candidates, [&](size_t position) { return isFull(position); });
    if (candidates.size() > kMaxCandidates) {
      candidates.erase(candidates.begin(), candidates.end() - kMaxCandidates);
    }
    StageRead own{0, indicesAt(stage.sizes, variables)};
    for (const size_t position : candidates) {
      own.cluster = position;
      const StageCluster& cluster = clusters_[position];
      const auto isServed = [&](const StageRead& read) {
        return read.cluster < own.cluster ||
               (read.cluster == own.cluster && read.indices == own.indices && !read.isPredicated);
      };
      if (std::ranges::all_of(reads, isServed) && cluster.regions.variables() == variables &&
          (stage.is<Assertion>() || cluster.layoutOrder == layoutOrder) &&
          hasRoom(position, stage) && tryToEvaluate(stage, own)) {
        return own;
      }
    }
    return std::nullopt;
  }

  /// A gather's check comes just before it, and is cheaper to repeat there than to launch.
  std::optional<StageRead> tryToCheckWithLatest(const Stage& check) {
    if (clusters_.empty() || !hasRoom(latestCluster_, check)) {
      return std::nullopt;
    }
    const std::optional<Exprs> point =
        findAlike(loopVariablesOf(check.sizes), clusters_[latestCluster_].variables());
    if (!point) {
      return std::nullopt;
    }
    const StageRead own{latestCluster_, indicesAt(check.sizes, *point)};
    return tryToEvaluate(check, own) ? std::optional(own) : std::nullopt;
  }

  /// Notes that `stage` is computed at `where`, and so reads its producers there.
  void evaluate(const Stage& stage, const StageRead& where) {
    clusters_[where.cluster].computed.emplace(stage.buffer.name, &stage);
    for (const Piece& piece : stage.pieces) {
      const double share = where.share * estimateIterations(piece.variables, *assume_) /
                           estimateElements(stage.sizes, *assume_);
      addReads({valueAt(piece, where.indices)}, where.cluster, share);
    }
    ++clusters_[where.cluster].evaluations;
  }

  void addReads(const Exprs& values, size_t cluster, double share) {
    latestCluster_ = cluster;
    reads_.addLoads(values, cluster, share);
  }

  const BufferNames* outputs_;
  const TargetOf* targetOf_;
  Assumptions* assume_;
  Anchors anchors_;
  ConnectedComponents components_;
  InliningCosts costs_;
  BufferNames statistics_;
  BufferNames recurrences_;
  StageReads reads_;
  LiveBytes live_;
  std::vector<StageCluster> clusters_;  ///< The last one runs first.
  size_t latestCluster_ = 0;            ///< To have computed a stage.
  /// No scatter into an input may overtake a check that would have stopped eager before it.
  size_t firstClusterForChecks_ = 0;
  // The clusters that a stored stage may join, by their count of points and by their first member.
  std::unordered_map<Expr, std::vector<size_t>> bySize_;
  std::unordered_map<std::string, std::vector<size_t>> byComponent_;
  std::unordered_map<const Stage*, FusionBlocker> blockers_;
};

}  // namespace

std::vector<KernelCluster> clusterStages(const std::vector<Stage>& stages,
                                         const BufferNames& outputs, const TargetOf& targetOf,
                                         Assumptions& assume) {
  return Clusterer(stages, outputs, targetOf, assume).kernelClusters();
}

}  // namespace fusewire
