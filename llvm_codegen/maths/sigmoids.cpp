// tanh and erf are odd and soon level off, so a small table of polynomials covers them in float32,
// with no exponential and no division.

#include "llvm_codegen/emit/sleef_call.h"
#include "llvm_codegen/maths/coefficients.h"
#include "llvm_codegen/maths/functions.h"
#include "tensorexpr/ir/special_polynomials.h"

namespace fusewire {
namespace {

template <size_t kPieces, size_t kDegree>
Floats oddFunction(Floats x, const PiecewisePolynomial<kPieces, kDegree>& table) {
  IrBuilder& builder = x.builder();
  const Floats bounded = lesser(x.constant(table.limit), magnitude(x));
  Value* piece = builder.CreateLShr((bounded + x.constant(table.offset)).bits(),
                                    kMantissaBits - table.mantissaBits);
  const Floats y = bounded - lookUp(builder, table.centres, piece);

  Floats sum = lookUp(builder, table.coefficients[kDegree], piece);
  for (size_t power = kDegree - 1; power > 0; --power) {
    sum = mulAdd(sum, y, lookUp(builder, table.coefficients[power], piece));
  }
  // The first piece's constant is 0, and that of any other exceeds y.
  const Floats constant = lookUp(builder, table.coefficients[0], piece);
  return withSignOf(x, mulAdd(sum, y, table.addsArgument ? greater(y, constant) : constant));
}

}  // namespace

Floats inlineTanh(Floats x) {
  return x.hasAvx512() ? oddFunction(x, kTanhIn32Pieces) : oddFunction(x, kTanhIn8Pieces);
}

Floats inlineErf(Floats x) {
  return x.hasAvx512() ? oddFunction(x, kErfIn32Pieces) : oddFunction(x, kErfIn8Pieces);
}

Floats inlineWideErf(Floats x) {
  constexpr double kFirstRoundedToOne = 6;
  const Floats one = x.constant(1);
  const Floats a = lesser(x.constant(kFirstRoundedToOne), magnitude(x));
  const Floats square = a * a;
  auto excess = kErfNearZero.forFloat64;
  excess.front() -= 1;  // Adding the argument last halves the error.
  const Floats nearZero = mulAdd(a, polynomial(square, excess), a);

  const Floats t = one - x.constant(2 * kErfcxPivot) / (a + x.constant(kErfcxPivot));
  const Floats scaledTail = polynomial(t, kErfcx.forFloat64) / (a + x.constant(0.5));
  const Floats gaussian = x.with(callSleef(x.builder(), Op::Exp, {(-square).value()}));
  return withSignOf(x, choose(a < one, nearZero, mulAdd(-gaussian, scaledTail, one)));
}

}  // namespace fusewire
