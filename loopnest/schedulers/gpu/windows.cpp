#include "loopnest/schedulers/gpu/windows.h"

#include <algorithm>

#include "loopnest/analysis/nest.h"
#include "loopnest/schedulers/common/loops.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// With a longer step, most of a window would go unused.
constexpr int64_t kLongestStep = 4;
/// Of all windows of one loop, which are live at once.
constexpr int64_t kMaxElements = 128;

/// A load whose lanes mostly read `base + first + step * lane`. At a border some may be clamped.
struct Walk {
  Expr load;
  Expr base;
  int64_t first = 0;
  int64_t step = 0;
  std::vector<OffsetIndex> indices;  ///< By lane.

  bool isOnCourse(int64_t lane) const {
    return indices[lane].base == base && indices[lane].offset == first + step * lane;
  }
};

std::optional<Walk> walkOf(const Expr& load, const For& loop) {
  Walk walk{.load = load};
  for (int lane = 0; lane < loop.lanes; ++lane) {
    walk.indices.push_back(
        splitOffset(substitute(load.operand(0), {{loop.variable, indexConstant(lane)}})));
  }
  const int middle = loop.lanes / 2;
  walk.base = walk.indices[middle].base;
  walk.step = walk.indices[middle].offset - walk.indices[middle - 1].offset;
  walk.first = walk.indices[middle].offset - walk.step * middle;
  const bool isNear = walk.step != 0 && std::abs(walk.step) <= kLongestStep;
  return isNear && walk.isOnCourse(middle - 1) ? std::optional(walk) : std::nullopt;
}

bool areNear(const Walk& a, const Walk& b) {
  return a.load->buffer == b.load->buffer && a.base == b.base &&
         std::abs(a.first - b.first) < std::abs(a.step) * std::ssize(a.indices);
}

/// The walks of `loop`, in groups that are near each other. None unless its body is all stores.
std::vector<std::vector<Walk>> groupWalks(const For& loop) {
  std::vector<Buffer> written;
  for (const Stmt& statement : statementsOf(loop.body)) {
    if (statement.as<Store>() == nullptr) {
      return {};
    }
    written.push_back(statement.as<Store>()->buffer);
  }
  std::vector<std::vector<Walk>> groups;
  for (const Expr& node : allNodesOf(loop.body)) {
    const bool isPlainLoad = node.op() == Op::Load && node->loadPredicate().is(1) && !node->early &&
                             std::ranges::count(written, node->buffer) == 0 &&
                             !holdsLoad(node->loadIndices());
    if (const std::optional<Walk> walk = isPlainLoad ? walkOf(node, loop) : std::nullopt) {
      const auto group = std::ranges::find_if(
          groups, [&](const std::vector<Walk>& others) { return areNear(others[0], *walk); });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(*walk);
    }
  }
  return groups;
}

/// Offsets from a base, both multiples of the lanes.
struct Window {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// It lies between elements that are read, and so within the buffer.
Window windowWithin(const std::vector<Walk>& walks, int lanes) {
  int64_t lowest = INT64_MAX;
  int64_t highest = INT64_MIN;
  for (const Walk& walk : walks) {
    for (const OffsetIndex& index : walk.indices) {
      if (index.base == walk.base) {
        lowest = std::min(lowest, index.offset);
        highest = std::max(highest, index.offset);
      }
    }
  }
  const int64_t wholeVectors = -int64_t{lanes};
  return {(lowest + lanes - 1) & wholeVectors, (highest + 1) & wholeVectors};
}

/// The lanes that leave the window still read memory.
Expr readFrom(const Buffer& registers, Window window, const Walk& walk, const Expr& lane) {
  const Expr slot = lane * walk.step + (walk.first - window.begin);
  Expr value = load(registers, {maxOf(minOf(slot, window.size() - 1), 0)});
  for (int64_t each = 0; each < std::ssize(walk.indices); ++each) {
    const auto& [base, offset] = walk.indices[each];
    if (!walk.isOnCourse(each) || offset < window.begin || offset >= window.end) {
      value = select(eq(lane, each), load(walk.load->buffer, {base + offset}), value);
    }
  }
  return value;
}

class WindowPlacer {
 public:
  WindowPlacer(const Misalignments& misalignments, const Assumptions& assume)
      : misalignments_(&misalignments), assume_(&assume) {}

