#include "loopnest/schedulers/gpu/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "loopnest/schedulers/gpu/attention_tiles.h"
#include "loopnest/schedulers/gpu/warp_kernel.h"
#include "tensorexpr/ir/formulas.h"

namespace fusewire {
namespace {

constexpr size_t kFeatures = Attention::kFeatures;
/// More would not leave a thread enough registers.
constexpr int64_t kMaxFeatures = 128;
/// Of a thread's results.
constexpr int kResultLanes = 4;
constexpr int64_t kMergingWarps = 4;
constexpr int64_t kPrefetchedRounds = 3;

// The statistics of a row, after its sums.
constexpr int64_t kLargest = 0;
constexpr int64_t kTotal = 1;

/// Reads a share or a part of one row: a sum of values, or else one of its statistics.
using RowReader = std::function<Expr(int64_t share, const Expr& position)>;

/// The shares of a row, rescaled to the largest score of them all. Scores are logarithms to base 2.
class MergedRow {
 public:
  MergedRow(int64_t shares, int64_t features, RowReader read)
      : shares_(shares), features_(features), read_(std::move(read)), largest_(largestOf(0)) {
    for (int64_t share = 1; share < shares; ++share) {
      largest_ = maxOf(largest_, largestOf(share));
    }
  }

  const Expr& largest() const { return largest_; }
  Expr total() const { return sumAt(indexConstant(features_ + kTotal)); }

  Expr sumAt(const Expr& position) const {
    return pairwiseSum(shares_, [&](int64_t share) {
      const Expr sum = read_(share, position);
      return shares_ == 1 ? sum : sum * apply(Op::Exp2, {largestOf(share) - largest_});
    });
  }

  Expr resultAt(const Expr& feature) const {
    return sumAt(feature) * select(eq(total(), 0), 0, 1 / total());
  }

 private:
  Expr largestOf(int64_t share) const { return read_(share, indexConstant(features_ + kLargest)); }

  int64_t shares_;
  int64_t features_;
  RowReader read_;
  Expr largest_;
};

/// Stores the vector from `feature` on of the row that is at `indices`.
Stmt storeResult(WarpKernel& kernel, const Anchor& anchor, const MergedRow& row, Exprs indices,
                 const Expr& feature) {
  const auto withFeature = [&](const Expr& lane) {
    indices.resize(kFeatures);
    indices.push_back(feature + lane);
    return indices;
  };
  const auto [loads, store] =
      scheduleEpilogue(kernel, anchor, kResultLanes, withFeature,
                       [&](const Expr& lane) { return row.resultAt(feature + lane); });
  return Block{{loads, store}};
}

class AttentionScheduler {
 public:
  /// With several `tiles.parts`, it stores each in `parts`.
  AttentionScheduler(const Anchor& anchor, const Attention& attention, const AttentionTiles& tiles,
                     const Buffer& parts, const Misalignments* misalignments)
      : anchor_(&anchor),
        attention_(&attention),
        shape_(attention),
        tiles_(tiles),
        parts_(&parts),
        dtype_(attention.operands[Attention::kQuery].dtype()),
        lanes_(largestVector(shape_.features / kQuadSize, kTrackedAlignment / byteSize(dtype_))),
        valueLanes_(largestVector(valueTiles(), kTrackedAlignment / byteSize(dtype_))),
        rows_(std::min(tiles.blockRows(), shape_.rows()->bounds.max)),
        kernel_(product(gridExtents()), tiles.rowWarps * tiles.keyWarps, misalignments),
        position_(splitIndex(kernel_.block(), gridExtents())),
        share_(floorMod(kernel_.warp(), tiles.keyWarps)),
        warpRow_(floorDiv(kernel_.warp(), tiles.keyWarps) * (tiles.rowTiles * kMmaRows)),
        query_(kernel_.addRegisters(dtype_, lines() * termsPerThread())),
        keys_(kernel_.addRegisters(dtype_, keyLines() * termsPerThread())),
        values_(kernel_.addRegisters(dtype_, tiles.keyTiles * kMmaLanes * valueTiles())),
        scores_(kernel_.addRegisters(kSumType, tiles.rowTiles * keyLines() * kMmaLanes)),
        weights_(kernel_.addRegisters(dtype_, tiles.rowTiles * keyLines() * kMmaLanes)),
        sums_(kernel_.addRegisters(kSumType, tiles.rowTiles * valueTiles() * kMmaLanes)),
        largest_(kernel_.addRegisters(kSumType, lines())),
        totals_(kernel_.addRegisters(kSumType, lines())),
        shares_(kernel_.addShared(kSumType, tiles.keyWarps * rows_ * pitch())) {}

