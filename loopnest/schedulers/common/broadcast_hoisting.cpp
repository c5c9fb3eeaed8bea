#include "loopnest/schedulers/common/broadcast_hoisting.h"

#include <algorithm>
#include <bitset>
#include <unordered_map>

#include "loopnest/analysis/cost.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// By depth. Torch has at most 64 dimensions, and splitting by reshapes may add some.
using LoopSet = std::bitset<128>;

constexpr int64_t kMinRepeats = 4;
/// Scratch up to this size stays in cache, so loading from it is as cheap as any load.
constexpr int64_t kCachedElements = 1 << 15;
constexpr int64_t kMinCostInCache = 3;
constexpr int64_t kMinCostInMemory = 32;
/// In rows shorter than this, a scalar computed once a row is much of the row's work.
constexpr int64_t kShortRow = 128;
constexpr int64_t kMinCostOncePerRow = 12;

/// Such a condition is as cheap to test as to load, and peeling a loop's borders may settle it.
bool onlyComparesIndices(const Expr& node) {
  return node.dtype() == DType::Bool && std::ranges::all_of(postOrder(node), [](const Expr& part) {
           return part.op() != Op::Load &&
                  (part.dtype() == DType::Bool || part.dtype() == DType::Index);
         });
}

class BroadcastFinder {
 public:
  BroadcastFinder(const Nest& nest, const Assumptions& assume)
      : nest_(&nest), nodes_(allNodesOf(nest.body)) {
    for (const For& loop : nest.loops) {
      loopsOf_[loop.variable].set(extents_.size());
      extents_.push_back(assume.estimate(loop.extent));
    }
    for (const Expr& node : nodes_) {
      LoopSet loops = loopsOf_[node];
      for (const Expr& operand : node->operands) {
        loops |= loopsOf_.at(operand);
      }
      loopsOf_[node] = loops;
    }
  }

  std::optional<Broadcast> find() const {
    Exprs values = largestNodes(allExpressionsOf(nest_->body),
                                [this](const Expr& node) { return isWorthHoisting(node); });
    if (values.empty()) {
      return std::nullopt;
    }
    const LoopSet loops = loopsOf_.at(values.front());
    std::erase_if(values, [&](const Expr& value) { return loopsOf_.at(value) != loops; });
    Broadcast result{.values = values};
    for (size_t depth = 0; depth < extents_.size(); ++depth) {
      if (loops[depth]) {
        result.depths.push_back(depth);
      }
    }
    return result;
  }

 private:
  int64_t iterationsOf(const LoopSet& loops) const {
    int64_t iterations = 1;
    for (size_t depth = 0; depth < extents_.size(); ++depth) {
      iterations *= loops[depth] ? extents_[depth] : 1;
    }
    return iterations;
  }

  bool isWorthHoisting(const Expr& node) const {
    const LoopSet& loops = loopsOf_.at(node);
    if (loops.none() || node.dtype() == DType::Index || iterationsOf(~loops) < kMinRepeats ||
        onlyComparesIndices(node)) {
      return false;
    }
    const int64_t cost = costWithStrides(postOrder(node), nest_->loops.back().variable);
    if (!loops[extents_.size() - 1]) {  // A row loads it once, wherever it lies.
      return extents_.back() < kShortRow && cost >= kMinCostOncePerRow;
    }
    return cost >= (iterationsOf(loops) <= kCachedElements ? kMinCostInCache : kMinCostInMemory);
  }

  const Nest* nest_;
  Exprs nodes_;
  std::vector<int64_t> extents_;
  std::unordered_map<Expr, LoopSet> loopsOf_;
};

}  // namespace

std::optional<Broadcast> findBroadcast(const Nest& nest, const Assumptions& assume) {
  if (nest.loops.size() < 2) {
    return std::nullopt;
  }
  return BroadcastFinder(nest, assume).find();
}

}  // namespace fusewire
