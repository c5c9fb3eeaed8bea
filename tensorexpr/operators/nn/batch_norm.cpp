// Batch normalisation, with running statistics or with those of the batch.

#include "tensorexpr/operators/nn/batch_norm.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/overwrite.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/nn/normalisations.h"
#include "tensorexpr/operators/nn/standardisation.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool isTraining(Call& call) {
  return call.has("training") && call.flag("training");
}

/// The strides that ATen's own kernel gives the result.
Exprs nativeStrides(Assumptions& assume, const Tensor& input) {
  if (!input.device().isCpu()) {
    return stridesLike(assume, input.layout());
  }
  const std::optional<MemoryFormat> format = contiguousFormat(assume, input);
  return stridesFor(assume, input.sizes(),
                    format ? *format : suggestedFormat(assume, input.layout()));
}

/// The strides that `batch_norm` gives it, which on a GPU may be cuDNN's.
Exprs dispatchedStrides(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor input = call.tensor("input");
  const Expr cudnnEnabled = call.scalar("cudnn_enabled");
  Exprs native = nativeStrides(assume, input);
  const bool suitsCudnn = !input.device().isCpu() && input.rank() >= 3 && call.has("weight") &&
                          call.has("bias") && input.dtype() != DType::BFloat16 &&
                          call.tensor("weight").dtype() == arithmeticType(input.dtype());
  if (!suitsCudnn) {
    return native;
  }
  Exprs cudnn = stridesFor(assume, input.sizes(), suggestedFormat(assume, input.layout()));
  const int64_t largestBatch = isTraining(call) ? 880801 : 65535;  // The limits that ATen applies.
  const Expr fits =
      le(input.sizes()[0], largestBatch) & lt(input.numel(), std::numeric_limits<int32_t>::max());
  return cudnn == native || assume.holds(cudnnEnabled & fits) ? cudnn : native;
}

/// Normalisation with running statistics, whose arguments all spellings of the operator name alike.
class BatchNorm {
 public:
  explicit BatchNorm(Call& call);

  Tensor normalise(Exprs strides) const;

  /// The mean and inverse deviation that the native operators return as well.
  std::pair<Tensor, Tensor> savedStatistics() const;

 private:
  using ChannelFormula = std::function<Expr(const Expr& channel)>;

  Assumptions& assume() const { return lowering_->assume(); }
  DType mathType() const { return arithmeticType(input_.dtype()); }
  void checkParameter(const Tensor& parameter) const;
  bool usesScaleAndShift() const;

  Expr read(const std::optional<Tensor>& parameter, const Expr& channel, int otherwise = 0) const;
  Tensor perChannel(const ChannelFormula& formula) const;
  Tensor inverseDeviation(DType stepType) const;
  Formula scaleAndShift() const;
  Formula centreAndScale() const;

  Lowering* lowering_;
  Tensor input_;
  Tensor mean_;
  Tensor variance_;
  std::optional<Tensor> weight_;
  std::optional<Tensor> bias_;
  Expr eps_;
};

std::optional<Tensor> optionalTensor(Call& call, std::string_view name) {
  return call.has(name) ? std::optional(call.tensor(name)) : std::nullopt;
}

BatchNorm::BatchNorm(Call& call)
    : lowering_(&call.lowering()),
      input_(call.tensor("input")),
      mean_(call.tensor("running_mean")),
      variance_(call.tensor("running_var")),
      weight_(optionalTensor(call, "weight")),
      bias_(optionalTensor(call, "bias")),
      eps_(call.scalar("eps")) {
  call.ignore("momentum");
  refuseUnless(isFloat(input_.dtype()) && input_.rank() >= 2, "the input is not a float batch");
  refuseUnless(!hasNoElements(assume(), input_.sizes()), "the input is empty");
  refuseUnless(assume().holds(ge(eps_, 0)), "eps is negative");
  refuseUnless(mean_.dtype() == input_.dtype() || mean_.dtype() == mathType(),
               "the statistics do not suit the input's dtype");
  for (const Tensor& parameter :
       {mean_, variance_, weight_.value_or(mean_), bias_.value_or(mean_)}) {
    checkParameter(parameter);
  }
}

void BatchNorm::checkParameter(const Tensor& parameter) const {
  refuseUnless(parameter.dtype() == mean_.dtype() && parameter.device() == input_.device(),
               "the parameters differ in dtype or device");
  refuseUnless(parameter.rank() == 1 && assume().match(parameter.sizes()[0], input_.sizes()[1]),
               "a parameter does not have one element for each channel");
}

/// Eager's CPU kernel for contiguous tensors folds the mean into the bias, and no other does.
bool BatchNorm::usesScaleAndShift() const {
  const auto isDense = [&](const std::optional<Tensor>& parameter) {
    return !parameter || isContiguous(assume(), parameter->layout());
  };
  return input_.device().isCpu() && contiguousFormat(assume(), input_) && isDense(mean_) &&
         isDense(variance_) && isDense(weight_) && isDense(bias_);
}

