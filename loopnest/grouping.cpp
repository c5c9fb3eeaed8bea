#include "loopnest/grouping.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "loopnest/cost.h"
#include "loopnest/kinship.h"
#include "loopnest/stage_group.h"
#include "loopnest/stage_points.h"
#include "loopnest/transforms/compute_at.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/stmt_traversal.h"

namespace fusewire {
namespace {

// What storing an element and loading it again costs, as instructions that could run meanwhile:
// about 8 bytes at each device's ratio of arithmetic to cache or memory bandwidth.
constexpr double kCpuReloadCost = 32;
constexpr double kGpuReloadCost = 160;

// These bound a kernel's code, and with it compile time, registers and parameters.
constexpr size_t kMaxEvaluationsPerRegion = 192;
constexpr size_t kMaxDuplicatedEvaluations = 256;
constexpr size_t kMaxStoresPerGroup = 12;
constexpr size_t kMaxReductionsPerGroup = 16;

/// Of a reduction that is read at a few more places than it has elements.
constexpr double kMaxRepeats = 1.25;

/// A place where a stage is read.
struct Read {
  size_t group = 0;
  Exprs indices;
  double share = 1;  ///< Of the group's iterations: a piece of a join has only some of them.
  bool isPredicated = false;
  bool needsMemory = false;  ///< It is by a sealed group, and has no indices.
};

/// Why a stage is not computed where it is read, or null if it is.
using Obstacle = const char*;

class Grouper {
 public:
  Grouper(const std::vector<Stage>& stages, const BufferNames& outputs, const TargetOf& targetOf,
          Assumptions& assume)
      : outputs_(&outputs), targetOf_(&targetOf), assume_(&assume), kinship_(stages) {
    for (const Stage& stage : stages) {
      costs_[stage.buffer.name] = stage.isPointwise() ? costWithProducers(stage) : costOf(Op::Load);
      if (isStatistic(stage)) {
        statistics_.emplace(stage.buffer.name, product(stage.sizes));
      }
    }
    for (const Stage& stage : std::views::reverse(stages)) {
      place(stage);
    }
  }

  std::vector<KernelGroup> kernelGroups() const {
    std::vector<KernelGroup> result;
    for (const StageGroup& group : std::views::reverse(groups_)) {
      KernelGroup& added = result.emplace_back(group.toKernelGroup(*assume_));
      for (const Stage* stage : added.stored) {
        if (const auto found = obstacles_.find(stage); found != obstacles_.end()) {
          added.splits.push_back({stage->buffer.name, found->second});
        }
      }
    }
    return result;
  }

 private:
  /// For one element, if all that it reads were inlined too. Shared producers count twice.
  double costWithProducers(const Stage& stage) const {
    constexpr double kCeiling = 1e6;
    double worst = 0;
    for (const Piece& piece : stage.pieces) {
      const Exprs nodes = postOrder(piece.value);
      auto cost = static_cast<double>(costOf(nodes));
      for (const Expr& node : nodes) {
        const auto producer = costs_.find(node->buffer.name);
        if (producer != costs_.end() && !outputs_->contains(producer->first)) {
          cost += producer->second - costOf(Op::Load);
        }
      }
      worst = std::max(worst, cost);
    }
    return std::min(worst, kCeiling);
  }

  /// Whether `stage` is a reduction, or follows from one element by element.
  bool isStatistic(const Stage& stage) const {
    const auto loadsStatistic = [&](const Expr& node) {
      const auto found = statistics_.find(node->buffer.name);
      return found != statistics_.end() && found->second == product(stage.sizes);
    };
    return !stage.reduced.empty() ||
           (stage.isPointwise() && stage.pieces.size() == 1 &&
            std::ranges::any_of(postOrder(stage.pieces[0].value), loadsStatistic));
  }

  void place(const Stage& stage) {
    const std::vector<Read> reads = std::move(reads_[stage.buffer.name]);
    const bool isRequired = stage.isCheck || isDraw(stage) || outputs_->contains(stage.buffer.name);
    if ((stage.pieces.empty() && !stage.call) || (reads.empty() && !isRequired)) {
      return;
    }
    if (stage.call || (stage.write && stage.write->standsAlone)) {
      placeAlone(stage);
      return;
    }
    if (stage.scatter) {
      placeScatter(stage, *stage.scatter);
      return;
    }
    const Obstacle obstacle = isRequired ? "it is an output" : tryToCompute(stage, reads);
    if (obstacle == nullptr) {
      return;
    }
    const size_t home = store(stage, reads);
    if (std::ranges::any_of(reads, [&](const Read& read) { return read.group != home; })) {
      obstacles_[&stage] = obstacle;
    }
  }

