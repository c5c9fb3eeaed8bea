#include "llvm_codegen/emit/conversions.h"

#include <llvm/Analysis/VectorUtils.h>

#include <cmath>
#include <limits>

namespace fusewire {
namespace {

constexpr int kHalfShift = 23 - 10;  // The mantissa bits that a `Float16` lacks.
constexpr int kHalfInfinity = 0x7c00;
constexpr int kHalfNan = 0x7e00;
constexpr int kHalfSign = 0x8000;
constexpr int kFloatInfinity = 0x7f800000;
constexpr int kHalfRebias = (127 - 15) << 23;
constexpr double kSmallestNormalHalf = 0x1p-14;

bool isSigned(DType dtype) {
  return dtype != DType::Bool && dtype != DType::UInt8;
}

Value* widenHalfInSoftware(IrBuilder& builder, Value* half) {
  Value* bits = builder.CreateZExt(half, shapedLike(half, builder.getInt32Ty()));
  Value* magnitude = builder.CreateAnd(bits, kHalfSign - 1);
  Value* shifted = builder.CreateShl(magnitude, kHalfShift);
  // The multiplication moves the exponent to the new bias, and normalises subnormals.
  Value* unscaled = builder.asFloat32(shifted);
  Value* finite = builder.asBits(builder.CreateFMul(unscaled, floatLike(unscaled, 0x1p112)));
  Value* isFinite = builder.CreateICmpSLT(magnitude, integerLike(bits, kHalfInfinity));
  Value* result = builder.CreateSelect(isFinite, finite, builder.CreateOr(shifted, kFloatInfinity));
  Value* sign = builder.CreateShl(builder.CreateAnd(bits, kHalfSign), 16);
  return builder.asFloat32(builder.CreateOr(result, sign));
}

Value* narrowToHalfInSoftware(IrBuilder& builder, Value* value) {
  Value* magnitude = builder.intrinsic(llvm::Intrinsic::fabs, {value});
  Value* bits = builder.asBits(magnitude);

  Value* odd = builder.CreateAnd(builder.CreateLShr(bits, kHalfShift), 1);
  Value* offset = integerLike(bits, (1 << (kHalfShift - 1)) - 1 - kHalfRebias);
  Value* normal =
      builder.CreateAShr(builder.CreateAdd(builder.CreateAdd(bits, odd), offset), kHalfShift);
  normal = builder.intrinsic(llvm::Intrinsic::smin, {normal, integerLike(bits, kHalfInfinity)});

  // Floats in [0.5, 1) are as far apart as subnormal halves, so the addition does the rounding.
  Value* half = floatLike(value, 0.5);
  Value* subnormal =
      builder.CreateSub(builder.asBits(builder.CreateFAdd(magnitude, half)), builder.asBits(half));

  Value* isSmall = builder.CreateFCmpOLT(magnitude, floatLike(value, kSmallestNormalHalf));
  Value* result = builder.CreateSelect(isSmall, subnormal, normal);
  result = builder.CreateSelect(builder.CreateFCmpUNO(value, value), integerLike(bits, kHalfNan),
                                result);
  Value* sign = builder.CreateAnd(builder.CreateLShr(builder.asBits(value), 16), kHalfSign);
  return builder.CreateTrunc(builder.CreateOr(result, sign),
                             shapedLike(value, builder.getInt16Ty()));
}

Value* widenReducedFloat(IrBuilder& builder, Value* value, DType from) {
  if (from == DType::BFloat16) {
    return value;
  }
  if (builder.target().isa == VectorIsa::Sse2) {
    return widenHalfInSoftware(builder, value);
  }
  Value* half = builder.CreateBitCast(value, shapedLike(value, builder.getHalfTy()));
  return builder.CreateFPExt(half, shapedLike(value, builder.getFloatTy()));
}

Value* narrowToReducedFloat(IrBuilder& builder, Value* value, DType to) {
  if (to == DType::BFloat16) {
    // Rounding could carry a NaN's payload into its sign, or drop all of it.
    return builder.CreateSelect(builder.CreateFCmpORD(value, value),
                                roundToBFloat16(builder, value),
                                floatLike(value, std::numeric_limits<double>::quiet_NaN()));
  }
  if (builder.target().isa == VectorIsa::Sse2) {
    return narrowToHalfInSoftware(builder, value);
  }
  return builder.asBits(builder.CreateFPTrunc(value, shapedLike(value, builder.getHalfTy())));
}

constexpr int kLastKeptBit = 0x10000;   // Of a `BFloat16`, in a float.
constexpr int kFloatsPerRegister = 16;  // With AVX-512.

/// In three instructions. Subtracting the low half, as a signed number, rounds with ties upwards.
/// That is a dot product with (-1, 0), before which an even value's tie is moved just below.
Value* roundByDotProduct(IrBuilder& builder, Value* bits) {
  Value* isEven = builder.CreateIsNull(builder.CreateAnd(bits, kLastKeptBit));
  Value* moved = builder.CreateSelect(isEven, builder.CreateSub(bits, integerLike(bits, 1)), bits);
  constexpr llvm::Intrinsic::ID kDotProduct = llvm::Intrinsic::x86_avx512_vpdpwssd_512;
  // Pairs of words or whole lanes, depending on LLVM's version.
  Type* factor = llvm::Intrinsic::getType(builder.getContext(), kDotProduct)->getParamType(1);
  return builder.inPieces(kFloatsPerRegister, {moved}, [&](const Values& pieces) {
    Value* piece = pieces.front();
    return builder.CreateIntrinsic(kDotProduct, llvm::ArrayRef<Type*>(),
                                   {piece, builder.CreateBitCast(piece, factor),
                                    builder.CreateBitCast(integerLike(piece, 0xffff), factor)});
  });
}

/// LLVM leaves a result that is out of range undefined, where x86 gives the lowest integer.
Value* truncateToInteger(IrBuilder& builder, Value* value, DType to) {
  const int width = byteSize(to) == 8 || to == DType::UInt8 ? 64 : 32;
  Type* wide = shapedLike(value, builder.getIntNTy(width));
  Value* inRange = builder.CreateFCmpOLT(builder.intrinsic(llvm::Intrinsic::fabs, {value}),
                                         floatLike(value, std::ldexp(1.0, width - 1)));
  Value* lowest = llvm::ConstantInt::get(wide, llvm::APInt::getSignedMinValue(width));
  Value* result = builder.CreateSelect(inRange, builder.CreateFPToSI(value, wide), lowest);
  return builder.CreateTrunc(result, shapedLike(value, memoryType(builder, to)));
}

}  // namespace

Type* memoryType(IrBuilder& builder, DType dtype) {
  switch (dtype) {
    case DType::Float32:
      return builder.getFloatTy();
    case DType::Float64:
      return builder.getDoubleTy();
    default:
      return builder.getIntNTy(8 * byteSize(dtype));
  }
}

Value* fromMemoryForm(IrBuilder& builder, Value* stored, DType dtype) {
  if (dtype == DType::Bool) {
    return builder.CreateIsNotNull(stored);
  }
  if (dtype == DType::BFloat16) {
    Value* wide = builder.CreateZExt(stored, shapedLike(stored, builder.getInt32Ty()));
    return builder.asFloat32(builder.CreateShl(wide, 16));
  }
  return stored;
}

Value* toMemoryForm(IrBuilder& builder, Value* value, DType dtype) {
  Type* type = shapedLike(value, memoryType(builder, dtype));
  if (dtype == DType::Bool) {
    return builder.CreateZExt(value, type);
  }
  if (dtype == DType::BFloat16 && builder.target().isa == VectorIsa::Avx512 &&
      lanesOf(value) >= 2 * kFloatsPerRegister) {
    // Two registers then take one permutation, and not two shifts, two packs and a join.
    const int lanes = lanesOf(value);
    Value* halves =
        builder.CreateBitCast(value, llvm::FixedVectorType::get(builder.getInt16Ty(), 2 * lanes));
    return builder.CreateShuffleVector(halves, llvm::createStrideMask(1, 2, lanes));
  }
  if (dtype == DType::BFloat16) {
    return builder.CreateTrunc(builder.CreateLShr(builder.asBits(value), 16), type);
  }
  return value;
}

Value* emitConstant(IrBuilder& builder, Scalar value, DType dtype) {
  Value* bits =
      builder.CreateTrunc(builder.getInt64(value.bits), builder.getIntNTy(8 * byteSize(dtype)));
  return fromMemoryForm(builder, builder.CreateBitCast(bits, memoryType(builder, dtype)), dtype);
}

Value* emitCast(IrBuilder& builder, Value* value, DType from, DType to) {
  if (from == to) {
    return value;
  }
  if (isReducedFloat(from)) {
    return emitCast(builder, widenReducedFloat(builder, value, from), DType::Float32, to);
  }
  if (isReducedFloat(to)) {
    return narrowToReducedFloat(builder, emitCast(builder, value, from, DType::Float32), to);
  }
  if (to == DType::Bool) {
    return isFloat(from) ? builder.CreateFCmpUNE(value, floatLike(value, 0.0))
                         : builder.CreateIsNotNull(value);
  }
  Type* type = shapedLike(value, memoryType(builder, to));
  if (isFloat(from)) {
    return isFloat(to) ? builder.CreateFPCast(value, type) : truncateToInteger(builder, value, to);
  }
  if (isFloat(to)) {
    return isSigned(from) ? builder.CreateSIToFP(value, type) : builder.CreateUIToFP(value, type);
  }
  return builder.CreateIntCast(value, type, isSigned(from));
}

Value* emitBitcast(IrBuilder& builder, Value* value, DType from, DType to) {
  Value* stored = builder.CreateBitCast(toMemoryForm(builder, value, from),
                                        shapedLike(value, memoryType(builder, to)));
  return fromMemoryForm(builder, stored, to);
}

Value* roundToBFloat16(IrBuilder& builder, Value* value) {
  Value* bits = builder.asBits(value);
  if (builder.target().hasVnni && lanesOf(value) >= kFloatsPerRegister) {
    return builder.asFloat32(roundByDotProduct(builder, bits));
  }
  Value* belowTie = integerLike(bits, (kLastKeptBit / 2) - 1);
  Value* increment = nullptr;
  if (builder.target().isa == VectorIsa::Avx512) {
    // A test and a blend, which is one instruction fewer than the other way.
    Value* isOdd = builder.CreateIsNotNull(builder.CreateAnd(bits, kLastKeptBit));
    increment = builder.CreateSelect(isOdd, integerLike(bits, kLastKeptBit / 2), belowTie);
  } else {
    increment = builder.CreateAdd(builder.CreateAnd(builder.CreateLShr(bits, 16), 1), belowTie);
  }
  Value* rounded = builder.CreateAdd(bits, increment);
  return builder.asFloat32(builder.CreateAnd(rounded, integerLike(bits, -kLastKeptBit)));
}

}  // namespace fusewire
