#include "fuser/planning/backends.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "cuda_codegen/cuda_backend.h"
#include "fuser/library/onednn.h"
#include "fuser/testing/simulated_gpu.h"
#include "tensorexpr/interpreter/interpreter.h"
#include "tensorexpr/support/errors.h"
#include "tensorexpr/support/mutex.h"

#ifdef FUSEWIRE_LLVM
#include "llvm_codegen/llvm_backend.h"
#endif

namespace fusewire {
namespace {

Target gpuTargetOf(const GpuProperties& gpu) {
  return {.isGpu = true,
          .vectorBytes = 16,
          .multiprocessors = gpu.multiprocessors,
          .threadsPerMultiprocessor = gpu.threadsPerMultiprocessor,
          .sharedBytesPerBlock = gpu.sharedBytesPerBlock,
          .addsVectorsAtomically = gpu.capability.major >= 9,
          .hasMma = gpu.capability.major >= 8,
          .startsKernelsEarly = gpu.capability.major >= 9,
          .librariesKeepNan = gpu.capability.major >= 9};
}

/// All but its vectors. It is asked for once, since a hypervisor answers slowly.
Target hostCpu() {
  static const Target kHost = [] {
    const OneDnnSupport oneDnn = findOneDnnSupport();
    Target host{.hasBFloat16 = oneDnn.hasBFloat16, .hasMatrixUnit = oneDnn.hasMatrixUnit};
    if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) {
      host.secondLevelCacheBytes = bytes;
    }
    // For AMD's processors, glibc gives the sum of caches that no core can use together.
    std::ifstream thirdLevel("/sys/devices/system/cpu/cpu0/cache/index3/size");
    if (int64_t kibibytes = 0; thirdLevel >> kibibytes) {
      host.lastLevelCacheBytes = kibibytes << 10;
    }
    return host;
  }();
  return kHost;
}

bool simulatesGpu(CpuTarget target) {
  return target == CpuTarget::SimulatedGpu || target == CpuTarget::SimulatedGpuNvrtc;
}

#ifdef FUSEWIRE_LLVM

constexpr bool kHasLlvm = true;

VectorIsa isaOf(CpuTarget target) {
  switch (target) {
    case CpuTarget::Sse2:
      return VectorIsa::Sse2;
    case CpuTarget::Avx2:
      return VectorIsa::Avx2;
    case CpuTarget::Avx512:
      return VectorIsa::Avx512;
    default:
      return hostIsa();
  }
}

bool canRun(CpuTarget target) {
  return isaOf(target) <= hostIsa();
}

Target cpuTargetOf(CpuTarget target) {
  Target cpu = hostCpu();
  cpu.vectorBytes = vectorBytes(isaOf(target));
  cpu.vectorRegisters = isaOf(target) == VectorIsa::Avx512 ? 32 : 16;
  return cpu;
}

std::unique_ptr<Backend> makeCpuBackend(CpuTarget target) {
  return makeLlvmBackend(isaOf(target));
}

#else

constexpr bool kHasLlvm = false;

bool canRun(CpuTarget target) {
  return target == CpuTarget::Native;
}

Target cpuTargetOf(CpuTarget /*target*/) {
  return hostCpu();
}

std::unique_ptr<Backend> makeCpuBackend(CpuTarget /*target*/) {
  return makeInterpreter();
}

#endif

std::unique_ptr<Backend> makeBackend(Device device, const Options& options) {
  if (!device.isCpu()) {
    return makeCudaBackend(device.index);
  }
  if (options.cpuTarget == CpuTarget::SimulatedGpuNvrtc) {
    return makeNvrtcThenInterpreter();
  }
  return isInterpreted(device, options) ? makeInterpreter() : makeCpuBackend(options.cpuTarget);
}

}  // namespace

bool isAvailable(CpuTarget target) {
  if (simulatesGpu(target)) {
    return target == CpuTarget::SimulatedGpu || hasNvrtc();
  }
  return canRun(target);
}

bool hasBackend(Device device, const Options& options) {
  return kHasLlvm || !device.isCpu() || isInterpreted(device, options);
}

bool isInterpreted(Device device, const Options& options) {
  return device.isCpu() && (options.useInterpreter || simulatesGpu(options.cpuTarget));
}

Target targetFor(Device device, const Options& options) {
  if (!device.isCpu()) {
    return gpuTargetOf(propertiesOf(device.index));
  }
  return simulatesGpu(options.cpuTarget) ? gpuTargetOf(kSimulatedGpu)
                                         : cpuTargetOf(options.cpuTarget);
}

const Backend& backendFor(Device device, const Options& options) {
  using Key = std::tuple<int, CpuTarget, bool>;
  struct Backends {
    Mutex mutex;
    std::map<Key, std::unique_ptr<Backend>> byKey;
  };
  static Backends& backends = *new Backends;  // Threads may outlive static objects.

  const Key key = {device.index, device.isCpu() ? options.cpuTarget : CpuTarget::Native,
                   isInterpreted(device, options)};
  const std::scoped_lock lock(backends.mutex);
  std::unique_ptr<Backend>& backend = backends.byKey[key];
  if (!backend) {
    backend = makeBackend(device, options);
  }
  return *backend;
}

}  // namespace fusewire
