#include "llvm_codegen/emit/operations.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <string>

#include "llvm_codegen/emit/float_functions.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Predicate = llvm::CmpInst::Predicate;

bool isUnsigned(DType dtype) {
  return dtype == DType::Bool || dtype == DType::UInt8;
}

[[noreturn]] void throwUnknown(Op op, DType dtype) {
  throw InternalError(fmt::format("the CPU back end has no {} on {}", nameOf(op), nameOf(dtype)));
}

Value* emitComparison(IrBuilder& builder, Op op, DType dtype, Value* a, Value* b) {
  const auto compare = [&](Predicate floats, Predicate signedInts, Predicate unsignedInts) {
    const Predicate integers = isUnsigned(dtype) ? unsignedInts : signedInts;
    return builder.CreateCmp(isFloat(dtype) ? floats : integers, a, b);
  };
  switch (op) {
    case Op::Eq:
      return compare(Predicate::FCMP_OEQ, Predicate::ICMP_EQ, Predicate::ICMP_EQ);
    case Op::Ne:
      return compare(Predicate::FCMP_UNE, Predicate::ICMP_NE, Predicate::ICMP_NE);
    case Op::Lt:
      return compare(Predicate::FCMP_OLT, Predicate::ICMP_SLT, Predicate::ICMP_ULT);
    default:
      return compare(Predicate::FCMP_OLE, Predicate::ICMP_SLE, Predicate::ICMP_ULE);
  }
}

/// Truncates. `divisor` is neither 0 nor -1.
Value* emitQuotient(IrBuilder& builder, Value* dividend, Value* divisor, bool isSigned) {
  Type* type = dividend->getType();
  if (!type->isVectorTy() || type->getScalarSizeInBits() > 32 ||
      llvm::isa<llvm::Constant>(divisor)) {
    return isSigned ? builder.CreateSDiv(dividend, divisor) : builder.CreateUDiv(dividend, divisor);
  }
  // x86 divides only floats in vectors. With twice the integers' bits, the result is exact.
  Type* real = shapedLike(
      dividend, type->getScalarSizeInBits() == 8 ? builder.getFloatTy() : builder.getDoubleTy());
  const auto toReal = isSigned ? llvm::Instruction::SIToFP : llvm::Instruction::UIToFP;
  Value* quotient = builder.CreateFDiv(builder.CreateCast(toReal, dividend, real),
                                       builder.CreateCast(toReal, divisor, real));
  return isSigned ? builder.CreateFPToSI(quotient, type) : builder.CreateFPToUI(quotient, type);
}

struct Division {
  Value* quotient;
  Value* remainder;
};

Division divide(IrBuilder& builder, Value* dividend, Value* divisor, bool isSigned) {
  Value* zero = integerLike(divisor, 0);
  Value* byZero = builder.CreateICmpEQ(divisor, zero);
  Value* byMinusOne = isSigned ? builder.CreateICmpEQ(divisor, integerLike(divisor, -1))
                               : llvm::Constant::getNullValue(byZero->getType());
  Value* wouldTrap = builder.CreateOr(byZero, byMinusOne);
  Value* safeDivisor = builder.CreateSelect(wouldTrap, integerLike(divisor, 1), divisor);
  Value* quotient = emitQuotient(builder, dividend, safeDivisor, isSigned);
  // For divisors of 0 and -1, the product happens to be the defined quotient.
  return {builder.CreateSelect(wouldTrap, builder.CreateMul(dividend, divisor), quotient),
          builder.CreateSub(dividend, builder.CreateMul(quotient, safeDivisor))};
}

Division roundTowardsFloor(IrBuilder& builder, Division truncated, Value* divisor) {
  const auto [quotient, remainder] = truncated;
  Value* signsDiffer = builder.CreateIsNeg(builder.CreateXor(remainder, divisor));
  Value* roundedUp = builder.CreateAnd(builder.CreateIsNotNull(remainder), signsDiffer);
  return {builder.CreateAdd(quotient, builder.CreateSExt(roundedUp, quotient->getType())),
          builder.CreateSelect(roundedUp, builder.CreateAdd(remainder, divisor), remainder)};
}

/// Bounds do not hold in masked lanes, so they only ever choose between total forms.
Value* emitIntegerDivision(IrBuilder& builder, const Expr& node, Value* dividend, Value* divisor) {
  const bool nonNegative = node.dtype() == DType::UInt8 ||
                           (node.dtype() == DType::Index && node.operand(0)->bounds.min >= 0 &&
                            node.operand(1)->bounds.min >= 0);
  Division division = divide(builder, dividend, divisor, !nonNegative);
  if (!nonNegative && (node.op() == Op::FloorDiv || node.op() == Op::FloorMod)) {
    division = roundTowardsFloor(builder, division, divisor);
  }
  return node.op() == Op::Div || node.op() == Op::FloorDiv ? division.quotient : division.remainder;
}

