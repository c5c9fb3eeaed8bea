#include "loopnest/finalize/flat_work.h"

#include <algorithm>
#include <unordered_map>

#include "loopnest/schedulers/common/canonical_reduction.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// The one nest of `cluster`, if it is pointwise or reduces to single elements, with all its loops
/// as columns.
std::optional<ReductionNest> onlyNestOf(const KernelCluster& cluster) {
  if (cluster.scatters || cluster.nests.size() + cluster.reductionNests.size() != 1) {
    return std::nullopt;
  }
  if (cluster.reductionNests.empty()) {
    const Nest nest = Nest::of(cluster.nests.front());
    return ReductionNest{.columns = nest.loops, .perElement = statementsOf(nest.body)};
  }
  const ReductionNest& nest = cluster.reductionNests.front();
  return nest.rows.empty() && !nest.scansOrSorts ? std::optional(nest) : std::nullopt;
}

/// Fills in the structure, the buffers and the symbols of some work.
class StructureWriter {
 public:
  explicit StructureWriter(FlatWork& work) : work_(&work) {}

  /// Returns whether each access is to the element at hand or to a fixed one.
  bool describe(Device device, const Misalignments& misalignments) {
    const ReductionNest& nest = work_->nest;
    add(device.kind, device.index, nest.reductions.size(), nest.perElement.size(),
        nest.perRow.size());
    add(numberOf(nest.columns.front().variable));
    for (const auto& [reduction, result] : nest.reductions) {
      add(reduction.reducer, numberOf(result));
      for (const Expr& operand : reduction.operands) {
        add(numberOf(operand));
      }
    }
    for (const Stmts* statements : {&nest.perElement, &nest.perRow}) {
      for (const Stmt& statement : *statements) {
        describeStatement(statement);
      }
    }
    for (const std::string& buffer : work_->buffers) {
      const auto found = misalignments.find(buffer);
      add(numberOf(found == misalignments.end() ? indexConstant(0) : found->second));
    }
    return isFlat_;
  }

 private:
  void add(auto... numbers) { (work_->structure.push_back(static_cast<int64_t>(numbers)), ...); }

  void describeStatement(const Stmt& statement) {
    const auto* store = statement.as<Store>();
    add(store != nullptr);
    for (const Expr& value : expressionsOf(statement)) {
      add(numberOf(value));
    }
    if (store != nullptr) {
      add(store->kind);
      describeAccess(store->buffer, store->indices.front());
    }
  }

  void describeAccess(const Buffer& buffer, const Expr& address) {
    isFlat_ = isFlat_ && (address->uniform || address == work_->nest.columns.front().variable);
    std::vector<std::string>& buffers = work_->buffers;
    const auto position = std::ranges::find(buffers, buffer.name) - buffers.begin();
    if (position == std::ssize(buffers)) {
      buffers.push_back(buffer.name);
    }
    add(position, buffer.dtype);
  }

  /// Describes the nodes under `root` that are new, and returns its position among all.
  size_t numberOf(const Expr& root) {
    const auto isKnown = [&](const Expr& node) { return numbers_.contains(node); };
    const Exprs nodes = postOrder(root, isKnown);
    add(nodes.size());
    for (const Expr& node : nodes) {
      numbers_.emplace(node, numbers_.size());
      add(node.op(), node.dtype(), node->value.bits, node->early, node->operands.size());
      for (const Expr& operand : node->operands) {
        add(numbers_.at(operand));
      }
      if (node.op() == Op::Symbol) {
        add(node->bounds.min, node->bounds.max);
        work_->symbols.push_back(node);
      } else if (node.op() == Op::Load) {
        describeAccess(node->buffer, node.operand(0));
      }
    }
    return numbers_.at(root);
  }

  FlatWork* work_;
  std::unordered_map<Expr, size_t> numbers_;
  bool isFlat_ = true;
};

}  // namespace

std::optional<FlatWork> flatWorkOf(const KernelCluster& cluster, const Misalignments& misalignments,
                                   const Assumptions& assume) {
  const std::optional<ReductionNest> nest = onlyNestOf(cluster);
  if (!nest || nest->columns.empty()) {
    return std::nullopt;
  }
  FlatWork work{.nest = canonicalize(*nest, assume, /*keepsRows=*/true)};
  if (work.nest.columns.size() != 1 ||
      !StructureWriter(work).describe(cluster.device, misalignments)) {
    return std::nullopt;
  }
  return work;
}

KernelCluster withWork(KernelCluster cluster, const FlatWork& work, const Expr& length) {
  ReductionNest nest = work.nest;
  const Expr variable = loopVariable("j0", length);
  Rewriter toVariable(ExprMap{{nest.columns.front().variable, variable}});
  nest.rewrite(toVariable);
  nest.columns = {loopOver(variable, {})};
  if (nest.reductions.empty()) {
    cluster.nests = nest.toPointwiseNests();
  } else {
    cluster.reductionNests = {nest};
  }
  return cluster;
}

}  // namespace fusewire
