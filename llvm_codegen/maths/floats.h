#pragma once

#include <optional>
#include <span>

#include "llvm_codegen/emit/ir_builder.h"
#include "tensorexpr/ir/op.h"

namespace fusewire {

/// Floats in generated code, so that formulas read as formulas. What works on bits or calls an
/// instruction by name needs float32 that fills whole registers of AVX2 or AVX-512.
class Floats {
 public:
  Floats(IrBuilder& builder, Value* value) : builder_(&builder), value_(value) {}

  IrBuilder& builder() const { return *builder_; }
  Value* value() const { return value_; }
  Value* bits() const { return builder_->asBits(value_); }
  bool hasAvx512() const { return builder_->target().isa == VectorIsa::Avx512; }

  /// Other vectors of the same shape.
  Floats with(Value* value) const { return {*builder_, value}; }
  Floats withBits(Value* bits) const { return with(builder_->asFloat32(bits)); }
  Floats constant(double value) const { return with(floatLike(value_, value)); }

 private:
  IrBuilder* builder_;
  Value* value_;
};

Floats operator+(Floats a, Floats b);
Floats operator-(Floats a, Floats b);
Floats operator*(Floats a, Floats b);
Floats operator/(Floats a, Floats b);
Floats operator-(Floats a);
/// False for a NaN.
Value* operator<(Floats a, Floats b);

/// `a * b + c`, rounded once.
Floats mulAdd(Floats a, Floats b, Floats c);
Floats mulAdd(Floats a, float b, Floats c);

Floats widened(Floats x);
Floats narrowed(Floats x);

Floats magnitude(Floats x);
Floats withSignOf(Floats sign, Floats x);
Floats choose(Value* condition, Floats ifTrue, Floats ifFalse);

/// As x86's instructions do, these give `b` if either is a NaN.
Floats lesser(Floats a, Floats b);
Floats greater(Floats a, Floats b);

/// `usual`, but for SLEEF's result in the lanes that are `isRare`. It branches.
Floats withSleefWhere(Value* isRare, Op op, Floats x, Floats usual);

/// Coefficients start at the lowest power.
Floats polynomial(Floats x, const auto& coefficients) {
  Floats sum = x.constant(coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;) {
    sum = mulAdd(sum, x, x.constant(coefficients[power]));
  }
  return sum;
}

constexpr int kMantissaBits = 23;

/// Adding this rounds a float below 2^22 to an integer, and leaves that in the sum's low bits.
constexpr float kRoundingBias = 0x1.8p23F;

/// `x * 2^n`, rounded once, for an integer `n` and `|x|` from 2^-30 to 2^30 unless `n` is 0. On
/// AVX2, `|n|` is at most `kLargestAvx2Scale`.
Floats scaled(Floats x, Floats n);
constexpr float kLargestAvx2Scale = 190;

/// Calls an AVX-512 intrinsic on each register of `operands`. After those it passes `control`, if
/// there is one, and asks for all lanes and the current rounding mode.
Floats callAvx512(llvm::Intrinsic::ID id, llvm::ArrayRef<Floats> operands,
                  std::optional<int> control = {});

/// `table[index % size]`, for 8 entries on AVX2 and 32 on AVX-512.
Floats lookUp(IrBuilder& builder, std::span<const float> table, Value* index);

}  // namespace fusewire
