#pragma once

#include <vector>

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/operators/nn/window_axis.h"

namespace fusewire {

/// The windows of a pooling over the last dimensions of a tensor, and their sums and maxima.
///
/// Windows are folded along one axis at a time. The taps of small ones are written out, so the
/// stages are pointwise, and grouping stores a pass only if overlapping windows would repeat much
/// of it. Large windows are reductions.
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
  /// A fold along the dimensions in [first, end). Those before them are pooled already.
  struct Pass {
    int64_t first = 0;
    int64_t end = 0;
  };
  struct Tap {
    Exprs result;
    Exprs element;
    Expr isHeld;
  };
  using PassTerms = std::function<Reduction(const Tap&)>;

  int64_t firstDim() const { return self_.rank() - std::ssize(axes_); }
  const WindowAxis& axisOf(int64_t dim) const { return axes_[dim - firstDim()]; }
  /// Whether each axis is either one window or has no windows to speak of.
  bool isPlainReduction() const;
  bool areUnrolled() const;
  TensorType typeOf(DType dtype, const Exprs& sizes) const;
  DType positionType() const;
  Expr positionOf(const Exprs& element) const;

  /// The outer axes go first, so that the pass with the most elements reads densely.
  std::vector<Pass> passes() const;
  Tensor reduce(const Pass& pass, DType dtype, const PassTerms& terms) const;

  Tensor sums() const;
  Tensor unrolledSumsAlong(int64_t dim, const Tensor& terms) const;
  Maxima unrolledMaxima() const;
  Maxima reducedMaxima() const;
  Formula withSignOfFirstZero(const Formula& greatest) const;

  Lowering* lowering_;
  Tensor self_;
  std::vector<WindowAxis> axes_;
  MemoryFormat format_;
  Exprs sizes_;  ///< Of the results.
};

}  // namespace fusewire
