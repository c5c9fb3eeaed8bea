// Maxima and averages over windows, which slide or adapt to the size of the result.

#include <algorithm>
#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/nn/interpolation.h"
#include "tensorexpr/operators/nn/pooling_windows.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Axes = std::vector<WindowAxis>;

/// The argument `self`, whose last `rank` dimensions are pooled.
class Images {
 public:
  Images(Call& call, int64_t rank) : call_(&call), self_(call.tensor("self")), rank_(rank) {
    refuseUnless(self_.rank() == rank + 1 || self_.rank() == rank + 2, "the rank does not suit");
    const Exprs ofOneImage(self_.sizes().end() - rank - 1, self_.sizes().end());
    refuseUnless(!hasNoElements(call.assume(), ofOneImage), "the images are empty");
  }

  DType dtype() const { return self_.dtype(); }
  bool isOnCpu() const { return self_.device().isCpu(); }
  bool isBatched() const { return self_.rank() == rank_ + 2; }
  const Tensor& tensor() const { return self_; }
  std::span<const Expr> imageSizes() const { return std::span(self_.sizes()).last(rank_); }

  /// Channels-last if the images are a batch in that order.
  MemoryFormat format() const {
    return isBatched() ? suggestedFormat(call_->assume(), planes().layout())
                       : MemoryFormat::Contiguous;
  }

  /// Eager's maxima raise for some of these, and give others strides of their own.
  void refuseLoneVolumeWithChannelsLast() const;

  /// By the arguments of a sliding pooling.
  Axes slidingAxes() const;
  /// By the argument `output_size`.
  Axes adaptiveAxes() const;

  PoolingWindows windows(Axes axes, MemoryFormat format) const;
  /// What eager returns for `pooled`, a result of `windows`.
  Tensor result(const Tensor& pooled) const;

 private:
  /// Eager pools lines as planes of one row, which shows in the strides.
  Tensor planes() const { return rank_ == 1 ? unsqueezed(self_, self_.rank() - 1) : self_; }

  /// A list with an item for each axis, or one for all.
  template <typename Item>
  std::vector<Item> perAxis(std::vector<Item> items) const {
    refuseUnless(items.size() == 1 || std::ssize(items) == rank_, "a list has the wrong length");
    items.resize(rank_, Item(items.front()));
    return items;
  }

  Call* call_;
  Tensor self_;
  int64_t rank_;
};

void Images::refuseLoneVolumeWithChannelsLast() const {
  if (rank_ == 3 && !isBatched()) {
    Assumptions& assume = call_->assume();
    const Layout batch = unsqueezed(self_, 0).layout();
    const bool isDenseWithChannelsLast =
        !isContiguous(assume, batch) && isContiguous(assume, batch, MemoryFormat::ChannelsLast3d);
    refuseUnless(!isDenseWithChannelsLast &&
                     suggestedFormat(assume, self_.layout()) == MemoryFormat::Contiguous,
                 "a volume without a batch has its channels last");
  }
}

Axes Images::slidingAxes() const {
  const Exprs kernel = perAxis(call_->sizes("kernel_size"));
  const Exprs givenStride = call_->sizes("stride");
  const Exprs stride = givenStride.empty() ? kernel : perAxis(givenStride);
  const std::vector<int64_t> padding = perAxis(call_->integers("padding"));
  const std::vector<int64_t> dilation =
      perAxis(call_->has("dilation") ? call_->integers("dilation") : std::vector<int64_t>{1});
  const bool roundsUp = call_->flag("ceil_mode");
  Axes axes;
  for (int64_t axis = 0; axis < rank_; ++axis) {
    const SlidingWindow sliding{kernel[axis], stride[axis], padding[axis], dilation[axis],
                                roundsUp};
    axes.push_back(WindowAxis::sliding(call_->assume(), imageSizes()[axis], sliding));
  }
  return axes;
}

Axes Images::adaptiveAxes() const {
  // Eager multiplies indices by sizes in 32 bits on a GPU.
  constexpr int64_t kMaxWindows = 1 << 15;
  const Exprs windows = call_->sizes("output_size");
  refuseUnless(std::ssize(windows) == rank_, "a list has the wrong length");
  refuseUnless(isFloat(dtype()), "it does not take this dtype");
  Axes axes;
  for (int64_t axis = 0; axis < rank_; ++axis) {
    refuseUnless(call_->assume().holds(gt(windows[axis], 0) & le(windows[axis], kMaxWindows)),
                 "an output size is out of range");
    axes.push_back(WindowAxis::adaptive(call_->assume(), imageSizes()[axis], windows[axis]));
  }
  return axes;
}

