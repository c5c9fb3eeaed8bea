#include "loopnest/schedulers/gpu/reduction_scheduler.h"

#include <algorithm>
#include <array>
#include <bit>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "loopnest/schedulers/common/row_passes.h"
#include "loopnest/schedulers/gpu/scheduler.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/verifier.h"
#include "tensorexpr/support/integers.h"

namespace fusewire {
namespace {

constexpr int64_t kRowThreads = 256;

/// Of a row that is held in registers, a thread takes at least this many, and up to twice as many.
constexpr int64_t kElementsPerThread = 8;
constexpr int64_t kMinElementsPerThread = 4;
constexpr int64_t kMaxHeldPerThread = 32;
/// Above this a held row leaves room for few other blocks, so it is held only to save a second
/// read.
constexpr int64_t kLongRow = 1 << 14;
constexpr int64_t kLongestHeldRow = 40 << 10;
constexpr int64_t kLongestLoopedRow = 1 << 20;

// The longest rows of each kernel for a symbolic length. A held row pays for all its turns, used
// or not, so it needs narrow classes.
constexpr auto kHeldClasses =
    std::to_array<int64_t>({8, 16, 32, 64, 128, 256, 512, 768, 1024, 1536, 2048, 4096, 8192,
                            kLongRow, 24 << 10, 32 << 10, kLongestHeldRow});
constexpr std::array<int64_t, 4> kLoopedClasses = {32, 1024, 8192, INT64_MAX};
constexpr int64_t kShortestWideClass = 64;
// More work than this would take seconds to compile for every held class, so it is looped.
constexpr size_t kMaxHeldPasses = 4;
constexpr int64_t kMaxHeldCost = 160;

constexpr int64_t kChunkElements = 1 << 12;
/// The turns of a loop's round.
constexpr int64_t kLoopTurns = 4;

/// The rows that a thread takes if they all load the same elements.
constexpr int kRowsSharingLoads = 4;

/// The fewest neighbouring threads that make good use of a cache line.
constexpr int64_t kMinRowThreads = 8;

int64_t powerOfTwoUpTo(int64_t count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(count, 1))));
}

GpuRowShape innerShape(int64_t length, int lanes, int64_t columnThreads, bool isHeld) {
  GpuRowShape shape{.lanes = lanes, .isLooped = !isHeld};
  shape.columnThreads = std::min(columnThreads, kMaxThreadsPerBlock);
  shape.rowThreads = std::max<int64_t>(kRowThreads / shape.columnThreads, 1);
  shape.turns = isHeld ? divideUp(length / lanes, shape.columnThreads) : kLoopTurns;
  return shape;
}

/// For a row of known length.
int64_t threadsForRow(int64_t length, int lanes) {
  if (lanes == 1 && length < kWarpSize * kMinElementsPerThread) {
    return powerOfTwoUpTo(length / kMinElementsPerThread);  // Fewer would scatter their accesses.
  }
  const int64_t perThread = length > kLongRow                           ? kMaxHeldPerThread
                            : length > kRowThreads * kElementsPerThread ? 2 * kElementsPerThread
                                                                        : kElementsPerThread;
  return powerOfTwoUpTo(length / perThread);
}

/// For rows of up to `longest`, at least half of which is used. Masked turns cost instructions, so
/// threads are few and share less.
int64_t threadsForClass(int64_t longest) {
  const int64_t few = divideUp(longest, kMaxHeldPerThread);
  const int64_t perThread = longest <= kWarpSize ? kMinElementsPerThread : kElementsPerThread;
  return powerOfTwoFrom(std::max(few, std::min(longest / perThread, kWarpSize)));
}

/// For rows that are longer than `previous`, and up to `longest`.
GpuRowShape classShape(int64_t previous, int64_t longest, int lanes, bool isHeld) {
  const int64_t threads = isHeld && lanes > 1
                              ? threadsForRow(longest, lanes)
                              : threadsForClass(isHeld ? longest : std::min(longest, kLongRow));
  GpuRowShape shape = innerShape(longest, lanes, threads, isHeld);
  shape.fullTurns = isHeld ? previous / lanes / shape.columnThreads : 0;
  return shape;
}

