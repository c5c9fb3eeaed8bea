// The gradients of pooling, resizing and padding.
//
// Each element of the input reaches only a few of the result, so its gradient gathers theirs. That
// needs no atomics, and fuses with what comes before and after.

#include <algorithm>
#include <utility>

#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/gradients/reach.h"
#include "tensorexpr/operators/indexing/index_tensor.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/nn/interpolation.h"
#include "tensorexpr/operators/nn/resized_axis.h"
#include "tensorexpr/operators/nn/window_axis.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kAxes = 2;

/// The argument `grad_output`, of an operator over the last two dimensions of an input.
class Planes {
 public:
  Planes(Call& call, Exprs inputSizes)
      : call_(&call), gradient_(call.tensor("grad_output")), sizes_(std::move(inputSizes)) {
    refuseUnless(isFloat(gradient_.dtype()), "it takes only floats");
    refuseUnless(gradient_.rank() == std::ssize(sizes_) && firstDim() >= 1 && firstDim() <= 2,
                 "the rank does not suit");
    refuseUnless(!hasNoElements(assume(), sizes_) && !hasNoElements(assume(), gradient_.sizes()),
                 "the tensor is empty");
    for (int64_t dim = 0; dim < firstDim(); ++dim) {
      refuseUnless(assume().match(gradient_.sizes()[dim], sizes_[dim]),
                   "the gradient has the wrong sizes");
    }
  }

  /// For an input that is the argument `self`.
  explicit Planes(Call& call)
      : Planes(call, sourceArgument(call, "self", call.tensor("grad_output")).sizes()) {}

  const Tensor& gradient() const { return gradient_; }
  bool isCpu() const { return gradient_.device().isCpu(); }
  int64_t firstDim() const { return gradient_.rank() - kAxes; }
  const Expr& inputSize(int64_t axis) const { return sizes_[firstDim() + axis]; }
  const Expr& resultSize(int64_t axis) const { return gradient_.sizes()[firstDim() + axis]; }

  void requireResultSize(int64_t axis, const Expr& size) const {
    refuseUnless(assume().match(resultSize(axis), size), "the gradient has the wrong sizes");
  }

  /// Of the input's gradient.
  TensorType type(MemoryFormat format) const { return typeOf(gradient_.dtype(), sizes_, format); }

  /// For each element of the input, the sum of `share` over the elements that it reaches.
  Tensor gathered(const Formula& share, const std::vector<Reach>& reaches,
                  MemoryFormat format) const {
    const DType mathType = arithmeticType(gradient_.dtype());
    Exprs sizes = gradient_.sizes();
    Tensor sums = call_->lowering().compute(typeOf(mathType, sizes, format), share);
    for (int64_t dim = firstDim(); dim < gradient_.rank(); ++dim) {
      sizes[dim] = sizes_[dim];
      sums = call_->lowering().compute(typeOf(mathType, sizes, format), [&](const Exprs& at) {
        Expr sum = constant(mathType, 0);
        for (const Reached& each : reaches[dim - firstDim()](at[dim])) {
          sum = sum + select(each.isReached, sums.at(replaced(at, dim, each.index)), 0);
        }
        return sum;
      });
    }
    return call_->lowering().compute(type(format), elementsOf(sums));
  }

 private:
  Assumptions& assume() const { return call_->assume(); }
  TensorType typeOf(DType dtype, const Exprs& sizes, MemoryFormat format) const {
    return {dtype, gradient_.device(), sizes, stridesFor(assume(), sizes, format)};
  }

  Call* call_;
  Tensor gradient_;
  Exprs sizes_;
};

MemoryFormat formatOfSelf(Call& call) {
  return suggestedFormat(call.assume(), call.tensor("self").layout());
}

/// An argument with an item for each axis, or one for both.
int64_t itemFor(Call& call, std::string_view name, int64_t axis) {
  const std::vector<int64_t> items = call.integers(name);
  refuseUnless(items.size() == 1 || items.size() == kAxes, "a list has the wrong length");
  return axis == 0 ? items.front() : items.back();
}

struct Pooling {
  std::vector<WindowAxis> axes;
  std::vector<Reach> reaches;
};

Pooling slidingPooling(Call& call, const Planes& planes) {
  Pooling pooling;
  for (int64_t axis = 0; axis < kAxes; ++axis) {
    const int64_t taps = itemFor(call, "kernel_size", axis);
    const int64_t stride = call.integers("stride").empty() ? taps : itemFor(call, "stride", axis);
    const int64_t padding = itemFor(call, "padding", axis);
    const int64_t dilation = call.has("dilation") ? itemFor(call, "dilation", axis) : 1;
    const SlidingWindow window{indexConstant(taps), indexConstant(stride), padding, dilation,
                               call.flag("ceil_mode")};
    pooling.axes.push_back(WindowAxis::sliding(call.assume(), planes.inputSize(axis), window));
    planes.requireResultSize(axis, pooling.axes.back().windows());
    pooling.reaches.push_back(
        slidingReach(planes.resultSize(axis), (taps - 1) * dilation + 1, stride, padding));
  }
  return pooling;
}