PoolingWindows Images::windows(Axes axes, MemoryFormat format) const {
  const bool needsPlanes = rank_ == 1 && format != MemoryFormat::Contiguous;
  return {call_->lowering(), needsPlanes ? planes() : self_, std::move(axes), format};
}

Tensor Images::result(const Tensor& pooled) const {
  return pooled.rank() == self_.rank() ? pooled : permuted(pooled, std::array<int64_t, 3>{0, 1, 3});
}

enum class Returns : uint8_t { Values, ValuesAndIndices };

Value maximaOf(const Images& images, Axes axes, MemoryFormat format, Returns returns) {
  const auto [values, positions] = images.windows(std::move(axes), format).maxima();
  if (returns == Returns::Values) {
    return images.result(values);
  }
  return Value::List{images.result(values), images.result(positions)};
}

/// With channels last, eager tracks positions in integers as narrow as the elements.
void refuseOverflowingPositions(Assumptions& assume, const Images& images) {
  if (isInteger(images.dtype()) && byteSize(images.dtype()) < byteSize(DType::Int64)) {
    const int64_t limit = int64_t{1} << (8 * byteSize(images.dtype()) - 1);
    refuseUnless(assume.holds(lt(product(images.imageSizes()), limit)), "the images are too large");
  }
}

/// Vectors would have to gather their taps, which is no faster than eager's kernel for lines.
void refuseLongStrides(Assumptions& assume, const WindowAxis& axis) {
  constexpr int64_t kLongStride = 6;
  refuseUnless(axis.isWhole() || assume.holds(lt(axis.size(), axis.windows() * kLongStride)),
               "ATen is faster at this stride");
}

/// Halves the memory in which a forward pass saves the positions, where the program allows it.
Value withNarrowPositions(Call& call, const Images& images, Value::List maxima) {
  if (call.resultUses().mayBeNarrow[1] &&
      call.assume().holds(le(product(images.imageSizes()), INT32_MAX))) {
    maxima[1] = converted(call.lowering(), maxima[1].as<Tensor>(), DType::Int32);
  }
  return maxima;
}

/// Eager's GPU kernel for channels-last gives the index 0 for a window of -infinity alone.
Value withZeroForLowest(Lowering& lowering, const Value::List& maxima) {
  const auto& values = maxima[0].as<Tensor>();
  const auto& positions = maxima[1].as<Tensor>();
  const TensorType type{positions.dtype(), positions.device(), positions.sizes(),
                        positions.strides()};
  return Value::List{values, lowering.compute(type, [&](const Exprs& indices) {
                       const Expr value = cast(arithmeticType(values.dtype()), values.at(indices));
                       return select(eq(value, -kInfinity), 0, positions.at(indices));
                     })};
}

Lower maxPool(int64_t rank, Returns returns) {
  return [rank, returns](Call& call) {
    Assumptions& assume = call.assume();
    const Images images(call, rank);
    const bool hasLineKernel = rank == 1 && returns == Returns::Values && images.isOnCpu();
    const bool takesIntegers = images.isOnCpu() && !hasLineKernel;
    refuseUnless(isFloat(images.dtype()) || (isInteger(images.dtype()) && takesIntegers),
                 "it does not take this dtype");
    images.refuseLoneVolumeWithChannelsLast();
    const MemoryFormat format = hasLineKernel ? MemoryFormat::Contiguous : images.format();
    if (format != MemoryFormat::Contiguous) {
      refuseOverflowingPositions(assume, images);
    }
    const Axes axes = images.slidingAxes();
    if (hasLineKernel) {
      refuseLongStrides(assume, axes.front());
    }
    Value maxima = maximaOf(images, axes, format, returns);
    const bool startsFromZero = !images.isOnCpu() && format == MemoryFormat::ChannelsLast;
    if (returns == Returns::Values) {
      return maxima;
    }
    if (startsFromZero) {
      maxima = withZeroForLowest(call.lowering(), maxima.as<Value::List>());
    }
    return withNarrowPositions(call, images, maxima.as<Value::List>());
  };
}

Lower adaptiveMaxPool(int64_t rank) {
  return [rank](Call& call) {
    const Images images(call, rank);
    images.refuseLoneVolumeWithChannelsLast();
    const MemoryFormat format = rank == 3 ? MemoryFormat::Contiguous : images.format();
    return maximaOf(images, images.adaptiveAxes(), format, Returns::ValuesAndIndices);
  };
}

/// The product over `axes` of `length` of each one's window.
Expr areaOf(const Axes& axes, const Exprs& windows, DType dtype,
            Expr (WindowAxis::*length)(const Expr&) const) {
  Expr area = constant(dtype, 1);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    area = times(area, smallIndexAs(dtype, (axes[axis].*length)(windows[axis])));
  }
  return area;
}

