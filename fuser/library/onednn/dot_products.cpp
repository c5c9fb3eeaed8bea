#include "fuser/library/onednn/dot_products.h"

#include <immintrin.h>

#include <algorithm>
#include <array>

#define FUSEWIRE_AVX2 __attribute__((target("avx2,fma,f16c")))

namespace fusewire {
namespace {

// A tile's sums and one vector of each of its rows leave one of the sixteen registers for weights.
constexpr int64_t kTileRows = 3;
constexpr int64_t kTileColumns = 4;
/// Each lane adds 128 terms in one run.
constexpr int64_t kRunDepth = 128 * kDotLanes;
/// The least multiplications for a thread: a few microseconds.
constexpr int64_t kGrainProducts = 1 << 16;

enum class BFloat16Bits : uint16_t {};
enum class Float16Bits : uint16_t {};

FUSEWIRE_AVX2 __m256 loadWide(const float* elements) {
  return _mm256_loadu_ps(elements);
}

FUSEWIRE_AVX2 __m256 loadWide(const BFloat16Bits* elements) {
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(elements));
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

FUSEWIRE_AVX2 __m256 loadWide(const Float16Bits* elements) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(elements)));
}

/// All bits of the last `count` lanes.
FUSEWIRE_AVX2 __m256 lastLanes(int64_t count) {
  const __m256i lanesAfter = _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0);
  const __m256i counts = _mm256_set1_epi32(static_cast<int>(count));
  return _mm256_castsi256_ps(_mm256_cmpgt_epi32(counts, lanesAfter));
}

struct Product {
  Matrix source;
  Matrix weights;
  Matrix result;

  /// Threads share the longer side, so that the larger operand is read once.
  bool isWide() const { return result.columns >= result.rows; }
};

/// The lanes of the sums of `Rows` x `kTileColumns` results.
template <class Weight, int64_t Rows>
class Tile {
 public:
  /// Columns beyond the last repeat it.
  FUSEWIRE_AVX2 Tile(const Product& product, int64_t firstRow, int64_t firstColumn) {
    for (int64_t row = 0; row < Rows; ++row) {
      rows_[row] = product.source.at(firstRow + row, 0);
    }
    for (int64_t column = 0; column < kTileColumns; ++column) {
      const int64_t existing = std::min(firstColumn + column, product.weights.columns - 1);
      columns_[column] = product.weights.at<Weight>(0, existing);
    }
  }

  /// Adds the terms from `begin` to `end` to the totals of each row.
  FUSEWIRE_AVX2 void addRun(int64_t begin, int64_t end, __m128* totals) const {
    __m256 sums[Rows][kTileColumns] = {};
    const __m256 allLanes = lastLanes(kDotLanes);
    int64_t position = begin;
    for (; position + kDotLanes <= end; position += kDotLanes) {
      addVector</*IsMasked=*/false>(position, allLanes, sums);
    }
    if (position < end) {
      addVector</*IsMasked=*/true>(end - kDotLanes, lastLanes(end - position), sums);
    }
    for (int64_t row = 0; row < Rows; ++row) {
      const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[row][0], sums[row][1]),
                                           _mm256_hadd_ps(sums[row][2], sums[row][3]));
      totals[row] += _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    }
  }

 private:
  template <bool IsMasked>
  FUSEWIRE_AVX2 void addVector(int64_t position, __m256 mask,
                               __m256 (&sums)[Rows][kTileColumns]) const {
    __m256 factors[Rows];
    for (int64_t row = 0; row < Rows; ++row) {
      const __m256 loaded = loadWide(rows_[row] + position);
      factors[row] = IsMasked ? _mm256_and_ps(loaded, mask) : loaded;
    }
    for (int64_t column = 0; column < kTileColumns; ++column) {
      const __m256 loaded = loadWide(columns_[column] + position);
      const __m256 weights = IsMasked ? _mm256_and_ps(loaded, mask) : loaded;
      for (int64_t row = 0; row < Rows; ++row) {
        sums[row][column] = _mm256_fmadd_ps(factors[row], weights, sums[row][column]);
      }
    }
  }

  std::array<const float*, Rows> rows_{};
  std::array<const Weight*, kTileColumns> columns_{};
};

/// With `Rows` rows, or else all that are left.
template <class Weight, int64_t Rows = kTileRows>
FUSEWIRE_AVX2 void computeTile(const Product& product, int64_t firstRow, int64_t firstColumn) {
  if constexpr (Rows > 1) {
    if (firstRow + Rows > product.result.rows) {
      computeTile<Weight, Rows - 1>(product, firstRow, firstColumn);
      return;
    }
  }
  const Tile<Weight, Rows> tile(product, firstRow, firstColumn);
  const int64_t depth = product.source.columns;
  __m128 totals[Rows] = {};
  for (int64_t begin = 0; begin < depth; begin += kRunDepth) {
    tile.addRun(begin, std::min(begin + kRunDepth, depth), totals);
  }
  const int columns =
      static_cast<int>(std::min(kTileColumns, product.result.columns - firstColumn));
  const __m128i exists = _mm_cmpgt_epi32(_mm_set1_epi32(columns), _mm_setr_epi32(0, 1, 2, 3));
  for (int64_t row = 0; row < Rows; ++row) {
    float* const results = product.result.at(firstRow + row, firstColumn);
    if (columns == kTileColumns) {
      _mm_storeu_ps(results, totals[row]);
    } else {
      _mm_maskstore_ps(results, exists, totals[row]);
    }
  }
}

/// A strip is one tile thick, and spans the shorter side. `context` is the `Product`.
template <class Weight>
FUSEWIRE_AVX2 void computeStrips(void* context, int64_t begin, int64_t end) {
  const Product& product = *static_cast<const Product*>(context);
  for (int64_t strip = begin; strip < end; ++strip) {
    if (product.isWide()) {
      for (int64_t row = 0; row < product.result.rows; row += kTileRows) {
        computeTile<Weight>(product, row, strip * kTileColumns);
      }
    } else {
      for (int64_t column = 0; column < product.result.columns; column += kTileColumns) {
        computeTile<Weight>(product, strip * kTileRows, column);
      }
    }
  }
}

ParallelTask taskFor(DType weights) {
  if (weights == DType::Float32) {
    return computeStrips<float>;
  }
  return weights == DType::BFloat16 ? computeStrips<BFloat16Bits> : computeStrips<Float16Bits>;
}

}  // namespace

void multiplyByDots(const Matrix& source, const Matrix& weights, const Matrix& result,
                    ParallelFor parallelFor) {
  Product product{source, weights, result};
  const auto [shorter, longer] = std::minmax(result.rows, result.columns);
  const int64_t thickness = product.isWide() ? kTileColumns : kTileRows;
  const int64_t stripProducts = thickness * shorter * source.columns;
  parallelFor((longer + thickness - 1) / thickness, kGrainProducts / stripProducts + 1,
              taskFor(weights.dtype), &product);
}

}  // namespace fusewire
