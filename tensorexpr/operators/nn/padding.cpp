// Operators that widen or crop the last dimensions of a tensor.

#include <algorithm>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The elements that are added to one dimension. A negative number takes some away.
struct Margin {
  int64_t dim = 0;
  Expr before;
  Expr after;
};

using Margins = std::vector<Margin>;

/// From pairs of numbers, which start at the last dimension.
Margins marginsOf(Call& call, std::string_view name, const Tensor& self) {
  // So that no size can overflow.
  constexpr int64_t kMaxMargin = int64_t{1} << 30;
  Assumptions& assume = call.assume();
  const Exprs numbers = call.sizes(name);
  refuseUnless(numbers.size() % 2 == 0 && std::ssize(numbers) <= 2 * self.rank(),
               "the padding does not suit the rank");
  Margins margins;
  for (int64_t pair = 0; 2 * pair < std::ssize(numbers); ++pair) {
    const Margin margin{self.rank() - 1 - pair, numbers[2 * pair], numbers[2 * pair + 1]};
    for (const Expr& number : {margin.before, margin.after}) {
      refuseUnless(assume.holds(gt(number, -kMaxMargin) & lt(number, kMaxMargin)),
                   "the padding is too large");
    }
    margins.push_back(margin);
  }
  return margins;
}

/// A view without what the negative `margins` take away. Those become 0.
Tensor cropped(Assumptions& assume, Tensor self, Margins& margins) {
  const auto takeCut = [&](Expr& number) {
    return assume.holds(lt(number, 0)) ? -std::exchange(number, indexConstant(0))
                                       : indexConstant(0);
  };
  for (Margin& margin : margins) {
    const Expr start = takeCut(margin.before);
    const Expr length = self.sizes()[margin.dim] - start - takeCut(margin.after);
    refuseUnless(assume.holds(ge(length, 0)), "the padding takes away more than there is");
    self = narrowed(self, margin.dim, start, length);
  }
  return self;
}

/// Where an index that may lie before or after a dimension of `size` reads.
struct Border {
  Expr (*before)(const Expr& index, const Expr& size);
  Expr (*after)(const Expr& index, const Expr& size);
};

constexpr Border kRepeatedEdge = {
    [](const Expr& index, const Expr& /*size*/) { return maxOf(index, 0); },
    [](const Expr& index, const Expr& size) { return minOf(index, size - 1); }};

constexpr Border kMirror = {
    [](const Expr& index, const Expr& /*size*/) { return maxOf(index, -index); },
    [](const Expr& index, const Expr& size) { return minOf(index, 2 * (size - 1) - index); }};

constexpr Border kWrapAround = {
    [](const Expr& index, const Expr& size) { return select(lt(index, 0), index + size, index); },
    [](const Expr& index, const Expr& size) {
      return select(lt(index, size), index, index - size);
    }};

/// `filler`, if there is one, takes the place of all that `border` reads.
Tensor padded(Lowering& lowering, const Tensor& self, const Margins& margins, const Border& border,
              MemoryFormat format, const Expr& filler = {}) {
  Exprs sizes = self.sizes();
  for (const Margin& margin : margins) {
    sizes[margin.dim] = sizes[margin.dim] + margin.before + margin.after;
  }
  const bool isAllFiller = hasNoElements(lowering.assume(), self.sizes());
  const auto element = [&](Exprs indices) {
    if (isAllFiller) {
      return filler;
    }
    Expr isInside = boolConstant(true);
    for (const auto& [dim, before, after] : margins) {
      const Expr& size = self.sizes()[dim];
      const Expr index = indices[dim] - before;
      isInside = isInside & ge(index, 0) & lt(index, size);
      indices[dim] = border.after(border.before(index, size), size);
    }
    return filler.defined() ? select(isInside, self.at(indices), filler) : self.at(indices);
  };
  return lowering.compute(
      {self.dtype(), self.device(), sizes, stridesFor(lowering.assume(), sizes, format)}, element);
}

Tensor paddedWithNumber(Call& call, const Expr& number) {
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  Margins margins = marginsOf(call, "pad", self);
  const Tensor kept = cropped(assume, self, margins);
  const auto addsNothing = [&](const Margin& margin) {
    return assume.holds(eq(margin.before + margin.after, 0));
  };
  if (std::ranges::all_of(margins, addsNothing)) {
    return copyOf(call.lowering(), kept, MemoryFormat::Preserve);
  }
  return padded(call.lowering(), kept, margins, kRepeatedEdge,
                suggestedFormat(assume, self.layout()), checkedCast(assume, self.dtype(), number));
}

