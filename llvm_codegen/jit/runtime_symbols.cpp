#include "llvm_codegen/jit/runtime_symbols.h"

#include <array>
#include <cmath>
#include <string>

#include "tensorexpr/support/errors.h"

// Each entry has the operation, SLEEF's name for it and its accuracy class.
#define FUSEWIRE_SLEEF_FUNCTIONS(X) \
  X(NextAfter, nextafter, _)        \
  X(Exp, exp, _u10)                 \
  X(Exp2, exp2, _u10)               \
  X(Expm1, expm1, _u10)             \
  X(Log, log, _u10)                 \
  X(Log2, log2, _u10)               \
  X(Log10, log10, _u10)             \
  X(Log1p, log1p, _u10)             \
  X(Sin, sin, _u10)                 \
  X(Cos, cos, _u10)                 \
  X(Tan, tan, _u10)                 \
  X(Asin, asin, _u10)               \
  X(Acos, acos, _u10)               \
  X(Atan, atan, _u10)               \
  X(Sinh, sinh, _u10)               \
  X(Cosh, cosh, _u10)               \
  X(Tanh, tanh, _u10)               \
  X(Asinh, asinh, _u10)             \
  X(Acosh, acosh, _u10)             \
  X(Atanh, atanh, _u10)             \
  X(Erf, erf, _u10)                 \
  X(Erfc, erfc, _u15)               \
  X(Lgamma, lgamma, _u10)           \
  X(Pow, pow, _u10)                 \
  X(Atan2, atan2, _u10)             \
  X(Hypot, hypot, _u05)

#define FUSEWIRE_SLEEF_VARIANTS(X, op, name, accuracy)         \
  X(op, Float32, Sse2, Sleef_##name##f4##accuracy##sse2)       \
  X(op, Float64, Sse2, Sleef_##name##d2##accuracy##sse2)       \
  X(op, Float32, Avx2, Sleef_##name##f8##accuracy##avx2)       \
  X(op, Float64, Avx2, Sleef_##name##d4##accuracy##avx2)       \
  X(op, Float32, Avx512, Sleef_##name##f16##accuracy##avx512f) \
  X(op, Float64, Avx512, Sleef_##name##d8##accuracy##avx512f)

// sleef.h declares only what the compiler's own target can call, and only addresses are needed
// here. LibTorch exports a SLEEF too, so the package gives these private names.
#define FUSEWIRE_DECLARE(op, dtype, isa, symbol) extern "C" void symbol();
#define FUSEWIRE_DECLARE_VARIANTS(...) FUSEWIRE_SLEEF_VARIANTS(FUSEWIRE_DECLARE, __VA_ARGS__)
FUSEWIRE_SLEEF_FUNCTIONS(FUSEWIRE_DECLARE_VARIANTS)

namespace fusewire {
namespace {

struct SleefFunction {
  Op op;
  DType dtype;
  VectorIsa isa;
  RuntimeSymbol symbol;
};

#define FUSEWIRE_ENTRY(op, dtype, isa, symbol) \
  SleefFunction{Op::op, DType::dtype, VectorIsa::isa, {#symbol, symbol}},
#define FUSEWIRE_ENTRIES(...) FUSEWIRE_SLEEF_VARIANTS(FUSEWIRE_ENTRY, __VA_ARGS__)
constexpr std::array kSleefFunctions = {FUSEWIRE_SLEEF_FUNCTIONS(FUSEWIRE_ENTRIES)};

template <typename Signature>
RuntimeSymbol fromC(std::string_view name, Signature* function) {
  return {name, reinterpret_cast<void (*)()>(function)};
}

}  // namespace

std::vector<RuntimeSymbol> runtimeSymbols() {
  // LLVM calls these where the target has no instruction.
  std::vector<RuntimeSymbol> symbols = {
      fromC("fmodf", ::fmodf),   fromC<double(double, double)>("fmod", ::fmod),
      fromC("fmaf", ::fmaf),     fromC<double(double, double, double)>("fma", ::fma),
      fromC("floorf", ::floorf), fromC<double(double)>("floor", ::floor),
      fromC("ceilf", ::ceilf),   fromC<double(double)>("ceil", ::ceil),
      fromC("truncf", ::truncf), fromC<double(double)>("trunc", ::trunc),
      fromC("rintf", ::rintf),   fromC<double(double)>("rint", ::rint),
  };
  for (const SleefFunction& function : kSleefFunctions) {
    symbols.push_back(function.symbol);
  }
  return symbols;
}

std::string_view sleefName(Op op, DType dtype, VectorIsa isa) {
  for (const SleefFunction& function : kSleefFunctions) {
    if (function.op == op && function.dtype == dtype && function.isa == isa) {
      return function.symbol.name;
    }
  }
  throw InternalError("SLEEF has no " + std::string(nameOf(op)));
}

}  // namespace fusewire
