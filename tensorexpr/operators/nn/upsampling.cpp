// Operators that resize a batch of images, up or down.

#include <algorithm>
#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/torch_version.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/nn/interpolation.h"
#include "tensorexpr/operators/nn/resized_axis.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The dimensions before those that are resized.
constexpr int64_t kBatchAndChannels = 2;
/// Float32 holds every index below this.
constexpr int64_t kMaxSize = 1 << 24;

/// The size that `scale` gives.
Expr scaledSize(Assumptions& assume, const Expr& size, const Expr& scale) {
  const Expr scaled = cast(DType::Float64, size) * scale;
  refuseUnless(assume.holds(ge(scaled, 1) & lt(scaled, kMaxSize)), "a scale is out of range");
  return cast(DType::Index, cast(DType::Int64, scaled));
}

/// By the overload that takes either sizes or scales, as lists.
void readSizesOrScales(Call& call, std::vector<Resizing>& axes) {
  refuseUnless(call.has("output_size") != call.has("scale_factors"), "it takes sizes or scales");
  if (call.has("scale_factors")) {
    const auto& scales = call.get("scale_factors").as<Value::List>();
    refuseUnless(scales.size() == axes.size(), "a list has the wrong length");
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      axes[axis].scale = scales[axis].as<Expr>();
      axes[axis].newSize = scaledSize(call.assume(), axes[axis].size, axes[axis].scale);
    }
  }
}

/// By the overload that takes sizes, and may take a scale for each axis besides.
void readScales(Call& call, std::vector<Resizing>& axes) {
  constexpr std::array kNames = {"scales_d", "scales_h", "scales_w"};
  refuseUnless(call.has("output_size"), "it takes sizes");
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const char* name = axes.size() == 1 ? "scales" : kNames.at(kNames.size() - axes.size() + axis);
    if (call.has(name) && call.assume().holds(gt(call.scalar(name), 0))) {
      axes[axis].scale = call.scalar(name);
      refuseUnless(call.assume().holds(gt(axes[axis].scale * kMaxSize, 1)), "a scale is too small");
    }
  }
}

std::vector<Resizing> readResizings(Call& call, const Tensor& self) {
  const bool alignsCorners = call.has("align_corners") && call.flag("align_corners");
  std::vector<Resizing> axes;
  for (const Expr& size : std::span(self.sizes()).subspan(kBatchAndChannels)) {
    axes.push_back({.size = size, .alignsCorners = alignsCorners});
  }
  if (call.has("output_size")) {
    const Exprs sizes = call.sizes("output_size");
    refuseUnless(sizes.size() == axes.size(), "a list has the wrong length");
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      axes[axis].newSize = sizes[axis];
    }
  }
  if (call.has("input")) {
    readSizesOrScales(call, axes);
  } else {
    readScales(call, axes);
  }
  for (const Resizing& axis : axes) {
    refuseUnless(
        call.assume().holds(gt(axis.newSize, 0) & lt(maxOf(axis.size, axis.newSize), kMaxSize)),
        "a size is out of range");
  }
  return axes;
}

/// One call of a resizing operator.
class Resize {
 public:
  Resize(Call& call, int64_t rank);

  Tensor nearest(bool usesCentres) const;
  Tensor linear() const;
  Tensor cubic() const;

 private:
  Assumptions& assume() const { return lowering_->assume(); }
  bool isOnCpu() const { return self_.device().isCpu(); }

  /// Whether the CPU runs its kernel for channels-last images rather than its general one. The two
  /// round differently.
  bool runsChannelKernel() const;

  std::vector<ResizedAxis> axesIn(DType precision) const;
  TensorType typeOf(DType dtype, const Exprs& sizes) const;
  TensorType resultType(const std::vector<ResizedAxis>& axes) const;

  using TapsAt = std::function<Taps(const ResizedAxis& axis, const Expr& index)>;
  /// Weighted sums along each axis, from the last to the first. If `isStaged`, each is a stage,
  /// which grouping stores if the next would repeat much of it.
  Tensor blended(const std::vector<ResizedAxis>& axes, const TapsAt& tapsAt, bool isStaged) const;

