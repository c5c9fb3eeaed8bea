#pragma once

// What derivative rules write: calls of ATen operators, which are lowered only once a backward pass
// needs them. A term knows neither its sizes nor its dtype.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/lowering/value.h"
#include "tensorexpr/support/vectors.h"

namespace fusewire {

struct TermNode;

/// An immutable DAG. A node that is shared is computed once.
class Term {
 public:
  // Implicit, so that a rule reads as its formula.
  // NOLINTBEGIN(google-explicit-constructor)
  Term(const Value& value);
  Term(const Expr& number) : Term(Value(number)) {}
  Term(const Tensor& tensor) : Term(Value(tensor)) {}
  Term(std::vector<Term> items);
  Term(const std::vector<int64_t>& integers);
  Term(bool truth) : Term(boolConstant(truth)) {}
  Term(int number) : Term(indexConstant(number)) {}
  Term(int64_t number) : Term(indexConstant(number)) {}
  Term(double number) : Term(constant(DType::Float64, number)) {}
  Term(const char* text) : Term(Value(std::string(text))) {}
  // NOLINTEND(google-explicit-constructor)

  static Term none() { return Value(); }
  static Term of(TermNode node);

  const TermNode* operator->() const { return node_.get(); }
  const TermNode* node() const { return node_.get(); }

  /// Whether it is a number of the forward pass.
  bool isNumber() const;
  /// One of a call's several results.
  Term item(uint32_t position) const;

 private:
  Term() = default;

  std::shared_ptr<const TermNode> node_;
};

using TermList = std::vector<Term>;

struct TermNode {
  enum class Kind : uint8_t {
    Value,  ///< `value`, which is no list. In a `Derivative` it is a literal.
    Saved,  ///< What the forward pass left in the slot `index`.
    /// The gradient of the operator's result `index`. If that may be missing, the one operand
    /// stands in for it.
    Seed,
    Call,  ///< Of the overload `name`. The schema's defaults follow the operands.
    Item,  ///< The result `index` of its operand.
    List,
  };

  Kind kind = Kind::Value;
  Value value;
  std::string name;  ///< Such as "add.Tensor".
  uint32_t index = 0;
  TermList operands;
};

/// Replaces the nodes of kind `Value`, and keeps shared nodes shared among all that it rewrites.
class LeafRewriter {
 public:
  explicit LeafRewriter(std::function<Term(const Term&)> replace) : replace_(std::move(replace)) {}

  /// `term` must outlive this.
  Term operator()(const Term& term);

 private:
  std::function<Term(const Term&)> replace_;
  std::unordered_map<const TermNode*, Term> done_;
};

/// `overload` has no "aten::". A number may stand for any tensor but the first.
Term aten(std::string_view overload, TermList arguments);

// At least one side of each is a tensor.
Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& b);
Term operator-(const Term& tensor);
/// For a coefficient such as `alpha`. One that is 1 gives `tensor` itself.
Term scaled(const Term& tensor, const Term& factor);

/// `relation` is an operator such as "lt".
Term compare(std::string_view relation, const Term& tensor, const Term& other);
Term where(const Term& condition, const Term& ifTrue, const Term& ifFalse);
Term zeroedWhere(const Term& condition, const Term& tensor);
Term zerosLike(const Term& tensor);
Term castTo(DType dtype, const Term& tensor);
Term unsqueeze(const Term& tensor, int64_t dim);

}  // namespace fusewire
