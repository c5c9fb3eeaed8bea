// Reductions, softmax, scans and sorts.

#include <algorithm>

#include "fuser/program/autodiff/rules/rules.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The dimensions that a call reduces, by its arguments `dim` and `keepdim`.
class Reduced {
 public:
  explicit Reduced(Pullback& op) : op_(&op), sizes_(op.self().sizes()) {
    const int64_t rank = std::ssize(sizes_);
    if (op.has("dim") && rank > 0) {
      dims_ = distinctDims(op, "dim", rank);
    }
    if (dims_.empty()) {
      dims_ = dimsBetween(0, rank);
    }
    std::ranges::sort(dims_);
  }

  size_t rank() const { return dims_.size(); }

  Expr length() const {
    Expr length = indexConstant(1);
    for (const int64_t dim : dims_) {
      length = length * sizes_[dim];
    }
    return length;
  }

  /// Gives `perRow`, which has the sizes of the result, the rank of the argument.
  Term aligned(Term perRow) const {
    if (op_->result().rank() < std::ssize(sizes_)) {
      for (const int64_t dim : dims_) {
        perRow = unsqueeze(perRow, dim);
      }
    }
    return perRow;
  }

  Term gradient() const { return aligned(op_->gradient()); }
  Term result() const { return aligned(op_->result()); }
  Term spread(const Term& aligned) const { return op_->expanded(aligned, sizes_); }
  /// `overload` takes a list of dimensions, which are kept.
  Term apply(std::string_view overload, const Term& tensor) const {
    return aten(overload, {tensor, dims_, true});
  }

 private:
  Pullback* op_;
  Exprs sizes_;
  std::vector<int64_t> dims_;
};

void sum(Pullback& op) {
  const Reduced rows(op);
  const bool casts = op.result().dtype() != op.self().dtype();
  op.give("self",
          rows.spread(casts ? castTo(op.self().dtype(), rows.gradient()) : rows.gradient()));
}

void mean(Pullback& op) {
  const Reduced rows(op);
  op.give("self", rows.spread(rows.gradient()) / rows.length());
}

/// Ties share the gradient.
void shareAmongExtremes(Pullback& op) {
  const Reduced rows(op);
  const Term isExtreme = compare("eq", op["self"], rows.result());
  op.give("self", rows.gradient() / rows.apply("sum.dim_IntList", isExtreme) * isExtreme);
}

/// The same, but NaNs count as equal.
void shareAmongAllExtremes(Pullback& op) {
  const Term bothAreNan =
      aten("logical_and", {aten("isnan", {op["self"]}), aten("isnan", {op.result()})});
  const Term isExtreme = aten("logical_or", {compare("eq", op["self"], op.result()), bothAreNan});
  const Term shares = where(isExtreme, op.gradient() / aten("sum", {isExtreme}), 0);
  op.give("self", op.self().device().isCpu() ? aten("contiguous", {shares}) : shares);
}

/// For an operator that returns values, and where along `dim` it found them.
void giveToPositions(Pullback& op) {
  const bool dropsDim = op.result().rank() < op.self().rank();
  const int64_t dim = op.dim("dim", op.self().rank());
  const auto aligned = [&](const Term& term) { return dropsDim ? unsqueeze(term, dim) : term; };
  op.give("self", aten("scatter.src", {op.zeros(op.self().sizes()), dim, aligned(op.result(1)),
                                       aligned(op.gradient())}));
}

/// `max` and `min`, whose overloads are three operators.
Differentiate extreme(void (*ofTwo)(Pullback&)) {
  return [ofTwo](Pullback& op) {
    if (op.has("other")) {
      ofTwo(op);
    } else if (op.has("dim")) {
      giveToPositions(op);
    } else {
      shareAmongAllExtremes(op);
    }
  };
}

void logSumExp(Pullback& op) {
  const Reduced rows(op);
  op.give("self", rows.gradient() * aten("exp", {op["self"] - rows.result()}));
}

/// `order` names the argument, which is 2 if it is missing.
void giveNorm(Pullback& op, std::string_view order) {
  const Reduced rows(op);
  const Expr p =
      op.has(order) ? cast(DType::Float64, op.scalar(order)) : constant(DType::Float64, 2);
  if (op.assume().holds(eq(p, 1))) {
    op.give("self", aten("sgn", {op["self"]}) * rows.gradient());
    return;
  }
  refuseUnless(op.assume().holds(eq(p, 2)), "it has no derivative rule for that order");
  const Term norm = rows.result();
  op.give("self", rows.gradient() * zeroedWhere(compare("eq", norm, 0), op["self"] / norm));
}

void vectorOrMatrixNorm(Pullback& op) {
  refuseUnless(!op.has("ord") || Reduced(op).rank() == 1, "it is the norm of a matrix");
  giveNorm(op, "ord");
}

/// `gradient` is that of the variance.
void giveVariance(Pullback& op, const Term& gradient) {
  const Reduced rows(op);
  Expr correction = constant(DType::Float64, 1);
  if (op.has("correction") || op.has("unbiased")) {
    correction = cast(DType::Float64, op.scalar(op.has("correction") ? "correction" : "unbiased"));
  }
  const Expr freedom = cast(DType::Float64, rows.length()) - correction;
  refuseUnless(op.assume().holds(gt(freedom, 0)), "it has no degree of freedom");
  const Term centred = op["self"] - rows.apply("mean.dim", op["self"]);
  op.give("self", rows.aligned(gradient) * (2 / freedom) * centred);
}