  ScheduledCluster::Variant schedule(const Target& target) {
    if (target.startsKernelsEarly && rows_ <= kMmaRows && !shape_.skipsKeys) {
      prefetchCache(Attention::kKey);
      prefetchCache(Attention::kValue);
    }
    loadQuery();
    kernel_.add(fill(sums_, tiles_.rowTiles * valueTiles() * kMmaLanes, 0));
    kernel_.add(fill(largest_, lines(), std::numeric_limits<float>::lowest()));
    kernel_.add(fill(totals_, lines(), 0));

    const Expr rounds = ceilDiv(shape_.keys, tiles_.keysPerRound() * tiles_.parts);
    const Expr round = loopVariable("round", rounds);
    const Expr firstKey = firstKeyOf(round, share_);
    const Block work{{loadKeys(firstKey), loadValues(firstKey), computeScores(firstKey),
                      computeWeights(), addValues()}};
    kernel_.add(loopOver(round, If{lt(firstKey, keysEnd()) & maySeeAny(firstKey), work}));

    storeShare();
    kernel_.addBarrier();
    mergeShares();
    return kernel_.finish();
  }

 private:
  /// The rows that a thread has: two of each tile.
  int64_t lines() const { return 2 * tiles_.rowTiles; }
  /// The keys that a thread loads in a round.
  int64_t keyLines() const { return 2 * tiles_.keyTiles; }
  int64_t termsPerThread() const { return shape_.features / kQuadSize; }
  int64_t valueTiles() const { return shape_.valueFeatures / kMmaColumns; }
  int64_t pitch() const { return shape_.valueFeatures + kRowStatistics; }

  Exprs gridExtents() const {
    return {shape_.batch, shape_.groups(), ceilDiv(shape_.rows(), tiles_.blockRows()),
            indexConstant(tiles_.parts)};
  }

  Expr firstRow() const { return position_[2] * tiles_.blockRows(); }
  Expr rowOfLine(const Expr& line) const { return warpRow_ + line * kMmaColumns + kernel_.quad(); }

  /// The batch, the head and the position of a row of the block. Past the last it repeats that.
  Exprs queryOf(const Expr& row) const {
    const Exprs inGroup = splitIndex(minOf(firstRow() + row, shape_.rows() - 1),
                                     Exprs{shape_.headsPerGroup, shape_.queries});
    return {position_[0], position_[1] * shape_.headsPerGroup + inGroup[0], inGroup[1]};
  }

  /// Of the keys that any row of the warp sees.
  Expr keysEnd() const {
    const Expr rowsEnd = firstRow() + warpRow_ + tiles_.rowTiles * kMmaRows;
    return attention_->isCausal ? minOf(shape_.keys, minOf(rowsEnd, shape_.queries)) : shape_.keys;
  }

  /// Whether any score of the warp's rows may count in the round that starts at `firstKey`.
  Expr maySeeAny(const Expr& firstKey) const {
    if (!attention_->hasScoreFunction) {
      return boolConstant(true);
    }
    static_assert(Attention::kSeenQueries % kMmaRows == 0 && Attention::kSeenKeys % kMmaRows == 0);
    Expr isSeen = boolConstant(false);
    for (int64_t rowTile = 0; rowTile < tiles_.rowTiles; ++rowTile) {
      for (int64_t keyTile = 0; keyTile < tiles_.keyTiles; ++keyTile) {
        Exprs block = queryOf(warpRow_ + rowTile * kMmaRows);
        block.back() = floorDiv(block.back(), Attention::kSeenQueries);
        const Expr key = minOf(firstKey + keyTile * kMmaRows, shape_.keys - 1);
        const Expr seen =
            elementAt(Attention::kSeenBlocks, block, floorDiv(key, Attention::kSeenKeys));
        isSeen = isSeen | ne(seen, 0);
      }
    }
    return isSeen;
  }

  Expr elementAt(size_t operand, Exprs indices, const Expr& feature) const {
    indices.push_back(feature);
    return elementOf(viewOf(attention_->operands[operand]).value(), indices);
  }

