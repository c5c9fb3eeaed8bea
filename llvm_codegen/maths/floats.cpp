#include "llvm_codegen/maths/floats.h"

#include "llvm_codegen/emit/sleef_call.h"

namespace fusewire {
namespace {

constexpr int kExponentBias = 127;
constexpr int kAvx512Lanes = 16;
constexpr int kAvx2Lanes = 8;

Value* constantVector(IrBuilder& builder, std::span<const float> elements) {
  return llvm::ConstantDataVector::get(builder.getContext(),
                                       llvm::ArrayRef<float>(elements.data(), elements.size()));
}

}  // namespace

Floats operator+(Floats a, Floats b) {
  return a.with(a.builder().CreateFAdd(a.value(), b.value()));
}

Floats operator-(Floats a, Floats b) {
  return a.with(a.builder().CreateFSub(a.value(), b.value()));
}

Floats operator*(Floats a, Floats b) {
  return a.with(a.builder().CreateFMul(a.value(), b.value()));
}

Floats operator/(Floats a, Floats b) {
  return a.with(a.builder().CreateFDiv(a.value(), b.value()));
}

Floats operator-(Floats a) {
  return a.with(a.builder().CreateFNeg(a.value()));
}

Value* operator<(Floats a, Floats b) {
  return a.builder().CreateFCmpOLT(a.value(), b.value());
}

Floats mulAdd(Floats a, Floats b, Floats c) {
  return a.with(a.builder().intrinsic(llvm::Intrinsic::fma, {a.value(), b.value(), c.value()}));
}

Floats mulAdd(Floats a, float b, Floats c) {
  return mulAdd(a, a.constant(b), c);
}

Floats widened(Floats x) {
  IrBuilder& builder = x.builder();
  return x.with(builder.CreateFPExt(x.value(), shapedLike(x.value(), builder.getDoubleTy())));
}

Floats narrowed(Floats x) {
  IrBuilder& builder = x.builder();
  return x.with(builder.CreateFPTrunc(x.value(), shapedLike(x.value(), builder.getFloatTy())));
}

Floats magnitude(Floats x) {
  return x.with(x.builder().intrinsic(llvm::Intrinsic::fabs, {x.value()}));
}

Floats withSignOf(Floats sign, Floats x) {
  return x.with(x.builder().intrinsic(llvm::Intrinsic::copysign, {x.value(), sign.value()}));
}

Floats choose(Value* condition, Floats ifTrue, Floats ifFalse) {
  return ifTrue.with(ifTrue.builder().CreateSelect(condition, ifTrue.value(), ifFalse.value()));
}

Floats lesser(Floats a, Floats b) {
  return choose(a < b, a, b);
}

Floats greater(Floats a, Floats b) {
  return choose(b < a, a, b);
}

Floats withSleefWhere(Value* isRare, Op op, Floats x, Floats usual) {
  IrBuilder& builder = x.builder();
  return x.with(builder.unless(builder.anyLane(isRare), usual.value(), [&] {
    return choose(isRare, x.with(callSleef(builder, op, {x.value()})), usual).value();
  }));
}

Floats scaled(Floats x, Floats n) {
  if (x.hasAvx512()) {
    return callAvx512(llvm::Intrinsic::x86_avx512_mask_scalef_ps_512, {x, n});
  }
  // Two factors, since 2^n itself may be out of range. Their biased exponents add up to `sum`.
  IrBuilder& builder = x.builder();
  Value* sum = (n + n.constant(kRoundingBias + (2 * kExponentBias))).bits();
  Value* first = builder.CreateShl(builder.CreateLShr(sum, 1), kMantissaBits);
  Value* second = builder.CreateSub(builder.CreateShl(sum, kMantissaBits), first);
  return x * x.withBits(first) * x.withBits(second);
}

Floats callAvx512(llvm::Intrinsic::ID id, llvm::ArrayRef<Floats> operands,
                  std::optional<int> control) {
  constexpr int kCurrentRounding = 4;
  IrBuilder& builder = operands.front().builder();
  Values values;
  for (const Floats operand : operands) {
    values.push_back(operand.value());
  }
  return {builder, builder.inPieces(kAvx512Lanes, values, [&](Values arguments) {
            if (control) {
              arguments.push_back(builder.getInt32(*control));
            }
            Value* whereMasked = floatLike(arguments.front(), 0);
            arguments.insert(arguments.end(), {whereMasked, builder.getInt16(UINT16_MAX),
                                               builder.getInt32(kCurrentRounding)});
            return builder.CreateIntrinsic(id, llvm::ArrayRef<Type*>(), arguments);
          })};
}

Floats lookUp(IrBuilder& builder, std::span<const float> table, Value* index) {
  const llvm::ArrayRef<Type*> notOverloaded;
  if (table.size() == kAvx2Lanes) {
    return {builder, builder.inPieces(kAvx2Lanes, {index}, [&](const Values& piece) {
              return builder.CreateIntrinsic(llvm::Intrinsic::x86_avx2_permps, notOverloaded,
                                             {constantVector(builder, table), piece.front()});
            })};
  }
  Value* low = constantVector(builder, table.first(kAvx512Lanes));
  Value* high = constantVector(builder, table.last(kAvx512Lanes));
  return {builder, builder.inPieces(kAvx512Lanes, {index}, [&](const Values& piece) {
            return builder.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpermi2var_ps_512,
                                           notOverloaded, {low, piece.front(), high});
          })};
}

}  // namespace fusewire
