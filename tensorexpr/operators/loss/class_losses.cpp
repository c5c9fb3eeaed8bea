// Losses of scores for several classes: `nll_loss` and `cross_entropy`.

#include <optional>

#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/loss/loss_reduction.h"
#include "tensorexpr/operators/nn/standardisation.h"
#include "tensorexpr/operators/reduction/softmax.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The arguments that all these operators have. A sample is all that differs only in its class.
struct Arguments {
  explicit Arguments(Call& call)
      : lowering(&call.lowering()),
        scores(call.tensor("self")),
        target(call.tensor("target")),
        reduction(lossReductionOf(call)),
        ignoredClass(cast(DType::Int64, call.scalar("ignore_index"))),
        classDim(scores.rank() > 1 ? 1 : 0) {
    refuseUnless(scores.rank() > 0 && isFloat(scores.dtype()), "the scores are not rows of floats");
    refuseUnless(target.device() == scores.device(), "the target is on another device");
    refuseUnless(!hasNoElements(call.assume(), {classCount()}), "there are no classes");
    weight = parameterOf(call, "weight", scores, {classCount()});
  }

  Expr classCount() const { return scores.sizes()[classDim]; }

  Exprs sampleSizes() const {
    Exprs sizes = scores.sizes();
    sizes.erase(sizes.begin() + classDim);
    return sizes;
  }

  /// The sum over the classes of each sample.
  Tensor sumBySample(const Tensor& values) const {
    return sumOf(Rows(*lowering, values, {classDim}, /*keepsDims=*/false), values);
  }

  Tensor sumOfAll(const Tensor& values) const {
    return sumOf(Rows::whole(*lowering, values), values);
  }

  /// `values`, which have the sizes of the scores, times the weights of their classes.
  Tensor weighted(const Tensor& values) const {
    if (!weight) {
      return values;
    }
    Exprs sizes(scores.rank(), indexConstant(1));
    sizes[classDim] = classCount();
    return Composer(*lowering)("mul", values, viewWithSizes(lowering->assume(), *weight, sizes));
  }

  Lowering* lowering;
  Tensor scores;
  Tensor target;
  std::optional<Tensor> weight;
  LossReduction reduction;
  Expr ignoredClass;
  int64_t classDim;
};

/// A target that names one class for each sample.
class Labels {
 public:
  /// Has a bad label raise eager's exception.
  explicit Labels(const Arguments& arguments) : arguments_(&arguments) {
    const Tensor& target = arguments.target;
    const DType dtype = arguments.scores.dtype();
    refuseUnless(sizesMatch(arguments.lowering->assume(), target.sizes(), arguments.sampleSizes()),
                 "there is not one label for each sample");
    refuseUnless(
        target.dtype() == DType::Int64 || (target.dtype() == DType::UInt8 && target.rank() <= 1),
        "the labels are not int64");
    refuseUnless(!arguments.weight || arguments.weight->dtype() == dtype,
                 "the weights have another dtype");
    arguments.lowering->check(target.device(), target.sizes(), [&](const Exprs& sample) {
      const Expr label = labelOf(sample);
      const Expr isClass = ge(label, 0) & lt(label, cast(DType::Int64, arguments.classCount()));
      return isClass | eq(label, arguments.ignoredClass);
    });
  }

  /// Safe to read at, whatever the label is.
  Expr classOf(const Exprs& sample) const {
    return clampedIndex(labelOf(sample), arguments_->classCount());
  }

  /// Widened for arithmetic.
  Expr weightOf(const Exprs& sample) const {
    const DType mathType = arithmeticType(arguments_->scores.dtype());
    return arguments_->weight ? cast(mathType, arguments_->weight->at({classOf(sample)}))
                              : constant(mathType, 1);
  }

  /// `value` for each sample, and 0 for those that are ignored.
  Tensor compute(DType dtype, const Formula& value) const {
    const Tensor& target = arguments_->target;
    const Exprs strides = stridesFor(arguments_->lowering->assume(), target.sizes());
    const auto unlessIgnored = [&](const Exprs& sample) {
      return select(eq(labelOf(sample), arguments_->ignoredClass), 0, value(sample));
    };
    return arguments_->lowering->compute({dtype, target.device(), target.sizes(), strides},
                                         unlessIgnored);
  }

  /// What a mean divides by.
  Tensor totalWeight() const {
    const auto weight = [&](const Exprs& sample) { return weightOf(sample); };
    return arguments_->sumOfAll(compute(arithmeticType(arguments_->scores.dtype()), weight));
  }

 private:
  Expr labelOf(const Exprs& sample) const {
    return cast(DType::Int64, arguments_->target.at(sample));
  }

  const Arguments* arguments_;
};

