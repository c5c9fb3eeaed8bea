// tanh and erf are odd and soon level off, so a small table of polynomials covers them, with no
// exponential and no division.

#include "llvm_codegen/maths/coefficients.h"
#include "llvm_codegen/maths/functions.h"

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

}  // namespace fusewire
