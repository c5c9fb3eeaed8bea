// The gradients of layer, group and batch normalisation.
//
// With z for the standardised input and g for its gradient, that of the input is
// (g - mean(g) - z * mean(g * z)) / deviation, where the means are over a row.

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/gradients/output_mask.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/nn/batch_norm.h"
#include "tensorexpr/operators/nn/standardisation.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Over each row, of a gradient and of its product with the standardised input.
struct Sums {
  Tensor plain;
  Tensor projected;
};

Sums sumsOver(const Rows& rows, DType mathType, const Formula& plain, const Formula& projected) {
  return {rows.reduce(mathType, Reducer::Sum, plain),
          rows.reduce(mathType, Reducer::Sum, projected)};
}

Sums dividedBy(const Rows& rows, const Sums& sums, const Expr& count) {
  const auto divided = [&](const Tensor& sum) {
    return rows.compute(
        sum.dtype(), [&](const Exprs& row) { return over(sum.at(row), cast(sum.dtype(), count)); });
  };
  return {divided(sums.plain), divided(sums.projected)};
}

/// What is left of `gradient` without the parts that would move its row's mean or variance.
Expr residual(const Expr& gradient, const Expr& standard, const Sums& means, const Exprs& row) {
  return multiplyAdd(-standard, means.projected.at(row), gradient - means.plain.at(row));
}

/// The arguments that all three have.
class Layer {
 public:
  explicit Layer(Call& call)
      : call_(&call),
        input_(call.tensor("input")),
        gradient_(sourceArgument(call, "grad_out", input_)),
        wants_(call),
        parameterType_(call.has("weight") ? call.tensor("weight").dtype() : input_.dtype()) {
    refuseUnless(isFloat(input_.dtype()), "it takes only floats");
    refuseUnless(!hasNoElements(call.assume(), input_.sizes()), "the input is empty");
    refuseUnless(sizesMatch(call.assume(), gradient_.sizes(), input_.sizes()),
                 "the gradient has the wrong sizes");
    refuseUnless(parameterType_ == input_.dtype() || parameterType_ == mathType(),
                 "the weight does not suit the input's dtype");
  }

  const Tensor& input() const { return input_; }
  const Tensor& gradient() const { return gradient_; }
  const OutputMask& wants() const { return wants_; }
  bool isCpu() const { return input_.device().isCpu(); }
  DType mathType() const { return arithmeticType(input_.dtype()); }
  DType parameterType() const { return parameterType_; }
  /// Of the statistics that layer and batch normalisation save.
  DType savedType() const { return isCpu() ? parameterType_ : mathType(); }

  void refuseMixedTypesOnGpu() const {
    refuseUnless(isCpu() || parameterType_ == input_.dtype(), "the weight has another dtype");
  }

  /// The elements of a tensor argument, which must be as described.
  Formula read(std::string_view name, DType dtype, const Exprs& sizes) const {
    const std::optional<Tensor> tensor = parameterOf(*call_, name, input_, sizes);
    if (!tensor || tensor->dtype() != dtype || !isContiguous(call_->assume(), tensor->layout())) {
      throw Refusal(std::string(name) + " is missing, has another dtype or is not contiguous");
    }
    return elementsOf(*tensor);
  }

  /// All are 1 if there are none.
  Formula weights(const Exprs& sizes) const {
    if (call_->has("weight")) {
      return read("weight", parameterType_, sizes);
    }
    return [one = constant(mathType(), 1)](const Exprs& /*indices*/) { return one; };
  }

  Sums sums(const Rows& rows, const Formula& gradient, const Formula& standard) const {
    return sumsOver(rows, mathType(), gradient,
                    [&](const Exprs& at) { return gradient(at) * standard(at); });
  }

  Value inputGradient(MemoryFormat format, const Formula& element) const {
    if (!wants_.input) {
      return {};
    }
    const Exprs strides = stridesFor(call_->assume(), input_.sizes(), format);
    return call_->lowering().compute({input_.dtype(), input_.device(), input_.sizes(), strides},
                                     element);
  }

  /// `sums` are over the elements that share a weight.
  Value::List results(const Value& ofInput, const Sums& sums) const {
    const auto ofParameter = [&](bool isWanted, const Tensor& sum) {
      return isWanted ? converted(call_->lowering(), sum, parameterType_) : Value();
    };
    return {ofInput, ofParameter(wants_.weight, sums.projected),
            ofParameter(wants_.bias, sums.plain)};
  }

 private:
  Call* call_;
  Tensor input_;
  Tensor gradient_;
  OutputMask wants_;
  DType parameterType_;
};