  Lowering* lowering_;
  Tensor self_;
  std::vector<Resizing> resizings_;
};

Resize::Resize(Call& call, int64_t rank)
    : lowering_(&call.lowering()), self_(call.get(size_t{0}).as<Tensor>()) {
  refuseUnless(self_.rank() == kBatchAndChannels + rank, "the rank does not suit");
  refuseUnless(!hasNoElements(assume(), self_.sizes()), "the tensor is empty");
  resizings_ = readResizings(call, self_);
}

bool Resize::runsChannelKernel() const {
  constexpr int64_t kMaxSmallSides = 128;
  if (resizings_.size() == 1) {
    return false;
  }
  const bool isPlane = resizings_.size() == 2;
  const MemoryFormat format = isPlane ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  return (isContiguous(assume(), self_.layout(), format) &&
          assume().holds(gt(self_.sizes()[1], 3))) ||
         (isPlane &&
          assume().holds(le(resizings_[0].newSize + resizings_[1].newSize, kMaxSmallSides)));
}

std::vector<ResizedAxis> Resize::axesIn(DType precision) const {
  std::vector<ResizedAxis> axes;
  for (const Resizing& resizing : resizings_) {
    axes.emplace_back(assume(), resizing, precision, isOnCpu());
  }
  return axes;
}

TensorType Resize::typeOf(DType dtype, const Exprs& sizes) const {
  const MemoryFormat format = suggestedFormat(assume(), self_.layout());
  return {dtype, self_.device(), sizes, stridesFor(assume(), sizes, format)};
}

TensorType Resize::resultType(const std::vector<ResizedAxis>& axes) const {
  Exprs sizes = self_.sizes();
  std::ranges::transform(axes, sizes.begin() + kBatchAndChannels, &ResizedAxis::newSize);
  return typeOf(self_.dtype(), sizes);
}

Tensor Resize::nearest(bool usesCentres) const {
  using Centre = ResizedAxis::Centre;
  const DType dtype = self_.dtype();
  refuseUnless(isFloat(dtype) || dtype == DType::UInt8, "it does not take this dtype");
  const bool isOneImageOfBytes = dtype == DType::UInt8 && isOnCpu() && self_.rank() == 4 &&
                                 isTorchAtLeast(2, 16) && assume().holds(eq(self_.sizes()[0], 1));
  refuseUnless(!isOneImageOfBytes || assume().holds(gt(self_.layout().strides[1], 1)),
               "from PyTorch 2.16 on, one image of bytes may count as channels-last");
  const bool isWide = dtype == DType::Float64 && isOnCpu() && !runsChannelKernel();
  const std::vector<ResizedAxis> axes = axesIn(isWide ? DType::Float64 : DType::Float32);
  for (const ResizedAxis& axis : axes) {
    refuseUnless(!axis.contradictsRatio(1) && !axis.contradictsRatio(2),
                 "only some of eager's kernels heed this scale");
  }
  Centre centre = Centre::InPrecision;
  if (usesCentres && isOnCpu()) {
    centre = runsChannelKernel() ? Centre::InDoubles : Centre::FromPosition;
  }
  return lowering_->compute(resultType(axes), [&](Exprs indices) {
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      Expr& index = indices[kBatchAndChannels + axis];
      index = usesCentres ? axes[axis].underCentre(index, centre) : axes[axis].underStart(index);
    }
    return self_.at(indices);
  });
}

