// Batch normalisation, with running statistics or with those of the batch.

#include <algorithm>
#include <optional>
#include <utility>

#include "tensorexpr/errors.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/formulas.h"
#include "tensorexpr/operators/memory_format.h"
#include "tensorexpr/operators/normalisations.h"
#include "tensorexpr/operators/rows.h"

namespace fusewire {
namespace {

bool isTraining(Call& call) {
  return call.has("training") && call.flag("training");
}

std::optional<MemoryFormat> contiguousFormat(Assumptions& assume, const Tensor& input) {
  for (const MemoryFormat format :
       {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d}) {
    if (isContiguous(assume, input.layout(), format)) {
      return format;
    }
  }
  return std::nullopt;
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

/// The output, which has these `strides`, and the statistics that the native operators return.
Value::List normaliseBatch(Call& call, Exprs strides) {
  if (isTraining(call)) {
    std::vector<int64_t> dims = dimsBetween(0, call.tensor("input").rank());
    std::erase(dims, 1);
    return normaliseChannels(call, dims, std::move(strides));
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

}  // namespace

Operators batchNormOperators() {
  return {
      {"aten::batch_norm", batchNorm},
      {"aten::native_batch_norm", nativeBatchNorm},
      {"aten::_native_batch_norm_legit", nativeBatchNorm},
      {"aten::_native_batch_norm_legit_no_training", nativeBatchNorm},
  };
}

}  // namespace fusewire