  Exprs keyAt(const Expr& key) const {
    const Expr head = shape_.skipsKeys ? floorDiv(position_[1], shape_.headsPerKey) : position_[1];
    return {position_[0], head, key};
  }

  /// Few queries attend over a cache, which comes from main memory. Each thread asks for the keys
  /// or the values that a warp takes in one of the first rounds.
  void prefetchCache(size_t operand) {
    const StridedView cache = viewOf(attention_->operands[operand]).value();
    if (cache.strides[Attention::kPositions] != cache.sizes[kFeatures]) {
      return;
    }
    const int64_t keys = tiles_.keyTiles * kMmaRows;
    const Expr round = floorDiv(kernel_.thread(), tiles_.keyWarps);
    const Expr first = firstKeyOf(round, floorMod(kernel_.thread(), tiles_.keyWarps));
    kernel_.prefetch(If{lt(round, kPrefetchedRounds) & le(first + keys, shape_.keys),
                        Prefetch{elementAt(operand, keyAt(first), indexConstant(0)),
                                 keys * cache.sizes[kFeatures].integer().value()}});
  }

  Expr firstKeyOf(const Expr& round, const Expr& share) const {
    return (round * tiles_.parts + position_.back()) * tiles_.keysPerRound() +
           share * (tiles_.keyTiles * kMmaRows);
  }

  /// The thread's terms of one query or one key.
  Stmt loadLine(const Buffer& registers, int64_t line, size_t operand, const Exprs& indices) {
    Block loads;
    for (int64_t term = 0; term < termsPerThread(); term += lanes_) {
      const Expr feature = term * kQuadSize + kernel_.member() * lanes_;
      loads.statements.push_back(kernel_.loadVector(
          registers, line * termsPerThread() + term, lanes_,
          [&](const Expr& lane) { return elementAt(operand, indices, feature + lane); }));
    }
    return loads;
  }

  void loadQuery() {
    for (int64_t line = 0; line < lines(); ++line) {
      kernel_.add(
          loadLine(query_, line, Attention::kQuery, queryOf(rowOfLine(indexConstant(line)))));
    }
  }

  /// The key of a column of scores, in an order that gives each thread four neighbours of a tile.
  static Expr keyOf(int64_t keyLine, const Expr& column) {
    return keyLine / 2 * kMmaRows + keyLine % 2 * 2 + floorDiv(column, 2) * kMmaLanes +
           floorMod(column, 2);
  }

  Stmt loadKeys(const Expr& firstKey) {
    Block loads;
    for (int64_t line = 0; line < keyLines(); ++line) {
      const Expr key = minOf(firstKey + keyOf(line, kernel_.quad()), shape_.keys - 1);
      loads.statements.push_back(loadLine(keys_, line, Attention::kKey, keyAt(key)));
    }
    return loads;
  }

  /// The feature that is `column` of a tile of the sums.
  Expr featureOf(int64_t tile, const Expr& column) const {
    return (tile / valueLanes_ * kMmaColumns + column) * valueLanes_ + tile % valueLanes_;
  }

  Stmt loadValues(const Expr& firstKey) {
    Block loads;
    for (int64_t line = 0; line < tiles_.keyTiles * kMmaLanes; ++line) {
      const Expr key =
          firstKey + line / kMmaLanes * kMmaRows + kernel_.member() * kMmaLanes + line % kMmaLanes;
      for (int64_t tile = 0; tile < valueTiles(); tile += valueLanes_) {
        const auto element = [&](const Expr& lane) {
          return elementAt(Attention::kValue, keyAt(key), featureOf(tile, kernel_.quad()) + lane);
        };
        loads.statements.push_back(kernel_.loadVector(values_, line * valueTiles() + tile,
                                                      valueLanes_, element, lt(key, keysEnd())));
      }
    }
    return loads;
  }

  Stmt multiply(const Buffer& sums, int64_t first, const LaneValue& upper, const LaneValue& lower,
                const LaneValue& column) {
    return isReducedFloat(dtype_) ? multiplyTiles(sums, first, upper, lower, column)
                                  : kernel_.multiplySplitTiles(sums, first, upper, lower, column);
  }

