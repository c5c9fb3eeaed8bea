#pragma once

// What all elementwise operators share, so that a simple one is a line of the table:
//
//   {"aten::exp", elementwise(Promotion::ToFloat, Op::Exp)},

#include <concepts>
#include <functional>
#include <vector>

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// What an operator does with the dtype that its operands promote to.
enum class Promotion : uint8_t {
  Any,          ///< It is the result's dtype.
  NotBool,      ///< Likewise, but eager raises for `Bool`.
  NotFloat,     ///< Likewise, for floats.
  IntegerOnly,  ///< Likewise, for both.
  FloatOnly,    ///< Likewise, for `Bool` and integers.
  ToFloat,      ///< `Bool` and integers become the default float.
  ToBool,       ///< The result is a `Bool`.
};

/// The devices on which eager rounds a parameter to a reduced float before using it.
enum class Rounded : uint8_t { Nowhere, OnCpu, OnCuda, Everywhere };

/// A function from one element of each of one to three operands to an element of the result.
class ElementFormula {
 public:
  // Implicit, so that a table's line has only the formula.
  // NOLINTBEGIN(google-explicit-constructor)
  ElementFormula(Op op);

  template <std::invocable<Expr> Function>
  ElementFormula(const Function& f) : arity_(1), apply_([f](const Exprs& x) { return f(x[0]); }) {}

  template <std::invocable<Expr, Expr> Function>
  ElementFormula(const Function& f)
      : arity_(2), apply_([f](const Exprs& x) { return f(x[0], x[1]); }) {}

  template <std::invocable<Expr, Expr, Expr> Function>
  ElementFormula(const Function& f)
      : arity_(3), apply_([f](const Exprs& x) { return f(x[0], x[1], x[2]); }) {}
  // NOLINTEND(google-explicit-constructor)

  size_t arity() const { return arity_; }
  Expr operator()(const Exprs& elements) const { return apply_(elements); }

 private:
  size_t arity_;
  std::function<Expr(const Exprs&)> apply_;
};

/// Operands that have been promoted and broadcast, as by eager's `TensorIterator`.
///
/// A formula gets their elements converted to `dtype()` and then widened to `mathType()`. Its
/// value is rounded to the result's dtype.
class Elementwise {
 public:
  /// Refuses operands for which eager raises.
  Elementwise(Lowering& lowering, Promotion promotion, std::vector<Tensor> operands);

  /// Of the first `count` arguments, which are tensors or numbers.
  Elementwise(Call& call, Promotion promotion, size_t count);

  DType dtype() const { return dtype_; }
  DType mathType() const { return arithmeticType(dtype_); }
  bool isCpu() const { return device_.isCpu(); }
  const Exprs& sizes() const { return sizes_; }
  const Tensor& operand(size_t position) const { return operands_[position]; }

  /// Whether eager's kernel may take this operand as a scalar: on a GPU if it is on the CPU, and
  /// on the CPU if all its elements are one in memory.
  bool isScalar(size_t position) const;

  /// Has this operand converted straight to `mathType()`.
  void keepPrecision(size_t position) { keepsPrecision_[position] = true; }

  /// A number as a `mathType()`. Refuses one that overflows.
  Expr parameter(const Expr& number, Rounded rounded = Rounded::Nowhere) const;

  Tensor compute(const ElementFormula& formula) const;

  /// For an operator that allocates its own result.
  Tensor compute(Exprs strides, const ElementFormula& formula) const;

  /// For one that does so with `empty_like` of its first operand, which has the result's sizes.
  Tensor computeLikeFirst(const ElementFormula& formula) const;

 private:
  Layout iteratedLayout(const Tensor& operand) const;

  Lowering* lowering_;
  std::vector<Tensor> operands_;
  std::vector<bool> keepsPrecision_;
  DType dtype_;
  DType resultType_;
  Device device_;
  Exprs sizes_;
};

/// The lowering of an operator whose arguments are the operands of `formula`.
Lower elementwise(Promotion promotion, ElementFormula formula);

/// A tensor as it is, and a number as a wrapped number.
Tensor asOperand(const Value& value);

}  // namespace fusewire
