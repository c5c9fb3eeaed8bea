#pragma once

// How the GPU's attention kernel divides its work.

#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

struct AttentionShape {
  explicit AttentionShape(const Attention& attention);

  /// Of the tiles of rows, for one batch.
  Expr groups() const;
  /// In each group.
  Expr rows() const;

  Expr batch;
  Expr heads;
  Expr queries;
  Expr keys;
  Expr headsPerKey;
  bool skipsKeys;  ///< By its queries, which a tile must then take from one head.
  Expr headsPerGroup;
  int64_t features = 0;
  int64_t valueFeatures = 0;
  int bytesPerElement = 0;
};

/// A warp has `rowTiles` times 16 rows, and takes `keyTiles` times 16 keys in each round.
struct AttentionTiles {
  int64_t rowTiles = 1;
  int64_t keyTiles = 1;
  int64_t rowWarps = 1;  ///< Of a block, each for other rows.
  int64_t keyWarps = 1;  ///< That share the keys of the same rows.
  /// Into which the keys are cut, if there are more than `mostUncutKeys`.
  int64_t parts = 1;
  int64_t mostUncutKeys = 0;

  int64_t blockRows() const { return rowWarps * rowTiles * kMmaRows; }
  int64_t keysPerRound() const { return keyWarps * keyTiles * kMmaRows; }
};

/// After the sums of a row's values, in a share or a part: its largest score and its sum of
/// weights. The padding keeps vectors aligned.
constexpr int64_t kRowStatistics = 4;

AttentionTiles chooseTiles(const AttentionShape& shape, const Target& target,
                           const Assumptions& assume);

}  // namespace fusewire