/// Applies the reduction to `losses`, of which there is one for each sample.
Tensor reduceSamples(const Arguments& arguments, const Labels& labels, const Tensor& losses) {
  if (arguments.reduction == LossReduction::None) {
    return losses;
  }
  const Rows all = Rows::whole(*arguments.lowering, losses);
  if (arguments.reduction == LossReduction::Sum) {
    return sumOf(all, losses);
  }
  const Tensor sum = sumOf(all, arithmeticType(losses.dtype()), elementsOf(losses));
  const Tensor totalWeight = labels.totalWeight();
  return all.compute(losses.dtype(),
                     [&](const Exprs& none) { return sum.at(none) / totalWeight.at(none); });
}

Tensor negativeLogLikelihood(const Arguments& arguments, const Labels& labels,
                             const Tensor& logProbabilities) {
  const bool isOneSample = arguments.target.rank() == 0;
  const bool isCpu = arguments.target.device().isCpu();
  refuseUnless(!isOneSample || isCpu || arguments.reduction != LossReduction::Mean,
               "CUDA has rules of its own for the mean of one sample");
  const Formula logProbability = elementsOf(logProbabilities);
  const Tensor losses = labels.compute(logProbabilities.dtype(), [&](const Exprs& sample) {
    Exprs element = sample;
    element.insert(element.begin() + arguments.classDim, labels.classOf(sample));
    const Expr likelihood = times(logProbability(element), labels.weightOf(sample));
    // The CPU treats one sample as a sum, which starts at +0.
    return isOneSample && isCpu ? 0 - likelihood : -likelihood;
  });
  return isOneSample && !isCpu ? losses : reduceSamples(arguments, labels, losses);
}

/// Mixes the loss for the labels with that for a target in which all classes are equally likely.
Tensor smoothedLoss(const Arguments& arguments, const Labels& labels,
                    const Tensor& logProbabilities, const Expr& smoothing) {
  refuseUnless(arguments.target.dtype() == DType::Int64, "the labels are not int64");
  const Tensor sums = arguments.sumBySample(arguments.weighted(logProbabilities));
  const Formula sum = elementsOf(sums);
  const Tensor losses =
      labels.compute(sums.dtype(), [&](const Exprs& sample) { return -sum(sample); });

  const Composer aten(*arguments.lowering);
  const Expr shareOfEach = smoothing / cast(DType::Float64, arguments.classCount());
  const Tensor ofLabels = negativeLogLikelihood(arguments, labels, logProbabilities);
  const Tensor ofAllClasses = reduceSamples(arguments, labels, losses);
  return aten("add", aten("mul", ofLabels, 1 - smoothing), aten("mul", ofAllClasses, shareOfEach));
}

/// For a target that has a probability for each class.
Tensor lossForProbabilities(const Arguments& arguments, const Tensor& logProbabilities,
                            const std::optional<Expr>& smoothing) {
  refuseUnless(isFloat(arguments.target.dtype()), "the probabilities are not floats");
  refuseUnless(arguments.lowering->assume().holds(lt(arguments.ignoredClass, 0)),
               "with probabilities, no class can be ignored");
  const Composer aten(*arguments.lowering);
  Tensor probabilities = arguments.target;
  if (smoothing) {
    const Expr shareOfEach = *smoothing / cast(DType::Float64, arguments.classCount());
    probabilities = aten("add", aten("mul", probabilities, 1 - *smoothing), shareOfEach);
  }
  const Tensor terms = arguments.weighted(aten("mul", logProbabilities, probabilities));
  if (arguments.reduction == LossReduction::None) {
    return aten("neg", arguments.sumBySample(terms));
  }
  // By sample first, which can share a kernel with the softmax.
  const Rows samples(*arguments.lowering, terms, {arguments.classDim}, /*keepsDims=*/false);
  const Tensor sums = sumOf(samples, arithmeticType(terms.dtype()), elementsOf(terms));
  const Rows all = Rows::whole(*arguments.lowering, sums);
  const Tensor loss = aten("neg", sumOf(all, terms.dtype(), elementsOf(sums)));
  return arguments.reduction == LossReduction::Sum ? loss : aten("div", loss, all.length());
}

Value crossEntropy(Call& call) {
  const Arguments arguments(call);
  std::optional<Expr> smoothing;
  if (const Expr given = call.scalar("label_smoothing"); call.assume().holds(gt(given, 0))) {
    refuseUnless(call.assume().holds(le(given, 1)), "the smoothing is above 1");
    smoothing = given;
  }
  const Tensor& scores = arguments.scores;
  const auto logProbabilities = [&] {
    return logSoftmax(call.lowering(), scores, arguments.classDim, scores.dtype());
  };
  if (sizesMatch(call.assume(), arguments.target.sizes(), scores.sizes())) {
    return lossForProbabilities(arguments, logProbabilities(), smoothing);
  }
  const Labels labels(arguments);
  return smoothing ? smoothedLoss(arguments, labels, logProbabilities(), *smoothing)
                   : negativeLogLikelihood(arguments, labels, logProbabilities());
}

