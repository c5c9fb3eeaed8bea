#include "fuser/library/onednn.h"

#include <fmt/format.h>

#include <string>

#include "fuser/library/onednn/primitive_cache.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

OneDnnSupport findOneDnnSupport() {
  return {.isBuiltIn = true,
          .hasBFloat16 = cpuHas(dnnl::cpu_isa::avx512_core_bf16),
          .hasMatrixUnit = cpuHas(dnnl::cpu_isa::avx512_core_amx)};
}

void runOneDnn(const OneDnnCall& call) {
  try {
    primitiveFor(call)->run(call);
  } catch (const dnnl::error& failure) {
    throw InternalError(
        fmt::format("oneDNN failed in {}: {}", nameOf(*call.externOp), failure.what()));
  }
}

}  // namespace fusewire
