#include "tensorexpr/operators/nn/resized_axis.h"

#include <bit>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/nn/interpolation.h"

namespace fusewire {
namespace {

/// Below this, a float32 position errs by far less than the distance between two of them.
constexpr int64_t kMaxExactSize = 1 << 20;
/// Each whole step takes a plan of its own. Up to here, float32 rounds no reciprocal so far down
/// that a multiple of its divisor falls short of a whole number.
constexpr int64_t kMaxWholeStep = 32;

Expr stepOf(Assumptions& assume, const Resizing& resizing, DType precision) {
  if (resizing.alignsCorners) {
    return assume.holds(gt(resizing.newSize, 1))
               ? cast(precision, resizing.size - 1) / cast(precision, resizing.newSize - 1)
               : constant(precision, 0);
  }
  if (resizing.scale.defined()) {
    return cast(precision, 1 / resizing.scale);
  }
  return cast(precision, resizing.size) / cast(precision, resizing.newSize);
}

}  // namespace

ResizedAxis::ResizedAxis(Assumptions& assume, const Resizing& resizing, DType precision,
                         bool isOnCpu)
    : assume_(&assume),
      size_(resizing.size),
      newSize_(resizing.newSize),
      step_(stepOf(assume, resizing, precision)),
      alignsCorners_(resizing.alignsCorners),
      isOnCpu_(isOnCpu),
      wholeStep_(findWholeStep()) {
  if (wholeStep_ && wholeStep_->elements == 1) {
    newSize_ = size_ * wholeStep_->parts;
  }
}

std::optional<ResizedAxis::WholeStep> ResizedAxis::findWholeStep() const {
  if (alignsCorners_) {
    return std::nullopt;
  }
  const WholeStep guess{.elements = assume_->estimate(maxOf(floorDiv(size_, newSize_), 1)),
                        .parts = assume_->estimate(maxOf(floorDiv(newSize_, size_), 1))};
  const DType precision = step_.dtype();
  const Expr isRight =
      eq(step_, constant(precision, guess.elements) / constant(precision, guess.parts)) &
      eq(newSize_, floorDiv(size_ * guess.parts, guess.elements)) &
      lt(maxOf(size_, newSize_), kMaxExactSize);
  // A wrong guess is not recorded: the float formulas serve all sizes.
  if (guess.elements * guess.parts > kMaxWholeStep ||
      assume_->estimate(select(isRight, indexConstant(1), 0)) == 0) {
    return std::nullopt;
  }
  assume_->holds(isRight);
  return guess;
}

bool ResizedAxis::keepsSize() const {
  return assume_->holds(eq(size_, newSize_));
}

bool ResizedAxis::roundsPositionsOneWay() const {
  return alignsCorners_ || exactFloorOfPosition(indexConstant(0)).has_value();
}

bool ResizedAxis::contradictsRatio(int64_t factor) const {
  return assume_->holds(eq(newSize_, size_ * factor) & ne(step_ * factor, 1));
}

Expr ResizedAxis::clamped(const Expr& index) const {
  return minOf(maxOf(index, 0), size_ - 1);
}

/// The CPU rounds even a float64 to float32 first.
Expr ResizedAxis::floorOf(const Expr& position) const {
  const Expr rounded = isOnCpu_ ? cast(DType::Float32, position) : position;
  return cast(position.dtype(), apply(Op::Floor, {rounded}));
}

Expr ResizedAxis::underStart(const Expr& index) const {
  if (wholeStep_) {
    return floorDiv(index * wholeStep_->elements, wholeStep_->parts);
  }
  return nearestIndex(*assume_, floorOf(smallIndexAs(step_.dtype(), index) * step_), size_);
}

Expr ResizedAxis::underCentre(const Expr& index, Centre centre) const {
  if (wholeStep_) {
    return underStart(index) + wholeStep_->elements / 2;
  }
  const DType precision = centre == Centre::InDoubles ? DType::Float64 : step_.dtype();
  const Expr position = centre == Centre::FromPosition
                            ? positionOf(index) + 0.5
                            : (smallIndexAs(precision, index) + 0.5) * cast(precision, step_);
  return nearestIndex(*assume_, floorOf(position), size_);
}

Expr ResizedAxis::positionOf(const Expr& index) const {
  const Expr start = smallIndexAs(step_.dtype(), index);
  return alignsCorners_ ? step_ * start
                        : multiplyAdd(step_, start + 0.5, constant(step_.dtype(), -0.5));
}

std::optional<Expr> ResizedAxis::exactFloorOfPosition(const Expr& index) const {
  if (!wholeStep_ || !std::has_single_bit(static_cast<uint64_t>(wholeStep_->parts))) {
    return std::nullopt;
  }
  const auto [elements, parts] = *wholeStep_;
  return floorDiv(index * elements + (elements - 1) / 2 - parts / 2, parts);
}

Expr ResizedAxis::fractionOf(const Expr& position) const {
  const DType precision = position.dtype();
  if (wholeStep_ && precision == DType::Float32) {
    return position - floorOf(position);
  }
  const Expr past = position - atMost(floorOf(position), cast(precision, size_ - 1));
  return atMost(atLeast(past, constant(precision, 0)), constant(precision, 1));
}

Taps ResizedAxis::linear(const Expr& index) const {
  const DType precision = step_.dtype();
  if (isOnCpu_ && keepsSize()) {
    return {{index, index}, {constant(precision, 1), constant(precision, 0)}};
  }
  const Expr position = atLeast(positionOf(index), constant(precision, 0));
  const std::optional<Expr> exact = exactFloorOfPosition(index);
  const Expr first = exact ? maxOf(*exact, 0) : nearestIndex(*assume_, floorOf(position), size_);
  const Expr fraction = fractionOf(position);
  return {{first, minOf(first + 1, size_ - 1)}, {1 - fraction, fraction}};
}

Taps ResizedAxis::cubic(const Expr& index) const {
  const Expr position = positionOf(index);
  std::optional<Expr> second = exactFloorOfPosition(index);
  if (!second) {
    second = nearestIndex(*assume_, floorOf(position) + 1, size_ + 1) - 1;
  }
  Taps taps{.weights = cubicWeights(fractionOf(position))};
  for (const int64_t offset : {-1, 0, 1, 2}) {
    taps.indices.push_back(clamped(*second + offset));
  }
  return taps;
}

}  // namespace fusewire
