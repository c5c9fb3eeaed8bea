#include "tensorexpr/ir/memory_format.h"

#include <algorithm>
#include <numeric>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

// A test is built as one condition and asked once, so a plan depends on its outcome alone.

namespace fusewire {
namespace {

using Order = std::vector<int64_t>;

bool suitsRank(MemoryFormat format, size_t rank) {
  return format == MemoryFormat::Contiguous ||
         (format == MemoryFormat::ChannelsLast && rank == 4) ||
         (format == MemoryFormat::ChannelsLast3d && rank == 5);
}

Order orderOf(MemoryFormat format, size_t rank) {
  Order order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (format != MemoryFormat::Contiguous) {
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  }
  return order;
}

Expr isDenseIn(const Layout& layout, const Order& order) {
  Expr isDense = boolConstant(true);
  Expr expected = indexConstant(1);
  for (const int64_t dim : order) {
    if (layout.strides[dim] != expected) {
      isDense = isDense & (eq(layout.sizes[dim], 1) | eq(layout.strides[dim], expected));
    }
    expected = expected * layout.sizes[dim];
  }
  return isDense;
}

/// Eager counts a size of 0 as 1 when it makes strides, except for channels-last.
Exprs withoutZeros(Assumptions& assume, Exprs sizes) {
  for (Expr& size : sizes) {
    if (hasNoElements(assume, {size})) {
      size = indexConstant(1);
    }
  }
  return sizes;
}

enum class Placement : uint8_t { Inside, Outside, Undecided };

/// Where `dim` belongs, relative to `other`.
Placement place(Assumptions& assume, const Exprs& sizes, std::span<const Exprs> operandStrides,
                int64_t dim, int64_t other) {
  for (const Exprs& strides : operandStrides) {
    if (assume.holds(eq(strides[dim], 0) | eq(strides[other], 0))) {
      continue;
    }
    const Expr winsTie = eq(strides[dim], strides[other]) & lt(sizes[dim], sizes[other]);
    if (assume.holds(lt(strides[dim], strides[other]) | winsTie)) {
      return Placement::Inside;
    }
    if (assume.holds(gt(strides[dim], strides[other]))) {
      return Placement::Outside;
    }
  }
  return Placement::Undecided;
}

}  // namespace

bool hasNoElements(Assumptions& assume, const Exprs& sizes) {
  return std::ranges::any_of(
      sizes, [&](const Expr& size) { return size->bounds.min <= 0 && assume.holds(eq(size, 0)); });
}

bool isContiguous(Assumptions& assume, const Layout& layout, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous && hasNoElements(assume, layout.sizes)) {
    return true;
  }
  const size_t rank = layout.sizes.size();
  return suitsRank(format, rank) && assume.holds(isDenseIn(layout, orderOf(format, rank)));
}

bool isNonOverlappingAndDense(Assumptions& assume, const Layout& layout) {
  if (hasNoElements(assume, layout.sizes)) {
    return true;
  }
  Order order = orderOf(MemoryFormat::Contiguous, layout.sizes.size());
  std::erase_if(order, [&](int64_t dim) { return layout.sizes[dim].is(1); });
  std::ranges::stable_sort(order, {},
                           [&](int64_t dim) { return assume.estimate(layout.strides[dim]); });
  if (assume.holds(isDenseIn(layout, order))) {
    return true;
  }
  // The answer is "no" only while the strides keep this order, so record that.
  for (size_t outer = 1; outer < order.size(); ++outer) {
    assume.holds(le(layout.strides[order[outer - 1]], layout.strides[order[outer]]));
  }
  return false;
}

bool isNested(Assumptions& assume, const Layout& layout) {
  std::vector<int64_t> dims = dimsByFallingStride(assume, layout);
  std::ranges::reverse(dims);
  Expr span = indexConstant(1);
  for (const int64_t dim : dims) {
    if (!assume.holds(ge(layout.strides[dim], span))) {
      return false;
    }
    span = span + layout.strides[dim] * (layout.sizes[dim] - 1);
  }
  return true;
}

MemoryFormat suggestedFormat(Assumptions& assume, const Layout& layout) {
  const size_t rank = layout.sizes.size();
  const MemoryFormat format = rank == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  if (!suitsRank(format, rank) || hasNoElements(assume, layout.sizes)) {
    return MemoryFormat::Contiguous;
  }
  const Expr& channelStride = layout.strides[1];
  Expr isInOrder = ne(channelStride, 0);
  Expr span = indexConstant(0);
  for (const int64_t dim : orderOf(format, rank)) {
    isInOrder = isInOrder & ge(layout.strides[dim], span);
    if (dim == 0) {  // An image of one element is in either format.
      isInOrder = isInOrder & ne(span, channelStride);
    }
    span = layout.strides[dim] * layout.sizes[dim];
  }
  return assume.holds(isInOrder) ? format : MemoryFormat::Contiguous;
}

Order orderByStrides(Assumptions& assume, const Exprs& sizes,
                     std::span<const Exprs> operandStrides) {
  // The relation is not transitive, so only an insertion sort with swaps gives eager's order.
  Order order = orderOf(MemoryFormat::Contiguous, sizes.size());
  for (int64_t next = 1; next < std::ssize(order); ++next) {
    int64_t moving = next;
    for (int64_t inner = next - 1; inner >= 0; --inner) {
      const Placement placement = place(assume, sizes, operandStrides, order[moving], order[inner]);
      if (placement == Placement::Outside) {
        break;
      }
      if (placement == Placement::Inside) {
        std::swap(order[moving], order[inner]);
        moving = inner;
      }
    }
  }
  return order;
}

Exprs stridesFor(Assumptions& assume, const Exprs& sizes, MemoryFormat format) {
  refuseUnless(suitsRank(format, sizes.size()), "the memory format does not suit the tensor");
  return denseStrides(format == MemoryFormat::Contiguous ? withoutZeros(assume, sizes) : sizes,
                      orderOf(format, sizes.size()));
}

Exprs stridesLike(Assumptions& assume, const Layout& layout, MemoryFormat format) {
  if (format != MemoryFormat::Preserve) {
    return stridesFor(assume, layout.sizes, format);
  }
  if (isNonOverlappingAndDense(assume, layout)) {
    return layout.strides;
  }
  return denseStrides(layout.sizes, orderByStrides(assume, layout.sizes, {&layout.strides, 1}));
}

}  // namespace fusewire
