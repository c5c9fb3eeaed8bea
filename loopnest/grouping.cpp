#include "loopnest/grouping.h"

#include <algorithm>
#include <numeric>

#include "loopnest/cost.h"
#include "loopnest/nest.h"
#include "loopnest/regions.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/builders.h"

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

struct Group {
  Device device;
  Regions regions;
  std::vector<size_t> layoutOrder;
  std::vector<const Stage*> stored;
  StagesByBuffer computed;  ///< Inlined here, or stored here.
  size_t evaluations = 0;   ///< Of a stage at some indices, so far.
};

/// A place where a stage is read.
struct Read {
  size_t group = 0;
  Exprs indices;
  double share = 1;  ///< Of the group's iterations: a piece of a join has only some of them.
};

/// The dimensions that need a loop.
std::vector<size_t> loopedDimensions(const Stage& stage) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < stage.sizes.size(); ++dim) {
    if (!stage.sizes[dim].is(1)) {
      dims.push_back(dim);
    }
  }
  return dims;
}

Exprs loopVariablesOf(const Stage& stage) {
  Exprs extents;
  for (const size_t dim : loopedDimensions(stage)) {
    extents.push_back(stage.sizes[dim]);
  }
  return variablesFor(extents);
}

/// The indices of `stage` at `point`, which has one entry for each looped dimension.
Exprs indicesAt(const Stage& stage, const Exprs& point) {
  Exprs indices(stage.sizes.size(), indexConstant(0));
  auto next = point.begin();
  for (const size_t dim : loopedDimensions(stage)) {
    indices[dim] = *next++;
  }
  return indices;
}

Stmt nestFor(const Group& group, const Regions::Box& box, Assumptions& assume) {
  Nest nest;
  Exprs point = box.start;
  for (size_t dim = 0; dim < point.size(); ++dim) {
    if (!box.extents[dim].is(1)) {
      const Expr variable = loopVariable("i" + std::to_string(nest.loops.size()), box.extents[dim]);
      nest.loops.push_back(loopOver(variable, {}));
      point[dim] = point[dim] + variable;
    }
  }
  Block body;
  for (const Stage* stage : group.stored) {
    const Exprs indices = indicesAt(*stage, point);
    const Expr value = load(stage->buffer, indices);
    body.statements.push_back(stage->isCheck ? Stmt(Check{value})
                                             : Stmt(Store{stage->buffer, indices, value}));
  }
  nest.body = inlineStages(body, group.computed, assume);
  return nest.toStmt();
}

