#include "loopnest/schedulers/common/random_scheduler.h"

#include <random>

#include "loopnest/analysis/nest.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/schedulers/gpu/scheduler.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/flatten.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/split.h"
#include "loopnest/transforms/unroll.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

constexpr int kStepsPerNest = 6;
constexpr int64_t kLargestFactor = 9;
constexpr int64_t kLongestUnrolled = 4;

Stmt swapWithInner(const Stmt& loop) {
  return moveLoop(loop, 1, 0);
}

Stmt flattenWithInner(const Stmt& loop) {
  return flatten(loop);
}

Stmt unrollIfShort(const Stmt& loop) {
  return le(unboundLoop(loop).extent, kLongestUnrolled).is(1) ? unroll(loop) : loop;
}

Stmt unlessRefused(const Transform& transform, const Stmt& stmt) {
  try {
    return transform(stmt);
  } catch (const IllegalTransform&) {
    return stmt;
  }
}

class RandomScheduler {
 public:
  explicit RandomScheduler(uint64_t seed) : random_(seed) {}

  Stmt forCpu(const Stmt& nest) {
    const std::vector<Transform> transforms = {
        swapWithInner,
        flattenWithInner,
        unrollIfShort,
        markUnordered,
        [&](const Stmt& loop) { return splitWithTail(loop, indexConstant(factor())).toStmt(); },
        [&](const Stmt& loop) { return splitWithMask(loop, factor()); },
        [&](const Stmt& loop) { return splitClamped(loop, factor()); },
        [&](const Stmt& loop) { return tile(loop, factor(), 4); },
        [&](const Stmt& loop) { return vectorizeByRandomLanes(loop); },
    };
    const auto shareOut = [&](const Stmt& loop) {
      return parallelize(loop, indexConstant(factor()));
    };
    return flattenBuffers(unlessRefused(shareOut, shuffle(nest, transforms)));
  }

  /// Keeps the nest perfect and its extents uniform, so that it can be bound.
  Stmt forGpu(const Stmt& nest) {
    return bindOneThreadPerPoint(
        shuffle(toUnorderedFlatNest(nest), {swapWithInner, flattenWithInner}));
  }

 private:
  /// Unlike the standard distributions, this draws the same numbers with every library.
  size_t below(size_t count) { return random_() % count; }
  int64_t factor() { return 1 + static_cast<int64_t>(below(kLargestFactor)); }

  Stmt vectorizeByRandomLanes(const Stmt& loop) {
    const int lanes = 2 << below(5);
    const Stmt split = below(2) == 0 ? splitClamped(loop, lanes) : splitWithMask(loop, lanes);
    return atDepth(split, 1, [lanes](const Stmt& inner) { return vectorize(inner, lanes); });
  }

  Stmt shuffle(Stmt stmt, const std::vector<Transform>& transforms) {
    for (int step = 0; step < kStepsPerNest && !variablesBoundIn(stmt).empty(); ++step) {
      const Transform& transform = transforms[below(transforms.size())];
      size_t loopsToPass = below(variablesBoundIn(stmt).size());
      stmt = rewriteStmts(stmt, [&](const Stmt& inner) {
        const bool isChosen = inner.as<For>() != nullptr && loopsToPass-- == 0;
        return isChosen ? unlessRefused(transform, inner) : inner;
      });
    }
    return stmt;
  }

  std::mt19937_64 random_;
};

}  // namespace

ScheduledCluster scheduleRandomly(const Stmts& nests, const Target& target, uint64_t seed) {
  RandomScheduler scheduler(seed);
  ScheduledCluster result;
  for (const Stmt& nest : fuseAlike(nests)) {
    const Stmt body = target.isGpu ? scheduler.forGpu(nest) : scheduler.forCpu(nest);
    result.kernels.push_back({{.condition = boolConstant(true), .body = body}});
  }
  return result;
}

ScheduledCluster factorRandomly(const ReductionNest& nest, ReductionScheduler& scheduler,
                                uint64_t seed) {
  std::mt19937_64 random(seed);
  return scheduler.scheduleInChunks(nest, 2 + static_cast<int64_t>(random() % kLargestFactor));
}

}  // namespace fusewire
