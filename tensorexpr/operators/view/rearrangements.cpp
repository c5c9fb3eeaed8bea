// Operators that copy one tensor's elements to other places.

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A fresh tensor whose element at some indices is that of `self` at `toSelf` of them.
Tensor rearranged(Call& call, const Tensor& self, Exprs sizes, Exprs strides,
                  const Tensor::IndexMap& toSelf) {
  return call.lowering().compute(
      {self.dtype(), self.device(), std::move(sizes), std::move(strides)},
      [&](const Exprs& indices) { return self.at(toSelf(indices)); });
}

Tensor flipped(Call& call, const Tensor& self, const std::vector<int64_t>& dims) {
  const auto mirror = [&](Exprs indices) {
    for (const int64_t dim : dims) {
      if (dim < self.rank()) {
        indices[dim] = self.sizes()[dim] - 1 - indices[dim];
      }
    }
    return indices;
  };
  return rearranged(call, self, self.sizes(), stridesLike(call.assume(), self.layout()), mirror);
}

Value flip(Call& call) {
  const Tensor self = call.tensor("self");
  return flipped(call, self, distinctDims(call, "dims", self.rank()));
}

Lower flipAlong(int64_t dim) {
  return [dim](Call& call) {
    const Tensor self = call.tensor("self");
    refuseUnless(dim < self.rank(), "the tensor has too few dimensions");
    return flipped(call, self, {dim});
  };
}

Value rotate(Call& call) {
  const Tensor self = call.tensor("self");
  const std::vector<int64_t> plane = distinctDims(call, "dims", self.rank());
  refuseUnless(plane.size() == 2, "the dimensions make no plane");
  const int64_t quarterTurns = call.integer("k") & 3;
  if (quarterTurns == 0) {
    return copyOf(call.lowering(), self, MemoryFormat::Contiguous);
  }
  if (quarterTurns == 2) {
    return flipped(call, self, plane);
  }
  return transposed(flipped(call, self, {plane[quarterTurns == 1 ? 1 : 0]}), plane[0], plane[1]);
}

Tensor repeated(Call& call, const Tensor& self, const Exprs& counts) {
  const int64_t added = std::ssize(counts) - self.rank();
  refuseUnless(added >= 0, "there are fewer counts than dimensions");
  Exprs sizes;
  for (int64_t dim = 0; dim < std::ssize(counts); ++dim) {
    refuseUnless(call.assume().holds(ge(counts[dim], 0)), "a count is negative");
    sizes.push_back(dim < added ? counts[dim] : counts[dim] * self.sizes()[dim - added]);
  }
  return rearranged(call, self, sizes, stridesFor(call.assume(), sizes), [&](const Exprs& at) {
    Exprs indices;
    for (int64_t dim = 0; dim < self.rank(); ++dim) {
      indices.push_back(floorMod(at[added + dim], self.sizes()[dim]));
    }
    return indices;
  });
}

Value repeat(Call& call) {
  return repeated(call, call.tensor("self"), call.sizes("repeats"));
}

Value tile(Call& call) {
  const Tensor self = call.tensor("self");
  Exprs counts = call.sizes("dims");
  const int64_t missing = std::max<int64_t>(self.rank() - std::ssize(counts), 0);
  counts.insert(counts.begin(), missing, indexConstant(1));
  return repeated(call, self, counts);
}

enum class Triangle : uint8_t { Lower, Upper };

Value keepTriangle(Call& call, Triangle triangle) {
  const Tensor self = call.tensor("self");
  refuseUnless(self.rank() >= 2, "the tensor has fewer than two dimensions");
  const Expr diagonal = call.size("diagonal");
  const auto element = [&](const Exprs& indices) {
    const Expr above = indices.back() - indices[indices.size() - 2];
    const Expr isKept = triangle == Triangle::Lower ? le(above, diagonal) : ge(above, diagonal);
    return select(isKept, self.at(indices), 0);
  };
  return call.lowering().compute(contiguousLike(call.assume(), self, self.dtype()), element);
}

/// What `pixel_shuffle` and its inverse have in common: images in the last three dimensions.
struct Images {
  Images(Call& call, std::string_view factorName)
      : self(call.tensor("self")), factor(call.integer(factorName)), channel(self.rank() - 3) {
    refuseUnless(channel >= 0, "the tensor has fewer than three dimensions");
    refuseUnless(factor > 0 && factor <= kMaxFactor, "the factor is out of range");
    if (self.device().isCpu()) {
      format = suggestedFormat(call.assume(), self.layout());
    }
    refuseUnless(format != MemoryFormat::ChannelsLast3d, "the memory format is not supported");
  }

  /// Its square must not overflow.
  static constexpr int64_t kMaxFactor = int64_t{1} << 30;

  Tensor self;
  int64_t factor;
  int64_t channel;
  int64_t row = channel + 1;
  int64_t column = channel + 2;
  MemoryFormat format = MemoryFormat::Contiguous;
};

Expr divideExactly(Assumptions& assume, const Expr& size, int64_t divisor) {
  refuseUnless(assume.holds(eq(floorMod(size, divisor), 0)), "the factor does not divide a size");
  return floorDiv(size, divisor);
}

Value pixelShuffle(Call& call) {
  const Images images(call, "upscale_factor");
  const int64_t factor = images.factor;
  Exprs sizes = images.self.sizes();
  sizes[images.channel] = divideExactly(call.assume(), sizes[images.channel], factor * factor);
  sizes[images.row] = sizes[images.row] * factor;
  sizes[images.column] = sizes[images.column] * factor;
  const Exprs strides = stridesFor(call.assume(), sizes, images.format);
  return rearranged(call, images.self, sizes, strides, [&](Exprs indices) {
    for (const int64_t dim : {images.row, images.column}) {
      indices[images.channel] = indices[images.channel] * factor + floorMod(indices[dim], factor);
      indices[dim] = floorDiv(indices[dim], factor);
    }
    return indices;
  });
}

Value pixelUnshuffle(Call& call) {
  const Images images(call, "downscale_factor");
  const int64_t factor = images.factor;
  Exprs sizes = images.self.sizes();
  sizes[images.channel] = sizes[images.channel] * (factor * factor);
  sizes[images.row] = divideExactly(call.assume(), sizes[images.row], factor);
  sizes[images.column] = divideExactly(call.assume(), sizes[images.column], factor);
  refuseUnless(!hasNoElements(call.assume(), sizes), "eager's sizes for no elements vary");
  const Exprs strides = stridesFor(call.assume(), sizes, images.format);
  return rearranged(call, images.self, sizes, strides, [&](Exprs indices) {
    for (const int64_t dim : {images.column, images.row}) {
      indices[dim] = indices[dim] * factor + floorMod(indices[images.channel], factor);
      indices[images.channel] = floorDiv(indices[images.channel], factor);
    }
    return indices;
  });
}

}  // namespace

Operators rearrangementOperators() {
  return {
      {"aten::flip", flip},
      {"aten::flipud", flipAlong(0)},
      {"aten::fliplr", flipAlong(1)},
      {"aten::rot90", rotate},
      {"aten::repeat", repeat},
      {"aten::tile", tile},
      {"aten::tril", [](Call& call) { return keepTriangle(call, Triangle::Lower); }},
      {"aten::triu", [](Call& call) { return keepTriangle(call, Triangle::Upper); }},
      {"aten::pixel_shuffle", pixelShuffle},
      {"aten::pixel_unshuffle", pixelUnshuffle},
  };
}

}  // namespace fusewire
