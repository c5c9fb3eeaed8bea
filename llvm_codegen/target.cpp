#include "llvm_codegen/target.h"

namespace fusewire {

VectorIsa hostIsa() {
  // Every processor with these three has F16C and the rest of x86-64-v3.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return VectorIsa::Sse2;
  }
  const bool hasAvx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return hasAvx512 ? VectorIsa::Avx512 : VectorIsa::Avx2;
}

int vectorBytes(VectorIsa isa) {
  return 16 << static_cast<int>(isa);
}

VectorTarget VectorTarget::onHost(VectorIsa isa) {
  const bool isAvx512 = isa == VectorIsa::Avx512;
  return {.isa = isa,
          .hasVbmi = isAvx512 && __builtin_cpu_supports("avx512vbmi"),
          .hasVnni = isAvx512 && __builtin_cpu_supports("avx512vnni")};
}

int VectorTarget::nativeLanes(DType dtype) const {
  return vectorBytes(isa) / byteSize(dtype);
}

int VectorTarget::shuffleLanes(DType dtype) const {
  const int bytes = byteSize(dtype);
  const bool crossesLanes = bytes >= 4 || hasVbmi || (bytes == 2 && isa == VectorIsa::Avx512);
  return crossesLanes ? nativeLanes(dtype) : vectorBytes(VectorIsa::Sse2) / bytes;
}

bool VectorTarget::hasMaskedAccess(DType dtype) const {
  return isa == VectorIsa::Avx512 || hasGather(dtype);
}

bool VectorTarget::hasGather(DType dtype) const {
  return isa >= VectorIsa::Avx2 && byteSize(dtype) >= 4;
}

bool VectorTarget::hasScatter(DType dtype) const {
  return isa == VectorIsa::Avx512 && byteSize(dtype) >= 4;
}

}  // namespace fusewire