  /// As a logarithm to base 2.
  Expr scaledAndMasked(const Expr& product, const Expr& row, const Expr& key) const {
    const Expr scale = cast(kSumType, attention_->scale * std::numbers::log2e);
    Exprs indices = queryOf(row);
    Expr score = product * scale;
    Expr isVisible = lt(key, shape_.keys);
    if (attention_->isCausal) {
      isVisible = isVisible & le(key, indices.back());
    } else if (attention_->hasScoreFunction) {
      indices.push_back(minOf(key, shape_.keys - 1));
      score = attention_->masked(product, indices) * scale;
    } else if (attention_->hasMask()) {
      indices.push_back(minOf(key, shape_.keys - 1));
      score =
          multiplyAdd(product, scale, attention_->maskAt(indices, kSumType) * std::numbers::log2e);
    }
    return select(isVisible, score, -kInfinity);
  }

  Stmt computeScores(const Expr& firstKey) {
    const int64_t tiles = tiles_.rowTiles * keyLines();
    Block work{{fill(scores_, tiles * kMmaLanes, 0)}};
    for (int64_t term = 0; term < termsPerThread(); term += kMmaLanes) {
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const auto termsOf = [&](const Buffer& registers, int64_t line) {
          return registersFrom(registers, line * termsPerThread() + term);
        };
        const int64_t line = tile / keyLines() * 2;
        work.statements.push_back(multiply(scores_, tile * kMmaLanes, termsOf(query_, line),
                                           termsOf(query_, line + 1),
                                           termsOf(keys_, tile % keyLines())));
      }
    }
    for (int64_t tile = 0; tile < tiles; ++tile) {
      work.statements.push_back(inLanes(kMmaLanes, [&](const Expr& lane) {
        const Exprs slot = {lane + tile * kMmaLanes};
        const Expr row = rowOfLine(tile / keyLines() * 2 + floorDiv(lane, 2));
        const Expr key =
            firstKey + keyOf(tile % keyLines(), kernel_.member() * 2 + floorMod(lane, 2));
        return Store{scores_, slot, scaledAndMasked(load(scores_, slot), row, key)};
      }));
    }
    return work;
  }

  /// Of the score of `line` for the thread's key at `position`.
  Expr scoreAt(int64_t line, const Expr& position) const {
    const Expr tile = line / 2 * keyLines() + floorDiv(position, 2);
    return load(scores_, {tile * kMmaLanes + line % 2 * 2 + floorMod(position, 2)});
  }

  /// Each thread of a quad keeps its own part of a row's total.
  Stmt computeWeights() {
    const int64_t keys = 2 * keyLines();
    const Buffer shift = kernel_.addRegisters(kSumType, lines());
    const Buffer rescaling = kernel_.addRegisters(kSumType, lines());
    const Buffer exponentials = kernel_.addRegisters(kSumType, lines() * keys);
    Block work;
    for (int64_t line = 0; line < lines(); ++line) {
      const Exprs slot = {indexConstant(line)};
      Expr largest = load(largest_, slot);
      for (int64_t key = 0; key < keys; ++key) {
        largest = maxOf(largest, scoreAt(line, indexConstant(key)));
      }
      const Expr added = pairwiseSum(
          keys, [&](int64_t key) { return registerAt(exponentials, line * keys + key); });
      const auto weigh = [&](const Expr& key) {
        const Exprs own = {key + line * keys};
        const Expr weight = apply(Op::Exp2, {scoreAt(line, key) - load(shift, slot)});
        return Block{
            {Store{exponentials, own, weight}, Store{weights_, own, cast(dtype_, weight)}}};
      };
      work.statements.emplace_back(Block{
          {Store{shift, slot, kernel_.acrossQuad(Op::Max, largest)},
           Store{rescaling, slot, apply(Op::Exp2, {load(largest_, slot) - load(shift, slot)})},
           Store{largest_, slot, load(shift, slot)}, inLanes(static_cast<int>(keys), weigh),
           Store{totals_, slot, multiplyAdd(load(totals_, slot), load(rescaling, slot), added)}}});
    }
    for (int64_t tile = 0; tile < tiles_.rowTiles * valueTiles(); ++tile) {
      work.statements.push_back(inLanes(kMmaLanes, [&](const Expr& lane) {
        const Exprs slot = {lane + tile * kMmaLanes};
        const Expr line = tile / valueTiles() * 2 + floorDiv(lane, 2);
        return Store{sums_, slot, load(sums_, slot) * load(rescaling, {line})};
      }));
    }
    return work;
  }

