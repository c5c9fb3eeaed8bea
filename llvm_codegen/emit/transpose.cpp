#include "llvm_codegen/emit/transpose.h"

#include <algorithm>

namespace fusewire {
namespace {

/// Within each run of `segment` lanes, takes `unit` lanes from `a` and `b` in turn, out of the
/// run's first `half` (0) or second (1).
Value* interleave(IrBuilder& builder, Value* a, Value* b, int segment, int unit, int half) {
  const int lanes = lanesOf(a);
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    const int turn = lane % segment / unit;
    const int start = lane - (lane % segment) + (half * segment / 2);
    picks[lane] = (turn % 2 * lanes) + start + (turn / 2 * unit) + (lane % unit);
  }
  return builder.CreateShuffleVector(a, b, picks);
}

/// Transposes each square of `segment` rows and lanes, as a matrix of items `unit` lanes wide.
/// One round rotates the bits of (row, column) by one place, so log2(items) rounds swap the two.
Values transposeSquares(IrBuilder& builder, Values rows, int segment, int unit) {
  const int count = static_cast<int>(rows.size());
  for (int items = segment / unit; items > 1; items /= 2) {
    Values next(count);
    for (int row = 0; row < count; ++row) {
      const int turn = row % segment / unit;
      const int source = row - (row % segment) + (turn / 2 * unit) + (row % unit);
      next[row] =
          interleave(builder, rows[source], rows[source + (segment / 2)], segment, unit, turn % 2);
    }
    rows = std::move(next);
  }
  return rows;
}

}  // namespace

Values transposeInRegisters(IrBuilder& builder, Values rows) {
  // Shuffles within 128 bits are the cheapest, so those go first and whole blocks move after.
  const int lanes = static_cast<int>(rows.size());
  const int block =
      std::min(lanes, static_cast<int>(128 / rows.front()->getType()->getScalarSizeInBits()));
  rows = transposeSquares(builder, std::move(rows), block, 1);
  return transposeSquares(builder, std::move(rows), lanes, block);
}

}  // namespace fusewire