Expr BatchNorm::read(const std::optional<Tensor>& parameter, const Expr& channel,
                     int otherwise) const {
  return parameter ? cast(mathType(), parameter->at({channel})) : constant(mathType(), otherwise);
}

Tensor BatchNorm::perChannel(const ChannelFormula& formula) const {
  return lowering_->compute({mathType(), input_.device(), {input_.sizes()[1]}, {indexConstant(1)}},
                            [&](const Exprs& indices) { return formula(indices[0]); });
}

Tensor BatchNorm::inverseDeviation(DType stepType) const {
  const Expr eps = roundedTo(stepType, cast(mathType(), eps_));
  return perChannel([&](const Expr& channel) {
    const Expr variance = roundedTo(stepType, read(variance_, channel) + eps);
    return roundedTo(stepType, 1 / roundedTo(stepType, apply(Op::Sqrt, {variance})));
  });
}

Formula BatchNorm::scaleAndShift() const {
  const Tensor inverse = inverseDeviation(mathType());
  const Tensor scale = perChannel(
      [&](const Expr& channel) { return times(inverse.at({channel}), read(weight_, channel, 1)); });
  const Tensor shift = perChannel([&](const Expr& channel) {
    return multiplyAdd(-read(mean_, channel), scale.at({channel}), read(bias_, channel));
  });
  return [this, scale, shift](const Exprs& indices) {
    const Expr x = cast(mathType(), input_.at(indices));
    return multiplyAdd(x, scale.at({indices[1]}), shift.at({indices[1]}));
  };
}

Formula BatchNorm::centreAndScale() const {
  const DType stepType = input_.device().isCpu() ? mean_.dtype() : mathType();
  return [this, stepType, inverse = inverseDeviation(stepType)](const Exprs& indices) {
    const Expr& channel = indices[1];
    const Expr x = cast(mathType(), input_.at(indices));
    const Expr centred = roundedTo(stepType, x - read(mean_, channel));
    const Expr normal = roundedTo(stepType, centred * inverse.at({channel}));
    return roundedTo(stepType, times(normal, read(weight_, channel, 1))) + read(bias_, channel);
  };
}

Tensor BatchNorm::normalise(Exprs strides) const {
  return lowering_->compute({input_.dtype(), input_.device(), input_.sizes(), std::move(strides)},
                            usesScaleAndShift() ? scaleAndShift() : centreAndScale());
}

std::pair<Tensor, Tensor> BatchNorm::savedStatistics() const {
  if (input_.device().isCpu()) {
    const TensorType empty{mean_.dtype(), input_.device(), {indexConstant(0)}, {indexConstant(1)}};
    return {lowering_->compute(empty, {}), lowering_->compute(empty, {})};
  }
  return {perChannel([&](const Expr& channel) { return read(mean_, channel); }),
          inverseDeviation(mathType())};
}

/// A running statistic, moved towards that of the batch by `momentum`.
Tensor movedTowards(Call& call, const Tensor& running, const Formula& ofBatch) {
  const DType mathType = arithmeticType(running.dtype());
  const Expr momentum = call.scalar("momentum");
  const TensorType type = typeLike(call.assume(), running, running.dtype());
  return call.lowering().compute(type, [&](const Exprs& channel) {
    const Expr kept = cast(mathType, 1 - momentum) * elementsOf(running)(channel);
    return multiplyAdd(cast(mathType, momentum), ofBatch(channel), kept);
  });
}

/// As `normaliseBatch` in training, followed by the new running mean and variance.
Value::List trainOnBatch(Call& call, const Tensor& input, Exprs strides) {
  Lowering& lowering = call.lowering();
  refuseUnless(input.rank() >= 2 && !hasNoElements(call.assume(), input.sizes()),
               "the input is not a batch with elements");
  const Exprs channels = {input.sizes()[1]};
  const Affine affine(call, input, channels, Affine::Mixing::Everywhere);
  const Tensor mean = parameterOf(call, "running_mean", input, channels).value();
  const Tensor variance = parameterOf(call, "running_var", input, channels).value();
  refuseUnless(mean.dtype() == affine.dtype() && variance.dtype() == affine.dtype(),
               "the parameters differ in dtype");
  const Expr eps = call.scalar("eps");
  refuseUnless(call.assume().holds(gt(eps, 0)), "eps is not positive");

  const Rows rows(lowering, input, dimsOfChannel(input), /*keepsDims=*/false);
  refuseUnless(call.assume().holds(gt(rows.length(), 1)), "a channel has only one element");
  const Formula value = elementsOf(input);
  const Statistics statistics = statisticsOf(rows, input.dtype(), value, eps);
  const Tensor newMean = movedTowards(call, mean, elementsOf(statistics.mean));
  const Tensor newVariance = movedTowards(call, variance, [&](const Exprs& channel) {
    const Expr squares = statistics.squaredDeviations.at(channel);
    return squares / cast(squares.dtype(), rows.length() - 1);
  });
  const TensorType type{input.dtype(), input.device(), input.sizes(), std::move(strides)};
  const Tensor output = lowering.compute(type, [&](const Exprs& element) {
    return affine.apply(statistics.standardise(value(element), {element[1]}), {element[1]});
  });
  const DType savedType = input.device().isCpu() ? affine.dtype() : arithmeticType(input.dtype());
  Value::List results = statistics.after(lowering, output, savedType);
  results.insert(results.end(), {newMean, newVariance});
  return results;
}