/// Each window's gradient over its `length` along both axes.
Formula sharesOf(const Planes& planes, const std::vector<WindowAxis>& axes,
                 Expr (WindowAxis::*length)(const Expr&) const) {
  return [&planes, &axes, length](const Exprs& at) {
    const Expr gradient = elementsOf(planes.gradient())(at);
    const Expr height = (axes[0].*length)(at[planes.firstDim()]);
    const Expr width = (axes[1].*length)(at.back());
    return over(gradient, times(smallIndexAs(gradient.dtype(), height),
                                smallIndexAs(gradient.dtype(), width)));
  };
}

Value averagePoolGradient(Call& call) {
  const Planes planes(call);
  const Pooling pooling = slidingPooling(call, planes);
  const bool isPadded = itemFor(call, "padding", 0) != 0 || itemFor(call, "padding", 1) != 0;
  refuseUnless(planes.isCpu() || !isPadded || formatOfSelf(call) == MemoryFormat::Contiguous,
               "eager's channels-last kernel ignores the padding in some versions of PyTorch");
  Formula share = sharesOf(
      planes, pooling.axes,
      call.flag("count_include_pad") ? &WindowAxis::paddedElementsIn : &WindowAxis::elementsIn);
  if (call.has("divisor_override")) {
    const int64_t divisor = call.integer("divisor_override");
    refuseUnless(divisor != 0 && std::in_range<int32_t>(divisor), "the divisor is out of range");
    share = [&planes, divisor](const Exprs& at) {
      const Expr gradient = elementsOf(planes.gradient())(at);
      return over(gradient, constant(gradient.dtype(), divisor));
    };
  }
  return planes.gathered(share, pooling.reaches, formatOfSelf(call));
}

Value adaptiveAveragePoolGradient(Call& call) {
  const Planes planes(call);
  refuseUnless(planes.isCpu() || !call.lowering().globalState().isDeterministic,
               "deterministic algorithms are asked for");
  Pooling pooling;
  for (int64_t axis = 0; axis < kAxes; ++axis) {
    const Expr& size = planes.inputSize(axis);
    pooling.axes.push_back(WindowAxis::adaptive(call.assume(), size, planes.resultSize(axis)));
    pooling.reaches.push_back(adaptiveReach(call.assume(), size, planes.resultSize(axis)));
  }
  return planes.gathered(sharesOf(planes, pooling.axes, &WindowAxis::elementsIn), pooling.reaches,
                         formatOfSelf(call));
}

/// As eager does on a GPU, each element looks for its own position in the windows that hold it.
Tensor gatheredFromMaxima(Lowering& lowering, const Planes& planes, const Pooling& pooling,
                          const Tensor& positions, MemoryFormat format) {
  const int64_t dim = planes.firstDim();
  const Formula gradient = elementsOf(planes.gradient());
  return lowering.compute(planes.type(format), [&](Exprs at) {
    const Expr own = cast(DType::Int32, at[dim] * planes.inputSize(1) + at[dim + 1]);
    const std::vector<Reached> rows = pooling.reaches[0](at[dim]);
    const std::vector<Reached> columns = pooling.reaches[1](at[dim + 1]);
    Expr sum = constant(arithmeticType(planes.gradient().dtype()), 0);
    for (const Reached& row : rows) {
      for (const Reached& column : columns) {
        at[dim] = row.index;
        at[dim + 1] = column.index;
        const Expr isOwn = eq(cast(DType::Int32, positions.at(at)), own);
        sum = sum + select(row.isReached & column.isReached & isOwn, gradient(at), 0);
      }
    }
    return sum;
  });
}