/// Of the widest element that is dense along `loop`, or 0 if none is.
int widestDenseAccess(const ReductionNest& nest, const For& loop) {
  int widest = 0;
  for (const Access& access : accessesAlongRow(nest)) {
    if (strideIn(access.address(), loop.variable) == indexConstant(1)) {
      widest = std::max(widest, byteSize(access.buffer.dtype));
    }
  }
  return widest;
}

/// Whether neighbouring rows load the same elements, as when each point meets every centre.
bool rowsShareLoads(const ReductionNest& nest) {
  const std::vector<Access> accesses = accessesAlongRow(nest);
  return !accesses.empty() && std::ranges::none_of(accesses, [&](const Access& access) {
    return contains(access.address(), nest.rows.back().variable);
  });
}

/// In an outer reduction, each lane of each thread may pass all its results through shared memory.
/// Costly terms of few rows need all the threads that they can get.
int mostLanesAcrossRows(const ReductionNest& nest, const Target& target,
                        const Assumptions& assume) {
  if (costOf(postOrder(nest.expressions())) > kMaxHeldCost &&
      assume.estimate(iterationsOf(nest.rows)) * kWarpSize < target.manyThreads()) {
    return 1;
  }
  int64_t bytesPerLane = 0;
  for (const RowReduction& rowReduction : nest.reductions) {
    bytesPerLane += kRowThreads * byteSize(rowReduction.result.dtype());
  }
  return static_cast<int>(powerOfTwoUpTo(target.sharedBytesPerBlock / bytesPerLane));
}

}  // namespace

ReductionScheduler::Chunking GpuReductionScheduler::chooseChunking(const ReductionNest& nest,
                                                                   bool isOuter) const {
  const bool rereads = countPasses(nest) > 1;
  if (!isOuter) {
    const bool canLoop = !rereads && iterationsOf(nest.rows)->bounds.min >= target_.manyBlocks();
    const int64_t longestHeld = rereads && !nest.perElement.empty() ? kLongestHeldRow : kLongRow;
    return {canLoop ? kLongestLoopedRow : longestHeld, kChunkElements};
  }
  const int64_t across =
      std::min(powerOfTwoFrom(assume().estimate(nest.rows.back().extent)), kWarpSize);
  const int64_t chunk = kRowThreads / across * (rereads ? kElementsPerThread : kMaxHeldPerThread);
  const int64_t columnThreads = kRowThreads / std::min(across, kMinRowThreads);
  const bool hasManyRows =
      assume().estimate(iterationsOf(nest.rows)) * columnThreads >= target_.manyThreads();
  return {columnThreads * kMaxHeldPerThread * (hasManyRows ? 4 : 1), chunk};
}

/// With a few rows and many parts, an outer merge would keep only a few blocks busy.
Parts GpuReductionScheduler::partsOfOuterRows() const {
  return Parts::OutermostButStoredByRow;
}

ScheduledCluster GpuReductionScheduler::scheduleRows(const Rows& rows) {
  const bool variesInLength = iterationsOf(rows.nest.columns).op() != Op::Constant;
  const bool hasClasses = !rows.isOuter && variesInLength && rows.maxLength != INT64_MAX;
  return {.kernels = {hasClasses ? scheduleByLength(rows) : scheduleAligned(rows)}};
}

ScheduledCluster GpuReductionScheduler::schedulePointwise(const Stmts& nests) {
  return scheduleForGpu(nests, target_, *misalignments_, assume());
}

GpuReductionScheduler::WideAccess GpuReductionScheduler::chooseWideAccess(const Rows& rows) const {
  const For& along = rows.isOuter ? rows.nest.rows.back() : rows.nest.columns.back();
  const int widest = widestDenseAccess(rows.nest, along);
  const int mostLanes =
      rows.isOuter ? mostLanesAcrossRows(rows.nest, target_, assume()) : kMaxLanes;
  const int sharing = rows.isOuter && rowsShareLoads(rows.nest) ? kRowsSharingLoads : 1;
  const int wanted = widest == 0 ? sharing : target_.vectorBytes / widest;
  for (int lanes = std::min({wanted, mostLanes, kMaxLanes}); lanes > 1; lanes /= 2) {
    const Expr divides = eq(floorMod(rows.isOuter ? along.extent : rows.run, lanes), 0) &
                         eq(floorMod(along.variable->limit, lanes), 0);
    if (!divides.is(0)) {
      return {lanes, divides};
    }
  }
  return {1, boolConstant(false)};
}

