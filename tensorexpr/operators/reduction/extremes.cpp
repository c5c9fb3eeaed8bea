// The greatest and least elements, and where they are.

#include <limits>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The `Max` or `Min` of each row of `self`.
class Extreme {
 public:
  Extreme(Call& call, Reducer reducer);

  Tensor values() const { return converted(rows_.lowering(), wide_, self_.dtype()); }

  /// The position of the first element that is the extreme, or NaN.
  Tensor positions() const;

  /// The extreme elements, and their positions.
  Value::List elementsAndPositions() const;

 private:
  /// A dtype for numbers below twice the length of a row.
  DType keyType() const;
  Expr positionOf(const Exprs& element) const { return cast(keyType(), rows_.positionOf(element)); }
  /// The least `key` among the elements that are the extreme.
  Tensor leastKey(const Formula& key) const;

  Reducer reducer_;
  Tensor self_;
  Rows rows_;
  Formula value_;
  Tensor wide_;
};

Extreme::Extreme(Call& call, Reducer reducer)
    : reducer_(reducer),
      self_(call.tensor("self")),
      rows_(call, self_),
      value_(elementsOf(self_)),
      wide_(rows_.reduce(arithmeticType(self_.dtype()), reducer, value_)) {
  refuseUnless(!rows_.areEmpty(), "an empty row has no extreme");
}

DType Extreme::keyType() const {
  // A vector holds twice as many narrow keys.
  const Expr isShort = lt(rows_.length(), std::numeric_limits<int32_t>::max() / 2);
  return rows_.assume().holds(isShort) ? DType::Int32 : DType::Int64;
}

Tensor Extreme::leastKey(const Formula& key) const {
  const Reducer search = reducer_ == Reducer::Max ? Reducer::ArgMax : Reducer::ArgMin;
  return rows_.reduce(keyType(), [&](const Exprs& element, const Exprs& row) {
    return Reduction{search, {value_(element), wide_.at(row), key(element)}};
  });
}

Tensor Extreme::positions() const {
  const Tensor first = leastKey([&](const Exprs& element) { return positionOf(element); });
  return converted(rows_.lowering(), first, DType::Int64);
}

Value::List Extreme::elementsAndPositions() const {
  if (!isFloat(self_.dtype())) {
    return {values(), positions()};
  }
  // Zeros of both signs tie. The lowest bit of a key carries the sign of its element, which saves
  // a gather after the reduction.
  const Expr one = constant(wide_.dtype(), 1);
  const Tensor keys = leastKey([&](const Exprs& element) {
    const Expr isNegative = lt(apply(Op::CopySign, {one, value_(element)}), 0);
    return positionOf(element) * 2 + cast(keyType(), isNegative);
  });
  const Tensor elements = rows_.compute(self_.dtype(), [&](const Exprs& row) {
    const Expr magnitude = absolute(wide_.at(row));
    return select(ne(keys.at(row) & 1, 0), -magnitude, magnitude);
  });
  const Tensor places = rows_.compute(DType::Int64, [&](const Exprs& row) {
    return apply(Op::ShiftRight, operandPair(keys.at(row), 1));
  });
  return {elements, places};
}

Lower extremeValues(Reducer reducer) {
  return [reducer](Call& call) { return Extreme(call, reducer).values(); };
}

Lower extremePositions(Reducer reducer) {
  return [reducer](Call& call) {
    refuseUnless(call.tensor("self").dtype() != DType::Bool, "it does not take bool");
    return Extreme(call, reducer).positions();
  };
}

Value bothExtremes(Call& call) {
  refuseUnless(call.has("dim") || call.tensor("self").device().isCpu() || !call.flag("keepdim"),
               "CUDA may not keep the dimensions");
  return Value::List{Extreme(call, Reducer::Min).values(), Extreme(call, Reducer::Max).values()};
}

/// `max` or `min`: of two tensors, along a dimension, or of all elements.
Lower overloadedExtreme(Reducer reducer) {
  return [reducer](Call& call) -> Value {
    if (call.has("other")) {
      return Elementwise(call, Promotion::Any, 2)
          .compute(reducer == Reducer::Max ? maximum : minimum);
    }
    const Extreme extreme(call, reducer);
    if (call.has("dim")) {
      return extreme.elementsAndPositions();
    }
    return extreme.values();
  };
}

}  // namespace

Operators extremeOperators() {
  return {
      {"aten::amax", extremeValues(Reducer::Max)},
      {"aten::amin", extremeValues(Reducer::Min)},
      {"aten::aminmax", bothExtremes},
      {"aten::argmax", extremePositions(Reducer::Max)},
      {"aten::argmin", extremePositions(Reducer::Min)},
      {"aten::max", overloadedExtreme(Reducer::Max)},
      {"aten::min", overloadedExtreme(Reducer::Min)},
  };
}

}  // namespace fusewire