Expr divisorOverride(Call& call) {
  if (!call.has("divisor_override")) {
    return {};
  }
  const Expr divisor = call.size("divisor_override");
  refuseUnless(
      call.assume().holds(ne(divisor, 0) & ge(divisor, INT32_MIN) & le(divisor, INT32_MAX)),
      "the divisor is out of range");
  return divisor;
}

Lower averagePool(int64_t rank) {
  return [rank](Call& call) {
    const Images images(call, rank);
    const DType dtype = images.dtype();
    const bool lacksReducedFloats = rank == 3 && images.isOnCpu();
    refuseUnless(isFloat(dtype) ? !(isReducedFloat(dtype) && lacksReducedFloats)
                                : dtype == DType::Int64 && images.isOnCpu(),
                 "it does not take this dtype");
    const Axes axes = images.slidingAxes();
    for (const WindowAxis& axis : axes) {
      refuseUnless(rank < 3 || call.assume().holds(le(axis.taps(), axis.size())),
                   "the kernel is larger than the input");
    }
    const Expr divisor = divisorOverride(call);
    const auto length =
        call.flag("count_include_pad") ? &WindowAxis::paddedElementsIn : &WindowAxis::elementsIn;
    const MemoryFormat format = rank == 3 ? MemoryFormat::Contiguous : images.format();
    // There eager adds the quotient to 0, which leaves no -0.
    const bool addsToZero = images.isOnCpu() && format == MemoryFormat::Contiguous;

    const auto average = [&](const Expr& sum, const Exprs& windows) {
      const Expr count = divisor.defined() ? cast(sum.dtype(), divisor)
                                           : areaOf(axes, windows, sum.dtype(), length);
      const Expr quotient = isFloat(dtype) ? over(sum, count) : sum / count;
      return addsToZero ? quotient + 0 : quotient;
    };
    return images.result(images.windows(axes, format).fromSums(average));
  };
}

/// Whether eager takes an output of one element as `mean`, rather than as any other.
enum class OneWindow : uint8_t { IsMean, IsOrdinary };

Lower adaptiveAveragePool(int64_t rank, OneWindow oneWindow) {
  return [rank, oneWindow](Call& call) {
    const Images images(call, rank);
    const Axes axes = images.adaptiveAxes();
    const bool isMean =
        oneWindow == OneWindow::IsMean && std::ranges::all_of(axes, &WindowAxis::isWhole);
    refuseUnless(rank < 3 || isMean || !images.isOnCpu() || !isReducedFloat(images.dtype()),
                 "eager rounds each partial sum");
    const MemoryFormat format = rank < 3 || isMean ? images.format() : MemoryFormat::Contiguous;
    const auto average = [&](const Expr& sum, const Exprs& windows) {
      return over(sum, areaOf(axes, windows, sum.dtype(), &WindowAxis::elementsIn));
    };
    return images.result(images.windows(axes, format).fromSums(average));
  };
}

}  // namespace

Operators poolingOperators() {
  return {
      {"aten::max_pool1d", maxPool(1, Returns::Values)},
      {"aten::max_pool2d", maxPool(2, Returns::Values)},
      {"aten::max_pool3d", widenedByCpuAutocast(maxPool(3, Returns::Values))},
      {"aten::max_pool1d_with_indices", maxPool(1, Returns::ValuesAndIndices)},
      {"aten::max_pool2d_with_indices", maxPool(2, Returns::ValuesAndIndices)},
      {"aten::max_pool3d_with_indices", maxPool(3, Returns::ValuesAndIndices)},
      {"aten::adaptive_max_pool1d", adaptiveMaxPool(1)},
      {"aten::adaptive_max_pool2d", adaptiveMaxPool(2)},
      {"aten::adaptive_max_pool3d", widenedByCpuAutocast(adaptiveMaxPool(3))},
      {"aten::avg_pool1d", averagePool(1)},
      {"aten::avg_pool2d", averagePool(2)},
      {"aten::avg_pool3d", averagePool(3)},
      {"aten::adaptive_avg_pool1d", adaptiveAveragePool(1, OneWindow::IsMean)},
      {"aten::adaptive_avg_pool2d", adaptiveAveragePool(2, OneWindow::IsMean)},
      {"aten::adaptive_avg_pool3d",
       widenedByCpuAutocast(adaptiveAveragePool(3, OneWindow::IsMean))},
      {"aten::_adaptive_avg_pool2d", adaptiveAveragePool(2, OneWindow::IsOrdinary)},
      {"aten::_adaptive_avg_pool3d",
       widenedByCpuAutocast(adaptiveAveragePool(3, OneWindow::IsOrdinary))},
  };
}

}  // namespace fusewire
