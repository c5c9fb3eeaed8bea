#include "loopnest/schedulers/cpu/tiles/blocking.h"

#include <algorithm>

#include "tensorexpr/support/integers.h"

namespace fusewire {
namespace {

/// Packing then takes about a hundredth of the time.
constexpr int64_t kBlockRows = 576;
/// With so few tiles of rows, packing costs more than it saves.
constexpr int64_t kMaxTilesInPlace = 2;

constexpr int64_t kFewTerms = 32;

// Of a block whose result is turned. Its rows are weights, which should be read only once.
constexpr int64_t kTurnedRows = 192;
constexpr int64_t kTurnedColumns = 256;

/// The size of the fewest parts of at most `most`, if they are as even as can be.
Expr evenPart(const Expr& total, int64_t most) {
  return ceilDiv(total, ceilDiv(total, most));
}

int64_t staticEvenPart(const Expr& total, int64_t most) {
  most = std::max<int64_t>(most, 1);
  return evenPart(total, most).integer().value_or(most);
}

void chooseShape(const Matrices& matrices, const LoopWriter& writer, Blocking& blocking) {
  const int64_t lanes = writer.lanes();
  const int64_t rows = matrices.rows().integer().value_or(kManyRows);
  const int64_t vectors = divideUp(writer.estimate(matrices.columns()), lanes);
  blocking.shape = matrices.panelColumns() != 0
                       ? chooseTileOfWidth(rows, matrices.panelColumns() / lanes, writer.target())
                       : chooseTile(rows, vectors, writer.target());
  blocking.width = blocking.shape.vectors * lanes;
  blocking.tiles = ceilDiv(matrices.rows(), blocking.shape.rows);
  blocking.panels = ceilDiv(matrices.columns(), blocking.width);

  const bool isReady = matrices.panelColumns() != 0 && matrices.right().dtype() == writer.dtype();
  blocking.packs = !isReady && (!matrices.hasRightByRows() ||
                                writer.estimate(blocking.tiles) > kMaxTilesInPlace);
}

void chooseRuns(const Matrices& matrices, Blocking& blocking) {
  const int64_t length = matrices.segmentTerms().integer().value_or(kRunTerms);
  blocking.runSegments =
      std::clamp<int64_t>(kRunTerms / length, 1, matrices.segments().integer().value_or(kRunTerms));
  blocking.segmentRuns = ceilDiv(matrices.segmentTerms(), kRunTerms);
  blocking.runs = ceilDiv(matrices.segments(), blocking.runSegments) * blocking.segmentRuns;
}

void chooseChunks(const Matrices& matrices, int64_t mostTerms, int64_t lanes, Blocking& blocking) {
  blocking.chunkRuns = staticEvenPart(blocking.runs, mostTerms / kRunTerms);
  blocking.chunks = ceilDiv(blocking.runs, blocking.chunkRuns);
  const int64_t capacity = blocking.chunkRuns * kRunTerms;
  const int64_t terms = std::min(matrices.terms().integer().value_or(capacity), capacity);
  blocking.chunkTerms = divideUp(terms, lanes) * lanes;
}

}  // namespace

Blocking chooseBlocking(const Matrices& matrices, const LoopWriter& writer) {
  Blocking blocking;
  chooseShape(matrices, writer, blocking);
  chooseRuns(matrices, blocking);
  const int64_t inCache = writer.target().secondLevelCacheBytes / byteSize(writer.dtype());
  const int64_t width = blocking.width;

  if (matrices.hasResultByColumns()) {
    blocking.blockPanels = staticEvenPart(blocking.panels, divideUp(kTurnedColumns, width));
    chooseChunks(matrices, inCache / 2 / (blocking.blockPanels * width), writer.lanes(), blocking);
    blocking.blockTiles = minOf(blocking.tiles, kTurnedRows / blocking.shape.rows);
    blocking.keepsBlock = true;
    return blocking;
  }

  // The next chunk and the left factor need room too.
  const int64_t budget = inCache / 4;
  chooseChunks(matrices, budget / width, writer.lanes(), blocking);
  blocking.keepsBlock = !blocking.chunks.is(1);
  // Many rows are better written from end to end, and few are better divided by columns, unless
  // their sums are so short that writing takes most of the time.
  const bool hasManyRows = writer.estimate(matrices.rows()) > writer.estimate(matrices.columns());
  if (!blocking.keepsBlock && (hasManyRows || le(matrices.terms(), kFewTerms).is(1))) {
    blocking.blockPanels = staticEvenPart(blocking.panels, budget / (blocking.chunkTerms * width));
  }
  const bool isOneBlock = !blocking.keepsBlock && blocking.panels.is(blocking.blockPanels);
  blocking.blockTiles =
      isOneBlock ? blocking.tiles : evenPart(blocking.tiles, kBlockRows / blocking.shape.rows);
  return blocking;
}

Expr countUpTo(const Expr& first, int64_t most, const Expr& end) {
  return floorMod(end, most).is(0) ? indexConstant(most) : minOf(end - first, most);
}

}  // namespace fusewire
