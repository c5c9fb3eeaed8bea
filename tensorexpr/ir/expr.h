#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorexpr/analysis/interval.h"
#include "tensorexpr/ir/dtype.h"
#include "tensorexpr/ir/op.h"
#include "tensorexpr/ir/scalar.h"

namespace fusewire {

struct ExprNode;

/// An immutable, interned expression: equal expressions are one object, so `==` compares
/// structure in constant time and a shared subexpression is computed once.
///
/// Build them with tensorexpr/ir/builders.h, which simplifies as it goes.
class Expr {
 public:
  /// Null, for "absent".
  Expr() = default;

  /// The one expression with these contents, unchecked and unsimplified.
  static Expr intern(ExprNode contents);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  bool defined() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

  Op op() const;
  DType dtype() const;
  const Expr& operand(size_t position) const;

  /// The value of an integer or `Bool` constant.
  std::optional<int64_t> integer() const;
  /// Whether this is the integer or `Bool` constant `value`.
  bool is(int64_t value) const { return integer() == value; }

 private:
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  std::shared_ptr<const ExprNode> node_;
};

using Exprs = std::vector<Expr>;

/// Named memory, addressed as the sum of `index * stride` in elements.
///
/// Buffers with different names do not overlap if either is written, and neither do the elements
/// that a program writes at different indices. Back ends see only flat buffers.
struct Buffer {
  std::string name;
  DType dtype = DType::Float32;
  Exprs strides;

  /// A buffer with one index, which counts elements.
  static Buffer flat(std::string name, DType dtype);
  bool isFlat() const { return strides.size() == 1 && strides.front().is(1); }

  bool operator==(const Buffer&) const = default;
};

struct ExprNode {
  Op op = Op::Constant;
  DType dtype = DType::Index;
  Exprs operands;

  Scalar value;      ///< Of a `Constant`.
  std::string name;  ///< Of a `Symbol` or `Variable`; a C identifier.
  Expr limit;        ///< A loop's `Variable` lies in [0, limit). Uniform, and not an operand.

  Buffer buffer;  ///< Of a `Load`.
  /// This `Load` is made before any statement of its block, since one may write to its buffer.
  bool early = false;
  /// In a vector loop, this `Load` is dense and starts at a multiple of the vector's bytes.
  bool aligned = false;

  /// Of an `Index`. Given for a `Symbol`, and derived by `intern` for the rest.
  Interval bounds;

  // Derived by `intern`.
  uint64_t hash = 0;     ///< Structural, and the same in every process.
  bool uniform = false;  ///< Made of constants and symbols alone, so the host can compute it.

  std::span<const Expr> loadIndices() const { return {operands.data(), operands.size() - 1}; }
  const Expr& loadPredicate() const { return operands.back(); }
};

inline Op Expr::op() const {
  return node_->op;
}

inline DType Expr::dtype() const {
  return node_->dtype;
}

inline const Expr& Expr::operand(size_t position) const {
  return node_->operands[position];
}

inline std::optional<int64_t> Expr::integer() const {
  if (op() != Op::Constant || isFloat(dtype())) {
    return std::nullopt;
  }
  return node_->value.bits;
}

}  // namespace fusewire

template <>
struct std::hash<fusewire::Expr> {
  size_t operator()(const fusewire::Expr& expr) const noexcept { return expr->hash; }
};
