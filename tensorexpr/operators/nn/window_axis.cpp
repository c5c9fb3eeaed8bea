#include "tensorexpr/operators/nn/window_axis.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Eager holds the arguments in 32 bits, and raises or overflows not far above this.
constexpr int64_t kMaxArgument = 1 << 15;

/// An adaptive window up to this long is worth a plan of its own, in which its taps are unrolled.
constexpr int64_t kMaxFixedTaps = 8;

Expr fixed(Assumptions& assume, const Expr& index) {
  return constant(DType::Index, assume.fix(index));
}

Expr fixedIfFew(Assumptions& assume, const Expr& taps) {
  return assume.holds(le(taps, kMaxFixedTaps)) ? fixed(assume, taps) : taps;
}

bool isWithin(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

}  // namespace

WindowAxis WindowAxis::evenlySpaced(const Expr& size, const Expr& windows, const Expr& taps,
                                    const Expr& stride) {
  WindowAxis axis;
  axis.size_ = size;
  axis.windows_ = windows;
  axis.taps_ = taps;
  axis.safeTaps_ = taps;
  axis.start_ = [stride](const Expr& window) { return window * stride; };
  axis.end_ = [size](const Expr& /*window*/) { return size; };
  return axis;
}

WindowAxis WindowAxis::sliding(Assumptions& assume, const Expr& size,
                               const SlidingWindow& sliding) {
  const int64_t padding = sliding.padding;
  const int64_t dilation = sliding.dilation;
  refuseUnless(assume.holds(gt(sliding.kernel, 0) & le(sliding.kernel, kMaxArgument)),
               "the kernel size is out of range");
  refuseUnless(assume.holds(gt(sliding.stride, 0) & le(sliding.stride, kMaxArgument)),
               "the stride is out of range");
  refuseUnless(isWithin(dilation, 1, kMaxArgument), "the dilation is out of range");
  // A kernel that follows the size, as a global pooling's does, takes no plan for each value.
  if (padding == 0 && dilation == 1 && assume.holds(eq(sliding.kernel, size))) {
    return evenlySpaced(size, indexConstant(1), size, size);
  }

  const int64_t taps = assume.fix(sliding.kernel).bits;
  const int64_t stride = assume.fix(sliding.stride).bits;
  refuseUnless(isWithin(padding, 0, taps / 2), "the padding is out of range");
  refuseUnless(padding == 0 || assume.holds(le(dilation, size)), "a window may be all padding");

  const int64_t reach = (taps - 1) * dilation;
  const int64_t overhang = padding + (sliding.roundsUp ? stride - 1 : 0);
  Expr lastWindow = floorDiv(size + padding + overhang - reach - 1, stride);
  if (sliding.roundsUp && assume.holds(ge(lastWindow * stride, size + padding))) {
    lastWindow = lastWindow - 1;  // It would start after the last element.
  }
  refuseUnless(assume.holds(ge(lastWindow, 0)), "the kernel is larger than the input");

  WindowAxis axis = evenlySpaced(size, lastWindow + 1, indexConstant(taps), indexConstant(stride));
  axis.safeTaps_ = floorDiv(indexConstant(reach - overhang), dilation) + 1;
  axis.start_ = [stride, padding](const Expr& window) { return window * stride - padding; };
  axis.padding_ = padding;
  axis.dilation_ = dilation;
  axis.roundsUp_ = sliding.roundsUp;
  return axis;
}

WindowAxis WindowAxis::adaptive(Assumptions& assume, const Expr& size, const Expr& windows) {
  if (assume.holds(eq(windows, 1))) {
    return evenlySpaced(size, indexConstant(1), size, size);
  }
  const Expr shortest = floorDiv(size, windows);
  if (assume.holds(eq(floorMod(size, windows), 0))) {
    const Expr taps = fixedIfFew(assume, shortest);
    return evenlySpaced(size, windows, taps, taps);
  }
  const Expr longest = fixedIfFew(assume, ceilDiv(size + windows - 1, windows));
  WindowAxis axis = evenlySpaced(size, windows, longest, shortest);
  axis.safeTaps_ = shortest + 1;
  axis.start_ = [size, windows](const Expr& window) { return floorDiv(window * size, windows); };
  axis.end_ = [size, windows](const Expr& window) { return ceilDiv((window + 1) * size, windows); };
  return axis;
}

bool WindowAxis::mayPassEnd(const Expr& tap) const {
  return !lt(tap, safeTaps_).is(1);
}

Expr WindowAxis::holds(const Expr& window, const Expr& tap) const {
  const Expr index = start_(window) + tap * dilation_;
  const Expr isAfterStart = padding_ > 0 ? ge(index, 0) : boolConstant(true);
  return mayPassEnd(tap) ? isAfterStart & lt(index, end_(window)) : isAfterStart;
}

Expr WindowAxis::position(const Expr& window, const Expr& tap) const {
  const Expr start = start_(window);
  Expr index = start + tap * dilation_;
  if (padding_ > 0) {
    const Expr first = floorMod(start, dilation_);
    index = dilation_ == 1 ? maxOf(index, first) : select(lt(index, 0), first, index);
  }
  if (mayPassEnd(tap)) {
    const Expr end = end_(window);
    const Expr last = end - 1 - floorMod(end - 1 - start, dilation_);
    index = dilation_ == 1 ? minOf(index, last) : select(lt(index, end), index, last);
  }
  return index;
}

Expr WindowAxis::elementsIn(const Expr& window) const {
  const Expr start = start_(window);
  const Expr stop = mayPassEnd(taps_ - 1) ? minOf(start + taps_, end_(window)) : start + taps_;
  return stop - (padding_ > 0 ? maxOf(start, 0) : start);
}

Expr WindowAxis::paddedElementsIn(const Expr& window) const {
  return roundsUp_ ? minOf(taps_, size_ + padding_ - start_(window)) : taps_;
}

}  // namespace fusewire