/// The margins of images, which have channels and may have a batch.
Margins imageMarginsOf(Call& call, std::string_view name, int64_t rank) {
  const Tensor self = call.tensor("self");
  Margins margins = marginsOf(call, name, self);
  refuseUnless(rank >= 1 && rank <= 3 && std::ssize(margins) == rank &&
                   (self.rank() == rank + 1 || self.rank() == rank + 2),
               "the padding does not suit the rank");
  const Exprs ofOneImage(self.sizes().end() - rank - 1, self.sizes().end());
  refuseUnless(!hasNoElements(call.assume(), ofOneImage), "the images are empty");
  for (const auto& [dim, before, after] : margins) {
    refuseUnless(call.assume().holds(gt(self.sizes()[dim] + before + after, 0)),
                 "the padding leaves no elements");
  }
  return margins;
}

Tensor paddedFromEdges(Call& call, const Margins& margins, const Border& border) {
  const Tensor self = call.tensor("self");
  refuseUnless(self.dtype() != DType::Bool, "it does not take bool");
  const bool keepsFormat = self.device().isCpu();
  return padded(
      call.lowering(), self, margins, border,
      keepsFormat ? suggestedFormat(call.assume(), self.layout()) : MemoryFormat::Contiguous);
}

Tensor reflected(Call& call, std::string_view name, int64_t rank) {
  const Margins margins = imageMarginsOf(call, name, rank);
  for (const auto& [dim, before, after] : margins) {
    const Expr size = call.tensor("self").sizes()[dim];
    refuseUnless(call.assume().holds(lt(before, size) & lt(after, size)),
                 "the padding is as large as the tensor");
  }
  return paddedFromEdges(call, margins, kMirror);
}

Tensor replicated(Call& call, std::string_view name, int64_t rank) {
  return paddedFromEdges(call, imageMarginsOf(call, name, rank), kRepeatedEdge);
}

Tensor wrappedAround(Call& call, std::string_view name, int64_t rank) {
  Margins margins = imageMarginsOf(call, name, rank);
  const Tensor kept = cropped(call.assume(), call.tensor("self"), margins);
  for (const auto& [dim, before, after] : margins) {
    const Expr& size = kept.sizes()[dim];
    refuseUnless(call.assume().holds(le(before, size) & le(after, size)),
                 "the padding wraps around more than once");
  }
  return padded(call.lowering(), kept, margins, kWrapAround, MemoryFormat::Contiguous);
}

using ImagePadding = Tensor (*)(Call& call, std::string_view name, int64_t rank);

Lower fromEdges(ImagePadding padding, std::string_view name, int64_t rank) {
  return widenedByCpuAutocast([=](Call& call) { return padding(call, name, rank); });
}

Value constantPad(Call& call) {
  return paddedWithNumber(call, call.scalar("value"));
}

Value pad(Call& call) {
  const std::string& mode = call.text("mode");
  const Expr number = call.has("value") ? call.scalar("value") : floatNumber(0);
  if (mode == "constant") {
    return paddedWithNumber(call, number);
  }
  refuseUnless(call.assume().holds(eq(number, 0)), "this mode takes no value");
  const int64_t rank = std::ssize(call.sizes("pad")) / 2;
  if (mode == "circular") {
    return wrappedAround(call, "pad", rank);
  }
  refuseUnless(mode == "reflect" || mode == "replicate", "the mode is unknown");
  return fromEdges(mode == "reflect" ? reflected : replicated, "pad", rank)(call);
}

}  // namespace

Operators paddingOperators() {
  return {
      {"aten::pad", pad},
      {"aten::constant_pad_nd", constantPad},
      {"aten::reflection_pad1d", fromEdges(reflected, "padding", 1)},
      {"aten::reflection_pad2d", fromEdges(reflected, "padding", 2)},
      {"aten::reflection_pad3d", fromEdges(reflected, "padding", 3)},
      {"aten::replication_pad1d", fromEdges(replicated, "padding", 1)},
      {"aten::replication_pad2d", fromEdges(replicated, "padding", 2)},
      {"aten::replication_pad3d", fromEdges(replicated, "padding", 3)},
  };
}

}  // namespace fusewire