class Grouper {
 public:
  Grouper(const std::vector<Stage>& stages, const std::unordered_set<std::string>& outputs,
          const TargetOf& targetOf, Assumptions& assume)
      : outputs_(&outputs), targetOf_(&targetOf), assume_(&assume) {
    for (const Stage& stage : stages) {
      costs_[stage.buffer.name] = costWithProducers(stage);
    }
    for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
      place(*stage);
    }
  }

  std::vector<KernelGroup> kernelGroups() const {
    std::vector<KernelGroup> result;
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      result.push_back({.device = group->device, .stored = group->stored});
      for (const Regions::Box& box : group->regions.boxes()) {
        result.back().nests.push_back(nestFor(*group, box, *assume_));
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

  void place(const Stage& stage) {
    const std::vector<Read> reads = std::move(reads_[stage.buffer.name]);
    const bool isRequired = stage.isCheck || outputs_->contains(stage.buffer.name);
    if (stage.pieces.empty() || (reads.empty() && !isRequired)) {
      return;
    }
    if (!isRequired && isWorthInlining(stage, reads) && cutRegionsFor(stage, reads)) {
      for (const Read& read : reads) {
        evaluate(stage, read);
      }
    } else {
      store(stage, reads);
    }
  }

  double iterationsOf(std::span<const Expr> nodes) const {
    double iterations = 1;
    for (const Expr& node : nodes) {
      if (node.op() == Op::Variable) {
        iterations *= static_cast<double>(assume_->estimate(node->limit));
      }
    }
    return iterations;
  }

  bool isWorthInlining(const Stage& stage, const std::vector<Read>& reads) const {
    const bool isGpu = (*targetOf_)(stage.device).isGpu;
    const double elements = iterationsOf(loopVariablesOf(stage));
    double evaluated = 0;
    for (const Read& read : reads) {
      const Group& group = groups_[read.group];
      if (group.evaluations + reads.size() > kMaxEvaluationsPerRegion * group.regions.count()) {
        return false;
      }
      // The CPU scheduler hoists a broadcast out of the loops that it does not depend on. A GPU
      // repeats it, but mostly while it waits for memory, so that counts as once more.
      const double own = iterationsOf(postOrder(read.indices));
      const bool isRepeated = isGpu && iterationsOf(group.regions.variables()) > own;
      evaluated += read.share * own * (isRepeated ? 2 : 1);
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
      const Group& group = groups_[read.group];
      Regions& regions = changed.try_emplace(read.group, group.regions).first->second;
      const std::optional<Regions> cut = regions.cutFor(stage, read.indices, *assume_);
      if (!cut || (cut->count() > regions.count() &&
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
    const std::vector<size_t> dims = loopedDimensions(stage);
    std::vector<size_t> order(dims.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t position) {
      return assume_->estimate(stage.buffer.strides[dims[position]]);
    });
    return order;
  }

  void store(const Stage& stage, const std::vector<Read>& reads) {
    const Exprs variables = loopVariablesOf(stage);
    const std::vector<size_t> layoutOrder = layoutOrderOf(stage);
    Read own{.indices = indicesAt(stage, variables)};

    const auto canJoin = [&](const Group& group) {
      return group.device == stage.device && group.regions.variables() == variables &&
             (stage.isCheck || group.layoutOrder == layoutOrder) &&
             group.stored.size() < kMaxStoresPerGroup &&
             group.evaluations < kMaxEvaluationsPerRegion &&
             std::ranges::all_of(
                 reads,
                 [&](const Read& read) {
                   return read.group < own.group ||
                          (read.group == own.group && read.indices == own.indices);
                 });
    };
    while (own.group < groups_.size() &&
           !(canJoin(groups_[own.group]) && cutRegionsFor(stage, {own}))) {
      ++own.group;
    }
    if (own.group == groups_.size()) {
      groups_.push_back({stage.device, Regions(variables), layoutOrder});
      ensure(cutRegionsFor(stage, {own}), "a join can be cut along its own pieces");
    }
    groups_[own.group].stored.push_back(&stage);
    evaluate(stage, own);
  }

  /// Notes that `stage` is computed at `where`, and so reads its producers there.
  void evaluate(const Stage& stage, const Read& where) {
    Group& group = groups_[where.group];
    group.computed.emplace(stage.buffer.name, &stage);
    ++group.evaluations;
    const double elements = iterationsOf(loopVariablesOf(stage));
    for (const Piece& piece : stage.pieces) {
      const double share = where.share * iterationsOf(piece.variables) / elements;
      for (const Expr& node : postOrder(valueAt(piece, where.indices))) {
        if (node.op() == Op::Load && costs_.contains(node->buffer.name)) {
          const std::span<const Expr> indices = node->loadIndices();
          addRead(node->buffer.name, {where.group, Exprs(indices.begin(), indices.end()), share});
        }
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
    }
  }

  const std::unordered_set<std::string>* outputs_;
  const TargetOf* targetOf_;
  Assumptions* assume_;
  std::unordered_map<std::string, double> costs_;
  std::unordered_map<std::string, std::vector<Read>> reads_;
  std::vector<Group> groups_;  ///< The last one runs first.
};

}  // namespace

std::vector<KernelGroup> groupStages(const std::vector<Stage>& stages,
                                     const std::unordered_set<std::string>& outputs,
                                     const TargetOf& targetOf, Assumptions& assume) {
  return Grouper(stages, outputs, targetOf, assume).kernelGroups();
}

}  // namespace fusewire
