// The gradients of operators that pick some of a tensor's elements. The others' are 0.

#include <algorithm>

#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/overwrite.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/indexing/index_tensor.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Expr zero(const Exprs& /*indices*/) {
  return floatNumber(0);
}

/// Of the view operator `name`, which takes these arguments besides the tensor.
Lower gradientOfView(std::string_view name, std::vector<std::string> parameters) {
  return [name, parameters = std::move(parameters)](Call& call) {
    Assumptions& assume = call.assume();
    const Tensor gradient = call.tensor("grad_output");
    const Exprs sizes = call.sizes("input_sizes");
    const auto isValid = [&](const Expr& size) { return assume.holds(ge(size, 0)); };
    refuseUnless(std::ranges::all_of(sizes, isValid), "a size is negative");
    Tensor whole = call.lowering().compute(
        {gradient.dtype(), gradient.device(), sizes, stridesFor(assume, sizes)}, zero);

    std::vector<Argument> arguments = {{"self", whole}};
    for (const std::string& parameter : parameters) {
      arguments.push_back({parameter, call.get(parameter)});
    }
    const Tensor part = Composer(call.lowering()).call(name, std::move(arguments));
    refuseUnless(sizesMatch(assume, gradient.sizes(), part.sizes()),
                 "the gradient has the wrong sizes");
    overwrite(call.lowering(), part, gradient);
    return whole;
  };
}

Value denseEmbeddingGradient(Call& call, const Tensor& gradient) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  const Tensor indices = indexArgument(call, "indices", gradient);
  const Device device = gradient.device();
  refuseUnless(device.isCpu(), "eager's GPU kernels give sums that mostly repeat from run to run");
  refuseUnless(isFloat(gradient.dtype()) && gradient.rank() > 0,
               "the gradient is not rows of floats");
  refuseUnless(indices.dtype() == DType::Int64 || indices.dtype() == DType::Int32,
               "the indices are not int64 or int32");
  const auto tokenOf = [](const Exprs& at) { return Exprs(at.begin(), at.end() - 1); };
  refuseUnless(sizesMatch(assume, tokenOf(gradient.sizes()), indices.sizes()),
               "there is not one row for each index");
  refuseUnless(!call.flag("scale_grad_by_freq"), "it scales by frequency");
  const Exprs sizes = {call.size("num_weights"), gradient.sizes().back()};
  refuseUnless(assume.holds(gt(sizes[0], 0) & gt(sizes[1], 0)), "the table is empty");
  const Expr padding = cast(DType::Int64, call.scalar("padding_idx"));

  // Eager rounds each partial sum, and skips an index that is out of range.
  const auto update = [&](const Exprs& at) {
    const Expr row = cast(DType::Int64, indices.at(tokenOf(at)));
    const Expr counts = ge(row, 0) & lt(row, cast(DType::Int64, sizes[0])) & ne(row, padding);
    return Update{{clampedIndex(row, sizes[0]), at.back()},
                  select(counts, elementsOf(gradient)(at), 0)};
  };
  return lowering.scatter({gradient.dtype(), device, sizes, stridesFor(assume, sizes)}, zero,
                          gradient.sizes(), StoreKind::AtomicAdd, update);
}

Value embeddingGradient(Call& call) {
  refuseUnless(!call.flag("sparse"), "the gradient is sparse");
  return denseEmbeddingGradient(call, call.tensor("grad"));
}

}  // namespace

Operators indexingGradientOperators() {
  return {
      {"aten::select_backward", gradientOfView("select", {"dim", "index"})},
      {"aten::slice_backward", gradientOfView("slice", {"dim", "start", "end", "step"})},
      {"aten::diagonal_backward", gradientOfView("diagonal", {"offset", "dim1", "dim2"})},
      {"aten::embedding_backward", embeddingGradient},
      {"aten::embedding_dense_backward",
       [](Call& call) { return denseEmbeddingGradient(call, call.tensor("grad_output")); }},
  };
}

}  // namespace fusewire
