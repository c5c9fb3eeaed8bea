#include "loopnest/schedulers/common/access_patterns.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/unroll.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// Up to this stride, a few dense loads and shuffles serve better than a tile.
constexpr int64_t kMaxShuffledStride = 8;
/// Of the rows that a tile reads, as in every other column of an array.
constexpr int64_t kMaxTransposedStride = 2;
/// A narrower tile is mostly edge.
constexpr int64_t kMinTileSide = 8;

constexpr int64_t kMaxInterleavedChannels = 4;
constexpr size_t kMaxUnrolledNodes = 400;

std::optional<int64_t> constantStride(const Access& access, const For& loop) {
  const std::optional<Expr> stride = strideIn(access.address(), loop.variable);
  return stride ? stride->integer() : std::nullopt;
}

}  // namespace

bool isFarApartIn(const Access& access, const For& loop) {
  const std::optional<int64_t> stride = constantStride(access, loop);
  return !stride || std::abs(*stride) > kMaxShuffledStride;
}

bool isPlainLoad(const Access& access) {
  return !access.isStore() && access.load->loadPredicate().is(1) && !holdsLoad(access.indices);
}

Exprs transposedLoads(const Nest& nest, size_t depth) {
  Exprs loads;
  for (const Access& access : accessesOf(nest.body)) {
    const int64_t step = constantStride(access, nest.loops[depth]).value_or(0);
    if (isPlainLoad(access) && step >= 1 && step <= kMaxTransposedStride &&
        isFarApartIn(access, nest.loops.back()) && loads.size() < kMaxTransposedLoads) {
      loads.push_back(access.load);
    }
  }
  return loads;
}

int transposedBytes(const Nest& nest, size_t depth) {
  int bytes = 0;
  for (const Expr& transposed : transposedLoads(nest, depth)) {
    const Expr step = strideIn(transposed.operand(0), nest.loops[depth].variable).value();
    bytes += byteSize(transposed.dtype()) * static_cast<int>(step.integer().value());
  }
  return bytes;
}

std::optional<size_t> findTransposedLoop(const Nest& nest, const Assumptions& assume) {
  const auto isLong = [&](const For& loop) { return assume.estimate(loop.extent) >= kMinTileSide; };
  if (nest.loops.size() < 2 || !isLong(nest.loops.back())) {
    return std::nullopt;
  }
  std::optional<size_t> best;
  size_t mostLoads = 0;
  for (size_t depth = 0; depth + 1 < nest.loops.size(); ++depth) {
    const size_t loads = transposedLoads(nest, depth).size();
    if (loads > mostLoads && isLong(nest.loops[depth])) {
      best = depth;
      mostLoads = loads;
    }
  }
  return best;
}

Stmt tileTransposedLoop(const Stmt& stmt, size_t depth, int64_t rows, int64_t columns) {
  const size_t rowDepth = Nest::of(stmt).loops.size() - 2;
  return atDepth(moveLoop(stmt, depth, rowDepth), rowDepth,
                 [&](const Stmt& plane) { return tile(plane, rows, columns); });
}

Stmt unrollInterleavedChannels(const Stmt& stmt) {
  const Nest nest = Nest::of(stmt);
  const std::vector<Access> accesses = accessesOf(nest.body);
  for (size_t depth = 0; depth + 1 < nest.loops.size(); ++depth) {
    const int64_t channels = nest.loops[depth].extent.integer().value_or(INT64_MAX);
    const auto isInterleaved = [&](const Access& access) {
      const int64_t pitch = constantStride(access, nest.loops.back()).value_or(0);
      return constantStride(access, nest.loops[depth]) == 1 && pitch >= channels &&
             pitch <= kMaxShuffledStride;
    };
    if (channels <= kMaxInterleavedChannels && std::ranges::any_of(accesses, isInterleaved) &&
        allNodesOf(nest.body).size() * channels <= kMaxUnrolledNodes) {
      const size_t innermost = nest.loops.size() - 1;
      return atDepth(moveLoop(stmt, depth, innermost), innermost, unroll);
    }
  }
  return stmt;
}

int64_t costRepeatedInEachRow(const Nest& nest) {
  const Exprs roots = allExpressionsOf(nest.body);
  const ExprSet byColumn = dependentsOf({&nest.loops.back().variable, 1}, roots);
  const ExprSet byRow = dependentsOf({&nest.loops.rbegin()[1].variable, 1}, roots);
  Exprs repeated;
  std::ranges::copy_if(byColumn, std::back_inserter(repeated),
                       [&](const Expr& node) { return !byRow.contains(node); });
  return costWithStrides(repeated, nest.loops.back().variable);
}

bool shareBuffer(const Stmt& a, const Stmt& b) {
  const std::vector<Access> ours = accessesOf(a);
  const std::vector<Access> theirs = accessesOf(b);
  return std::ranges::find_first_of(ours, theirs, {}, &Access::buffer, &Access::buffer) !=
         ours.end();
}

int widestAccess(const Stmt& body, const Exprs& variables) {
  const ExprSet varying = dependentsOf(variables, allExpressionsOf(body));
  int widest = 1;
  for (const Access& access : accessesOf(body)) {
    if (access.isStore() || varying.contains(access.load)) {
      widest = std::max(widest, byteSize(access.buffer.dtype));
    }
  }
  return widest;
}

}  // namespace fusewire