/// Writes to a running statistic as eager's kernels do, unseen by its version counter. A backward
/// pass that is still to come may have saved it.
void updateSilently(Lowering& lowering, const Tensor& running, const Tensor& value) {
  std::optional<PendingWrite>& written = running.storage().written;
  const bool bumpsVersion = written && written->bumpsVersion;
  overwrite(lowering, running, value);
  if (written) {
    written->bumpsVersion = bumpsVersion;
  }
}

/// As `trainOnBatch`, but it writes the last two results to the running statistics.
Value::List trainInPlace(Call& call, Exprs strides) {
  const Tensor mean = call.tensor("running_mean");
  const Tensor variance = call.tensor("running_var");
  refuseUnless(!mean.device().isCpu() || !isReducedFloat(mean.dtype()),
               "eager rounds the batch's statistics to half precision");
  for (const Tensor& running : {mean, variance}) {
    const auto shares = [&](const Argument& argument) {
      return argument.value.is<Tensor>() && argument.value.as<Tensor>().sharesStorage(running);
    };
    refuseUnless(std::ranges::count_if(call.arguments(), shares) == 1,
                 "an operand overlaps a running statistic");
    refuseUnless(running.device().isCpu() || isContiguous(call.assume(), running.layout()),
                 "cuDNN would update only a copy of a strided running statistic");
  }
  Value::List results = trainOnBatch(call, call.tensor("input"), std::move(strides));
  Storage before = mean.storage();
  updateSilently(call.lowering(), mean, results.end()[-2].as<Tensor>());
  try {
    updateSilently(call.lowering(), variance, results.back().as<Tensor>());
  } catch (const Refusal&) {
    mean.storage() = std::move(before);
    throw;
  }
  results.resize(results.size() - 2);
  return results;
}

/// The output, which has these `strides`, and the statistics that the native operators return.
Value::List normaliseBatch(Call& call, Exprs strides) {
  if (isTraining(call) && call.has("running_mean") && call.has("running_var")) {
    return trainInPlace(call, std::move(strides));
  }
  if (isTraining(call)) {
    return normaliseChannels(call, dimsOfChannel(call.tensor("input")), std::move(strides));
  }
  const BatchNorm norm(call);
  const auto [mean, inverseDeviation] = norm.savedStatistics();
  return {norm.normalise(std::move(strides)), mean, inverseDeviation};
}

Value batchNorm(Call& call) {
  return normaliseBatch(call, dispatchedStrides(call)).front();
}

Value nativeBatchNorm(Call& call) {
  return normaliseBatch(call, nativeStrides(call.assume(), call.tensor("input")));
}

/// It returns the running statistics, which the other spellings write to.
Value functionalBatchNorm(Call& call) {
  const Tensor input = call.tensor("input");
  Exprs strides = nativeStrides(call.assume(), input);
  refuseUnless(call.has("running_mean") && call.has("running_var"), "a statistic is missing");
  if (isTraining(call)) {
    return trainOnBatch(call, input, std::move(strides));
  }
  Value::List results = normaliseBatch(call, std::move(strides));
  for (const char* name : {"running_mean", "running_var"}) {
    results.emplace_back(copyOf(call.lowering(), call.tensor(name), MemoryFormat::Preserve));
  }
  return results;
}

}  // namespace

std::optional<MemoryFormat> contiguousFormat(Assumptions& assume, const Tensor& input) {
  for (const MemoryFormat format :
       {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d}) {
    if (isContiguous(assume, input.layout(), format)) {
      return format;
    }
  }
  return std::nullopt;
}

std::vector<int64_t> dimsOfChannel(const Tensor& batch) {
  std::vector<int64_t> dims = dimsBetween(0, batch.rank());
  std::erase(dims, 1);
  return dims;
}

Operators batchNormOperators() {
  return {
      {"aten::batch_norm", batchNorm},
      {"aten::native_batch_norm", nativeBatchNorm},
      {"aten::_native_batch_norm_legit", nativeBatchNorm},
      {"aten::_native_batch_norm_legit_no_training", nativeBatchNorm},
      {"aten::_native_batch_norm_legit_functional", functionalBatchNorm},
  };
}

}  // namespace fusewire
