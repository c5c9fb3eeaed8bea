#include "tensorexpr/operators/linalg/short_training_attention.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/linalg/generated_training_attention.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kMaxShortScores = 1 << 20;
/// The memory-efficient kernel pads each head's statistics with infinity, to a multiple of this.
constexpr int64_t kStatisticsAlignment = 32;

void requireShort(Call& call, AttentionCall& arguments) {
  const Tensor query = call.tensor("query");
  Exprs scores = query.sizes();
  scores.back() = call.tensor("key").sizes()[Attention::kPositions];
  refuseUnless(call.assume().holds(le(product(scores), kMaxShortScores)),
               "ATen's kernel is faster for so many scores");
  refuseUnless(call.assume().match(call.tensor("value").sizes().back(), query.sizes().back()),
               "the values have other features than the queries");
  refuseUnless(
      query.dtype() != DType::Float32 || !call.lowering().globalState().gpu.productsAllowTf32,
      "products in TF32 would err more than ATen's kernel");
  arguments.hideLowestScores();
}

Expr savedStatistics(AttentionKernel kernel, const Expr& queries) {
  const bool isPadded = kernel == AttentionKernel::MemoryEfficient;
  return isPadded ? ceilDiv(queries, kStatisticsAlignment) * kStatisticsAlignment : queries;
}

Tensor asSaved(Lowering& lowering, const Tensor& statistics, AttentionKernel kernel) {
  const Expr& queries = statistics.sizes().back();
  Exprs sizes = statistics.sizes();
  sizes.back() = savedStatistics(kernel, queries);
  const TensorType type{statistics.dtype(), statistics.device(), sizes,
                        stridesFor(lowering.assume(), sizes)};
  return lowering.compute(type, [&](Exprs row) {
    const Expr isQuery = lt(row.back(), queries);
    row.back() = minOf(row.back(), queries - 1);
    return select(isQuery, statistics.at(row), kInfinity);
  });
}

}  // namespace

Value attendByShortProducts(Call& call, AttentionCall arguments, AttentionKernel kernel) {
  Lowering& lowering = call.lowering();
  requireShort(call, arguments);
  const Value both = attendWithStatistics(lowering, arguments);
  const auto& result = both.as<Value::List>().front().as<Tensor>();
  Value::List results = {
      laidOut(lowering, result, result.dtype(), arguments.resultStrides(kernel, result.sizes())),
      asSaved(lowering, both.as<Value::List>().back().as<Tensor>(), kernel)};
  if (kernel == AttentionKernel::Flash) {
    // The offsets of a nested tensor's sequences, and their longest lengths.
    results.resize(results.size() + 2);
    results.emplace_back(result.sizes()[Attention::kPositions]);
    results.emplace_back(call.tensor("key").sizes()[Attention::kPositions]);
  }
  const size_t firstOfDropout = results.size();
  results.resize(firstOfDropout + (kernel == AttentionKernel::Flash ? 3 : 2));
  for (size_t position = firstOfDropout; position < results.size(); ++position) {
    refuseUnless(call.resultUses().isUnused[position], "its random numbers are asked for");
  }
  return results;
}

Value gradientsByShortProducts(Call& call, AttentionCall arguments, AttentionKernel kernel) {
  Assumptions& assume = call.assume();
  requireShort(call, arguments);
  for (const char* name : {"max_q", "max_k", "philox_seed", "philox_offset"}) {
    call.ignore(name);
  }
  const Tensor saved = call.tensor("logsumexp");
  const Expr queries = call.tensor("query").sizes()[Attention::kPositions];
  refuseUnless(
      saved.rank() == 3 && assume.holds(eq(saved.sizes().back(), savedStatistics(kernel, queries))),
      "an operand is not as the forward pass gives it");
  const Tensor statistics = narrowed(saved, Attention::kPositions, indexConstant(0), queries);
  Value::List gradients = flashAttentionGradients(call, arguments, statistics).as<Value::List>();

  if (kernel == AttentionKernel::MemoryEfficient) {
    const auto& wanted = call.get("grad_input_mask").as<Value::List>();
    refuseUnless(!assume.holds(wanted.at(Attention::kMask).as<Expr>()),
                 "the mask's gradient is asked for");
    gradients.emplace_back();
    return gradients;
  }
  const std::vector<Tensor> operands = arguments.operands();
  for (size_t position = 0; position < gradients.size(); ++position) {
    const Tensor& own = operands[position];
    gradients[position] = laidOut(call.lowering(), gradients[position].as<Tensor>(), own.dtype(),
                                  stridesLike(assume, own.layout()));
  }
  return gradients;
}

}  // namespace fusewire
