#include "fuser/library/onednn/gemm.h"

#include <algorithm>
#include <dnnl.hpp>

namespace fusewire {
namespace {

/// With fewer rows, weights that are packed once pay off, and the shapes are few enough to keep.
constexpr int64_t kRowsThatHidePacking = 256;
/// Of a thread's share of an epilogue: about 10 microseconds.
constexpr int64_t kGrainElements = 1 << 15;

/// How BLAS describes a matrix.
struct Lines {
  char transposition = 'N';
  int64_t pitch = 0;
};

std::optional<Lines> linesOf(const ArrayView& matrix) {
  for (const size_t along : {1, 0}) {
    const size_t across = 1 - along;
    const int64_t length = matrix.sizes[along];
    const int64_t pitch = matrix.sizes[across] == 1 ? length : matrix.strides[across];
    if ((length == 1 || matrix.strides[along] == 1) && pitch >= length) {
      return Lines{along == 1 ? 'N' : 'T', pitch};
    }
  }
  return std::nullopt;
}

bool isFloat32(const ArrayView& view) {
  return view.dtype == DType::Float32;
}

/// A vector stands for all rows.
float* rowOf(const ArrayView& view, int64_t row) {
  return static_cast<float*>(view.data) + (view.sizes.size() == 1 ? 0 : row * view.strides[0]);
}

void combine(PostOp op, float* values, const float* operand, int64_t count) {
  if (op == PostOp::Add) {
    std::transform(values, values + count, operand, values, std::plus());
  } else {
    std::transform(values, values + count, operand, values, std::multiplies());
  }
}

/// Applies the bias and the post-ops. `context` is the call.
void finishRows(void* context, int64_t begin, int64_t end) {
  const OneDnnCall& call = *static_cast<const OneDnnCall*>(context);
  const int64_t columns = call.result.sizes[1];
  for (int64_t row = begin; row < end; ++row) {
    float* const values = rowOf(call.result, row);
    size_t operand = Routine::kBias;
    if (call.routine->hasBias) {
      combine(PostOp::Add, values, rowOf(call.operands[operand++], row), columns);
    }
    for (const PostOp op : call.routine->postOps) {
      combine(op, values, rowOf(call.operands[operand++], row), columns);
    }
  }
}

}  // namespace

bool suitsGemm(const OneDnnCall& call) {
  const Routine& routine = *call.routine;
  const ArrayView& result = call.result;
  if (!call.hasSymbolicSizes || routine.sliding || result.sizes.size() != 2 ||
      (call.constantWeights && result.sizes[0] < kRowsThatHidePacking)) {
    return false;
  }
  const std::optional<Lines> resultLines = linesOf(result);
  return isFloat32(result) && std::ranges::all_of(call.operands, isFloat32) &&
         std::ranges::all_of(routine.postOps, takesOperand) &&
         linesOf(call.operands[Routine::kSource]) && linesOf(call.operands[Routine::kWeights]) &&
         resultLines && resultLines->transposition == 'N';
}

void runGemm(const OneDnnCall& call) {
  const ArrayView& source = call.operands[Routine::kSource];
  const ArrayView& weights = call.operands[Routine::kWeights];
  const Lines left = linesOf(source).value();
  const Lines right = linesOf(weights).value();
  const int64_t rows = call.result.sizes[0];
  const int64_t columns = call.result.sizes[1];
  dnnl::error::wrap_c_api(
      dnnl_sgemm(left.transposition, right.transposition, rows, columns, source.sizes[1],
                 /*alpha=*/1, rowOf(source, 0), left.pitch, rowOf(weights, 0), right.pitch,
                 /*beta=*/0, rowOf(call.result, 0), linesOf(call.result).value().pitch),
      "could not multiply matrices");
  if (call.operands.size() > Routine::kBias) {
    OneDnnCall context = call;
    call.parallelFor(rows, kGrainElements / columns + 1, finishRows, &context);
  }
}

}  // namespace fusewire
