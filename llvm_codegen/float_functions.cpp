#include "llvm_codegen/float_functions.h"

#include <numbers>

#include "llvm_codegen/runtime_symbols.h"

namespace fusewire {
namespace {

DType dtypeOf(const Value* value) {
  return value->getType()->getScalarType()->isFloatTy() ? DType::Float32 : DType::Float64;
}

llvm::Intrinsic::ID exactIntrinsic(Op op) {
  switch (op) {
    case Op::Fma:
      return llvm::Intrinsic::fma;
    case Op::Sqrt:
      return llvm::Intrinsic::sqrt;
    case Op::Floor:
      return llvm::Intrinsic::floor;
    case Op::Ceil:
      return llvm::Intrinsic::ceil;
    case Op::Trunc:
      return llvm::Intrinsic::trunc;
    case Op::Round:
      return llvm::Intrinsic::rint;
    case Op::CopySign:
      return llvm::Intrinsic::copysign;
    default:
      return llvm::Intrinsic::not_intrinsic;
  }
}

Value* exceeds(IrBuilder& builder, Value* x, double floatLimit, double doubleLimit) {
  const double limit = dtypeOf(x) == DType::Float32 ? floatLimit : doubleLimit;
  return builder.CreateFCmpOGT(builder.intrinsic(llvm::Intrinsic::fabs, {x}), floatLike(x, limit));
}

/// SLEEF overflows where exp(|x|) does, a little early. Out there, f(x) = 2 f(x/2) |f(x/2)|.
Value* emitSinhOrCosh(IrBuilder& builder, Op op, Value* x) {
  Value* isHuge = exceeds(builder, x, 88.0, 709.0);
  Value* halved = builder.CreateFMul(x, floatLike(x, 0.5));
  Value* result = callSleef(builder, op, {builder.CreateSelect(isHuge, halved, x)});
  Value* squared = builder.CreateFMul(builder.CreateFAdd(result, result),
                                      builder.intrinsic(llvm::Intrinsic::fabs, {result}));
  return builder.CreateSelect(isHuge, squared, result);
}

/// SLEEF overflows where x * x does. Out there, f(x) = log(2 x), and asinh is odd.
Value* emitAsinhOrAcosh(IrBuilder& builder, Op op, Value* x) {
  Value* isHuge = exceeds(builder, x, 0x1p60, 0x1p500);
  Value* argument = op == Op::Asinh ? builder.intrinsic(llvm::Intrinsic::fabs, {x}) : x;
  Value* logarithm = builder.CreateFAdd(emitFloatFunction(builder, Op::Log, {argument}),
                                        floatLike(x, std::numbers::ln2));
  return builder.CreateSelect(isHuge, builder.intrinsic(llvm::Intrinsic::copysign, {logarithm, x}),
                              callSleef(builder, op, {x}));
}

/// SLEEF overflows near the largest number. Out there, adding 1 changes nothing.
Value* emitLog1p(IrBuilder& builder, Value* x) {
  Value* isHuge = exceeds(builder, x, 0x1p120, 0x1p1000);
  Value* scaled = builder.CreateFMul(x, floatLike(x, 0x1p-16));
  Value* result = callSleef(builder, Op::Log1p, {builder.CreateSelect(isHuge, scaled, x)});
  Value* restored = builder.CreateFAdd(result, floatLike(x, 16 * std::numbers::ln2));
  return builder.CreateSelect(isHuge, restored, result);
}

}  // namespace

Value* emitFloatFunction(IrBuilder& builder, Op op, const Values& operands) {
  if (const llvm::Intrinsic::ID id = exactIntrinsic(op); id != llvm::Intrinsic::not_intrinsic) {
    return builder.intrinsic(id, operands);
  }
  Value* x = operands.front();
  switch (op) {
    case Op::Rsqrt:
      return builder.CreateFDiv(floatLike(x, 1.0), builder.intrinsic(llvm::Intrinsic::sqrt, {x}));
    case Op::Sinh:
    case Op::Cosh:
      return emitSinhOrCosh(builder, op, x);
    case Op::Asinh:
    case Op::Acosh:
      return emitAsinhOrAcosh(builder, op, x);
    case Op::Log1p:
      return emitLog1p(builder, x);
    default:
      return callSleef(builder, op, operands);
  }
}

Value* callSleef(IrBuilder& builder, Op op, const Values& operands) {
  const DType dtype = dtypeOf(operands.front());
  const std::string_view name = sleefName(op, dtype, builder.target().isa);
  return builder.inPieces(builder.target().nativeLanes(dtype), operands,
                          [&](const Values& pieces) { return builder.callPure(name, pieces); });
}

}  // namespace fusewire