  void placeAlone(const Stage& stage) {
    for (const std::string& operand : buffersReadBy(stage)) {
      reads_[operand].push_back({.group = groups_.size(), .needsMemory = true});
    }
    const Exprs variables = loopVariablesOf(stage.sizes);
    groups_.push_back({.device = stage.device,
                       .regions = Regions(variables),
                       .members = {{&stage, indicesAt(stage.sizes, variables)}},
                       .computed = {{stage.buffer.name, &stage}},
                       .isSealed = true});
  }

  /// In a group of its own, after one that stores the pieces.
  void placeScatter(const Stage& stage, const Scatter& scatter) {
    const size_t home = groups_.size();
    const Exprs variables = loopVariablesOf(extentsOf(scatter));
    const Exprs point = indicesAt(extentsOf(scatter), variables);
    const Store update = updateAt(stage, point);
    groups_.push_back({.device = stage.device,
                       .regions = Regions(variables),
                       .members = {{&stage, point}},
                       .update = update});
    addReads(expressionsOf(update), home, 1);
    store(stage, {{.group = home, .needsMemory = true}});
    latestGroup_ = home;  // Its checks belong with its indices.
  }

  /// Has `stage` computed at each of `reads`. After an obstacle nothing has changed.
  Obstacle tryToCompute(const Stage& stage, const std::vector<Read>& reads) {
    if (std::ranges::any_of(reads, &Read::needsMemory)) {
      return "a library call reads it, or it is copied to an input";
    }
    if (std::ranges::any_of(reads, &Read::isPredicated)) {
      return "a read of it has a condition";
    }
    if (stage.reduction) {
      return reads.size() == 1 ? tryToFold(stage, reads.front()) : "it is read in several places";
    }
    if (!isWorthInlining(stage, reads)) {
      return "its readers would repeat too much work, or grow too large";
    }
    if (!cutRegionsFor(stage, reads)) {
      return "its reader's loops cannot be cut along its pieces";
    }
    for (const Read& read : reads) {
      evaluate(stage, read);
    }
    return nullptr;
  }

  Obstacle tryToFold(const Stage& stage, const Read& read) {
    StageGroup& group = groups_[read.group];
    if (holdsLoad(read.indices)) {
      return "it is gathered";
    }
    if (stage.along) {
      return tryToSweep(stage, *stage.along, read);
    }
    if (group.reductions.size() == kMaxReductionsPerGroup || group.sweeps()) {
      return "its reader has too many reductions, or scans or sorts";
    }
    RowSplit split = splitIntoRows(group.variables(), read.indices, *assume_);
    Exprs added;
    if (!group.rowSplit && split.columns.empty()) {
      added = stage.reduced;
      std::ranges::transform(added, std::back_inserter(split.columns), Digit::whole);
    }
    if (group.rowSplit.value_or(split) != split) {
      return "its reader reduces along other dimensions";
    }
    if (product(extentsOf(split.columns)) != product(reducedExtentsOf(stage))) {
      return "its reader's rows have another length";
    }
    if (read.share * estimate(extentsOf(split.rows)) > kMaxRepeats * estimate(stage.sizes)) {
      return "its reader would repeat it";
    }
    if (!cutsBetweenRows(group.regions, split)) {
      return "its reader's rows are joined from pieces";
    }
    if (!group.rowSplit && added.empty() && !group.allowsColumns(split.columns)) {
      return "its reader scatters along its terms";
    }
    if (!group.rowSplit) {
      group.rowSplit = split;
      group.addedVariables = added;
    }
    group.reductions.push_back(&stage);
    const Reduction term =
        termAt(stage, read.indices, valuesOf(split.columns), extentsOf(split.columns));
    addReads(term.operands, read.group, read.share);
    return nullptr;
  }

  Obstacle tryToSweep(const Stage& stage, size_t along, const Read& read) {
    StageGroup& group = groups_[read.group];
    if (!group.hasRoomToSweep(stage)) {
      return "its reader reduces, scatters or sweeps in another way";
    }
    Exprs across = read.indices;
    across.erase(across.begin() + static_cast<ptrdiff_t>(along));
    const RowSplit split = splitIntoRows(group.variables(), across, *assume_);
    if (valuesOf(split.columns) != Exprs{read.indices[along]} ||
        !assume_->holds(eq(split.columns.front().extent, stage.sizes[along])) ||
        group.rowSplit.value_or(split) != split || !cutsBetweenRows(group.regions, split)) {
      return "its reader does not run along its lines";
    }
    if (read.share * iterationsOf(group.variables()) > kMaxRepeats * estimate(stage.sizes)) {
      return "its reader would repeat it";
    }
    group.rowSplit = split;
    group.reductions.push_back(&stage);
    addReads(termAt(stage, read.indices, {}, {}).operands, read.group, read.share);
    return nullptr;
  }