  Stmt addValues() {
    Block work;
    for (int64_t keyTile = 0; keyTile < tiles_.keyTiles; ++keyTile) {
      const auto weightsOf = [&](int64_t line) {
        return registersFrom(weights_, (line * tiles_.keyTiles + keyTile) * kMmaLanes);
      };
      for (int64_t tile = 0; tile < tiles_.rowTiles * valueTiles(); ++tile) {
        const int64_t line = tile / valueTiles() * 2;
        const LaneValue column = registersFrom(
            values_, keyTile * kMmaLanes * valueTiles() + tile % valueTiles(), valueTiles());
        work.statements.push_back(
            multiply(sums_, tile * kMmaLanes, weightsOf(line), weightsOf(line + 1), column));
      }
    }
    return work;
  }

  void storeShare() {
    for (int64_t line = 0; line < lines(); ++line) {
      const Exprs slot = {indexConstant(line)};
      kernel_.add(Store{totals_, slot, kernel_.acrossQuad(Op::Add, load(totals_, slot))});
      const Expr row = rowOfLine(indexConstant(line));
      const Expr start = (share_ * rows_ + row) * pitch();
      const Expr statistics = start + shape_.valueFeatures;
      Block stores{{If{eq(kernel_.member(), 0),
                       Block{{Store{shares_, {statistics + kLargest}, load(largest_, slot)},
                              Store{shares_, {statistics + kTotal}, load(totals_, slot)}}}}}};
      for (int64_t tile = 0; tile < valueTiles(); tile += valueLanes_) {
        for (int64_t column = 0; column < 2; ++column) {
          const LaneValue sum = registersFrom(
              sums_, (line / 2 * valueTiles() + tile) * kMmaLanes + line % 2 * 2 + column,
              kMmaLanes);
          const Expr first = start + featureOf(tile, kernel_.member() * 2 + column);
          stores.statements.push_back(
              kernel_.moveVector(std::min(valueLanes_, kResultLanes),
                                 [&](const Expr& lane) { return storesFrom(first, sum, lane); }));
        }
      }
      kernel_.add(If{lt(row, rows_), stores});
    }
  }

  /// A vector of values is one or two of sums.
  Stmt storesFrom(const Expr& first, const LaneValue& sum, const Expr& lane) const {
    Block stores;
    for (int64_t done = 0; done < valueLanes_; done += kResultLanes) {
      stores.statements.emplace_back(Store{shares_, {first + done + lane}, sum(lane + done)});
    }
    return stores;
  }

  Stmt storePart(const MergedRow& merged, const Exprs& query, const Expr& feature) {
    const Expr row = joinIndices(query, Exprs{shape_.batch, shape_.heads, shape_.queries});
    const Expr start = (row * tiles_.parts + position_.back()) * pitch();
    const Expr statistics = start + shape_.valueFeatures;
    const auto storeSums = [&](const Expr& lane) {
      return Store{*parts_, {start + feature + lane}, merged.sumAt(feature + lane)};
    };
    return Block{
        {kernel_.moveVector(kResultLanes, storeSums),
         If{eq(feature, 0), Block{{Store{*parts_, {statistics + kLargest}, merged.largest()},
                                   Store{*parts_, {statistics + kTotal}, merged.total()}}}}}};
  }

  void mergeShares() {
    const int64_t vectorsPerRow = shape_.valueFeatures / kResultLanes;
    const Expr turn =
        loopVariable("turn", ceilDiv(indexConstant(rows_ * vectorsPerRow), kernel_.threads()));
    const Expr vector = turn * kernel_.threads() + kernel_.thread();
    const Expr row = floorDiv(vector, vectorsPerRow);
    const Expr feature = floorMod(vector, vectorsPerRow) * kResultLanes;
    const MergedRow merged(tiles_.keyWarps, shape_.valueFeatures,
                           [&](int64_t share, const Expr& at) {
                             return load(shares_, {(share * rows_ + row) * pitch() + at});
                           });
    const Stmt store = tiles_.parts == 1
                           ? storeResult(kernel_, *anchor_, merged, queryOf(row), feature)
                           : storePart(merged, queryOf(row), feature);
    kernel_.add(loopOver(turn, If{lt(row, rows_) & lt(firstRow() + row, shape_.rows()), store}));
  }