Value layerNormGradients(Call& call) {
  Lowering& lowering = call.lowering();
  const Layer layer(call);
  layer.refuseMixedTypesOnGpu();
  const Tensor& input = layer.input();
  const Exprs named = call.sizes("normalized_shape");
  const int64_t firstDim = input.rank() - std::ssize(named);
  const auto trailing = [&](const Exprs& all) { return Exprs(all.begin() + firstDim, all.end()); };
  refuseUnless(
      !named.empty() && firstDim >= 0 && sizesMatch(call.assume(), trailing(input.sizes()), named),
      "the normalised shape does not end the input's");
  refuseUnless(call.has("weight") || !layer.wants().weight, "there is no weight");
  if (call.has("bias") || layer.wants().bias) {
    layer.read("bias", layer.parameterType(), named);
  }

  const Rows rows(lowering, input, dimsBetween(firstDim, input.rank()), /*keepsDims=*/true);
  Exprs savedSizes(input.sizes().begin(), input.sizes().begin() + firstDim);
  savedSizes.resize(input.rank(), indexConstant(1));
  const Formula mean = layer.read("mean", layer.savedType(), savedSizes);
  const Formula scale = layer.read("rstd", layer.savedType(), savedSizes);
  const Formula weight = layer.weights(named);
  const Formula gradient = elementsOf(layer.gradient());
  const auto standard = [&](const Exprs& at) {
    return (elementsOf(input)(at) - mean(rows.rowOf(at))) * scale(rows.rowOf(at));
  };
  const auto weighted = [&](const Exprs& at) { return times(gradient(at), weight(trailing(at))); };

  const Sums means = dividedBy(rows, layer.sums(rows, weighted, standard), rows.length());
  const Value ofInput = layer.inputGradient(MemoryFormat::Contiguous, [&](const Exprs& at) {
    const Exprs row = rows.rowOf(at);
    return residual(weighted(at), standard(at), means, row) * scale(row);
  });
  const Rows columns(lowering, input, dimsBetween(0, firstDim), /*keepsDims=*/false);
  return layer.results(ofInput, layer.sums(columns, gradient, standard));
}

Value groupNormGradients(Call& call) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  const Layer layer(call);
  layer.refuseMixedTypesOnGpu();
  const Tensor& input = layer.input();
  const Exprs& sizes = input.sizes();
  refuseUnless(
      input.rank() >= 2 && sizesMatch(assume, {call.size("N"), call.size("C"), call.size("HxW")},
                                      {sizes[0], sizes[1], product(std::span(sizes).subspan(2))}),
      "the stated sizes are not the input's");
  const Expr groups = call.size("group");
  refuseUnless(assume.holds(gt(groups, 0)) && assume.holds(eq(floorMod(sizes[1], groups), 0)),
               "the channels do not divide into the groups");
  refuseUnless(call.has("weight") || !(layer.wants().weight || layer.wants().bias),
               "there is no weight");
  const MemoryFormat format =
      layer.isCpu() ? suggestedFormat(assume, input.layout()) : MemoryFormat::Contiguous;
  refuseUnless(isContiguous(assume, input.layout(), format), "the input is not contiguous");

  const Expr groupSize = exactQuotient(sizes[1], groups).value_or(floorDiv(sizes[1], groups));
  const auto groupOf = [&](const Exprs& at) { return Exprs{at[0], floorDiv(at[1], groupSize)}; };
  const Formula mean = layer.read("mean", layer.parameterType(), {sizes[0], groups});
  const Formula scale = layer.read("rstd", layer.parameterType(), {sizes[0], groups});
  const Formula weight = layer.weights({sizes[1]});
  const Formula gradient = elementsOf(layer.gradient());
  const auto standard = [&](const Exprs& at) {
    return (elementsOf(input)(at) - mean(groupOf(at))) * scale(groupOf(at));
  };

  // One pass over each image of a channel serves the sums over both the groups and the batch.
  const Rows images(lowering, input, dimsBetween(2, input.rank()), /*keepsDims=*/false);
  const Sums byImage = layer.sums(images, gradient, standard);
  const auto weighted = [&](const Tensor& sums) {
    return [&](const Exprs& at) {
      const Expr channel = at[1] * groupSize + at[2];
      return times(sums.at({at[0], channel}), weight({channel}));
    };
  };
  const Rows rows(lowering, input.device(), {sizes[0], groups, groupSize}, {2},
                  /*keepsDims=*/false);
  const Sums byGroup =
      sumsOver(rows, layer.mathType(), weighted(byImage.plain), weighted(byImage.projected));
  const Sums means = dividedBy(rows, byGroup, groupSize * images.length());
  const Value ofInput = layer.inputGradient(format, [&](const Exprs& at) {
    const Expr own = times(gradient(at), weight({at[1]}));
    return residual(own, standard(at), means, groupOf(at)) * scale(groupOf(at));
  });
  const Rows channels(lowering, byImage.plain, {0}, /*keepsDims=*/false);
  return layer.results(ofInput, sumsOver(channels, layer.mathType(), elementsOf(byImage.plain),
                                         elementsOf(byImage.projected)));
}

