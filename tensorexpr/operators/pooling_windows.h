#pragma once

#include <vector>

#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/operators/memory_format.h"
#include "tensorexpr/operators/window_axis.h"

namespace fusewire {

/// The windows of a pooling over the last dimensions of a tensor, and their sums and maxima.
///
/// Small windows are folded along one axis at a time with their taps written out, so the stages
/// are pointwise. Grouping then stores a pass only if overlapping windows would repeat much of it.
/// Large windows are reductions.
class PoolingWindows {
 public:
  /// `self` has elements. All results are in `format`.
  PoolingWindows(Lowering& lowering, Tensor self, std::vector<WindowAxis> axes,
                 MemoryFormat format);

  /// A window's elements are added in `arithmeticType`, and `finish` makes the result of that sum.
  /// Its second argument has the window's index for each axis.
  Tensor fromSums(const std::function<Expr(const Expr& sum, const Exprs& windows)>& finish) const;

  /// Of equal elements the first wins, and of NaNs the last. Positions count within an image.
  struct Maxima {
    Tensor values;
    Tensor positions;
  };
  Maxima maxima() const;

 private:
  int64_t firstDim() const { return self_.rank() - std::ssize(axes_); }
  bool areUnrolled() const;
  TensorType typeOf(DType dtype, const Exprs& sizes) const;
  DType positionType() const;

  /// The indices of the element at `taps` of the window of `result`.
  Exprs elementAt(Exprs result, const Exprs& taps) const;
  Expr positionOf(const Exprs& element) const;
  Tensor reduce(DType dtype, const Terms& terms) const;

  Tensor unrolledSums() const;
  Tensor reducedSums() const;
  Maxima unrolledMaxima() const;
  Maxima reducedMaxima() const;

  Lowering* lowering_;
  Tensor self_;
  std::vector<WindowAxis> axes_;
  MemoryFormat format_;
  Exprs sizes_;  ///< Of the results.
};

}  // namespace fusewire
