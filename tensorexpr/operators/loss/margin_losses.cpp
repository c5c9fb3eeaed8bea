// Losses whose targets are 1 and -1, or that want one distance below another by a margin.

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/loss/loss_reduction.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Tensor floatArgument(Call& call, std::string_view name) {
  Tensor tensor = call.tensor(name);
  refuseUnless(isFloat(tensor.dtype()), "it takes only floats");
  return tensor;
}

/// `number - self`, with the number rounded to the tensor's dtype first.
Tensor subtractedFrom(const Composer& aten, const Expr& number, const Tensor& self) {
  return aten("sub_", aten.call("full_like", {{"self", self}, {"fill_value", number}}), self);
}

/// Changes `excess`, which the caller made.
Tensor hinge(const Composer& aten, const Tensor& excess) {
  return aten.call("clamp_min_", {{"self", excess}, {"min", indexConstant(0)}});
}

Tensor onlyWhere(const Composer& aten, const Tensor& condition, const Tensor& losses) {
  const Expr contiguous = indexConstant(static_cast<int64_t>(MemoryFormat::Contiguous));
  const Tensor zeros = aten.call("zeros_like", {{"self", losses}, {"memory_format", contiguous}});
  return aten.call("where", {{"condition", condition}, {"self", losses}, {"other", zeros}});
}

Tensor softMarginLosses(Call& call) {
  const Composer aten(call.lowering());
  const Tensor exponent =
      aten("mul_", aten("neg", floatArgument(call, "self")), call.tensor("target"));
  return aten("log1p_", aten("exp_", exponent));
}

Tensor rankingLosses(Call& call) {
  const Composer aten(call.lowering());
  const Tensor lead = aten("sub", call.tensor("input1"), call.tensor("input2"));
  const Tensor disorder = aten("mul", aten("neg", call.tensor("target")), lead);
  return hinge(aten, aten("add", disorder, call.scalar("margin")));
}

Tensor hingeEmbeddingLosses(Call& call) {
  const Composer aten(call.lowering());
  const Tensor distance = floatArgument(call, "self");
  const Tensor target = call.tensor("target");
  const Tensor tooNear = hinge(aten, subtractedFrom(aten, call.scalar("margin"), distance));
  return aten("add", onlyWhere(aten, aten("ne", target, indexConstant(1)), tooNear),
              onlyWhere(aten, aten("ne", target, indexConstant(-1)), distance));
}

Tensor cosineEmbeddingLosses(Call& call) {
  constexpr double kLeastSquaredLength = 1e-12;
  const Composer aten(call.lowering());
  const Tensor first = floatArgument(call, "input1");
  const Tensor second = floatArgument(call, "input2");
  const Tensor target = call.tensor("target");
  const int64_t dim = target.rank();
  refuseUnless(dim <= 1 && first.rank() == dim + 1 && second.rank() == dim + 1,
               "there is not one target for each pair of vectors");

  const auto dot = [&](const Tensor& a, const Tensor& b) {
    const Tensor products = aten("mul", a, b);
    return sumOf(Rows(call.lowering(), products, {dim}, /*keepsDims=*/false), products);
  };
  const auto squaredLength = [&](const Tensor& vectors) {
    return aten("add", dot(vectors, vectors), floatNumber(kLeastSquaredLength));
  };
  const Tensor lengths = aten("sqrt", aten("mul", squaredLength(first), squaredLength(second)));
  const Tensor cosine = aten("div", dot(first, second), lengths);
  const Tensor tooFar = subtractedFrom(aten, indexConstant(1), cosine);
  const Tensor tooNear = hinge(aten, aten("sub", cosine, call.scalar("margin")));
  return aten("add", onlyWhere(aten, aten("eq", target, indexConstant(1)), tooFar),
              onlyWhere(aten, aten("eq", target, indexConstant(-1)), tooNear));
}

Tensor tripletLosses(Call& call) {
  const Composer aten(call.lowering());
  const Tensor anchor = call.tensor("anchor");
  const Tensor positive = call.tensor("positive");
  const Tensor negative = call.tensor("negative");
  refuseUnless(anchor.rank() == positive.rank() && anchor.rank() == negative.rank(),
               "the operands differ in rank");
  refuseUnless(call.assume().holds(gt(call.scalar("margin"), 0)), "the margin is not positive");

  const auto distance = [&](const Tensor& a, const Tensor& b) {
    return aten.call("pairwise_distance",
                     {{"x1", a}, {"x2", b}, {"p", call.scalar("p")}, {"eps", call.scalar("eps")}});
  };
  const Tensor allowed = aten("add", distance(anchor, positive), call.scalar("margin"));
  Tensor toNegative = distance(anchor, negative);
  if (call.flag("swap")) {
    toNegative = aten("minimum", toNegative, distance(positive, negative));
  }
  return hinge(aten, aten("sub", allowed, toNegative));
}

}  // namespace

Operators marginLossOperators() {
  return {
      {"aten::soft_margin_loss", loss(softMarginLosses)},
      {"aten::margin_ranking_loss", loss(rankingLosses)},
      {"aten::hinge_embedding_loss", loss(hingeEmbeddingLosses)},
      {"aten::cosine_embedding_loss", loss(cosineEmbeddingLosses)},
      {"aten::triplet_margin_loss", loss(tripletLosses)},
  };
}

}  // namespace fusewire