/// As eager does on the CPU, each window adds to the position that it names, unless that is -1.
Tensor scatteredToMaxima(Lowering& lowering, const Planes& planes, const Tensor& positions,
                         MemoryFormat format) {
  const TensorType type = planes.type(format);
  const Expr area = planes.inputSize(0) * planes.inputSize(1);
  TensorType flat = type;
  flat.sizes.pop_back();
  flat.sizes.back() = area;
  flat.strides.erase(flat.strides.end() - kAxes);
  const auto update = [&](const Exprs& at) {
    Exprs target(at.begin(), at.end() - 1);
    target.back() = clampedIndex(positions.at(at), area);
    return Update{target, select(ge(positions.at(at), 0), elementsOf(planes.gradient())(at), 0)};
  };
  const Tensor sums = lowering.scatter(
      flat, [](const Exprs&) { return floatNumber(0); }, planes.gradient().sizes(),
      StoreKind::AtomicAdd, update);
  return lowering.compute(type, [&](const Exprs& at) {
    Exprs source(at.begin(), at.end() - 1);
    source.back() = source.back() * planes.inputSize(1) + at.back();
    return sums.at(source);
  });
}

Value maxPoolGradient(Call& call) {
  const Planes planes(call);
  const Pooling pooling = slidingPooling(call, planes);
  const Tensor positions = indexArgument(call, "indices", planes.gradient());
  const MemoryFormat format = formatOfSelf(call);
  refuseUnless(positions.dtype() == DType::Int64 &&
                   sizesMatch(call.assume(), positions.sizes(), planes.gradient().sizes()),
               "there is not one int64 index for each window");
  refuseUnless(call.assume().holds(le(planes.inputSize(0) * planes.inputSize(1), INT32_MAX)),
               "the images are too large");
  if (planes.isCpu()) {
    return scatteredToMaxima(call.lowering(), planes, positions, format);
  }
  refuseUnless(isContiguous(call.assume(), positions.layout(), format),
               "the indices are not laid out as the input is");
  return gatheredFromMaxima(call.lowering(), planes, pooling, positions, format);
}

Value nearestUpsamplingGradient(Call& call) {
  Assumptions& assume = call.assume();
  const Exprs inputSizes = call.sizes("input_size");
  const Exprs resultSizes = call.sizes("output_size");
  refuseUnless(inputSizes.size() == 2 + kAxes && resultSizes.size() == kAxes,
               "a list has the wrong length");
  const Planes planes(call, inputSizes);
  std::vector<Reach> reaches;
  for (int64_t axis = 0; axis < kAxes; ++axis) {
    planes.requireResultSize(axis, resultSizes[axis]);
    Resizing resizing{.size = planes.inputSize(axis), .newSize = resultSizes[axis]};
    refuseUnless(assume.holds(gt(resizing.size, 0) & ge(resizing.newSize, resizing.size)),
                 "it does not enlarge");
    const char* scale = axis == 0 ? "scales_h" : "scales_w";
    if (call.has(scale) && assume.holds(gt(call.scalar(scale), 0))) {
      resizing.scale = call.scalar(scale);
    }
    // At any other step, eager's kernels round their positions in different ways.
    refuseUnless(ResizedAxis(assume, resizing, DType::Float32, planes.isCpu()).hasWholeStep(),
                 "it does not enlarge by a whole factor");
    reaches.push_back(repeatingReach(assume.fix(floorDiv(resizing.newSize, resizing.size)).bits));
  }
  return planes.gathered(elementsOf(planes.gradient()), reaches,
                         suggestedFormat(assume, planes.gradient().layout()));
}

Value reflectionPaddingGradient(Call& call) {
  const Planes planes(call);
  const std::vector<int64_t> padding = call.integers("padding");
  refuseUnless(padding.size() == 2 * kAxes, "a list has the wrong length");
  refuseUnless(planes.isCpu() || !call.lowering().globalState().isDeterministic,
               "deterministic algorithms are asked for");
  std::vector<Reach> reaches;
  for (int64_t axis = 0; axis < kAxes; ++axis) {
    const int64_t before = padding[2 * (kAxes - 1 - axis)];
    const int64_t after = padding[2 * (kAxes - 1 - axis) + 1];
    const Expr& size = planes.inputSize(axis);
    refuseUnless(
        std::min(before, after) >= 0 && call.assume().holds(gt(size, std::max(before, after))),
        "the padding is out of range");
    planes.requireResultSize(axis, size + before + after);
    reaches.push_back(reflectingReach(size, before, after));
  }
  return planes.gathered(elementsOf(planes.gradient()), reaches,
                         planes.isCpu() ? formatOfSelf(call) : MemoryFormat::Contiguous);
}

}  // namespace

Operators windowGradientOperators() {
  return {
      {"aten::max_pool2d_with_indices_backward", maxPoolGradient},
      {"aten::avg_pool2d_backward", averagePoolGradient},
      {"aten::_adaptive_avg_pool2d_backward", adaptiveAveragePoolGradient},
      {"aten::upsample_nearest2d_backward", nearestUpsamplingGradient},
      {"aten::reflection_pad2d_backward", reflectionPaddingGradient},
  };
}

}  // namespace fusewire
