// Operators that put tensors, or the parts of one, side by side.

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Tensors = std::vector<Tensor>;

/// Each part is a loop to compile and a pointer to pass. DenseNet-264, with 65, is the longest list
/// that a common model joins.
constexpr size_t kMaxParts = 128;

Tensors partsOf(Call& call) {
  Tensors parts = call.tensors("tensors");
  refuseUnless(!parts.empty(), "the list of tensors is empty");
  refuseUnless(parts.size() <= kMaxParts, "the list of tensors is too long");
  return parts;
}

/// The dtype and the device of a join of `parts`.
TensorType commonType(const Lowering& lowering, const Tensors& parts) {
  const GlobalState& globalState = lowering.globalState();
  TensorType type{parts.front().dtype(), parts.front().device()};
  for (const Tensor& part : parts) {
    refuseUnless(part.device() == type.device, "the tensors are on different devices");
    requireAutocastPromotes(globalState, part);
    type.dtype = promoteTypes(type.dtype, part.dtype());
  }
  return type;
}

/// Channels-last only if all parts are.
MemoryFormat commonFormat(Assumptions& assume, const Tensors& parts) {
  const MemoryFormat format = suggestedFormat(assume, parts.front().layout());
  const auto agrees = [&](const Tensor& part) {
    return suggestedFormat(assume, part.layout()) == format;
  };
  const bool isShared = format != MemoryFormat::Contiguous && std::ranges::all_of(parts, agrees);
  return isShared ? format : MemoryFormat::Contiguous;
}

Exprs joinedSizes(Assumptions& assume, const Tensors& parts, int64_t joinedDim) {
  Exprs sizes = parts.front().sizes();
  for (const Tensor& part : std::span(parts).subspan(1)) {
    refuseUnless(part.rank() == std::ssize(sizes), "the tensors differ in rank");
    for (int64_t dim = 0; dim < part.rank(); ++dim) {
      if (dim == joinedDim) {
        sizes[dim] = sizes[dim] + part.sizes()[dim];
      } else {
        refuseUnless(assume.match(sizes[dim], part.sizes()[dim]), "the tensors differ in size");
      }
    }
  }
  return sizes;
}

/// `dim` may count from the back.
Tensor concatenated(Lowering& lowering, Tensors parts, int64_t dim) {
  Assumptions& assume = lowering.assume();
  refuseUnless(std::ranges::count(parts, 0, &Tensor::rank) == 0, "a tensor has no dimensions");
  TensorType type = commonType(lowering, parts);
  const MemoryFormat format = commonFormat(assume, parts);
  // A tensor of sizes [0] fits beside any other, and has a say only in the dtype and the format.
  std::erase_if(parts, [&](const Tensor& part) {
    return part.rank() == 1 && hasNoElements(assume, part.sizes());
  });
  dim = parts.empty() ? 0 : wrapDim(dim, parts.front().rank());
  type.sizes = parts.empty() ? Exprs{indexConstant(0)} : joinedSizes(assume, parts, dim);
  type.strides = stridesFor(assume, type.sizes, format);
  return lowering.join(std::move(type), dim, parts);
}

Value cat(Call& call) {
  return concatenated(call.lowering(), partsOf(call), call.integer("dim"));
}

Value stack(Call& call) {
  Assumptions& assume = call.assume();
  const Tensors parts = partsOf(call);
  const int64_t rank = parts.front().rank();
  const int64_t dim = call.dim("dim", rank + 1);
  Tensors slabs;
  for (const Tensor& part : parts) {
    refuseUnless(part.rank() == rank, "the tensors differ in rank");
    slabs.push_back(unsqueezed(part, dim));
  }
  if (dim == rank) {
    return concatenated(call.lowering(), slabs, dim);
  }
  // Eager concatenates the parts as they are and views the result, which shows in the strides.
  TensorType type = commonType(call.lowering(), parts);
  type.sizes = joinedSizes(assume, slabs, dim);
  Layout joined{.sizes = parts.front().sizes()};
  joined.sizes[dim] = joined.sizes[dim] * std::ssize(parts);
  joined.strides = stridesFor(assume, joined.sizes, commonFormat(assume, parts));
  type.strides = viewStrides(assume, joined, type.sizes).value_or(Exprs());
  ensure(!type.strides.empty(), "a dimension can always be split");
  return call.lowering().join(std::move(type), dim, slabs);
}

Tensors partsOfRank(Call& call, int64_t rank) {
  Tensors parts = partsOf(call);
  for (Tensor& part : parts) {
    part = withRankAtLeast(call.assume(), part, rank);
  }
  return parts;
}