  double estimate(const Exprs& extents) const {
    return static_cast<double>(assume_->estimate(product(extents)));
  }

  double iterationsOf(const Exprs& variables) const {
    double iterations = 1;
    for (const Expr& variable : variables) {
      iterations *= static_cast<double>(assume_->estimate(variable->limit));
    }
    return iterations;
  }

  bool isWorthInlining(const Stage& stage, const std::vector<Read>& reads) const {
    const bool isGpu = (*targetOf_)(stage.device).isGpu;
    const double elements = estimate(stage.sizes);
    double evaluated = 0;
    for (const Read& read : reads) {
      const StageGroup& group = groups_[read.group];
      if (group.evaluations + reads.size() > kMaxEvaluationsPerRegion * group.regions.count()) {
        return false;
      }
      // The CPU scheduler hoists a broadcast out of the loops that it does not depend on. A GPU
      // repeats it, but mostly while it waits for memory, so that counts as once more.
      const RowSplit split = splitIntoRows(group.variables(), read.indices, *assume_);
      const bool isRepeated = isGpu && !split.columns.empty();
      evaluated += read.share * estimate(extentsOf(split.rows)) * (isRepeated ? 2 : 1);
    }
    const double extraWork = (evaluated - elements) * costs_.at(stage.buffer.name);
    return extraWork <= elements * (isGpu ? kGpuReloadCost : kCpuReloadCost);
  }

