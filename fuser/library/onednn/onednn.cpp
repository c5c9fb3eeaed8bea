#include "fuser/library/onednn.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "fuser/library/onednn/gemm.h"
#include "fuser/library/onednn/matrix.h"
#include "fuser/library/onednn/primitive_cache.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A product in half precision rounds its result by far more than a long run errs.
bool needsSeveralRuns(const OneDnnCall& call) {
  const int64_t depth = call.operands[ExternOp::kSource].sizes.back();
  return call.externOp->isMatmul() && call.operands[ExternOp::kWeights].dtype == DType::Float32 &&
         termsPerRun(depth) < depth;
}

void advance(ArrayView& view, size_t dim, int64_t steps) {
  view.data = static_cast<char*>(view.data) + steps * view.strides[dim] * byteSize(view.dtype);
}

/// Each run of terms adds to the result of those before it, and the last has the epilogue.
void multiplyInRuns(const OneDnnCall& call) {
  std::vector operands(call.operands.begin(), call.operands.end());
  ArrayView& source = operands[ExternOp::kSource];
  ArrayView& weights = operands[ExternOp::kWeights];
  std::vector sourceSizes(source.sizes.begin(), source.sizes.end());
  std::vector weightsSizes(weights.sizes.begin(), weights.sizes.end());
  source.sizes = sourceSizes;
  weights.sizes = weightsSizes;

  const size_t last = sourceSizes.size() - 1;
  const int64_t depth = sourceSizes[last];
  const int64_t terms = termsPerRun(depth);
  const ExternOp bare{.library = Library::OneDnn};
  OneDnnCall run = call;
  for (int64_t done = 0; done < depth; done += terms) {
    const bool isLast = done + terms >= depth;
    sourceSizes[last] = weightsSizes[last - 1] = std::min(terms, depth - done);
    run.externOp = isLast ? call.externOp : &bare;
    run.operands = std::span(operands).first(isLast ? operands.size() : ExternOp::kBias);
    run.accumulates = done > 0;
    primitiveFor(run)->run(run);
    advance(source, last, terms);
    advance(weights, last - 1, terms);
  }
}

}  // namespace

OneDnnSupport findOneDnnSupport() {
  return {.isBuiltIn = true, .hasBFloat16 = cpuHas(dnnl::cpu_isa::avx512_core_bf16)};
}

void runOneDnn(const OneDnnCall& call) {
  try {
    if (tryGemm(call)) {
      return;
    }
    if (needsSeveralRuns(call)) {
      multiplyInRuns(call);
    } else {
      primitiveFor(call)->run(call);
    }
  } catch (const dnnl::error& failure) {
    throw InternalError(
        fmt::format("oneDNN failed in {}: {}", nameOf(*call.externOp), failure.what()));
  }
}

}  // namespace fusewire