Value hstack(Call& call) {
  const Tensors parts = partsOfRank(call, 1);
  return concatenated(call.lowering(), parts, parts.front().rank() == 1 ? 0 : 1);
}

Value vstack(Call& call) {
  return concatenated(call.lowering(), partsOfRank(call, 2), 0);
}

/// `dim` may count from the back.
Tensor rolled(Lowering& lowering, const Tensor& self, int64_t dim, const Expr& shift) {
  Assumptions& assume = lowering.assume();
  const bool isCpu = self.device().isCpu();
  if (hasNoElements(assume, self.sizes())) {
    return copyOf(lowering, self, isCpu ? MemoryFormat::Preserve : MemoryFormat::Contiguous);
  }
  refuseUnless(self.rank() > 0, "the tensor has no dimensions");
  dim = wrapDim(dim, self.rank());
  const Expr& size = self.sizes()[dim];
  const Expr wrapped = floorMod(shift, size);
  const Expr kept = size - wrapped;
  Tensors parts = {narrowed(self, dim, kept, wrapped), narrowed(self, dim, indexConstant(0), kept)};
  const MemoryFormat format = isCpu ? commonFormat(assume, parts) : MemoryFormat::Contiguous;
  return lowering.join(
      {self.dtype(), self.device(), self.sizes(), stridesFor(assume, self.sizes(), format)}, dim,
      parts);
}

Value roll(Call& call) {
  Lowering& lowering = call.lowering();
  Tensor self = call.tensor("self");
  const Exprs shifts = call.sizes("shifts");
  const std::vector<int64_t> dims = call.integers("dims");
  if (dims.empty() && shifts.size() == 1) {
    const Tensor flat = reshaped(lowering, self, {self.numel()});
    return viewWithSizes(call.assume(), rolled(lowering, flat, 0, shifts.front()), self.sizes());
  }
  refuseUnless(!dims.empty() && dims.size() == shifts.size(), "shifts and dims do not pair up");
  for (size_t position = 0; position < dims.size(); ++position) {
    self = rolled(lowering, self, dims[position], shifts[position]);
  }
  return self;
}

Value dstack(Call& call) {
  return concatenated(call.lowering(), partsOfRank(call, 3), 2);
}

Value columnStack(Call& call) {
  Tensors parts = partsOf(call);
  for (Tensor& part : parts) {
    if (part.rank() < 2) {
      part = reshaped(call.lowering(), part, {part.numel(), indexConstant(1)});
    }
  }
  return concatenated(call.lowering(), parts, 1);
}

/// `self` between the arguments `prepend` and `append`, if there are any.
Tensor withEnds(Call& call, const Tensor& self, int64_t dim) {
  Tensors parts = {self};
  if (call.has("prepend")) {
    parts.insert(parts.begin(), call.tensor("prepend"));
  }
  if (call.has("append")) {
    parts.push_back(call.tensor("append"));
  }
  joinedSizes(call.assume(), parts, dim);  // Unlike `cat`, it lets no empty vector pass.
  return parts.size() == 1 ? self : concatenated(call.lowering(), parts, dim);
}

/// Of neighbours, as many times over as the argument `n` says.
Value differences(Call& call) {
  constexpr int64_t kMaxOrder = 8;
  const int64_t order = call.integer("n");
  refuseUnless(order >= 0 && order <= kMaxOrder, "the order is out of range");
  const Tensor self = call.tensor("self");
  const int64_t dim = existingDim(call, self);
  Tensor result = withEnds(call, self, dim);
  if (order == 0) {
    return copyOf(call.lowering(), self, MemoryFormat::Preserve);
  }
  refuseUnless(!hasNoElements(call.assume(), {result.sizes()[dim]}), "the dimension is empty");

  const Composer aten(call.lowering());
  for (int64_t done = 0; done < order && call.assume().holds(gt(result.sizes()[dim], 0)); ++done) {
    const Expr length = result.sizes()[dim] - 1;
    result = aten(result.dtype() == DType::Bool ? "logical_xor" : "sub",
                  narrowed(result, dim, indexConstant(1), length),
                  narrowed(result, dim, indexConstant(0), length));
  }
  return result;
}

}  // namespace

Operators joinOperators() {
  return {
      {"aten::cat", cat},          {"aten::concat", cat},
      {"aten::concatenate", cat},  {"aten::stack", stack},
      {"aten::hstack", hstack},    {"aten::vstack", vstack},
      {"aten::row_stack", vstack}, {"aten::roll", roll},
      {"aten::dstack", dstack},    {"aten::column_stack", columnStack},
      {"aten::diff", differences},
  };
}

}  // namespace fusewire
