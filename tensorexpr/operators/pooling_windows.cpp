#include "tensorexpr/operators/pooling_windows.h"

#include <algorithm>
#include <limits>

#include "tensorexpr/builders.h"
#include "tensorexpr/operators/formulas.h"
#include "tensorexpr/operators/rows.h"

namespace fusewire {
namespace {

/// Along one axis. The largest pooling of a spatial pyramid has 13.
constexpr int64_t kMaxUnrolledTaps = 16;
/// Passes whose windows hardly overlap end up in one kernel, which has the product of their taps.
constexpr int64_t kMaxUnrolledShrinkage = 64;

Exprs replaced(Exprs list, int64_t position, const Expr& item) {
  list[position] = item;
  return list;
}

/// The indices of each tap along `dim` of the window at `indices`.
std::vector<Exprs> tapsOf(const WindowAxis& axis, int64_t dim, const Exprs& indices) {
  std::vector<Exprs> taps;
  for (int64_t tap = 0; tap < axis.taps().integer(); ++tap) {
    taps.push_back(replaced(indices, dim, axis.position(indices[dim], indexConstant(tap))));
  }
  return taps;
}

/// The greatest of `value` at `taps`, and `position` there.
std::pair<Expr, Expr> greatestOf(const std::vector<Exprs>& taps, const Formula& value,
                                 const Formula& position) {
  Expr greatest = value(taps.front());
  Expr place = position(taps.front());
  const Reduction maximum{Reducer::Max, {greatest}};
  for (const Exprs& tap : std::span(taps).subspan(1)) {
    const Expr next = value(tap);
    place = select(gt(next, greatest) | isNan(next), position(tap), place);
    greatest = maximum.combine(greatest, next);
  }
  return {greatest, place};
}

}  // namespace

PoolingWindows::PoolingWindows(Lowering& lowering, Tensor self, std::vector<WindowAxis> axes,
                               MemoryFormat format)
    : lowering_(&lowering),
      self_(std::move(self)),
      axes_(std::move(axes)),
      format_(format),
      sizes_(self_.sizes()) {
  std::ranges::transform(axes_, sizes_.begin() + firstDim(), &WindowAxis::windows);
}

Tensor PoolingWindows::fromSums(
    const std::function<Expr(const Expr& sum, const Exprs& windows)>& finish) const {
  const Tensor sums = areUnrolled() ? unrolledSums() : reducedSums();
  return lowering_->compute(typeOf(self_.dtype(), sizes_), [&](const Exprs& indices) {
    return finish(sums.at(indices), Exprs(indices.begin() + firstDim(), indices.end()));
  });
}

PoolingWindows::Maxima PoolingWindows::maxima() const {
  const Maxima wide = areUnrolled() ? unrolledMaxima() : reducedMaxima();
  return {lowering_->compute(typeOf(self_.dtype(), sizes_), elementsOf(wide.values)),
          lowering_->compute(typeOf(DType::Int64, sizes_), elementsOf(wide.positions))};
}

bool PoolingWindows::areUnrolled() const {
  const Assumptions& assume = lowering_->assume();
  bool isPlainReduction = true;
  int64_t shrinkage = 1;
  for (const WindowAxis& axis : axes_) {
    if (axis.taps().integer().value_or(INT64_MAX) > kMaxUnrolledTaps) {
      return false;
    }
    isPlainReduction = isPlainReduction && (axis.isWhole() || axis.taps().is(1));
    shrinkage *= assume.estimate(minOf(axis.taps(), ceilDiv(axis.size(), axis.windows())));
  }
  return !isPlainReduction && shrinkage <= kMaxUnrolledShrinkage;
}

TensorType PoolingWindows::typeOf(DType dtype, const Exprs& sizes) const {
  return {dtype, self_.device(), sizes, stridesFor(lowering_->assume(), sizes, format_)};
}

/// A vector holds twice as many narrow ones. There is room for one more bit.
DType PoolingWindows::positionType() const {
  const Expr image = product(std::span(self_.sizes()).subspan(firstDim()));
  const bool isSmall =
      lowering_->assume().holds(lt(image, std::numeric_limits<int32_t>::max() / 2));
  return isSmall ? DType::Int32 : DType::Int64;
}

Exprs PoolingWindows::elementAt(Exprs result, const Exprs& taps) const {
  for (int64_t axis = 0; axis < std::ssize(axes_); ++axis) {
    Expr& index = result[firstDim() + axis];
    index = axes_[axis].position(index, taps[axis]);
  }
  return result;
}

Expr PoolingWindows::positionOf(const Exprs& element) const {
  return cast(positionType(), joinIndices(std::span(element).subspan(firstDim()),
                                          std::span(self_.sizes()).subspan(firstDim())));
}

Tensor PoolingWindows::reduce(DType dtype, const Terms& terms) const {
  Exprs extents;
  std::ranges::transform(axes_, std::back_inserter(extents), &WindowAxis::taps);
  return lowering_->reduce(typeOf(dtype, sizes_), extents, terms, FewTerms::Unroll);
}

Tensor PoolingWindows::unrolledSums() const {
  Tensor sums = self_;
  // The outer axes go first, so that the passes with the most elements read densely.
  for (int64_t dim = firstDim(); dim < self_.rank(); ++dim) {
    const WindowAxis& axis = axes_[dim - firstDim()];
    const Formula value = elementsOf(sums);
    const auto sumOfTaps = [&](const Exprs& indices) {
      Expr sum;
      int64_t tap = 0;
      for (const Exprs& element : tapsOf(axis, dim, indices)) {
        const Expr term = select(axis.holds(indices[dim], indexConstant(tap++)), value(element), 0);
        sum = sum.defined() ? sum + term : term;
      }
      // Eager starts from 0, so no sum is -0.
      return dim + 1 == self_.rank() ? sum + 0 : sum;
    };
    const Exprs sizes = replaced(sums.sizes(), dim, axis.windows());
    sums = lowering_->compute(typeOf(arithmeticType(self_.dtype()), sizes), sumOfTaps);
  }
  return sums;
}

Tensor PoolingWindows::reducedSums() const {
  const Formula value = elementsOf(self_);
  return reduce(arithmeticType(self_.dtype()), [&](const Exprs& result, const Exprs& taps) {
    Expr isHeld = boolConstant(true);
    for (int64_t axis = 0; axis < std::ssize(axes_); ++axis) {
      isHeld = isHeld & axes_[axis].holds(result[firstDim() + axis], taps[axis]);
    }
    return Reduction{Reducer::Sum, {select(isHeld, value(elementAt(result, taps)), 0)}};
  });
}

PoolingWindows::Maxima PoolingWindows::unrolledMaxima() const {
  Maxima maxima{self_, self_};
  Formula position = [this](const Exprs& element) { return positionOf(element); };
  // The inner axes go first, which keeps the order in which ties are settled.
  for (int64_t dim = self_.rank() - 1; dim >= firstDim(); --dim) {
    const WindowAxis& axis = axes_[dim - firstDim()];
    const Exprs sizes = replaced(maxima.values.sizes(), dim, axis.windows());
    const auto greatest = [&, value = elementsOf(maxima.values)](const Exprs& indices) {
      return greatestOf(tapsOf(axis, dim, indices), value, position);
    };
    maxima.values = lowering_->compute(typeOf(arithmeticType(self_.dtype()), sizes),
                                       [&](const Exprs& at) { return greatest(at).first; });
    maxima.positions = lowering_->compute(typeOf(positionType(), sizes),
                                          [&](const Exprs& at) { return greatest(at).second; });
    position = elementsOf(maxima.positions);
  }
  return maxima;
}

PoolingWindows::Maxima PoolingWindows::reducedMaxima() const {
  const DType wide = arithmeticType(self_.dtype());
  const Formula value = elementsOf(self_);
  const Tensor greatest = reduce(wide, [&](const Exprs& result, const Exprs& taps) {
    return Reduction{Reducer::Max, {value(elementAt(result, taps))}};
  });
  const auto leastKey = [&](const Formula& key) {
    return reduce(positionType(), [&](const Exprs& result, const Exprs& taps) {
      const Exprs element = elementAt(result, taps);
      return Reduction{Reducer::ArgMax, {value(element), greatest.at(result), key(element)}};
    });
  };
  if (!isFloat(wide)) {
    return {greatest, leastKey([this](const Exprs& element) { return positionOf(element); })};
  }

  // Zeros of both signs tie, so the lowest bit of a key carries the sign of its element. A NaN has
  // the complement of its key, which makes the last one the least.
  const Tensor keys = leastKey([&](const Exprs& element) {
    const Expr x = value(element);
    const Expr isNegative = lt(apply(Op::CopySign, operandPair(1, x)), 0);
    const Expr key = positionOf(element) * 2 + cast(positionType(), isNegative);
    return select(isNan(x), ~key, key);
  });
  const auto signedValue = [&](const Exprs& result) {
    const Expr magnitude = absolute(greatest.at(result));
    return select(ne(keys.at(result) & 1, 0), -magnitude, magnitude);
  };
  const auto position = [&](const Exprs& result) {
    const Expr key = keys.at(result);
    return apply(Op::ShiftRight, operandPair(maxOf(key, ~key), 1));
  };
  return {lowering_->compute(typeOf(wide, sizes_), signedValue),
          lowering_->compute(typeOf(positionType(), sizes_), position)};
}

}  // namespace fusewire
