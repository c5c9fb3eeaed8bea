#pragma once

// Which elements a resizing reads along one dimension.
//
// Eager works positions out in floats, and their rounding decides which element is nearest. These
// formulas round alike, and use integers only where that provably gives the same.

#include <optional>

#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// The arguments of a resizing, for one dimension.
struct Resizing {
  Expr size;
  Expr newSize;
  Expr scale;  ///< A positive `Float64` that takes the place of the sizes' ratio, or null.
  bool alignsCorners = false;
};

/// Elements to read, and a weight for each.
struct Taps {
  Exprs indices;
  Exprs weights;
};

class ResizedAxis {
 public:
  /// Positions are worked out in `precision`. Both sizes are positive.
  ResizedAxis(Assumptions& assume, const Resizing& resizing, DType precision, bool isOnCpu);

  const Expr& size() const { return size_; }
  /// In terms of `size` if it is a multiple of that, which lets loops split.
  const Expr& newSize() const { return newSize_; }
  bool keepsSize() const;
  /// Whether one size is a multiple of the other, so that indices need no floats.
  bool hasWholeStep() const { return wholeStep_.has_value(); }
  /// Whether positions are the same with a fused multiply-add as without.
  bool roundsPositionsOneWay() const;

  /// Whether the scale is other than the sizes' ratio, where that is `factor`.
  bool contradictsRatio(int64_t factor) const;

  /// The element under the start of the one at `index`.
  Expr underStart(const Expr& index) const;

  /// Eager's kernels find the centre of an element in three ways, which round differently.
  enum class Centre : uint8_t { InPrecision, InDoubles, FromPosition };
  Expr underCentre(const Expr& index, Centre centre) const;

  Taps linear(const Expr& index) const;
  Taps cubic(const Expr& index) const;

 private:
  /// An element of the result is `elements / parts` elements of the input long. One of them is 1.
  struct WholeStep {
    int64_t elements = 1;
    int64_t parts = 1;
  };

  std::optional<WholeStep> findWholeStep() const;
  Expr clamped(const Expr& index) const;
  Expr floorOf(const Expr& position) const;

  /// Of the centre of the element at `index`, where the input's centres are whole numbers.
  Expr positionOf(const Expr& index) const;
  /// The floor of that, if integers give it. It may be -1.
  std::optional<Expr> exactFloorOfPosition(const Expr& index) const;
  /// How far `position` is past its floor, or past the last element.
  Expr fractionOf(const Expr& position) const;

  Assumptions* assume_;
  Expr size_;
  Expr newSize_;
  Expr step_;
  bool alignsCorners_;
  bool isOnCpu_;
  std::optional<WholeStep> wholeStep_;
};

}  // namespace fusewire
