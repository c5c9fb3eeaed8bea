#include "tensorexpr/interpreter/evaluate.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorexpr/ir/philox.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

[[noreturn]] void throwNoMeaning(Op op) {
  throw InternalError(fmt::format("cannot evaluate {} on these operands", nameOf(op)));
}

template <typename T>
bool compare(Op op, T a, T b) {
  switch (op) {
    case Op::Eq:
      return a == b;
    case Op::Ne:
      return a != b;
    case Op::Lt:
      return a < b;
    default:
      return a <= b;
  }
}

int64_t negate(int64_t value) {
  return static_cast<int64_t>(0 - static_cast<uint64_t>(value));
}

int64_t divideIntegers(Op op, int64_t a, int64_t b) {
  const bool wantsQuotient = op == Op::Div || op == Op::FloorDiv;
  if (b == 0 || b == -1) {
    return wantsQuotient && b == -1 ? negate(a) : 0;
  }
  int64_t quotient = a / b;
  int64_t remainder = a % b;
  const bool floors = op == Op::FloorDiv || op == Op::FloorMod;
  if (floors && remainder != 0 && (remainder < 0) != (b < 0)) {
    --quotient;
    remainder += b;
  }
  return wantsQuotient ? quotient : remainder;
}

/// In 64 bits; the caller wraps the result to `dtype`.
int64_t evaluateInteger(Op op, DType dtype, int64_t a, int64_t b) {
  const auto unsignedA = static_cast<uint64_t>(a);
  const auto unsignedB = static_cast<uint64_t>(b);
  const int64_t shift = b & (byteSize(dtype) * 8 - 1);
  switch (op) {
    case Op::Add:
      return static_cast<int64_t>(unsignedA + unsignedB);
    case Op::Sub:
      return static_cast<int64_t>(unsignedA - unsignedB);
    case Op::Mul:
      return static_cast<int64_t>(unsignedA * unsignedB);
    case Op::Div:
    case Op::Rem:
    case Op::FloorDiv:
    case Op::FloorMod:
      return divideIntegers(op, a, b);
    case Op::Neg:
      return negate(a);
    case Op::Abs:
      return a < 0 ? negate(a) : a;
    case Op::Min:
      return std::min(a, b);
    case Op::Max:
      return std::max(a, b);
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::Xor:
      return a ^ b;
    case Op::Not:
      return dtype == DType::Bool ? 1 - a : ~a;
    case Op::ShiftLeft:
      return a << shift;
    case Op::ShiftRight:
      return a >> shift;
    default:
      throwNoMeaning(op);
  }
}

double evaluateApproximate(Op op, double a, double b) {
  switch (op) {
    case Op::Exp:
      return std::exp(a);
    case Op::Exp2:
      return std::exp2(a);
    case Op::Expm1:
      return std::expm1(a);
    case Op::Log:
      return std::log(a);
    case Op::Log2:
      return std::log2(a);
    case Op::Log10:
      return std::log10(a);
    case Op::Log1p:
      return std::log1p(a);
    case Op::Sin:
      return std::sin(a);
    case Op::Cos:
      return std::cos(a);
    case Op::Tan:
      return std::tan(a);
    case Op::Asin:
      return std::asin(a);
    case Op::Acos:
      return std::acos(a);
    case Op::Atan:
      return std::atan(a);
    case Op::Sinh:
      return std::sinh(a);
    case Op::Cosh:
      return std::cosh(a);
    case Op::Tanh:
      return std::tanh(a);
    case Op::Asinh:
      return std::asinh(a);
    case Op::Acosh:
      return std::acosh(a);
    case Op::Atanh:
      return std::atanh(a);
    case Op::Erf:
      return std::erf(a);
    case Op::Erfc:
      return std::erfc(a);
    case Op::Lgamma: {
      int sign = 0;  // `std::lgamma` would write it to a global.
      return lgamma_r(a, &sign);
    }
    case Op::Pow:
      return std::pow(a, b);
    case Op::Atan2:
      return std::atan2(a, b);
    case Op::Hypot:
      return std::hypot(a, b);
    default:
      throwNoMeaning(op);
  }
}

template <typename Float>
Scalar evaluateFloat(Op op, DType dtype, std::span<const Scalar> operands) {
  const auto operand = [&](size_t position) {
    return position < operands.size() ? static_cast<Float>(operands[position].toDouble(dtype)) : 0;
  };
  const auto result = [dtype](double value) { return Scalar::ofDouble(dtype, value); };
  const Float a = operand(0);
  const Float b = operand(1);
  switch (op) {
    case Op::Add:
      return result(a + b);
    case Op::Sub:
      return result(a - b);
    case Op::Mul:
      return result(a * b);
    case Op::Div:
      return result(a / b);
    case Op::Rem:
      return result(std::fmod(a, b));
    case Op::Neg:
      return result(-a);
    case Op::Abs:
      return result(std::abs(a));
    case Op::Min:
      return result(std::isnan(b) ? b : std::min(a, b));
    case Op::Max:
      return result(std::isnan(b) ? b : std::max(a, b));
    case Op::Fma:
      return result(std::fma(a, b, operand(2)));
    case Op::Sqrt:
      return result(std::sqrt(a));
    case Op::Rsqrt:
      return result(1 / std::sqrt(a));
    case Op::Floor:
      return result(std::floor(a));
    case Op::Ceil:
      return result(std::ceil(a));
    case Op::Trunc:
      return result(std::trunc(a));
    case Op::Round:
      return result(std::nearbyint(a));
    case Op::CopySign:
      return result(std::copysign(a, b));
    case Op::NextAfter:
      return result(std::nextafter(a, b));
    default:
      return result(evaluateApproximate(op, a, b));
  }
}

}  // namespace

Scalar evaluate(Op op, DType resultType, DType operandType, std::span<const Scalar> operands) {
  const Scalar first = operands.front();
  const Scalar last = operands.back();
  if (op == Op::Cast) {
    return convert(first, operandType, resultType);
  }
  if (op == Op::Bitcast) {
    return Scalar::read(resultType, &first.bits);
  }
  if (op == Op::Select) {
    return operands[first.bits != 0 ? 1 : 2];
  }
  if (op == Op::Philox) {
    const auto position = static_cast<uint64_t>(last.bits);
    const auto words = philox::block(first.bits, operands[1].bits, position / philox::kWords);
    return Scalar::ofInteger(resultType, words.at(position % philox::kWords));
  }
  if (isComparison(op)) {
    const bool holds = isFloat(operandType)
                           ? compare(op, first.toDouble(operandType), last.toDouble(operandType))
                           : compare(op, first.bits, last.bits);
    return {holds ? 1 : 0};
  }
  if (resultType == DType::Float32) {
    return evaluateFloat<float>(op, resultType, operands);
  }
  if (resultType == DType::Float64) {
    return evaluateFloat<double>(op, resultType, operands);
  }
  return Scalar::ofInteger(resultType, evaluateInteger(op, resultType, first.bits, last.bits));
}

}  // namespace fusewire
