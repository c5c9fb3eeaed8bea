// Layer, group, instance and RMS normalisation.

#include "tensorexpr/operators/nn/normalisations.h"

#include <limits>

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/nn/standardisation.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Exprs lastOf(const Exprs& items, size_t count) {
  return {items.end() - count, items.end()};
}

/// The argument `normalized_shape`, which must be the last sizes of `input`.
Exprs normalisedSizes(Call& call, const Tensor& input) {
  const Exprs named = call.sizes("normalized_shape");
  refuseUnless(!named.empty() && std::ssize(named) <= input.rank() &&
                   sizesMatch(call.assume(), lastOf(input.sizes(), named.size()), named),
               "the normalised shape does not end the input's");
  return lastOf(input.sizes(), named.size());
}

Rows trailingRows(Lowering& lowering, const Tensor& input, int64_t dimCount) {
  return {lowering, input, dimsBetween(input.rank() - dimCount, input.rank()), /*keepsDims=*/true};
}

Value::List layerNormAndStatistics(Call& call) {
  Lowering& lowering = call.lowering();
  const Tensor input = call.tensor("input");
  const Exprs sizes = normalisedSizes(call, input);
  const Affine affine(call, input, sizes, Affine::Mixing::OnCpu);
  const Rows rows = trailingRows(lowering, input, std::ssize(sizes));
  refuseUnless(!rows.areEmpty(), "the rows are empty");

  const Formula value = elementsOf(input);
  const Statistics statistics = statisticsOf(rows, input.dtype(), value, call.scalar("eps"));
  const Tensor output = lowering.compute(
      contiguousLike(call.assume(), input, input.dtype()), [&](const Exprs& element) {
        const Expr standard = statistics.standardise(value(element), rows.rowOf(element));
        return affine.apply(standard, lastOf(element, sizes.size()));
      });
  return statistics.after(lowering, output,
                          input.device().isCpu() ? affine.dtype() : arithmeticType(input.dtype()));
}

Value layerNorm(Call& call) {
  call.ignore("cudnn_enable");
  return layerNormAndStatistics(call).front();
}

Value rmsNorm(Call& call) {
  Lowering& lowering = call.lowering();
  const Composer aten(lowering);
  const Tensor input = call.tensor("input");
  refuseUnless(isFloat(input.dtype()), "it takes only floats");
  const Exprs sizes = normalisedSizes(call, input);
  const std::optional<Tensor> weight = parameterOf(call, "weight", input, sizes);
  const DType mathType = arithmeticType(input.dtype());
  const double defaultEps = mathType == DType::Float32 ? std::numeric_limits<float>::epsilon()
                                                       : std::numeric_limits<double>::epsilon();
  const Expr eps = call.has("eps") ? call.scalar("eps") : floatNumber(defaultEps);

  const Tensor wide = converted(lowering, input, mathType);
  const Rows rows = trailingRows(lowering, input, std::ssize(sizes));
  const Tensor scale = aten("rsqrt", aten("add", meanOf(rows, aten("square", wide)), eps));
  Tensor output = aten("mul", wide, scale);
  if (weight) {
    output = aten("mul", output, *weight);
  }
  if (suggestedFormat(call.assume(), input.layout()) == MemoryFormat::Contiguous) {
    const bool isOneKernel =
        !input.device().isCpu() && (!weight || weight->dtype() == input.dtype());
    output = isOneKernel ? copyOf(lowering, output, MemoryFormat::Contiguous)
                         : contiguous(lowering, output);
  }
  return converted(lowering, output, input.dtype());
}

Tensor batchOf(Call& call) {
  Tensor input = call.tensor("input");
  refuseUnless(input.rank() >= 2, "the input is not a batch");
  refuseUnless(!hasNoElements(call.assume(), lastOf(input.sizes(), input.rank() - 1)),
               "the samples are empty");
  return input;
}

MemoryFormat groupNormFormat(Assumptions& assume, const Tensor& input) {
  return input.device().isCpu() ? suggestedFormat(assume, input.layout())
                                : MemoryFormat::Contiguous;
}