/// The format of eager's gradient of the input on the CPU.
MemoryFormat cpuBatchNormFormat(Assumptions& assume, const Layer& layer) {
  const MemoryFormat suggested = suggestedFormat(assume, layer.input().layout());
  const std::optional<MemoryFormat> dense = contiguousFormat(assume, layer.input());
  const Layout& gradient = layer.gradient().layout();
  if (!dense || !contiguousFormat(assume, layer.gradient()) ||
      suggestedFormat(assume, gradient) != suggested) {
    return suggested;
  }
  refuseUnless(isContiguous(assume, gradient, *dense), "eager misreads the gradient's layout");
  return *dense;
}

/// Likewise on a GPU. Refuses where what eager returns depends on more than the input's layout.
MemoryFormat gpuBatchNormFormat(Call& call, const Layer& layer, bool isTraining) {
  Assumptions& assume = call.assume();
  const Layout& layout = layer.input().layout();
  const OutputMask& wants = layer.wants();
  const bool hasChannelsLast =
      isContiguous(assume, layout, MemoryFormat::ChannelsLast) ||
      isContiguous(assume, layout, MemoryFormat::ChannelsLast3d) ||
      (isContiguous(assume, layout) && assume.holds(eq(layout.strides[1], 1)));
  refuseUnless(call.has("weight") || !(wants.weight || wants.bias), "there is no weight");
  if (wants.input && !hasChannelsLast) {
    return MemoryFormat::Contiguous;
  }
  refuseUnless(wants.weight && wants.bias, "eager may return gradients that were not asked for");
  if (!isTraining || !wants.input) {
    return MemoryFormat::Contiguous;
  }
  const MemoryFormat format = suggestedFormat(assume, layout);
  refuseUnless(sizesMatch(assume, stridesFor(assume, layout.sizes, format), layout.strides),
               "the result's strides depend on the kernel that eager picks");
  return format;
}

/// The mean and the inverse deviation by which each channel was standardised.
std::pair<Formula, Formula> channelStatistics(Call& call, const Layer& layer, bool isTraining) {
  const Exprs channels = {layer.input().sizes()[1]};
  const auto readIfGiven = [&](std::string_view name, DType dtype) {
    const bool isGiven = call.has(name) && !hasNoElements(call.assume(), call.tensor(name).sizes());
    return isGiven ? layer.read(name, dtype, channels) : Formula();
  };
  const Formula mean = readIfGiven("running_mean", layer.parameterType());
  const Formula variance = readIfGiven("running_var", layer.parameterType());
  const Formula savedMean = readIfGiven("save_mean", layer.savedType());
  const Formula savedScale = readIfGiven("save_invstd", layer.savedType());
  const Expr eps = cast(layer.mathType(), call.scalar("eps"));
  if (isTraining) {
    refuseUnless(savedMean && savedScale, "the batch's statistics are missing");
    return {savedMean, savedScale};
  }
  refuseUnless(mean && variance, "the running statistics are missing");
  refuseUnless(layer.isCpu() || (call.has("save_mean") && call.has("save_invstd")),
               "the saved statistics are missing");
  const Tensor scale = call.lowering().compute(
      {layer.mathType(), layer.input().device(), channels, {indexConstant(1)}},
      [&](const Exprs& channel) { return 1 / apply(Op::Sqrt, {variance(channel) + eps}); });
  return {mean, elementsOf(scale)};
}

Value batchNormGradients(Call& call) {
  const Layer layer(call);
  const Tensor& input = layer.input();
  refuseUnless(input.rank() >= 2, "the input is not a batch");
  const bool isTraining = call.flag("train");
  const MemoryFormat format = layer.isCpu() ? cpuBatchNormFormat(call.assume(), layer)
                                            : gpuBatchNormFormat(call, layer, isTraining);
  const std::pair<Formula, Formula> statistics = channelStatistics(call, layer, isTraining);
  const Formula& scale = statistics.second;
  const Formula weight = layer.weights({input.sizes()[1]});
  const Formula gradient = elementsOf(layer.gradient());
  const auto standard = [&](const Exprs& at) {
    return (elementsOf(input)(at) - statistics.first({at[1]})) * scale({at[1]});
  };

  // A row has one weight, so that comes last and the parameters' sums serve the input too.
  const Rows rows(call.lowering(), input, dimsOfChannel(input), /*keepsDims=*/false);
  const Sums sums = layer.sums(rows, gradient, standard);
  const Sums means = dividedBy(rows, sums, rows.length());
  const Value ofInput = layer.inputGradient(format, [&](const Exprs& at) {
    const Exprs row = {at[1]};
    const Expr own = isTraining ? residual(gradient(at), standard(at), means, row) : gradient(at);
    return own * times(scale(row), weight(row));
  });
  return layer.results(ofInput, sums);
}

}  // namespace

Operators normalisationGradientOperators() {
  return {
      {"aten::native_layer_norm_backward", layerNormGradients},
      {"aten::native_group_norm_backward", groupNormGradients},
      {"aten::native_batch_norm_backward", batchNormGradients},
  };
}

}  // namespace fusewire