  /// Makes the cuts that evaluating `stage` at `reads` needs, or none if any is not possible.
  bool cutRegionsFor(const Stage& stage, const std::vector<Read>& reads) {
    if (stage.pieces.size() == 1) {
      return true;
    }
    std::unordered_map<size_t, Regions> changed;
    for (const Read& read : reads) {
      const StageGroup& group = groups_[read.group];
      Regions& regions = changed.try_emplace(read.group, group.regions).first->second;
      const std::optional<Regions> cut = regions.cutFor(stage, read.indices, *assume_);
      if (!cut || !group.allowsCuts(*cut) ||
          (cut->count() > regions.count() &&
           cut->count() * group.evaluations > kMaxDuplicatedEvaluations)) {
        return false;
      }
      regions = *cut;
    }
    for (const auto& [group, regions] : changed) {
      groups_[group].regions = regions;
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

  /// Returns the group that `stage` joins.
  size_t store(const Stage& stage, const std::vector<Read>& reads) {
    std::optional<Read> own = tryToStoreWhereRead(stage, reads);
    if (!own) {
      own = tryToStoreWithAlike(stage, reads);
    }
    if (!own && stage.isCheck) {
      own = tryToCheckWithLatest(stage);
    }
    if (!own) {
      const Exprs variables = loopVariablesOf(stage.sizes);
      own = Read{groups_.size(), indicesAt(stage.sizes, variables)};
      groups_.push_back({stage.device, Regions(variables), layoutOrderOf(stage)});
      ensure(tryToEvaluate(stage, *own), "a stage fits a group of its own");
    }
    groups_[own->group].members.push_back({&stage, own->indices});
    return own->group;
  }

  bool tryToEvaluate(const Stage& stage, const Read& own) {
    if (stage.reduction) {
      return tryToFold(stage, own) == nullptr;
    }
    if (!cutRegionsFor(stage, {own})) {
      return false;
    }
    evaluate(stage, own);
    return true;
  }

  bool hasRoom(const StageGroup& group, const Stage& stage) const {
    if (group.isSealed || (stage.isCheck ? group.writesInput() : group.update.has_value())) {
      return false;
    }
    // Writes that read one another's inputs need one kernel, so strangers must not take its room.
    const Stage& first = *group.members.front().stage;
    if (stage.write && !product(stage.sizes).is(1) && !kinship_.areKin(stage, first)) {
      return false;
    }
    return group.device == stage.device && group.members.size() < kMaxStoresPerGroup &&
           group.evaluations < kMaxEvaluationsPerRegion;
  }

  /// In the first group that reads `stage`, if that has reductions or will get them from it.
  std::optional<Read> tryToStoreWhereRead(const Stage& stage, const std::vector<Read>& reads) {
    if (reads.empty()) {
      return std::nullopt;
    }
    Read own = std::ranges::max(reads, {}, &Read::group);
    own.share = 1;
    StageGroup& group = groups_[own.group];
    if (own.isPredicated || !hasRoom(group, stage) ||
        std::ranges::count(reads, own.group, &Read::group) > 1) {
      return std::nullopt;
    }
    const RowSplit split = splitIntoRows(group.variables(), own.indices, *assume_);
    const bool setsRows = !group.rowSplit && statistics_.contains(stage.buffer.name) &&
                          (stage.reduction || !split.columns.empty()) &&
                          cutsBetweenRows(group.regions, split);
    const bool fitsRows = group.rowSplit && (split.columns.empty() || split == group.rowSplit);
    if ((!setsRows && !fitsRows) || !covers(stage, own.indices, split.rows, *assume_) ||
        !tryToEvaluate(stage, own)) {
      return std::nullopt;
    }
    group.rowSplit = group.rowSplit.value_or(split);
    return own;
  }

  /// In a group of the same sizes and layout that runs no later than all its readers.
  std::optional<Read> tryToStoreWithAlike(const Stage& stage, const std::vector<Read>& reads) {
    const Exprs variables = loopVariablesOf(stage.sizes);
    const std::vector<size_t> layoutOrder = layoutOrderOf(stage);
    for (Read own{0, indicesAt(stage.sizes, variables)}; own.group < groups_.size(); ++own.group) {
      const StageGroup& group = groups_[own.group];
      const auto isServed = [&](const Read& read) {
        return read.group < own.group ||
               (read.group == own.group && read.indices == own.indices && !read.isPredicated);
      };
      if (hasRoom(group, stage) && group.regions.variables() == variables &&
          (stage.isCheck || group.layoutOrder == layoutOrder) &&
          std::ranges::all_of(reads, isServed) && tryToEvaluate(stage, own)) {
        return own;
      }
    }
    return std::nullopt;
  }

  /// A gather's check comes just before it, and is cheaper to repeat there than to launch.
  std::optional<Read> tryToCheckWithLatest(const Stage& check) {
    if (groups_.empty() || !hasRoom(groups_[latestGroup_], check)) {
      return std::nullopt;
    }
    const std::optional<Exprs> point =
        findAlike(loopVariablesOf(check.sizes), groups_[latestGroup_].variables());
    if (!point) {
      return std::nullopt;
    }
    const Read own{latestGroup_, indicesAt(check.sizes, *point)};
    return tryToEvaluate(check, own) ? std::optional(own) : std::nullopt;
  }

  /// Notes that `stage` is computed at `where`, and so reads its producers there.
  void evaluate(const Stage& stage, const Read& where) {
    groups_[where.group].computed.emplace(stage.buffer.name, &stage);
    for (const Piece& piece : stage.pieces) {
      const double share = where.share * iterationsOf(piece.variables) / estimate(stage.sizes);
      addReads({valueAt(piece, where.indices)}, where.group, share);
    }
    ++groups_[where.group].evaluations;
  }

  void addReads(const Exprs& values, size_t group, double share) {
    latestGroup_ = group;
    for (const Expr& node : postOrder(values)) {
      if (node.op() == Op::Load && costs_.contains(node->buffer.name)) {
        const std::span<const Expr> indices = node->loadIndices();
        addRead(node->buffer.name, {group, Exprs(indices.begin(), indices.end()), share,
                                    !node->loadPredicate().is(1)});
      }
    }
  }

  void addRead(const std::string& buffer, Read read) {
    std::vector<Read>& reads = reads_[buffer];
    const auto same = std::ranges::find_if(reads, [&](const Read& other) {
      return other.group == read.group && other.indices == read.indices;
    });
    if (same == reads.end()) {
      reads.push_back(std::move(read));
    } else {
      same->share = std::max(same->share, read.share);
      same->isPredicated = same->isPredicated || read.isPredicated;
    }
  }

  const BufferNames* outputs_;
  const TargetOf* targetOf_;
  Assumptions* assume_;
  Kinship kinship_;
  std::unordered_map<std::string, double> costs_;
  std::unordered_map<std::string, Expr> statistics_;  ///< With their numbers of elements.
  std::unordered_map<std::string, std::vector<Read>> reads_;
  std::vector<StageGroup> groups_;  ///< The last one runs first.
  size_t latestGroup_ = 0;          ///< To have computed a stage.
  std::unordered_map<const Stage*, Obstacle> obstacles_;
};

}  // namespace

std::vector<KernelGroup> groupStages(const std::vector<Stage>& stages, const BufferNames& outputs,
                                     const TargetOf& targetOf, Assumptions& assume) {
  return Grouper(stages, outputs, targetOf, assume).kernelGroups();
}

}  // namespace fusewire