Tensor Resize::blended(const std::vector<ResizedAxis>& axes, const TapsAt& tapsAt,
                       bool isStaged) const {
  // Only a GPU skips the weights, which turn an infinity's neighbours into NaN.
  if (!isOnCpu() && std::ranges::all_of(axes, &ResizedAxis::keepsSize)) {
    return lowering_->compute(resultType(axes), elementsOf(self_));
  }
  Formula value = elementsOf(self_);
  Exprs sizes = self_.sizes();
  for (int64_t dim = self_.rank() - 1; dim >= kBatchAndChannels; --dim) {
    const ResizedAxis& axis = axes[dim - kBatchAndChannels];
    value = [&tapsAt, &axis, dim, inner = value](Exprs indices) {
      const Taps taps = tapsAt(axis, indices[dim]);
      Exprs values;
      for (const Expr& index : taps.indices) {
        indices[dim] = index;
        values.push_back(inner(indices));
      }
      return weightedSum(values, taps.weights);
    };
    sizes[dim] = axis.newSize();
    if (isStaged && dim > kBatchAndChannels) {
      value = elementsOf(lowering_->compute(typeOf(arithmeticType(self_.dtype()), sizes), value));
    }
  }
  return lowering_->compute(resultType(axes), value);
}

Tensor Resize::linear() const {
  const DType dtype = self_.dtype();
  refuseUnless(isFloat(dtype), "it does not take this dtype");
  const std::vector<ResizedAxis> axes = axesIn(arithmeticType(dtype));
  const bool roundsWeights = isReducedFloat(dtype) && isOnCpu() && !runsChannelKernel();
  refuseUnless(!roundsWeights || axes.size() != 2 || assume().holds(ne(self_.sizes()[1], 3)),
               "eager's rounding depends on the number of threads");
  refuseUnless(!isOnCpu() || dtype == DType::Float64 || !isTorchAtLeast(2, 15) ||
                   std::ranges::all_of(axes, &ResizedAxis::roundsPositionsOneWay),
               "from PyTorch 2.15 on, eager's kernels round positions in different ways");
  const auto tapsAt = [&](const ResizedAxis& axis, const Expr& index) {
    Taps taps = axis.linear(index);
    if (roundsWeights) {
      const Expr fraction = roundedTo(dtype, taps.weights.back());
      taps.weights = {roundedTo(dtype, 1 - fraction), fraction};
    }
    return taps;
  };
  // Gathers are dear on a CPU, and only the pass along the rows has any.
  const bool gathers = isOnCpu() && !axes.back().hasWholeStep() &&
                       suggestedFormat(assume(), self_.layout()) == MemoryFormat::Contiguous;
  return blended(axes, tapsAt, /*isStaged=*/gathers);
}

Tensor Resize::cubic() const {
  const DType dtype = self_.dtype();
  refuseUnless(isFloat(dtype), "it does not take this dtype");
  refuseUnless(!isReducedFloat(dtype) || !isOnCpu(), "eager rounds the weights");
  return blended(axesIn(arithmeticType(dtype)), &ResizedAxis::cubic, /*isStaged=*/true);
}

Lower nearest(int64_t rank, bool usesCentres) {
  return widenedByCudaAutocast([=](Call& call) { return Resize(call, rank).nearest(usesCentres); });
}

Lower linear(int64_t rank) {
  return widenedByCudaAutocast([=](Call& call) { return Resize(call, rank).linear(); });
}

}  // namespace

Operators upsamplingOperators() {
  return {
      {"aten::upsample_nearest1d", nearest(1, /*usesCentres=*/false)},
      {"aten::upsample_nearest2d", nearest(2, /*usesCentres=*/false)},
      {"aten::upsample_nearest3d", nearest(3, /*usesCentres=*/false)},
      {"aten::_upsample_nearest_exact1d", nearest(1, /*usesCentres=*/true)},
      {"aten::_upsample_nearest_exact2d", nearest(2, /*usesCentres=*/true)},
      {"aten::_upsample_nearest_exact3d", nearest(3, /*usesCentres=*/true)},
      {"aten::upsample_linear1d", linear(1)},
      {"aten::upsample_bilinear2d", linear(2)},
      {"aten::upsample_trilinear3d", linear(3)},
      {"aten::upsample_bicubic2d",
       widenedByCudaAutocast([](Call& call) { return Resize(call, 2).cubic(); })},
  };
}

}  // namespace fusewire
