#include "fuser/runtime/loading.h"

#include <ATen/Context.h>
#include <ATen/Version.h>
#include <c10/util/Float8_e4m3fn.h>
#include <fmt/format.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/version.h>

#include <limits>

#include "fuser/runtime/executors/thread_pool.h"
#include "fuser/support/options.h"
#include "fuser/support/process.h"
#include "tensorexpr/operators/common/eager_cpu.h"

namespace fusewire {
namespace {

/// PyTorch's binary interface changes with each minor version, and a mismatch can crash.
bool suitsLoadedTorch() {
  const uint64_t version = aoti_torch_abi_version();
  const int major = static_cast<uint8_t>(version >> 56U);
  const int minor = static_cast<uint8_t>(version >> 48U);
  if (major == TORCH_VERSION_MAJOR && minor == TORCH_VERSION_MINOR) {
    return true;
  }
  fmt::print(stderr,
             "Fusewire was built for PyTorch {}.{}, but this is PyTorch {}.{}, so nothing will "
             "fuse. Build it again against this version.\n",
             TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, major, minor);
  return false;
}

EagerCpu describeEagerCpu() {
  EagerCpu cpu;
  const std::string capability = at::get_cpu_capability();
  if (capability == "AVX2" || capability == "AVX512") {
    cpu.vectorBytes = capability == "AVX2" ? 32 : 64;
  }
  cpu.saturatesFloat8 = !c10::Float8_e4m3fn(std::numeric_limits<float>::max()).isnan();
#ifdef __x86_64__
  cpu.hasIntegerProducts =
      at::globalContext().userEnabledMkldnn() && __builtin_cpu_supports("avx512vnni");
  cpu.hasMatrixUnit = at::globalContext().userEnabledMkldnn() && __builtin_cpu_supports("amx-bf16");
#endif
  return cpu;
}

}  // namespace

bool startRuntime() {
  static const bool kHasStarted = [] {
    if (!suitsLoadedTorch()) {
      return false;
    }
    readEnvironment();
    setSourceOfEagerCpu(describeEagerCpu);
    guardForkAndExit();
    renewThreadsAtFork();
    return true;
  }();
  return kHasStarted;
}

}  // namespace fusewire
