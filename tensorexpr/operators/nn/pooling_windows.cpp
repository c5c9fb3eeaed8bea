#include "tensorexpr/operators/nn/pooling_windows.h"

#include <algorithm>
#include <limits>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/indexing/index_tensor.h"
#include "tensorexpr/operators/reduction/rows.h"

namespace fusewire {
namespace {

/// Along one axis. A spatial pyramid has up to 13, and a time series' moving average often 25.
constexpr int64_t kMaxUnrolledTaps = 32;
/// Passes whose windows hardly overlap end up in one kernel, which has the product of their taps.
constexpr int64_t kMaxUnrolledShrinkage = 32;

bool hasFewTaps(const WindowAxis& axis) {
  return axis.taps().integer().value_or(INT64_MAX) <= kMaxUnrolledTaps;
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
  for (const Exprs& tap : std::span(taps).subspan(1)) {
    const Expr next = value(tap);
    place = select(gt(next, greatest) | isNan(next), position(tap), place);
    // Not `maximum`, since the first of two zeros must win on a GPU too.
    greatest = select(isNan(next), next, atLeast(greatest, next));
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
  const Tensor totals = sums();
  return lowering_->compute(typeOf(self_.dtype(), sizes_), [&](const Exprs& indices) {
    return finish(totals.at(indices), Exprs(indices.begin() + firstDim(), indices.end()));
  });
}

PoolingWindows::Maxima PoolingWindows::maxima() const {
  const Maxima wide = areUnrolled() ? unrolledMaxima() : reducedMaxima();
  return {lowering_->compute(typeOf(self_.dtype(), sizes_), elementsOf(wide.values)),
          lowering_->compute(typeOf(DType::Int64, sizes_), elementsOf(wide.positions))};
}

bool PoolingWindows::isPlainReduction() const {
  return std::ranges::all_of(
      axes_, [](const WindowAxis& axis) { return axis.isWhole() || axis.taps().is(1); });
}

bool PoolingWindows::areUnrolled() const {
  const Assumptions& assume = lowering_->assume();
  int64_t shrinkage = 1;
  for (const WindowAxis& axis : axes_) {
    if (!hasFewTaps(axis)) {
      return false;
    }
    shrinkage *= assume.estimate(minOf(axis.taps(), ceilDiv(axis.size(), axis.windows())));
  }
  return !isPlainReduction() && shrinkage <= kMaxUnrolledShrinkage;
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

Expr PoolingWindows::positionOf(const Exprs& element) const {
  return cast(positionType(), joinIndices(std::span(element).subspan(firstDim()),
                                          std::span(self_.sizes()).subspan(firstDim())));
}

std::vector<PoolingWindows::Pass> PoolingWindows::passes() const {
  if (isPlainReduction()) {
    return {{firstDim(), self_.rank()}};
  }
  std::vector<Pass> result;
  for (int64_t dim = firstDim(); dim < self_.rank(); ++dim) {
    result.push_back({dim, dim + 1});
  }
  return result;
}

Tensor PoolingWindows::reduce(const Pass& pass, DType dtype, const PassTerms& terms) const {
  Exprs sizes = self_.sizes();
  std::copy_n(sizes_.begin(), pass.end, sizes.begin());
  Exprs extents;
  for (int64_t dim = pass.first; dim < pass.end; ++dim) {
    extents.push_back(axisOf(dim).taps());
  }
  const auto termAt = [&](const Exprs& result, const Exprs& taps) {
    Exprs element = result;
    Expr isHeld = boolConstant(true);
    for (int64_t dim = pass.first; dim < pass.end; ++dim) {
      element[dim] = axisOf(dim).position(result[dim], taps[dim - pass.first]);
      isHeld = isHeld & axisOf(dim).holds(result[dim], taps[dim - pass.first]);
    }
    return terms({result, element, isHeld});
  };
  return lowering_->reduce(typeOf(dtype, sizes), extents, termAt, FewTerms::Unroll);
}

Tensor PoolingWindows::unrolledSumsAlong(int64_t dim, const Tensor& terms) const {
  const WindowAxis& axis = axisOf(dim);
  const Formula value = elementsOf(terms);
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
  const Exprs sizes = replaced(terms.sizes(), dim, axis.windows());
  return lowering_->compute(typeOf(arithmeticType(self_.dtype()), sizes), sumOfTaps);
}

Tensor PoolingWindows::sums() const {
  const bool unrollsAll = areUnrolled();
  // Vectors then run along the channels, so the next pass can add up several rows in each step.
  const bool unrollsFirst =
      format_ != MemoryFormat::Contiguous && !isPlainReduction() && hasFewTaps(axes_.front());
  Tensor sums = self_;
  for (const Pass& pass : passes()) {
    if (unrollsAll || (unrollsFirst && pass.first == firstDim())) {
      sums = unrolledSumsAlong(pass.first, sums);
    } else {
      sums = reduce(pass, arithmeticType(self_.dtype()), [&](const Tap& tap) {
        return Reduction{Reducer::Sum, {select(tap.isHeld, elementsOf(sums)(tap.element), 0)}};
      });
    }
  }
  return sums;
}

PoolingWindows::Maxima PoolingWindows::unrolledMaxima() const {
  Maxima maxima{self_, self_};
  Formula position = [this](const Exprs& element) { return positionOf(element); };
  // The inner axes go first, which keeps the order in which ties are settled.
  for (int64_t dim = self_.rank() - 1; dim >= firstDim(); --dim) {
    const WindowAxis& axis = axisOf(dim);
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
  Formula value = elementsOf(self_);
  // The least key wins. A NaN has the complement of its position, so that is the last one.
  Formula key = [this, value](const Exprs& element) {
    return select(isNan(value(element)), ~positionOf(element), positionOf(element));
  };
  for (const Pass& pass : passes()) {
    const Tensor greatest = reduce(
        pass, wide, [&](const Tap& tap) { return Reduction{Reducer::Max, {value(tap.element)}}; });
    key = elementsOf(reduce(pass, positionType(), [&](const Tap& tap) {
      return Reduction{Reducer::ArgMax,
                       {value(tap.element), greatest.at(tap.result), key(tap.element)}};
    }));
    value = elementsOf(greatest);
  }
  const Formula signedValue = isFloat(wide) ? withSignOfFirstZero(value) : value;
  return {lowering_->compute(typeOf(wide, sizes_), signedValue),
          lowering_->compute(typeOf(positionType(), sizes_),
                             [&](const Exprs& at) { return maxOf(key(at), ~key(at)); })};
}

/// Unlike a search for the maximum's position, this needs no second look at the elements.
Formula PoolingWindows::withSignOfFirstZero(const Formula& greatest) const {
  // The lowest bit of a zero's key is its sign.
  Formula key = [this](const Exprs& element) {
    const Expr x = elementsOf(self_)(element);
    const DType bitsType = x.dtype() == DType::Float32 ? DType::Int32 : DType::Int64;
    const Expr isNegative = cast(positionType(), lt(bitcast(bitsType, x), 0));
    const Expr keyOfZero = positionOf(element) * 2 + isNegative;
    return select(eq(x, 0), keyOfZero, Reduction{Reducer::Min, {keyOfZero}}.identity());
  };
  for (const Pass& pass : passes()) {
    key = elementsOf(reduce(pass, positionType(), [&](const Tap& tap) {
      return Reduction{Reducer::Min, {key(tap.element)}};
    }));
  }
  return [greatest, key](const Exprs& result) {
    const Expr x = greatest(result);
    const Expr zero = constant(x.dtype(), 0);
    return select(eq(x, 0), select(ne(key(result) & 1, 0), -zero, zero), x);
  };
}

}  // namespace fusewire