void requireRank(const Tensor& scores, int64_t lowest, int64_t highest) {
  refuseUnless(scores.rank() >= lowest && scores.rank() <= highest, "the scores have another rank");
}

/// The form of `nll_loss` that takes scores of these ranks.
Lower nllLoss(int64_t lowestRank, int64_t highestRank) {
  return widenedByAnyAutocast([=](Call& call) {
    const Arguments arguments(call);
    requireRank(arguments.scores, lowestRank, highestRank);
    return negativeLogLikelihood(arguments, Labels(arguments), arguments.scores);
  });
}

/// Likewise for `nll_loss_forward`, which also returns what a mean divides by.
Lower nllLossAndTotalWeight(int64_t lowestRank, int64_t highestRank) {
  return widenedByAnyAutocast([=](Call& call) {
    const Arguments arguments(call);
    const Tensor& scores = arguments.scores;
    requireRank(scores, lowestRank, highestRank);
    const Labels labels(arguments);
    const bool isCounted = arguments.reduction != LossReduction::None || scores.rank() == 1;
    const Formula total = isCounted ? elementsOf(labels.totalWeight())
                                    : [](const Exprs& /*none*/) { return floatNumber(0); };
    return Value::List{negativeLogLikelihood(arguments, labels, scores),
                       call.lowering().compute({scores.dtype(), scores.device()}, total)};
  });
}

/// The gradient of each sample's loss, before it is weighted.
Formula gradientBySample(Call& call, const Arguments& arguments) {
  const Tensor& scores = arguments.scores;
  const Tensor gradient = sourceArgument(call, "grad_output", scores);
  const Tensor totalWeight = sourceArgument(call, "total_weight", scores);
  const bool isReduced = arguments.reduction != LossReduction::None;
  const Exprs sizes = isReduced ? Exprs() : arguments.sampleSizes();
  refuseUnless(sizesMatch(call.assume(), gradient.sizes(), sizes) && totalWeight.rank() == 0,
               "the gradient or the total weight has the wrong sizes");
  if (!isReduced) {
    return elementsOf(gradient);
  }
  const Tensor share =
      call.lowering().compute({scores.dtype(), scores.device()}, [&](const Exprs&) {
        const Expr whole = elementsOf(gradient)({});
        return arguments.reduction == LossReduction::Mean ? whole / elementsOf(totalWeight)({})
                                                          : whole;
      });
  return [share](const Exprs& /*sample*/) { return elementsOf(share)({}); };
}

/// Each class is compared with the label. Unlike a scatter, that fuses with a softmax's gradient.
Lower nllLossGradient(int64_t lowestRank, int64_t highestRank) {
  return [=](Call& call) {
    const Arguments arguments(call);
    const Tensor& scores = arguments.scores;
    requireRank(scores, lowestRank, highestRank);
    refuseUnless(call.assume().holds(le(arguments.classCount(), INT32_MAX)), "too many classes");
    const Labels labels(arguments);
    const Formula gradient = gradientBySample(call, arguments);
    const Tensor atLabel = labels.compute(scores.dtype(), [&](const Exprs& sample) {
      return times(-gradient(sample), labels.weightOf(sample));
    });
    const TensorType type = contiguousLike(call.assume(), scores, scores.dtype());
    return call.lowering().compute(type, [&](Exprs sample) {
      const Expr ownClass = cast(DType::Int32, sample[arguments.classDim]);
      sample.erase(sample.begin() + arguments.classDim);
      const Expr isLabel = eq(ownClass, cast(DType::Int32, arguments.target.at(sample)));
      return select(isLabel, elementsOf(atLabel)(sample), 0);
    });
  };
}

}  // namespace

Operators classLossOperators() {
  return {
      {"aten::cross_entropy_loss", widenedByAnyAutocast(crossEntropy)},
      {"aten::nll_loss", nllLoss(1, 2)},
      {"aten::nll_loss2d", nllLoss(4, 4)},
      {"aten::nll_loss_nd", nllLoss(1, INT64_MAX)},
      {"aten::nll_loss_forward", nllLossAndTotalWeight(1, 2)},
      {"aten::nll_loss2d_forward", nllLossAndTotalWeight(4, 4)},
      {"aten::nll_loss_backward", nllLossGradient(1, 2)},
      {"aten::nll_loss2d_backward", nllLossGradient(4, 4)},
  };
}

}  // namespace fusewire
