// Variances and standard deviations.

#include "tensorexpr/operators/reduction/moments.h"

#include "tensorexpr/ir/centring.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

enum class Spread : uint8_t { Variance, Deviation };

/// What is taken from the length of a row to give its degrees of freedom.
Expr correctionOf(Call& call) {
  if (call.has("unbiased")) {
    return floatNumber(call.flag("unbiased") ? 1 : 0);
  }
  return call.has("correction") ? cast(DType::Float64, call.scalar("correction")) : floatNumber(1);
}

/// The spread of each row, and its mean.
Value::List spreadAndMean(Call& call, Spread spread) {
  const Tensor self = call.tensor("self");
  refuseUnless(isFloat(self.dtype()), "it takes only floats");
  const Rows rows(call, self);
  const Expr freedom = cast(DType::Float64, rows.length()) - correctionOf(call);
  refuseUnless(!rows.areEmpty() && call.assume().holds(gt(freedom, 0)),
               "eager warns that there are no degrees of freedom");

  // Eager's CPU kernel has the range of float64, so the deviation of 1e30 and -1e30 is finite.
  const bool isWidened = self.device().isCpu() && self.dtype() == DType::Float32;
  const DType mathType = isWidened ? DType::Float64 : arithmeticType(self.dtype());
  const Moments moments = momentsOf(rows, mathType, elementsOf(self));
  const Tensor result = rows.compute(self.dtype(), [&](const Exprs& row) {
    const Expr variance = over(moments.squaredDeviations.at(row), cast(mathType, freedom));
    return spread == Spread::Variance ? variance : apply(Op::Sqrt, {variance});
  });
  return {result, converted(call.lowering(), moments.mean, self.dtype())};
}

Lower withMean(Spread spread) {
  return [spread](Call& call) { return spreadAndMean(call, spread); };
}

Lower withoutMean(Spread spread) {
  return [spread](Call& call) { return spreadAndMean(call, spread).front(); };
}

}  // namespace

// The corrected two-pass algorithm. A plain mean is off by its rounding errors. The deviations from
// it add up to the length times that error, which corrects both results.
Moments momentsOf(const Rows& rows, DType mathType, const Formula& value) {
  const Expr count = cast(mathType, rows.length());
  const Tensor terms = rows.reduce(mathType, Reducer::Sum, [&](const Exprs& element) {
    return centreTerm(cast(mathType, value(element)));
  });
  const Tensor centre =
      rows.compute(mathType, [&](const Exprs& row) { return centreOf(terms.at(row), count); });
  const auto aboutCentre = [&](Reducer reducer) {
    return rows.reduce(mathType, [&](const Exprs& element, const Exprs& row) {
      return Reduction{reducer, {cast(mathType, value(element)), centre.at(row)}};
    });
  };
  const Tensor deviations = aboutCentre(Reducer::Deviations);
  const Tensor squares = aboutCentre(Reducer::SquaredDeviations);

  const auto error = [&](const Exprs& row) { return over(deviations.at(row), count); };
  // What is infinite stays so: a correction would make it NaN.
  const auto mean = [&](const Exprs& row) {
    const Expr isFinite = lt(absolute(error(row)), kInfinity);
    return select(isFinite, centre.at(row) + error(row), centre.at(row));
  };
  const auto squaredDeviations = [&](const Exprs& row) {
    const Expr scale = deviationScale(centre.at(row));
    const Expr corrected = squares.at(row) - deviations.at(row) * scale * (error(row) * scale);
    return select(eq(squares.at(row), kInfinity), kInfinity,
                  atLeast(corrected, constant(mathType, 0)) / scale / scale);
  };
  return {rows.compute(mathType, mean), rows.compute(mathType, squaredDeviations)};
}

Operators momentOperators() {
  return {
      {"aten::var", withoutMean(Spread::Variance)},
      {"aten::std", withoutMean(Spread::Deviation)},
      {"aten::var_mean", withMean(Spread::Variance)},
      {"aten::std_mean", withMean(Spread::Deviation)},
  };
}

}  // namespace fusewire
