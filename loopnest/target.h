#pragma once

#include <bit>
#include <cstdint>
#include <functional>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// What a schedule needs to know of the hardware. The defaults are for a machine that does not say.
struct Target {
  bool isGpu = false;
  int vectorBytes = 64;  ///< Of a CPU's registers, or of a GPU thread's widest access.

  // Of a CPU:
  int vectorRegisters = 32;
  bool hasBFloat16 = false;    ///< It has instructions for products in that dtype.
  bool hasMatrixUnit = false;  ///< Those include AMX.
  int64_t secondLevelCacheBytes = 1 << 20;
  int64_t lastLevelCacheBytes = 32 << 20;

  // Of a GPU:
  int multiprocessors = 132;
  int threadsPerMultiprocessor = 2048;
  int64_t sharedBytesPerBlock = 48 << 10;  ///< What a kernel may declare.
  bool addsVectorsAtomically = false;      ///< A thread does, for aligned floats.
  bool hasMma = false;                     ///< `Op::Mma`, in all its dtypes.
  bool startsKernelsEarly = false;         ///< See `Kernel::startsEarly`.
  /// The libraries' usual algorithms keep NaN through a `relu`. Each is checked before its first
  /// use.
  bool librariesKeepNan = false;

  /// Enough to give each multiprocessor a few.
  int64_t manyBlocks() const { return std::bit_floor(4U * multiprocessors); }
  /// Enough to fill the GPU twice.
  int64_t manyThreads() const {
    return std::bit_floor(2U * multiprocessors * threadsPerMultiprocessor);
  }
};

using TargetOf = std::function<Target(Device)>;

}  // namespace fusewire
