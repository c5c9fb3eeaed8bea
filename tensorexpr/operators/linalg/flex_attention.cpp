// The program spells out all products of queries and keys, and all that follows from them element
// by element. Those stages become the kernel's score function, after which nothing reads them.

#include "tensorexpr/operators/linalg/flex_attention.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/inlining.h"
#include "tensorexpr/operators/linalg/attention_call.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kQueries = Attention::kPositions;
constexpr int64_t kKeys = Attention::kFeatures;

/// What has fewer elements than a head has scores is worked out beforehand, unless it is an index.
Expr scoreFunction(const Lowering& lowering, const Tensor& products, const Expr& score) {
  const Assumptions& assume = lowering.assume();
  const int64_t inHead = assume.estimate(products.sizes()[kQueries] * products.sizes()[kKeys]);
  const Expr given = Attention::givenScore(products.dtype());
  const Expr product = products.at(indicesOf(variablesFor(products.sizes())));
  const auto isWorthInlining = [&](const Stage& stage, const Expr& formula) {
    const bool isLarge = assume.estimate(fusewire::product(stage.sizes)) >= inHead;
    return stage.buffer.name != product->buffer.name &&
           (isLarge || loadsOf(stage).empty() || isPlainLoad(formula));
  };
  return substitute(withMapsInlined(lowering, score, isWorthInlining), {{product, given}});
}

/// See `Attention::kSeenBlocks`. Heads that share a mask share this too.
OperandExpr findSeenBlocks(Lowering& lowering, const Tensor& mask) {
  const Exprs& all = mask.sizes();
  Exprs sizes = {all[0], all[1], ceilDiv(all[kQueries], Attention::kSeenQueries),
                 ceilDiv(all[kKeys], Attention::kSeenKeys)};
  Exprs distinct = sizes;
  for (const int64_t dim : {0, 1}) {
    distinct[dim] = mask.strides()[dim].is(0) ? indexConstant(1) : all[dim];
  }
  const TensorType type{DType::Int32, mask.device(), distinct,
                        stridesFor(lowering.assume(), distinct)};
  const Exprs block = {indexConstant(Attention::kSeenQueries), indexConstant(Attention::kSeenKeys)};
  const auto term = [&](Exprs indices, const Exprs& within) {
    for (const int64_t dim : {kQueries, kKeys}) {
      const int64_t along = dim - kQueries;
      indices[dim] = minOf(indices[dim] * block[along] + within[along], all[dim] - 1);
    }
    return Reduction{Reducer::Max, {cast(DType::Int32, mask.at(indices))}};
  };
  const Tensor seen = lowering.reduce(type, block, term, FewTerms::Loop);
  return OperandExpr::of(sizes, stridesFor(lowering.assume(), sizes), [&](Exprs indices) {
    for (const int64_t dim : {0, 1}) {
      indices[dim] = distinct[dim].is(1) ? indexConstant(0) : indices[dim];
    }
    return seen.at(indices);
  });
}

}  // namespace

Value flexAttention(Call& call) {
  Lowering& lowering = call.lowering();
  const std::vector<Tensor> operands = attentionOperands(call, /*allowsGroups=*/true);
  const Tensor products = call.tensor("products");
  const Tensor scores = call.tensor("scores");
  const Tensor mask = call.tensor("mask");
  const Tensor& query = operands.front();
  Exprs sizes = query.sizes();
  sizes[kKeys] = operands[Attention::kKey].sizes()[Attention::kPositions];
  for (const Tensor& each : {products, scores, mask}) {
    refuseUnless(each.device() == query.device() && sizesMatch(call.assume(), each.sizes(), sizes),
                 "the scores do not suit the operands");
  }
  refuseUnless(mask.dtype() == DType::Bool && products.dtype() == arithmeticType(query.dtype()),
               "the kernel does not take its operands");

  const Exprs indices = indicesOf(variablesFor(sizes));
  const Expr hidden = constant(products.dtype(), -kInfinity);
  const Expr score = select(mask.at(indices), cast(products.dtype(), scores.at(indices)), hidden);
  const OperandExpr function{sizes, stridesFor(call.assume(), sizes),
                             scoreFunction(lowering, products, score)};
  const Attention attention{.operands = {function, findSeenBlocks(lowering, mask)},
                            .scale = constant(DType::Float64, 1),
                            .hasScoreFunction = true};
  Exprs resultSizes = query.sizes();
  resultSizes.back() = operands.back().sizes().back();
  return lowering.attend(
      {query.dtype(), query.device(), resultSizes, stridesFor(call.assume(), resultSizes)},
      attention, operands);
}

}  // namespace fusewire