void deviation(Pullback& op) {
  const Term y = op.result();
  giveVariance(op, zeroedWhere(compare("eq", y, 0), op.gradient() / (y * 2)));
}

Differentiate softmax(std::string_view gradientOperator) {
  return [gradientOperator](Pullback& op) {
    op.give("self", aten(gradientOperator, {op.gradient(), op.result(), op["dim"],
                                            scalarTypeOf(op.result().dtype())}));
  };
}

Term sumAlong(Pullback& op, const Term& tensor) {
  return aten("sum.dim_IntList", {tensor, TermList(1, op["dim"]), true});
}

void softmaxGradient(Pullback& op) {
  const Term g = op.gradient();
  const Term y = op["output"];
  const Term outer = op["grad_output"];
  refuseUnless(op.result().dtype() == op.tensor("output").dtype(), "it also casts");
  op.give("grad_output", aten("_softmax_backward_data", {g, y, op["dim"], op["input_dtype"]}));
  op.give("output", g * (outer - sumAlong(op, outer * y)) - outer * sumAlong(op, g * y));
}

void logSoftmaxGradient(Pullback& op) {
  const Term weighted = op.gradient() * aten("exp", {op["output"]});
  op.give("grad_output", op.gradient() - sumAlong(op, weighted));
  op.give("output", -sumAlong(op, op["grad_output"]) * weighted);
}

void cumulativeSum(Pullback& op) {
  const TermList dims(1, op["dim"]);
  const Term reversed = aten("flip", {castTo(op.self().dtype(), op.gradient()), dims});
  op.give("self", aten("flip", {aten("cumsum", {reversed, op["dim"]}), dims}));
}

void cumulativeProduct(Pullback& op) {
  const Term input = castTo(op.result().dtype(), op["self"]);
  op.give("self", aten("cumprod_backward", {op.gradient(), input, op["dim"], op.result()}));
}

/// For each element of `lines`, which have `sizes`, the product of the others along `dim`. It
/// divides by nothing, so derivatives of any order hold at zeros too.
Term productsOfOthers(const Term& lines, const Exprs& sizes, int64_t dim) {
  constexpr int64_t kLongestWrittenOut = 4;
  const TermList dims(1, dim);
  if (const auto length = sizes[dim].integer(); length > 1 && length <= kLongestWrittenOut) {
    const auto rolled = [&](int64_t by) { return aten("roll", {lines, TermList(1, by), dims}); };
    Term products = rolled(1);
    for (int64_t by = 2; by < length; ++by) {
      products = products * rolled(by);
    }
    return products;
  }
  const TermList shift = joined(TermList(2 * (sizes.size() - 1 - dim), 0), {1, -1});
  const auto ofEarlier = [&](const Term& x) {
    return aten("cumprod", {aten("constant_pad_nd", {x, shift, 1}), dim});
  };
  return ofEarlier(lines) * aten("flip", {ofEarlier(aten("flip", {lines, dims})), dims});
}

void productOfAll(Pullback& op) {
  const Tensor self = op.self();
  refuseUnless(op.result().dtype() == self.dtype() && !isReducedFloat(self.dtype()) &&
                   op.assume().holds(gt(self.numel(), 0)),
               "it has no derivative rule for that dtype, or for no elements");
  // Eager divides the product by each factor, which gives NaN for one that is not finite.
  refuseUnless(self.device().isCpu(), "a GPU cannot speculate on its factors being finite");
  op.lowering().speculate(self.sizes(),
                          [&](const Exprs& at) { return lt(absolute(self.at(at)), kInfinity); });
  if (op.has("dim") && self.rank() > 0) {
    const Term others = productsOfOthers(self, self.sizes(), op.dim("dim", self.rank()));
    op.give(self, aten("contiguous", {Reduced(op).gradient() * others}));
    return;
  }
  const Exprs flat = {self.numel()};
  const Term others = productsOfOthers(op.reshaped(self, flat), flat, 0);
  op.give(self, op.gradient() * op.reshaped(others, self.sizes()));
}

}  // namespace

Rules reductionRules() {
  return {
      {"sum", sum},
      {"mean", mean},
      {"prod", productOfAll},
      {"amax", shareAmongExtremes},
      {"amin", shareAmongExtremes},
      {"max", extreme(differentiateMaximum)},
      {"min", extreme(differentiateMinimum)},
      {"sort", giveToPositions},
      {"topk", giveToPositions},
      {"logsumexp", logSumExp},
      {"norm", [](Pullback& op) { giveNorm(op, "p"); }},
      {"linalg_vector_norm", [](Pullback& op) { giveNorm(op, "ord"); }},
      {"linalg_norm", vectorOrMatrixNorm},
      {"var", [](Pullback& op) { giveVariance(op, op.gradient()); }},
      {"std", deviation},
      {"softmax", softmax("_softmax_backward_data")},
      {"_softmax", softmax("_softmax_backward_data")},
      {"_safe_softmax", softmax("_softmax_backward_data")},
      {"log_softmax", softmax("_log_softmax_backward_data")},
      {"_log_softmax", softmax("_log_softmax_backward_data")},
      {"_softmax_backward_data", softmaxGradient},
      {"_log_softmax_backward_data", logSoftmaxGradient},
      {"cumsum", cumulativeSum},
      {"cumprod", cumulativeProduct},
  };
}

}  // namespace fusewire