Value::List groupNormAndStatistics(Call& call, const Tensor& input, const Expr& groups) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  const Expr& channels = input.sizes()[1];
  refuseUnless(assume.holds(gt(groups, 0)) && assume.holds(eq(floorMod(channels, groups), 0)),
               "the channels do not divide into the groups");
  const Affine affine(call, input, {channels}, Affine::Mixing::OnCpu);
  const Expr groupSize = exactQuotient(channels, groups).value_or(floorDiv(channels, groups));

  // The rows are those of the input seen as [batch, group, channel within it, ...].
  Exprs grouped = input.sizes();
  grouped[1] = groupSize;
  grouped.insert(grouped.begin() + 1, groups);
  const Rows rows(lowering, input.device(), grouped, dimsBetween(2, input.rank() + 1),
                  /*keepsDims=*/false);
  const Formula value = elementsOf(input);
  const auto groupedValue = [&](Exprs element) {
    element[2] = element[1] * groupSize + element[2];
    element.erase(element.begin() + 1);
    return value(element);
  };
  const Statistics statistics = statisticsOf(rows, input.dtype(), groupedValue, call.scalar("eps"));

  Exprs strides = stridesFor(assume, input.sizes(), groupNormFormat(assume, input));
  const Tensor output = lowering.compute(
      {input.dtype(), input.device(), input.sizes(), std::move(strides)},
      [&](const Exprs& element) {
        const Exprs row = {element[0], floorDiv(element[1], groupSize)};
        return affine.apply(statistics.standardise(value(element), row), {element[1]});
      });
  return statistics.after(lowering, output, affine.dtype());
}

Value groupNorm(Call& call) {
  call.ignore("cudnn_enabled");
  const Tensor input = batchOf(call);
  return groupNormAndStatistics(call, input, call.size("num_groups")).front();
}

Value nativeGroupNorm(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor input = batchOf(call);
  const Exprs& sizes = input.sizes();
  const Exprs stated = {call.size("N"), call.size("C"), call.size("HxW")};
  refuseUnless(
      sizesMatch(assume, stated, {sizes[0], sizes[1], product(std::span(sizes).subspan(2))}),
      "the stated sizes are not the input's");
  refuseUnless(isContiguous(assume, input.layout(), groupNormFormat(assume, input)),
               "the input is not contiguous");
  return groupNormAndStatistics(call, input, call.size("group"));
}

Value instanceNorm(Call& call) {
  call.ignore("cudnn_enabled");
  refuseUnless(call.flag("use_input_stats"), "it uses running statistics");
  const Tensor input = batchOf(call);
  const Exprs strides = stridesFor(call.assume(), input.sizes());
  return normaliseChannels(call, dimsBetween(2, input.rank()), strides).front();
}

}  // namespace

Value::List normaliseChannels(Call& call, const std::vector<int64_t>& dims, Exprs strides) {
  Lowering& lowering = call.lowering();
  call.ignore("momentum");
  refuseUnless(!call.has("running_mean") && !call.has("running_var"),
               "it updates running statistics");
  const Expr eps = call.scalar("eps");
  refuseUnless(call.assume().holds(gt(eps, 0)), "eps is not positive");
  const Tensor input = batchOf(call);
  refuseUnless(!hasNoElements(call.assume(), input.sizes()), "the batch is empty");
  const Affine affine(call, input, {input.sizes()[1]}, Affine::Mixing::Everywhere);

  const Rows rows(lowering, input, dims, /*keepsDims=*/false);
  const Formula value = elementsOf(input);
  const Statistics statistics = statisticsOf(rows, input.dtype(), value, eps);
  const Tensor output = lowering.compute(
      {input.dtype(), input.device(), input.sizes(), std::move(strides)},
      [&](const Exprs& element) {
        const Expr standard = statistics.standardise(value(element), rows.rowOf(element));
        return affine.apply(standard, {element[1]});
      });
  return statistics.after(lowering, output,
                          input.device().isCpu() ? affine.dtype() : arithmeticType(input.dtype()));
}

Operators normalisationOperators() {
  return {
      {"aten::layer_norm", widenedByCudaAutocast(layerNorm)},
      {"aten::native_layer_norm", widenedByCudaAutocast(layerNormAndStatistics)},
      {"aten::rms_norm", widenedByCudaAutocast(rmsNorm)},
      {"aten::group_norm", widenedByCudaAutocast(groupNorm)},
      {"aten::native_group_norm", nativeGroupNorm},
      {"aten::instance_norm", instanceNorm},
  };
}

}  // namespace fusewire
