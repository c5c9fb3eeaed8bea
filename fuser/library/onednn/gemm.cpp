#include "fuser/library/onednn/gemm.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <numeric>
#include <optional>

#include "fuser/library/onednn/descriptors.h"
#include "fuser/library/onednn/dot_products.h"

namespace fusewire {
namespace {

/// Of a thread's share of a batch: about 10 microseconds.
constexpr int64_t kGrainProducts = 1 << 18;

// Up to these, eager computes dot products, and only others can keep within the error bound.
constexpr int64_t kMaxRowsOfEagersDots = 3;
constexpr int64_t kMaxColumnsOfEagersDots = Matmul::kFewColumns;
/// A shorter sum is accurate enough in any order.
constexpr int64_t kMinDotDepth = 48;

// Where dot products measured faster than a product that packs its weights as it goes.
constexpr int64_t kMaxDotRowsWithAvx2 = Matmul::kFewRows;
constexpr int64_t kMaxDotRowsWithAvx512 = 4;
constexpr int64_t kMinDepthOfFastDots = 128;

/// Up to this many rows, `sgemm` reads weights with dense rows in place, and a primitive does not.
constexpr int64_t kMaxRowsOfUnpackedGemm = 8;
/// With fewer for each matrix of a batch, calling `sgemm` takes longer than the arithmetic.
constexpr int64_t kMinProductsInBatch = 1 << 13;

static_assert(kDotLanes == Matmul::kLanes);

int64_t batchSize(const ArrayView& view) {
  return std::reduce(view.sizes.begin(), view.sizes.end() - 2, int64_t{1}, std::multiplies());
}

/// The matrix of `view` that goes with the result's at `position`.
Matrix matrixOf(const ArrayView& view, const ArrayView& result, int64_t position = 0) {
  char* data = static_cast<char*>(view.data);
  const size_t rowDim = view.sizes.size() - 2;
  for (size_t dim = rowDim; dim-- > 0; position /= result.sizes[dim]) {
    const int64_t index = view.sizes[dim] == 1 ? 0 : position % result.sizes[dim];
    data += index * view.strides[dim] * byteSize(view.dtype);
  }
  return {data,
          view.dtype,
          view.sizes[rowDim],
          view.sizes[rowDim + 1],
          view.strides[rowDim],
          view.strides[rowDim + 1]};
}

/// How BLAS describes a matrix.
struct Lines {
  char transposition = 'N';
  int64_t pitch = 0;
};

std::optional<Lines> denseRowsOf(const Matrix& matrix) {
  const int64_t pitch = matrix.rows == 1 ? matrix.columns : matrix.rowStride;
  if ((matrix.columns == 1 || matrix.columnStride == 1) && pitch >= matrix.columns) {
    return Lines{'N', pitch};
  }
  return std::nullopt;
}

std::optional<Lines> denseColumnsOf(const Matrix& matrix) {
  const int64_t pitch = matrix.columns == 1 ? matrix.rows : matrix.columnStride;
  if ((matrix.rows == 1 || matrix.rowStride == 1) && pitch >= matrix.rows) {
    return Lines{'T', pitch};
  }
  return std::nullopt;
}

std::optional<Lines> linesOf(const Matrix& matrix) {
  const std::optional<Lines> rows = denseRowsOf(matrix);
  return rows ? rows : denseColumnsOf(matrix);
}

bool suitsDots(const OneDnnCall& call, const Matrix& source, const Matrix& weights) {
  static const bool kHasAvx2 = cpuHas(dnnl::cpu_isa::avx2);
  static const bool kHasAvx512 = cpuHas(dnnl::cpu_isa::avx512_core);
  if (!kHasAvx2 || !denseRowsOf(source) || !denseColumnsOf(weights) || source.columns < kDotLanes) {
    return false;
  }
  if (!kHasAvx512 && weights.dtype != source.dtype && weights.columns % kDotLanes != 0) {
    return true;  // oneDNN would widen these one element at a time.
  }
  if (source.columns < kMinDotDepth) {
    return false;
  }
  const int64_t maxRows = kHasAvx512 ? kMaxDotRowsWithAvx512 : kMaxDotRowsWithAvx2;
  const bool staysPacked =
      call.packedCopies != nullptr && !call.hasSymbolicSizes && weights.dtype == source.dtype;
  return source.rows <= kMaxRowsOfEagersDots || weights.columns <= kMaxColumnsOfEagersDots ||
         (!staysPacked && source.rows <= maxRows && source.columns >= kMinDepthOfFastDots);
}

bool suitsSgemm(const OneDnnCall& call, const Matrix& source, const Matrix& weights) {
  if (weights.dtype != DType::Float32 || !linesOf(source) || !linesOf(weights)) {
    return false;
  }
  const int64_t products = source.rows * source.columns * weights.columns;
  if (call.hasSymbolicSizes) {
    return batchSize(call.result) == 1 || products >= kMinProductsInBatch;
  }
  return call.packedCopies == nullptr && source.rows <= kMaxRowsOfUnpackedGemm &&
         denseRowsOf(weights) && products >= kGrainProducts;
}

dnnl_status_t multiplyBySgemm(const Matrix& source, const Matrix& weights, const Matrix& result) {
  const Lines left = linesOf(source).value();
  const Lines right = linesOf(weights).value();
  const int64_t depth = source.columns;
  const int64_t terms = termsPerRun(depth);
  dnnl_status_t status = dnnl_success;
  for (int64_t done = 0; done < depth && status == dnnl_success; done += terms) {
    status = dnnl_sgemm(left.transposition, right.transposition, result.rows, result.columns,
                        std::min(terms, depth - done), /*alpha=*/1, source.at(0, done), left.pitch,
                        weights.at(done, 0), right.pitch, /*beta=*/done == 0 ? 0 : 1,
                        result.at(0, 0), denseRowsOf(result).value().pitch);
  }
  return status;
}

struct Batch {
  const OneDnnCall* call = nullptr;
  bool usesDots = false;
  std::atomic<dnnl_status_t> status = dnnl_success;
};

/// `context` is the `Batch`. Within a parallel region each step stays on its own thread.
void multiplyMatrices(void* context, int64_t begin, int64_t end) {
  Batch& batch = *static_cast<Batch*>(context);
  const OneDnnCall& call = *batch.call;
  for (int64_t position = begin; position < end; ++position) {
    const Matrix source = matrixOf(call.operands[ExternOp::kSource], call.result, position);
    const Matrix weights = matrixOf(call.operands[ExternOp::kWeights], call.result, position);
    const Matrix result = matrixOf(call.result, call.result, position);
    if (batch.usesDots) {
      multiplyByDots(source, weights, result, call.parallelFor);
    } else if (const auto status = multiplyBySgemm(source, weights, result);
               status != dnnl_success) {
      batch.status = status;
    }
  }
}

}  // namespace

bool tryGemm(const OneDnnCall& call) {
  const ExternOp& externOp = *call.externOp;
  if (!externOp.isMatmul() || externOp.hasBias || !externOp.postOps.empty() ||
      call.result.dtype != DType::Float32 || !denseRowsOf(matrixOf(call.result, call.result))) {
    return false;
  }
  const Matrix source = matrixOf(call.operands[ExternOp::kSource], call.result);
  const Matrix weights = matrixOf(call.operands[ExternOp::kWeights], call.result);
  Batch batch{&call, suitsDots(call, source, weights)};
  if (!batch.usesDots && !suitsSgemm(call, source, weights)) {
    return false;
  }
  // Threads share the batch if it has a matrix for each, and otherwise each of its matrices.
  const int64_t matrices = batchSize(call.result);
  const int64_t products = source.rows * source.columns * weights.columns;
  const int64_t grain = matrices < call.threads ? matrices : kGrainProducts / products + 1;
  call.parallelFor(matrices, grain, multiplyMatrices, &batch);
  dnnl::error::wrap_c_api(batch.status, "could not multiply matrices");
  return true;
}

}  // namespace fusewire