  const Anchor* anchor_;
  const Attention* attention_;
  AttentionShape shape_;
  AttentionTiles tiles_;
  const Buffer* parts_;
  DType dtype_;
  int lanes_;  ///< Of the query and the keys.
  int valueLanes_;
  int64_t rows_;  ///< The most that a block has.
  WarpKernel kernel_;
  Exprs position_;  ///< Of the block, within `gridExtents`.
  Expr share_;      ///< Of the keys: which one the warp takes.
  Expr warpRow_;    ///< Its first, within the block.

  Buffer query_;
  Buffer keys_;
  Buffer values_;
  Buffer scores_;
  Buffer weights_;
  Buffer sums_;
  Buffer largest_;
  Buffer totals_;
  Buffer shares_;
};

ScheduledCluster::Variant scheduleMerge(const Anchor& anchor, const Buffer& parts, int64_t count,
                                        const Misalignments* misalignments) {
  Exprs extents = anchor.stage->sizes;
  const int64_t features = extents.back().integer().value();
  extents.back() = indexConstant(features / kResultLanes);
  WarpKernel kernel(ceilDiv(product(extents), kMergingWarps * kWarpSize), kMergingWarps,
                    misalignments);
  const Expr vector = kernel.block() * kernel.threads() + kernel.thread();
  const Exprs indices = splitIndex(vector, extents);
  const MergedRow merged(count, features, [&](int64_t part, const Expr& at) {
    const Expr row = floorDiv(vector, extents.back());
    return load(parts, {(row * count + part) * (features + kRowStatistics) + at});
  });
  kernel.add(If{lt(vector, product(extents)),
                storeResult(kernel, anchor, merged, indices, indices.back() * kResultLanes)});
  return kernel.finish();
}

}  // namespace

const char* whyNotGpuAttention(const Attention& attention, const Target& target) {
  const auto suits = [&](size_t operand) {
    const int64_t features = attention.operands[operand].sizes.back().integer().value_or(1);
    return features % kMmaRows == 0 && features <= kMaxFeatures;
  };
  if (!target.isGpu || !target.hasMma || attention.operands.front().dtype() == DType::Float64) {
    return "it needs a GPU with tensor cores for its dtype";
  }
  if (!attention.isBlocked() && !attention.hasScoreFunction) {
    return "eager stores the scores";
  }
  return suits(Attention::kQuery) && suits(Attention::kValue)
             ? nullptr
             : "its features are many, symbolic or no whole tiles";
}

bool gpuAttentionTakes(size_t position, const OperandExpr& operand) {
  const std::optional<StridedView> view = viewOf(operand);
  return view && (position >= Attention::kMask || hasVectorsAlong(*view, kFeatures, kMmaLanes));
}

ScheduledCluster scheduleGpuAttention(const Anchor& anchor, const Target& target,
                                      const Misalignments& misalignments,
                                      const std::string& scratchPrefix, const Assumptions& assume) {
  Attention attention = *anchor.stage->as<Attention>();
  attention.operands = anchor.operands;
  const AttentionShape shape(attention);
  const AttentionTiles cut = chooseTiles(shape, target, assume);
  const Buffer parts = Buffer::flat(scratchPrefix + "0", kSumType);
  const auto attend = [&](const AttentionTiles& tiles) {
    return withAnyAlignment(misalignments, [&](const Misalignments* known) {
      return AttentionScheduler(anchor, attention, tiles, parts, known).schedule(target);
    });
  };

  ScheduledCluster result;
  const Expr isCut = cut.parts > 1 ? gt(shape.keys, cut.mostUncutKeys) : boolConstant(false);
  if (!isCut.is(1)) {
    AttentionTiles whole = cut;
    whole.parts = 1;
    result.append({.kernels = {attend(whole)}}, ~isCut);
  }
  if (!isCut.is(0)) {
    const auto merge = withAnyAlignment(misalignments, [&](const Misalignments* known) {
      return scheduleMerge(anchor, parts, cut.parts, known);
    });
    const Expr elements = shape.batch * shape.heads * shape.queries * cut.parts *
                          (shape.valueFeatures + kRowStatistics);
    result.append({.kernels = {attend(cut), merge}, .scratch = {{parts, elements}}}, isCut);
  }
  return result;
}

}  // namespace fusewire
