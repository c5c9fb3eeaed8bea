#include "tensorexpr/operators/common/broadcast.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Expr broadcastSize(Assumptions& assume, const Expr& a, const Expr& b) {
  if (a == b || b.is(1)) {
    return a;
  }
  if (a.is(1)) {
    return b;
  }
  if (assume.match(a, b)) {
    return b.integer() ? b : a;
  }
  if (assume.holds(eq(b, 1))) {
    return a;
  }
  refuseUnless(assume.holds(eq(a, 1)), "the sizes do not broadcast");
  return b;
}

/// Whether an operand's dimension of this size is repeated to fill the result's.
bool isStretched(Assumptions& assume, const Expr& size, const Expr& resultSize) {
  return size != resultSize && !assume.holds(eq(size, resultSize));
}

Exprs broadcastStrides(Assumptions& assume, const Layout& operand, const Exprs& sizes) {
  Exprs strides(sizes.size(), indexConstant(0));
  const size_t missing = sizes.size() - operand.sizes.size();
  for (size_t dim = missing; dim < sizes.size(); ++dim) {
    if (!isStretched(assume, operand.sizes[dim - missing], sizes[dim])) {
      strides[dim] = operand.strides[dim - missing];
    }
  }
  return strides;
}

bool areEqual(Assumptions& assume, const Exprs& a, const Exprs& b) {
  return std::ranges::equal(
      a, b, [&](const Expr& x, const Expr& y) { return x == y || assume.holds(eq(x, y)); });
}

/// An operand with no size below 2 and with distinct strides above 0 orders every pair of
/// dimensions, so if it comes first the others have no say. This common case needs no question
/// about them, nor about whether it is dense.
std::optional<Exprs> leadingStrides(Assumptions& assume, const Exprs& sizes,
                                    std::span<const Layout> operands) {
  const auto leader =
      std::ranges::find_if(operands, [](const Layout& each) { return !each.sizes.empty(); });
  if (leader->sizes != sizes ||
      std::ranges::any_of(sizes, [](const Expr& size) { return size->bounds.min < 2; })) {
    return std::nullopt;
  }
  std::vector<int64_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t dim) { return assume.estimate(leader->strides[dim]); });
  Expr below = indexConstant(0);
  for (const int64_t dim : order) {
    if (!assume.holds(gt(leader->strides[dim], below))) {
      return std::nullopt;
    }
    below = leader->strides[dim];
  }
  return denseStrides(sizes, order);
}

/// Eager does not sort the dimensions when nothing is broadcast and all operands are dense alike.
std::optional<Exprs> sharedStrides(Assumptions& assume, const Exprs& sizes,
                                   std::span<const Layout> operands) {
  const auto all = [&](const auto& test) { return std::ranges::all_of(operands, test); };
  if (!all([&](const Layout& each) { return areEqual(assume, each.sizes, sizes); })) {
    return std::nullopt;
  }
  for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
    if (all([&](const Layout& each) { return isContiguous(assume, each, format); })) {
      return stridesFor(assume, sizes, format);
    }
  }
  const Layout& first = operands.front();
  if (all([&](const Layout& each) { return areEqual(assume, each.strides, first.strides); }) &&
      isNonOverlappingAndDense(assume, first)) {
    return first.strides;
  }
  return std::nullopt;
}

Exprs sortedStrides(Assumptions& assume, const Exprs& sizes, std::span<const Layout> operands) {
  std::vector<Exprs> operandStrides;
  for (const Layout& operand : operands) {
    if (!operand.sizes.empty()) {
      operandStrides.push_back(broadcastStrides(assume, operand, sizes));
    }
  }
  const std::vector<int64_t> order = orderByStrides(assume, sizes, operandStrides);
  // The two differ only for an empty result.
  return std::ranges::is_sorted(order, std::greater()) ? stridesFor(assume, sizes)
                                                       : denseStrides(sizes, order);
}

}  // namespace

bool sizesMatch(Assumptions& assume, const Exprs& a, const Exprs& b) {
  return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) { return assume.match(x, y); });
}

Exprs broadcastSizes(Assumptions& assume, std::span<const Tensor> operands) {
  const int64_t rank = std::ranges::max_element(operands, {}, &Tensor::rank)->rank();
  Exprs sizes(rank, indexConstant(1));
  for (const Tensor& operand : operands) {
    const int64_t missing = rank - operand.rank();
    for (int64_t dim = missing; dim < rank; ++dim) {
      sizes[dim] = broadcastSize(assume, sizes[dim], operand.sizes()[dim - missing]);
    }
  }
  return sizes;
}

Expr readBroadcast(Assumptions& assume, const Tensor& tensor, const Exprs& sizes,
                   const Exprs& indices) {
  const int64_t missing = std::ssize(sizes) - tensor.rank();
  Exprs own(indices.begin() + missing, indices.end());
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    const Expr& size = tensor.sizes()[dim];
    if (size.is(1) || isStretched(assume, size, sizes[missing + dim])) {
      own[dim] = indexConstant(0);
    }
  }
  return tensor.at(own);
}

Exprs elementwiseStrides(Assumptions& assume, const Exprs& sizes,
                         std::span<const Layout> operands) {
  if (sizes.size() <= 1) {
    return stridesFor(assume, sizes);
  }
  if (std::optional<Exprs> strides = leadingStrides(assume, sizes, operands)) {
    return *std::move(strides);
  }
  if (std::optional<Exprs> strides = sharedStrides(assume, sizes, operands)) {
    return *std::move(strides);
  }
  return sortedStrides(assume, sizes, operands);
}

Device commonDevice(std::span<const Tensor> operands) {
  const auto onGpu =
      std::ranges::find_if(operands, [](const Tensor& each) { return !each.device().isCpu(); });
  if (onGpu == operands.end()) {
    return {};
  }
  for (const Tensor& operand : operands) {
    refuseUnless(operand.device() == onGpu->device() || operand.hostValue().defined(),
                 "the operands are on different devices");
  }
  return onGpu->device();
}

}  // namespace fusewire
