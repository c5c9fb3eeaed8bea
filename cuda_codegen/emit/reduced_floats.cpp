#include "cuda_codegen/emit/reduced_floats.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensorexpr/analysis/exactness.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire::cuda {
namespace {

constexpr std::string_view kPair = R"(struct Pair {
  unsigned short low, high;

  __device__ __forceinline__ Pair(unsigned short low, unsigned short high) : low(low), high(high) {}
  __device__ __forceinline__ Pair(unsigned word) {
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
  }
  __device__ __forceinline__ unsigned word() const {
    unsigned word;
    asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low), "h"(high));
    return word;
  }
};
)";

constexpr std::string_view kHalf = R"(struct Half {
  static constexpr unsigned kOnes = 0x3c003c00, kMinusOnes = 0xbc00bc00, kMinusZeros = 0x80008000;

  static __device__ __forceinline__ float widen(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  static __device__ __forceinline__ Pair round(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    Pair pair(0, 0);
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(pair.low) : "f"(low));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(pair.high) : "f"(high));
    return pair;
#endif
  }
  static __device__ __forceinline__ Pair fma(Pair a, Pair b, Pair c) {
#if __CUDA_ARCH__ >= 530
    unsigned word;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a.word()), "r"(b.word()), "r"(c.word()));
    return word;
#else
    return round(fmaf(widen(a.low), widen(b.low), widen(c.low)),
                 fmaf(widen(a.high), widen(b.high), widen(c.high)));
#endif
  }
};
)";

// The quotient of two 8-bit significands is so far from a tie that an error of 2 ULP in `Float32`
// does not show.
constexpr std::string_view kBFloat16 = R"(struct BFloat16 {
  static constexpr unsigned kOnes = 0x3f803f80, kMinusOnes = 0xbf80bf80, kMinusZeros = 0x80008000;

  static __device__ __forceinline__ float widen(unsigned short bits) {
    return __uint_as_float(Pair(0, bits).word());
  }
  static __device__ __forceinline__ Pair round(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    const auto toNearestEven = [](float value) -> unsigned short {
      const unsigned wide = __float_as_uint(value);
      return value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    };
    return Pair(toNearestEven(low), toNearestEven(high));
#endif
  }
  static __device__ __forceinline__ Pair divide(Pair a, Pair b) {
    float low, high;
    asm("div.full.f32 %0, %1, %2;" : "=f"(low) : "f"(widen(a.low)), "f"(widen(b.low)));
    asm("div.full.f32 %0, %1, %2;" : "=f"(high) : "f"(widen(a.high)), "f"(widen(b.high)));
    return round(low, high);
  }
  static __device__ __forceinline__ Pair fma(Pair a, Pair b, Pair c) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a.word()), "r"(b.word()), "r"(c.word()));
    return word;
#else
    return round(fmaf(widen(a.low), widen(b.low), widen(c.low)),
                 fmaf(widen(a.high), widen(b.high), widen(c.high)));
#endif
  }
};
)";

/// The start of a name within the structure for `dtype`.
std::string scopeOf(Speller& speller, DType dtype) {
  speller.require(kPair);
  speller.require(dtype == DType::Float16 ? kHalf : kBFloat16);
  return dtype == DType::Float16 ? "Half::" : "BFloat16::";
}

}  // namespace

Rounding roundingOf(const Expr& cast) {
  const DType dtype = cast.dtype();
  const Expr source = fusewire::cast(DType::Float32, cast.operand(0));
  const Op op = source.op();
  const auto isExact = [&](const Expr& operand) { return isExactIn(dtype, operand); };
  const bool hasPairs = op == Op::Add || op == Op::Sub || op == Op::Mul ||
                        (op == Op::Div && dtype == DType::BFloat16);
  if (!hasPairs || !std::ranges::all_of(source->operands, isExact)) {
    return {Op::Cast, dtype, {source}};
  }
  return {op,
          dtype,
          {fusewire::cast(dtype, source.operand(0)), fusewire::cast(dtype, source.operand(1))}};
}

std::string roundedPair(Speller& speller, const Rounding& rounding,
                        std::span<const std::string> low, std::span<const std::string> high) {
  const std::string scope = scopeOf(speller, rounding.dtype);
  if (rounding.op == Op::Cast) {
    return fmt::format("{}round({}, {})", scope, low[0], high[0]);
  }
  const std::string a = fmt::format("Pair({}, {})", low[0], high[0]);
  const std::string b = fmt::format("Pair({}, {})", low[1], high[1]);
  if (rounding.op == Op::Div) {
    return fmt::format("{}divide({}, {})", scope, a, b);
  }
  if (rounding.op == Op::Mul) {
    return fmt::format("{}fma({}, {}, {}kMinusZeros)", scope, a, b, scope);
  }
  const std::string sign = scope + (rounding.op == Op::Add ? "kOnes" : "kMinusOnes");
  return fmt::format("{}fma({}, {}, {})", scope, b, sign, a);
}

std::string rounded(Speller& speller, DType dtype, const std::string& value) {
  return fmt::format("{}round(0.0f, {}).high", scopeOf(speller, dtype), value);
}

std::string widened(Speller& speller, DType dtype, const std::string& bits) {
  return fmt::format("{}widen({})", scopeOf(speller, dtype), bits);
}

}  // namespace fusewire::cuda
