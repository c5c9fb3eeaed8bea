#include "passes/runs.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "passes/nodes.h"

namespace fusewire {

using torch::jit::Block;
using torch::jit::Node;
using torch::jit::Value;

namespace {

using NodeSet = std::unordered_set<const Node*>;

/// A node that goes ahead is compared with each write, so a limit keeps the scan linear.
constexpr size_t kMaxWritesPassed = 256;

bool usesAnyOf(Node* node, const NodeSet& producers) {
  return std::ranges::any_of(node->inputs(),
                             [&](const Value* input) { return producers.contains(input->node()); });
}

void insertProducersOf(Node* node, NodeSet& producers) {
  for (Node* inner : withNestedNodes(node)) {
    for (const Value* input : inner->inputs()) {
      producers.insert(input->node());
    }
  }
}

/// A stretch of consecutive nodes that is being scanned, and the run within it.
class Stretch {
 public:
  explicit Stretch(const Effects& effects) : effects_(&effects) {}

  /// Takes the next node, or returns false if it ends the stretch.
  bool add(Node* node, NodeRole role) {
    if (role == NodeRole::Unfusible) {
      const bool isMovable = node->kind().is_aten() || node->kind() == c10::prim::GetAttr;
      if (!isMovable || !canGoAhead(node)) {
        return false;
      }
    } else if (role == NodeRole::Free && canGoAhead(node)) {
      undecided_.insert(node);
    } else {
      addMember(node);
      workCount_ += role == NodeRole::Work ? 1 : 0;
      hasComposite_ = hasComposite_ || role == NodeRole::Composite;
    }
    nodes_.push_back(node);
    return true;
  }

  bool isWorthAGroup(int minWork) const { return hasComposite_ || workCount_ >= minWork; }
  int fusibleCount() const { return static_cast<int>(members_.size() + undecided_.size()); }

  /// The members, with those undecided nodes that belong with them. Needs at least one member.
  Run finish() {
    // Returning the items of a last tuple costs less, and leaves a pure group pure.
    while (!members_.contains(nodes_.back()) ||
           nodes_.back()->kind() == c10::prim::TupleConstruct) {
      nodes_.pop_back();
    }
    dropWhatOutsidersUse();
    admitWhatMembersUse();
    Run run;
    for (Node* node : nodes_) {
      if (members_.contains(node) || usesAnyOf(node, members_)) {
        members_.insert(node);
        run.push_back(node);
      }
    }
    return run;
  }

 private:
  void addMember(Node* node) {
    members_.insert(node);
    setsAttributes_ = setsAttributes_ || Effects::maySetAttribute(node);
    if (isBarrier_) {
      return;
    }
    const std::vector<Value*> writes = effects_->writes(node);
    written_.insert(written_.end(), writes.begin(), writes.end());
    // A check that raises must still come before the operator that it protects.
    isBarrier_ = Effects::hasSideEffects(node) || effects_->mayHaveHiddenAlias(writes) ||
                 written_.size() > kMaxWritesPassed;
  }

  /// Whether `node` gives the same result, and changes nothing, if it runs before the members.
  bool canGoAhead(Node* node) const {
    if (!node->blocks().empty() || usesAnyOf(node, members_)) {
      return false;
    }
    if (node->kind() == c10::prim::GetAttr) {
      return !setsAttributes_;  // It reads no tensor data.
    }
    return !isBarrier_ && !Effects::hasSideEffects(node) && effects_->writes(node).empty() &&
           !effects_->mayOverlap(node->inputs(), written_);
  }

  void dropWhatOutsidersUse() {
    NodeSet usedOutside;
    for (Node* node : std::views::reverse(nodes_)) {
      if (usedOutside.contains(node)) {
        undecided_.erase(node);
      }
      if (!members_.contains(node) && !undecided_.contains(node)) {
        insertProducersOf(node, usedOutside);
      }
    }
  }

  void admitWhatMembersUse() {
    NodeSet usedInside;
    for (Node* node : std::views::reverse(nodes_)) {
      if (undecided_.contains(node) && usedInside.contains(node)) {
        members_.insert(node);
      }
      if (members_.contains(node)) {
        insertProducersOf(node, usedInside);
      }
    }
  }

  const Effects* effects_;
  std::vector<Node*> nodes_;
  NodeSet members_;
  NodeSet undecided_;  ///< `Free` nodes that may join or go ahead.
  std::vector<Value*> written_;
  bool isBarrier_ = false;
  bool setsAttributes_ = false;
  bool hasComposite_ = false;
  int workCount_ = 0;
};

std::vector<Run> findRunsOfOneBlock(Block* block, const FusionPolicy& policy,
                                    const Effects& effects) {
  std::vector<Run> runs;
  Stretch stretch(effects);
  const auto endStretch = [&] {
    if (stretch.isWorthAGroup(std::max(policy.minGroupSize, 1))) {
      runs.push_back(stretch.finish());
    }
    stretch = Stretch(effects);
  };
  for (Node* node : block->nodes()) {
    if (isConstantNode(node)) {
      continue;
    }
    if (!stretch.add(node, policy.roleOf(node)) || stretch.fusibleCount() >= policy.maxGroupSize) {
      endStretch();
    }
  }
  endStretch();
  return runs;
}

/// The runs in the blocks of `node`. If a group takes it, that covers the wholly fusible blocks.
void addRunsWithin(Node* node, bool isTaken, const FusionPolicy& policy, const Effects& effects,
                   std::vector<Run>& runs) {
  for (Block* block : node->blocks()) {
    if (isTaken && roleOfBlock(block, policy.roleOf) != NodeRole::Unfusible) {
      for (Node* inner : block->nodes()) {
        addRunsWithin(inner, /*isTaken=*/true, policy, effects, runs);
      }
    } else {
      std::ranges::move(findRuns(block, policy, effects), std::back_inserter(runs));
    }
  }
}

}  // namespace

std::vector<Run> findRuns(Block* block, const FusionPolicy& policy, const Effects& effects) {
  std::vector<Run> own = findRunsOfOneBlock(block, policy, effects);
  NodeSet taken;
  for (const Run& run : own) {
    taken.insert(run.begin(), run.end());
  }
  std::vector<Run> runs;
  for (Node* node : block->nodes()) {
    addRunsWithin(node, taken.contains(node), policy, effects, runs);
  }
  std::ranges::move(own, std::back_inserter(runs));
  return runs;
}

}  // namespace fusewire
