#pragma once

#include <cstdint>

namespace fusewire {

/// What eager's kernels do on this processor, whichever one the plan's are compiled for.
struct EagerCpu {
  int64_t vectorBytes = 0;          ///< 0 unless it uses AVX2 or AVX-512.
  bool hasIntegerProducts = false;  ///< It multiplies int8 matrices with instructions for that.
  bool hasMatrixUnit = false;       ///< It multiplies bfloat16 matrices with AMX.
  bool saturatesFloat8 = false;     ///< What overflows `float8_e4m3fn` is not made NaN.
};

/// The defaults, until there is a source.
EagerCpu eagerCpu();

/// To be called before any lowering.
void setSourceOfEagerCpu(EagerCpu (*source)());

}  // namespace fusewire
