#pragma once

// Tensors whose elements are positions in another tensor.

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// What an operator does with a position that is not in [0, size).
enum class OutOfRange : uint8_t {
  Raises,
  CountsFromBack,  ///< Down to `-size`. Any other raises.
  Wraps,           ///< It is taken modulo the size.
};

/// Positions along a dimension of `size`.
class IndexTensor {
 public:
  /// Refuses a dtype other than `Int32` and `Int64`, and any position in an empty dimension.
  IndexTensor(Assumptions& assume, Tensor positions, Expr size, OutOfRange outOfRange);

  const Tensor& tensor() const { return positions_; }

  /// Has a bad position raise eager's exception, whether or not anything reads it. Call this
  /// before making the stage that gathers.
  void check(Lowering& lowering) const;

  /// An element as an `Index`. It is in [0, size) even if it is bad, since a CPU kernel carries on
  /// after a failed check.
  Expr at(const Exprs& indices) const;

  /// The same for the tensor broadcast to `sizes`.
  Expr atBroadcast(Assumptions& assume, const Exprs& sizes, const Exprs& indices) const;

 private:
  Expr toIndex(const Expr& element) const;

  Tensor positions_;
  Expr size_;
  OutOfRange outOfRange_;
};

/// The argument `name`, which must be where `self` is.
Tensor indexArgument(Call& call, std::string_view name, const Tensor& self);

/// Operators with indices take a 0-dim tensor as a vector of one element.
Tensor atLeastOneDim(const Tensor& self);

/// `list` with `item` at `position`.
Exprs replaced(Exprs list, int64_t position, const Expr& item);

}  // namespace fusewire
