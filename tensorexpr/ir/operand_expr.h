#pragma once

#include <functional>
#include <optional>

#include "tensorexpr/ir/layout.h"

namespace fusewire {

/// A function from indices, one for each dimension, to an element.
using Formula = std::function<Expr(const Exprs& indices)>;

/// An operand of a contraction, of attention or of a library call. It need not be in memory.
struct OperandExpr {
  Exprs sizes;
  /// Eager's, and once an implementation is selected, those in which that would like to have it.
  Exprs strides;
  Expr value;  ///< At `variablesFor(sizes)`.

  /// Calls `element` at once.
  static OperandExpr of(Exprs sizes, Exprs strides, const Formula& element);

  DType dtype() const { return value.dtype(); }
  int64_t rank() const { return std::ssize(sizes); }
  Layout layout() const;
  Expr at(std::span<const Expr> indices) const;

  bool operator==(const OperandExpr&) const = default;
};

/// Some of a buffer's elements, by their addresses. The buffer's own strides play no part.
struct StridedView {
  Buffer buffer;
  Expr offset;
  Exprs sizes;
  Exprs strides;
};

/// Where `operand` lies, if its value is an unconditional load whose address is linear. A dimension
/// of size 1 has the operand's own stride, since any would do.
std::optional<StridedView> viewOf(const OperandExpr& operand);

/// Whether `value` is a load without a condition.
bool isPlainLoad(const Expr& value);

/// Where a load reads, in elements from the start of its buffer.
Expr addressOf(const Expr& load);

/// The loop variables of a box, named by dimension.
Exprs variablesFor(std::span<const Expr> extents);

/// The same as indices: 0 stands in for a variable that has no other value.
Exprs indicesOf(std::span<const Expr> variables);

}  // namespace fusewire
