#include "tensorexpr/operators/linalg/generated_training_attention.h"

#include <array>

#include "tensorexpr/analysis/attention_cost.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/eager_cpu.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Exprs rowOf(const Exprs& element) {
  return {element.begin(), element.end() - 1};
}

Exprs withFeature(Exprs row, const Expr& feature) {
  row.push_back(feature);
  return row;
}

/// Of `sizes`, dense, and in the arithmetic type.
Tensor attend(Lowering& lowering, const AttentionCall& arguments, AttentionResult result,
              const Exprs& sizes, std::vector<Tensor> operands) {
  if (arguments.isOnCpu() && operands.front().dtype() == DType::BFloat16) {
    const Expr repays =
        repaysWideningKeys(operands.front().sizes(), operands[Attention::kKey].sizes());
    refuseUnless(!eagerCpu().hasMatrixUnit && lowering.assume().holds(repays),
                 "ATen's kernel for bfloat16 is faster");
  }
  for (Tensor& operand : operands) {
    operand = converted(lowering, operand, arithmeticType(operand.dtype()));
  }
  const Tensor& query = operands.front();
  refuseUnless(lowering.assume().holds(eq(arguments.dropout(), 0)), "it draws random numbers");
  return lowering.attend(
      {query.dtype(), query.device(), sizes, stridesFor(lowering.assume(), sizes)},
      {.scale = arguments.scale(),
       .isCausal = arguments.isCausal(),
       .eagers = AttentionKernel::Flash,
       .result = result},
      operands);
}

}  // namespace

Value attendWithStatistics(Lowering& lowering, const AttentionCall& arguments) {
  const std::vector<Tensor> operands = arguments.operands();
  const Tensor& query = operands.front();
  const Exprs rows = rowOf(query.sizes());
  const Expr& features = query.sizes().back();
  const Tensor both = attend(lowering, arguments, AttentionResult::WithStatistics,
                             withFeature(rows, features + 1), operands);
  const Exprs strides = arguments.resultStrides(AttentionKernel::Flash, query.sizes());
  constexpr std::array<int64_t, 3> kHeadsInnermost = {Attention::kHeads, Attention::kPositions, 0};
  return Value::List{
      lowering.compute({query.dtype(), query.device(), query.sizes(), strides},
                       [&](const Exprs& element) { return both.at(element); }),
      lowering.compute({both.dtype(), query.device(), rows, denseStrides(rows, kHeadsInnermost)},
                       [&](const Exprs& row) { return both.at(withFeature(row, features)); })};
}

Value flashAttentionGradients(Call& call, const AttentionCall& arguments,
                              const Tensor& statistics) {
  Lowering& lowering = call.lowering();
  std::vector<Tensor> operands = arguments.operands();
  const Tensor query = operands[Attention::kQuery];
  const Tensor key = operands[Attention::kKey];
  const DType wide = arithmeticType(query.dtype());
  const auto typeOf = [&](const Exprs& sizes) {
    return TensorType{wide, query.device(), sizes, stridesFor(call.assume(), sizes)};
  };
  const auto read = [&](const Tensor& tensor, DType dtype, const Exprs& sizes) {
    refuseUnless(tensor.dtype() == dtype && tensor.device() == query.device() &&
                     sizesMatch(call.assume(), tensor.sizes(), sizes),
                 "an operand is not as the forward pass gives it");
    return tensor;
  };
  const Exprs rows = rowOf(query.sizes());
  const Tensor result = read(call.tensor("out"), query.dtype(), query.sizes());
  const Tensor gradient = read(call.get(size_t{0}).as<Tensor>(), query.dtype(), query.sizes());
  if (operands.size() == Attention::kMask) {
    operands.push_back(lowering.compute(typeOf(Exprs(query.rank(), indexConstant(1))),
                                        [&](const Exprs&) { return constant(wide, 0); }));
  }
  operands.push_back(gradient);
  operands.push_back(read(statistics, wide, rows));
  operands.push_back(lowering.reduce(
      typeOf(rows), {query.sizes().back()},
      [&](const Exprs& row, const Exprs& feature) {
        const Exprs element = withFeature(row, feature.front());
        return Reduction{Reducer::Sum,
                         {cast(wide, result.at(element)) * cast(wide, gradient.at(element))}};
      },
      FewTerms::Unroll));

  const Expr& queries = query.sizes()[Attention::kPositions];
  const Expr& keys = key.sizes()[Attention::kPositions];
  const Expr group =
      query.sizes()[Attention::kHeads] == key.sizes()[Attention::kHeads]
          ? indexConstant(1)
          : floorDiv(query.sizes()[Attention::kHeads], key.sizes()[Attention::kHeads]);
  Exprs sizes = key.sizes();
  sizes[Attention::kPositions] = group * queries + keys * 2;
  const Tensor all = attend(lowering, arguments, AttentionResult::Gradients, sizes, operands);
  const auto part = [&](const Tensor& like, const Expr& heads, const Expr& start) {
    constexpr std::array<int64_t, 4> kOrder = {Attention::kFeatures, Attention::kHeads,
                                               Attention::kPositions, 0};
    const TensorType type{like.dtype(), like.device(), like.sizes(),
                          denseStrides(like.sizes(), kOrder)};
    return lowering.compute(type, [&](Exprs at) {
      at[Attention::kPositions] =
          start + floorMod(at[Attention::kHeads], heads) * queries + at[Attention::kPositions];
      at[Attention::kHeads] = floorDiv(at[Attention::kHeads], heads);
      return all.at(at);
    });
  };
  const Expr one = indexConstant(1);
  return Value::List{part(query, group, indexConstant(0)), part(key, one, group * queries),
                     part(key, one, group * queries + keys)};
}

}  // namespace fusewire
