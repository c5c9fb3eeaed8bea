#include "tensorexpr/operators/common/promotion.h"

#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

enum class Category : uint8_t { Bool, Integer, Float };

Category categoryOf(DType dtype) {
  if (dtype == DType::Bool) {
    return Category::Bool;
  }
  return isFloat(dtype) ? Category::Float : Category::Integer;
}

/// How an operand takes part in promotion.
struct Vote {
  enum Rank : uint8_t { Number, ZeroDim, Dimensioned, RankCount };

  Rank rank;
  DType dtype;
};

Vote voteOf(const Value& operand, DType defaultFloat) {
  const auto number = [&](DType dtype) {
    return Vote{Vote::Number, isFloat(dtype) ? defaultFloat : dtype};
  };
  if (operand.is<Expr>()) {
    return number(wrappedType(operand.as<Expr>()));
  }
  const auto& tensor = operand.as<Tensor>();
  if (tensor.isWrappedNumber()) {
    return number(tensor.dtype());
  }
  return {tensor.rank() == 0 ? Vote::ZeroDim : Vote::Dimensioned, tensor.dtype()};
}

Expr fitsFloat(DType dtype, const Expr& number) {
  const Expr magnitude = apply(Op::Abs, {cast(DType::Float64, number)});
  const Expr isFinite = lt(magnitude, std::numeric_limits<double>::infinity());
  return le(magnitude, largestFinite(dtype)) | ~isFinite;
}

Expr fitsInteger(DType dtype, const Expr& number) {
  const bool isSigned = dtype != DType::UInt8;
  const double limit = std::ldexp(1.0, byteSize(dtype) * 8 - (isSigned ? 1 : 0));
  if (isFloat(number.dtype())) {
    return ge(number, isSigned ? -limit : 0.0) & lt(number, limit);
  }
  if (dtype == DType::Int64) {
    return boolConstant(true);
  }
  // A negative int may wrap into uint8, so that `a - b` can be `a + -1 * b`.
  return ge(number, isSigned ? -limit : 1 - limit) & lt(number, limit);
}

}  // namespace

DType promoteTypes(DType a, DType b) {
  if (a == b || categoryOf(a) != categoryOf(b)) {
    return categoryOf(a) > categoryOf(b) ? a : b;
  }
  if (byteSize(a) == byteSize(b)) {  // Neither holds all of the other.
    return isFloat(a) ? DType::Float32 : DType::Int16;
  }
  return byteSize(a) > byteSize(b) ? a : b;
}

DType resultType(std::span<const Value> operands, DType defaultFloat) {
  std::array<std::optional<DType>, Vote::RankCount> byRank;
  for (const Value& operand : operands) {
    const Vote vote = voteOf(operand, defaultFloat);
    byRank[vote.rank] = promoteTypes(byRank[vote.rank].value_or(vote.dtype), vote.dtype);
  }
  DType result = DType::Bool;
  for (const std::optional<DType>& dtype : byRank) {
    if (dtype && categoryOf(*dtype) >= categoryOf(result)) {
      result = *dtype;
    }
  }
  return result;
}

DType wrappedType(const Expr& number) {
  return number.dtype() == DType::Index ? DType::Int64 : number.dtype();
}

bool canCast(DType from, DType to) {
  return categoryOf(from) <= categoryOf(to);
}

double largestFinite(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return 0x1.ffcp15;
    case DType::BFloat16:
      return 0x1.fep127;
    case DType::Float32:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

Expr fitsIn(DType dtype, const Expr& number) {
  if (dtype == DType::Bool || dtype == DType::Float64 || number.dtype() == DType::Bool) {
    return boolConstant(true);
  }
  return isFloat(dtype) ? fitsFloat(dtype, number) : fitsInteger(dtype, number);
}

Expr checkedCast(Assumptions& assume, DType dtype, const Expr& number) {
  refuseUnless(assume.holds(fitsIn(dtype, number)), "a number overflows the dtype");
  return cast(dtype, number);
}

}  // namespace fusewire