  Stmt place(const For& loop) {
    Block copies;
    ExprMap reads;
    int64_t room = kMaxElements;
    for (const std::vector<Walk>& walks : groupWalks(loop)) {
      const Window window = windowWithin(walks, loop.lanes);
      const auto isAligned = [](const Walk& walk) { return walk.load->aligned; };
      if (window.size() <= 0 || window.size() > std::min(room, loop.lanes * (kLongestStep + 1)) ||
          std::ranges::all_of(walks, isAligned)) {
        continue;
      }
      const Buffer registers =
          Buffer::flat("window" + std::to_string(registers_.size()), walks[0].load.dtype());
      if (const std::optional<Stmt> copy = copyTo(registers, window, walks[0], loop.variable)) {
        copies.statements.push_back(*copy);
        registers_.push_back({registers, indexConstant(window.size())});
        room -= window.size();
        for (const Walk& walk : walks) {
          reads.emplace(walk.load, readFrom(registers, window, walk, loop.variable));
        }
      }
    }
    return Block{{copies, loopLike(loop, loop.kind, substitute(loop.body, reads))}};
  }

  const Expr& condition() const { return condition_; }
  const std::vector<Scratch>& registers() const { return registers_; }

 private:
  /// Nothing unless it is aligned in the present call.
  std::optional<Stmt> copyTo(const Buffer& registers, Window window, const Walk& walk,
                             const Expr& lane) {
    Block copies;
    Expr needed = boolConstant(true);
    for (int64_t start = 0; start < window.size(); start += std::ssize(walk.indices)) {
      const Expr element = load(walk.load->buffer, {walk.base + window.begin + start + lane});
      const AlignedLoop copy =
          markAligned(boundLoop(lane, LoopKind::Vector, Store{registers, {lane + start}, element}),
                      *misalignments_);
      if (copy.marked < 2 || assume_->estimate(copy.condition) == 0) {
        return std::nullopt;
      }
      copies.statements.push_back(copy.loop);
      needed = copy.condition;  // The same for each.
    }
    condition_ = condition_ & needed;
    return copies;
  }

  const Misalignments* misalignments_;
  const Assumptions* assume_;
  Expr condition_ = boolConstant(true);
  std::vector<Scratch> registers_;
};

}  // namespace

UnclampedLoop dropIdleClamps(const For& loop, const Assumptions& assume) {
  Expr condition = boolConstant(true);
  Rewriter drop([&](const Expr& node) {
    if ((node.op() != Op::Min && node.op() != Op::Max) || node.dtype() != DType::Index) {
      return node;
    }
    const bool isBoundFirst = node.operand(0)->uniform;
    const Expr& value = node.operand(isBoundFirst ? 1 : 0);
    const Expr& bound = node.operand(isBoundFirst ? 0 : 1);
    const std::optional<SymbolicRange> range = rangeOf(value);
    if (!bound->uniform || !range || strideIn(value, loop.variable) == indexConstant(0)) {
      return node;
    }
    const Expr isIdle = node.op() == Op::Min ? le(range->max, bound) : ge(range->min, bound);
    if (assume.estimate(isIdle) == 0) {
      return node;
    }
    condition = condition & isIdle;
    return value;
  });
  For result = loop;
  result.body = rewriteExprs(loop.body, drop);
  return {result, condition};
}

ScheduledCluster::Variant readThroughWindows(const ScheduledCluster::Variant& kernel,
                                             const Misalignments& misalignments,
                                             const Assumptions& assume) {
  WindowPlacer placer(misalignments, assume);
  const auto placeInVectorLoop = [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const bool isWholeVector = loop != nullptr && loop->lanes > 1 && loop->extent.is(loop->lanes);
    return isWholeVector ? placer.place(*loop) : stmt;
  };
  For blocks = *kernel.body.as<For>();
  blocks.body = rewriteStmts(blocks.body, placeInVectorLoop);
  blocks.body = allocateLocally(placer.registers(), blocks.body, /*perThread=*/true);
  return {kernel.condition & placer.condition(), blocks};
}

}  // namespace fusewire
