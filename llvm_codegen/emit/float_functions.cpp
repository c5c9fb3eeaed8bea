#include "llvm_codegen/emit/float_functions.h"

#include <algorithm>
#include <numbers>
#include <string>

#include "llvm_codegen/emit/sleef_call.h"
#include "llvm_codegen/maths/functions.h"

namespace fusewire {
namespace {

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

using InlineFunction = Floats (*)(Floats);

InlineFunction inlineFunctionFor(Op op) {
  switch (op) {
    case Op::Exp:
      return inlineExp;
    case Op::Exp2:
      return inlineExp2;
    case Op::Expm1:
      return inlineExpm1;
    case Op::Log:
      return inlineLog;
    case Op::Log2:
      return inlineLog2;
    case Op::Log10:
      return inlineLog10;
    case Op::Log1p:
      return inlineLog1p;
    case Op::Tanh:
      return inlineTanh;
    case Op::Erf:
      return inlineErf;
    case Op::Sin:
      return inlineSin;
    case Op::Cos:
      return inlineCos;
    case Op::Lgamma:
      return inlineLgamma;
    default:
      return nullptr;
  }
}

/// Anything narrower than a register is padded, so that all shapes give the same bits.
Value* emitInline(IrBuilder& builder, InlineFunction function, Value* x) {
  const int lanes = std::max(lanesOf(x), builder.target().nativeLanes(DType::Float32));
  return builder.inPieces(lanes, {x}, [&](const Values& whole) {
    return function(Floats(builder, whole.front())).value();
  });
}

/// LLVM hoists a call out of a loop, but not a branch.
Value* callOutOfLine(IrBuilder& builder, Op op, Value* scalar) {
  const std::string name = "scalar." + std::string(nameOf(op));
  Value* result = builder.callPure(name, {scalar});
  llvm::Function* function = builder.module().getFunction(name);
  if (function->isDeclaration()) {
    function->setLinkage(llvm::Function::InternalLinkage);
    IrBuilder inside(function, builder.target());
    inside.CreateRet(emitInline(inside, inlineFunctionFor(op), function->getArg(0)));
  }
  return result;
}

Value* exceeds(IrBuilder& builder, Value* x, double floatLimit, double doubleLimit) {
  const double limit = holdsFloat32(x) ? floatLimit : doubleLimit;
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

/// SLEEF overflows near the largest number, where adding 1 changes nothing, and it loses the sign
/// of the smallest.
Value* emitLog1p(IrBuilder& builder, Value* x) {
  Value* isHuge = exceeds(builder, x, 0x1p120, 0x1p1000);
  Value* scaled = builder.CreateFMul(x, floatLike(x, 0x1p-16));
  Value* result = callSleef(builder, Op::Log1p, {builder.CreateSelect(isHuge, scaled, x)});
  Value* restored = builder.CreateFAdd(result, floatLike(x, 16 * std::numbers::ln2));
  return builder.intrinsic(llvm::Intrinsic::copysign,
                           {builder.CreateSelect(isHuge, restored, result), x});
}

/// SLEEF overflows where x log(x) does. Out there, f(x) = x (log(x) - 1).
Value* emitLgamma(IrBuilder& builder, Value* x) {
  Value* isHuge = builder.CreateFCmpOGT(x, floatLike(x, holdsFloat32(x) ? 0x1p120 : 0x1p1000));
  Value* usual = callSleef(builder, Op::Lgamma, {x});
  return builder.unless(builder.anyLane(isHuge), usual, [&] {
    Value* factor = builder.CreateFSub(callSleef(builder, Op::Log, {x}), floatLike(x, 1));
    return builder.CreateSelect(isHuge, builder.CreateFMul(x, factor), usual);
  });
}

}  // namespace

Value* emitFloatFunction(IrBuilder& builder, Op op, const Values& operands) {
  if (const llvm::Intrinsic::ID id = exactIntrinsic(op); id != llvm::Intrinsic::not_intrinsic) {
    return builder.intrinsic(id, operands);
  }
  Value* x = operands.front();
  const InlineFunction function = inlineFunctionFor(op);
  if (function != nullptr && holdsFloat32(x) && builder.target().isa >= VectorIsa::Avx2) {
    const bool branches = op == Op::Sin || op == Op::Cos || op == Op::Lgamma;
    return branches && lanesOf(x) == 0 ? callOutOfLine(builder, op, x)
                                       : emitInline(builder, function, x);
  }
  if (op == Op::Erf && builder.target().isa >= VectorIsa::Avx2) {
    return inlineWideErf(Floats(builder, x)).value();
  }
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
    case Op::Lgamma:
      return emitLgamma(builder, x);
    default:
      return callSleef(builder, op, operands);
  }
}

}  // namespace fusewire
