// Normalisations. The backward pass has the input anyway, and computes the statistics again, so a
// forward pass pays nothing for them.

#include <limits>
#include <span>

#include "fuser/program/autodiff/rules/rules.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Dims = std::vector<int64_t>;

/// `(x - centre) * scale`, and its derivative.
struct Standardisation {
  Term result;
  /// From the gradient of `result` to that of `x`.
  std::function<Term(const Term&)> pullBack;
};

Standardisation standardise(const Term& x, const Dims& dims, const Term& eps, bool centres) {
  const auto mean = [dims](const Term& term) { return aten("mean.dim", {term, dims, true}); };
  const Term centred = centres ? x - mean(x) : x;
  const Term scale = aten("rsqrt", {mean(centred * centred) + eps});
  const Term result = centred * scale;
  return {result, [=](const Term& gradient) {
            const Term across = gradient - result * mean(gradient * result);
            return (centres ? across - mean(gradient) : across) * scale;
          }};
}

/// Works in the dtype that eager's kernels do, which round only at the end.
class Normalisation {
 public:
  /// The weight and the bias line up with the input once they have `parameterSizes`.
  Normalisation(Pullback& op, Exprs parameterSizes)
      : op_(&op), parameterSizes_(std::move(parameterSizes)) {}

  Term input() const { return widened(op_->self(), op_->self().dtype()); }

  Term parameter(const char* name) const {
    return op_->reshaped(widened((*op_)[name], op_->tensor(name).dtype()), parameterSizes_);
  }

  void give(const Standardisation& standardised) const {
    const Term g = widened(op_->gradient(), op_->result().dtype());
    const Term weighted = op_->has("weight") ? g * parameter("weight") : g;
    op_->give("input", castTo(op_->self().dtype(), standardised.pullBack(weighted)));
    giveToParameter("weight", g * standardised.result);
    giveToParameter("bias", g);
  }

 private:
  static Term widened(const Term& term, DType dtype) {
    return isReducedFloat(dtype) ? castTo(DType::Float32, term) : term;
  }

  void giveToParameter(const char* name, const Term& terms) const {
    if (op_->has(name)) {
      const Tensor tensor = op_->tensor(name);
      const Term sums = op_->summed(terms, op_->self().sizes(), parameterSizes_);
      op_->give(tensor, castTo(tensor.dtype(), op_->reshaped(sums, tensor.sizes())));
    }
  }

  Pullback* op_;
  Exprs parameterSizes_;
};

/// Eager's gradient is contiguous, whatever that of the result is.
Standardisation withContiguousGradient(const Standardisation& plain) {
  return {plain.result,
          [plain](const Term& gradient) { return aten("contiguous", {plain.pullBack(gradient)}); }};
}

void normaliseRows(Pullback& op, const Term& eps, bool centres) {
  const Exprs sizes = op.self().sizes();
  const size_t count = op.get("normalized_shape").as<Value::List>().size();
  const auto row = std::span(sizes).last(count);
  const Normalisation norm(op, {row.begin(), row.end()});
  const Dims dims = dimsBetween(std::ssize(sizes) - std::ssize(row), std::ssize(sizes));
  norm.give(withContiguousGradient(standardise(norm.input(), dims, eps, centres)));
}

void layerNorm(Pullback& op) {
  normaliseRows(op, op["eps"], /*centres=*/true);
}

void rmsNorm(Pullback& op) {
  const double usual = op.self().dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon();
  normaliseRows(op, op.has("eps") ? op["eps"] : usual, /*centres=*/false);
}

Normalisation ofChannels(Pullback& op) {
  refuseUnless(op.assume().holds(gt(op.self().numel(), 0)), "its input is empty");
  return {op, sizesOfChannels(op.self().sizes())};
}

void groupNorm(Pullback& op) {
  const Tensor input = op.self();
  refuseUnless(isContiguous(op.assume(), input.layout()), "its input is not contiguous");
  const Normalisation norm = ofChannels(op);
  const Term groups = TermList{op.extent(input.sizes().front()), op["num_groups"], -1};
  const Term whole = op.shape(input.sizes());
  const auto reshaped = [](const Term& term, const Term& sizes) {
    return aten("reshape", {term, sizes});
  };
  const Standardisation grouped =
      standardise(reshaped(norm.input(), groups), {2}, op["eps"], /*centres=*/true);
  norm.give(withContiguousGradient({reshaped(grouped.result, whole), [&](const Term& gradient) {
                                      return reshaped(grouped.pullBack(reshaped(gradient, groups)),
                                                      whole);
                                    }}));
}

void instanceNorm(Pullback& op) {
  refuseUnless(op.flag("use_input_stats"), "it has no derivative rule");
  const Normalisation norm = ofChannels(op);
  const Dims dims = dimsBetween(2, op.self().rank());
  norm.give(withContiguousGradient(standardise(norm.input(), dims, op["eps"], /*centres=*/true)));
}

void batchNorm(Pullback& op) {
  const Normalisation norm = ofChannels(op);
  if (op.flag("training")) {
    Dims dims = dimsBetween(1, op.self().rank());
    dims.front() = 0;
    norm.give(standardise(norm.input(), dims, op["eps"], /*centres=*/true));
    return;
  }
  const Term scale = aten("rsqrt", {norm.parameter("running_var") + op["eps"]});
  norm.give({(norm.input() - norm.parameter("running_mean")) * scale,
             [&](const Term& gradient) { return gradient * scale; }});
}

}  // namespace

Rules normalisationRules() {
  return {
      {"layer_norm", layerNorm},        {"rms_norm", rmsNorm},     {"group_norm", groupNorm},
      {"instance_norm", instanceNorm},  {"batch_norm", batchNorm}, {"native_batch_norm", batchNorm},
      {"native_layer_norm", layerNorm},
  };
}

}  // namespace fusewire