Value* emitIntegerOperation(IrBuilder& builder, const Expr& node, Value* a, Value* b) {
  const bool isSigned = !isUnsigned(node.dtype());
  const auto shiftCount = [&] {
    return builder.CreateAnd(b, b->getType()->getScalarSizeInBits() - 1);
  };
  switch (node.op()) {
    case Op::Add:
      return builder.CreateAdd(a, b);
    case Op::Sub:
      return builder.CreateSub(a, b);
    case Op::Mul:
      return builder.CreateMul(a, b);
    case Op::Div:
    case Op::Rem:
    case Op::FloorDiv:
    case Op::FloorMod:
      return emitIntegerDivision(builder, node, a, b);
    case Op::Neg:
      return builder.CreateNeg(a);
    case Op::Abs:
      return isSigned ? builder.intrinsic(llvm::Intrinsic::abs, {a, builder.getFalse()}) : a;
    case Op::Min:
      return builder.intrinsic(isSigned ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, {a, b});
    case Op::Max:
      return builder.intrinsic(isSigned ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, {a, b});
    case Op::And:
      return builder.CreateAnd(a, b);
    case Op::Or:
      return builder.CreateOr(a, b);
    case Op::Xor:
      return builder.CreateXor(a, b);
    case Op::Not:
      return builder.CreateNot(a);
    case Op::ShiftLeft:
      return builder.CreateShl(a, shiftCount());
    case Op::ShiftRight:
      return isSigned ? builder.CreateAShr(a, shiftCount()) : builder.CreateLShr(a, shiftCount());
    default:
      throwUnknown(node.op(), node.dtype());
  }
}

bool holdsAByte(const Expr& value) {
  return value.dtype() == DType::UInt8 ||
         (value.op() == Op::Cast && isFloat(value.dtype()) && holdsAByte(value.operand(0)));
}

/// Images are scaled by dividing their bytes by a constant. With its reciprocal in two parts, two
/// multiplications do that in a tenth of the time. Null unless they give the same for every byte.
Value* divideByteByConstant(IrBuilder& builder, const Expr& node, Value* dividend) {
  if (node.dtype() != DType::Float32 || !holdsAByte(node.operand(0)) ||
      node.operand(1).op() != Op::Constant || builder.target().isa == VectorIsa::Sse2) {
    return nullptr;
  }
  const double divisor = node.operand(1)->value.toDouble(DType::Float32);
  const auto high = static_cast<float>(1 / divisor);
  const auto low = static_cast<float>((1 / divisor) - high);
  for (int byte = 0; byte <= UINT8_MAX; ++byte) {
    const auto x = static_cast<float>(byte);
    if (std::bit_cast<uint32_t>(std::fma(x, high, x * low)) !=
        std::bit_cast<uint32_t>(x / static_cast<float>(divisor))) {
      return nullptr;
    }
  }
  Value* correction = builder.CreateFMul(dividend, floatLike(dividend, low));
  return builder.intrinsic(llvm::Intrinsic::fma, {dividend, floatLike(dividend, high), correction});
}

/// The inner choice becomes x86's minimum or maximum.
Value* secondIfAheadOrNan(IrBuilder& builder, Value* isAhead, Value* a, Value* b) {
  return builder.CreateSelect(builder.CreateFCmpUNO(b, b), b, builder.CreateSelect(isAhead, b, a));
}

/// LLVM's own calls the C library for each lane. While floats can hold the whole quotient, one
/// fused step is exact, and that quotient is at most 1 too large.
Value* emitFloatRemainder(IrBuilder& builder, Value* a, Value* b) {
  Value* dividend = builder.intrinsic(llvm::Intrinsic::fabs, {a});
  Value* divisor = builder.intrinsic(llvm::Intrinsic::fabs, {b});
  Value* quotient =
      builder.intrinsic(llvm::Intrinsic::trunc, {builder.CreateFDiv(dividend, divisor)});
  Value* rest =
      builder.intrinsic(llvm::Intrinsic::fma, {builder.CreateFNeg(quotient), divisor, dividend});
  Value* overshoots = builder.CreateFCmpOLT(rest, floatLike(a, 0));
  Value* magnitude = builder.CreateSelect(overshoots, builder.CreateFAdd(rest, divisor), rest);
  Value* usual = builder.intrinsic(llvm::Intrinsic::copysign, {magnitude, a});

  Value* isHuge = builder.CreateFCmpUGE(quotient, floatLike(a, holdsFloat32(a) ? 0x1p24 : 0x1p53));
  Value* isRare = builder.CreateOr(isHuge, builder.CreateFCmpUNO(rest, rest));
  return builder.unless(builder.anyLane(isRare), usual, [&] { return builder.CreateFRem(a, b); });
}

Value* emitFloatArithmetic(IrBuilder& builder, const Expr& node, Value* a, Value* b) {
  switch (node.op()) {
    case Op::Add:
      return builder.CreateFAdd(a, b);
    case Op::Sub:
      return builder.CreateFSub(a, b);
    case Op::Mul:
      return builder.CreateFMul(a, b);
    case Op::Div:
      if (Value* quotient = divideByteByConstant(builder, node, a)) {
        return quotient;
      }
      return builder.CreateFDiv(a, b);
    case Op::Rem:
      return emitFloatRemainder(builder, a, b);
    case Op::Neg:
      return builder.CreateFNeg(a);
    case Op::Abs:
      return builder.intrinsic(llvm::Intrinsic::fabs, {a});
    case Op::Min:
      return secondIfAheadOrNan(builder, builder.CreateFCmpOLT(b, a), a, b);
    case Op::Max:
      return secondIfAheadOrNan(builder, builder.CreateFCmpOLT(a, b), a, b);
    default:
      throwUnknown(node.op(), node.dtype());
  }
}

}  // namespace

Value* emitOperation(IrBuilder& builder, const Expr& node, const Values& operands) {
  const Op op = node.op();
  if (op == Op::Select) {
    return builder.CreateSelect(operands[0], operands[1], operands[2]);
  }
  if (isFloatFunction(op)) {
    return emitFloatFunction(builder, op, operands);
  }
  Value* first = operands.front();
  Value* last = operands.back();
  if (isComparison(op)) {
    return emitComparison(builder, op, node.operand(0).dtype(), first, last);
  }
  return isFloat(node.dtype()) ? emitFloatArithmetic(builder, node, first, last)
                               : emitIntegerOperation(builder, node, first, last);
}

}  // namespace fusewire
