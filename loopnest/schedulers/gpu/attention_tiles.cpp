#include "loopnest/schedulers/gpu/attention_tiles.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/integers.h"

namespace fusewire {
namespace {

constexpr int64_t kMaxWarps = 8;
constexpr int64_t kMinWarps = 4;
/// For the operands and the sums. A thread has 255 in all.
constexpr int64_t kMaxAttentionRegisters = 180;
/// For each multiprocessor. With fewer warps, each takes less.
constexpr int64_t kEnoughWarps = 8;
constexpr int64_t kMaxParts = 16;
/// A second kernel takes about as long as this many rounds.
constexpr int64_t kMaxUncutRounds = 3;

int64_t registersFor(const AttentionShape& shape, int64_t rowTiles, int64_t keyTiles) {
  const int64_t loaded = (rowTiles + keyTiles) * shape.features + keyTiles * shape.valueFeatures;
  const int64_t computed = rowTiles * (shape.valueFeatures + keyTiles * kMmaRows);
  return (loaded * shape.bytesPerElement / 4 + computed) * kMmaRows / kWarpSize;
}

}  // namespace

AttentionShape::AttentionShape(const Attention& attention)
    : batch(attention.operands[Attention::kQuery].sizes[0]),
      heads(attention.operands[Attention::kQuery].sizes[Attention::kHeads]),
      queries(attention.operands[Attention::kQuery].sizes[Attention::kPositions]),
      keys(attention.operands[Attention::kKey].sizes[Attention::kPositions]),
      headsPerKey(attention.headsPerKey()),
      skipsKeys(attention.isCausal || attention.hasScoreFunction),
      headsPerGroup(skipsKeys ? indexConstant(1) : headsPerKey),
      features(attention.operands[Attention::kQuery].sizes.back().integer().value()),
      valueFeatures(attention.operands[Attention::kValue].sizes.back().integer().value()),
      bytesPerElement(byteSize(attention.operands[Attention::kQuery].dtype())) {}

Expr AttentionShape::groups() const {
  return floorDiv(heads, headsPerGroup);
}

Expr AttentionShape::rows() const {
  return headsPerGroup * queries;
}

AttentionTiles chooseTiles(const AttentionShape& shape, const Target& target,
                           const Assumptions& assume) {
  const int64_t groups = assume.estimate(shape.batch * shape.groups());
  const int64_t rows = assume.estimate(shape.rows());
  const int64_t keys = assume.estimate(shape.keys);
  const int64_t enough = kEnoughWarps * target.multiprocessors;

  AttentionTiles tiles;
  const int64_t scoreTiles = groups * divideUp(rows, kMmaRows) * divideUp(keys, kMmaRows);
  const auto fits = [&](int64_t rowTiles, int64_t keyTiles) {
    return registersFor(shape, rowTiles, keyTiles) <= kMaxAttentionRegisters;
  };
  const bool isLong = !shape.keys.integer() || keys > kMaxWarps * kMmaRows;
  tiles.keyTiles = fits(1, 2) && (isLong || scoreTiles >= 2 * enough) ? 2 : 1;
  tiles.rowTiles = fits(2, tiles.keyTiles) && rows > kMmaRows && scoreTiles >= 8 * enough ? 2 : 1;

  const int64_t warpTiles = divideUp(rows, tiles.rowTiles * kMmaRows);
  const int64_t chunks =
      shape.keys.integer() ? divideUp(keys, tiles.keyTiles * kMmaRows) : kMaxWarps;
  tiles.keyWarps =
      powerOfTwoFrom(std::min({divideUp(enough, groups * warpTiles), chunks, kMaxWarps}));
  const auto sharedBytes = [&] {
    return tiles.keyWarps * std::min(tiles.blockRows(), shape.rows()->bounds.max) *
           (shape.valueFeatures + kRowStatistics) * byteSize(DType::Float32);
  };
  while (sharedBytes() > target.sharedBytesPerBlock) {
    tiles.keyWarps /= 2;
  }
  tiles.rowWarps = std::min(divideUp(kMinWarps, tiles.keyWarps), powerOfTwoFrom(warpTiles));
  while (sharedBytes() > target.sharedBytesPerBlock) {
    tiles.rowWarps /= 2;
  }

  const int64_t blocks = groups * divideUp(rows, tiles.blockRows());
  const int64_t rounds = shape.keys.integer() ? divideUp(keys, tiles.keysPerRound()) : kMaxParts;
  tiles.parts =
      std::clamp<int64_t>(std::min(target.multiprocessors / blocks, rounds), 1, kMaxParts);
  tiles.mostUncutKeys = kMaxUncutRounds * tiles.keysPerRound();
  return tiles;
}

}  // namespace fusewire