ScheduledCluster::Variant GpuReductionScheduler::variantFor(const Rows& rows,
                                                            const GpuRowShape& shape,
                                                            const Expr& condition) const {
  ScheduledCluster::Variant variant = scheduleGpuRows(rows.nest, shape, *misalignments_);
  variant.condition = variant.condition & condition;
  return variant;
}

ScheduledCluster::Variants GpuReductionScheduler::scheduleAligned(const Rows& rows) const {
  const auto [lanes, divides] = chooseWideAccess(rows);
  ScheduledCluster::Variants variants;
  if (!divides.is(0)) {
    variants.push_back(variantFor(rows, chooseShape(rows, lanes), divides));
  }
  if (variants.empty() || !variants.back().condition.is(1)) {
    variants.push_back(variantFor(rows, chooseShape(rows, 1), boolConstant(true)));
  }
  return variants;
}

/// Wide accesses in every class would double the kernels to compile, so only the classes near the
/// present length have them.
ScheduledCluster::Variants GpuReductionScheduler::scheduleByLength(const Rows& rows) const {
  const Expr length = iterationsOf(rows.nest.columns);
  const int64_t present = assume().estimate(length);
  const size_t passes = countPasses(rows.nest);
  const bool holds = passes > 1 && passes <= kMaxHeldPasses &&
                     costOf(postOrder(rows.nest.expressions())) <= kMaxHeldCost;
  const auto [lanes, divides] = chooseWideAccess(rows);
  ScheduledCluster::Variants variants;
  int64_t previous = 0;
  for (const int64_t longest : holds ? std::span<const int64_t>(kHeldClasses) : kLoopedClasses) {
    const Expr fits = longest >= rows.maxLength ? boolConstant(true) : le(length, longest);
    const bool isNear =
        longest >= std::max(present / 2, kShortestWideClass) && previous / 2 < present;
    if (isNear && !(fits & divides).is(0)) {
      variants.push_back(
          variantFor(rows, classShape(previous, longest, lanes, holds), fits & divides));
    }
    if (!fits.is(0)) {
      variants.push_back(variantFor(rows, classShape(previous, longest, 1, holds), fits));
    }
    if (fits.is(1)) {
      break;
    }
    previous = longest;
  }
  return variants;
}

GpuRowShape GpuReductionScheduler::chooseShape(const Rows& rows, int lanes) const {
  const Expr columns = iterationsOf(rows.nest.columns);
  const bool isStatic = columns.op() == Op::Constant;
  const int64_t length = assume().estimate(columns);
  if (!rows.isOuter) {
    // A merge of symbolic length is sized for long rows, as that is when it matters.
    const int64_t threads = std::max(threadsForRow(length, lanes), isStatic ? 1 : kRowThreads);
    const int64_t longestHeld = countPasses(rows.nest) > 1 ? kLongestHeldRow : kLongRow;
    return innerShape(length, lanes, threads, isStatic && length <= longestHeld);
  }
  const int64_t across =
      powerOfTwoFrom(divideUp(assume().estimate(rows.nest.rows.back().extent), lanes));
  const int64_t rowVectors = divideUp(assume().estimate(iterationsOf(rows.nest.rows)), lanes);
  const int64_t toHold =
      countPasses(rows.nest) > 1 ? divideUp(length * lanes, kMaxHeldPerThread) : 1;
  const int64_t toFill = std::min(target_.manyThreads() / rowVectors, length / kLoopTurns);
  const int64_t toStayDense = across < kWarpSize ? std::min(kRowThreads / across, length) : 1;

  GpuRowShape shape{.isOuter = true, .lanes = lanes};
  shape.columnThreads = std::min(powerOfTwoFrom(std::max({toHold, toFill, toStayDense})),
                                 kRowThreads / std::min(across, kMinRowThreads));
  shape.rowThreads = kRowThreads / shape.columnThreads;
  const int64_t turns = divideUp(length, shape.columnThreads);
  shape.isLooped = !isStatic || turns * lanes > kMaxHeldPerThread;
  shape.turns = shape.isLooped ? kLoopTurns : turns;
  return shape;
}

}  // namespace fusewire
