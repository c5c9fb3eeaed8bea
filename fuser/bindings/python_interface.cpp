// What the Python package calls through ctypes, and so without depending on Python's version. None
// of it is public. A returned string is JSON, and lasts until the thread's next call. The
// functions that need PyTorch are in fuser/frontend/torchscript/python_interface.cpp.

#include <functional>
#include <map>

#include "cuda_codegen/driver/library_lookup.h"
#include "fuser/cache/disk_cache.h"
#include "fuser/library/onednn.h"
#include "fuser/planning/backends.h"
#include "fuser/support/activity.h"
#include "fuser/support/json.h"
#include "fuser/support/options.h"
#include "fuser/support/process.h"
#include "fuser/support/switches.h"
#include "fuser/testing/faults.h"
#include "fusewire/controls.h"
#include "tensorexpr/operators/families.h"

namespace fusewire {
namespace {

const char* handOver(Json json) {
  thread_local Json kept;
  kept = std::move(json);
  return kept.text().c_str();
}

}  // namespace

extern "C" {

FUSEWIRE_API void fusewire_set_enabled(int on) {
  setEnabled(on != 0);
}

FUSEWIRE_API int fusewire_is_enabled() {
  return isEnabled() ? 1 : 0;
}

/// Takes and returns 0, 1, or -1 to follow the process.
FUSEWIRE_API int fusewire_set_thread_enabled(int on) {
  const std::optional<bool> previous =
      setThreadEnabled(on < 0 ? std::nullopt : std::optional(on != 0));
  return previous ? static_cast<int>(*previous) : -1;
}

FUSEWIRE_API const char* fusewire_stats() {
  const Stats totals = stats();
  return handOver(Json::object({{"groups", totals.groups},
                                {"kernels_compiled", totals.kernelsCompiled},
                                {"disk_cache_hits", totals.diskCacheHits},
                                {"fused_calls", totals.fusedCalls},
                                {"fallback_calls", totals.fallbackCalls},
                                {"compile_seconds", totals.compileSeconds}}));
}

/// Returns the warnings.
FUSEWIRE_API const char* fusewire_read_environment() {
  readEnvironment();
  return handOver(Json::array(takeEnvironmentWarnings(), std::identity()));
}

/// Null if the disk cache is off.
FUSEWIRE_API const char* fusewire_describe_cache() {
  const std::optional<std::string> folder = currentOptions().cacheFolder;
  if (!folder) {
    return handOver({});
  }
  const DiskCache cache(*folder);
  const DiskCache::Usage usage = cache.usage();
  return handOver(Json::object({{"folder", *folder},
                                {"entries", usage.entries},
                                {"bytes", usage.bytes},
                                {"max_bytes", DiskCache::kDefaultMaxBytes},
                                {"obstacle", cache.findObstacle().value_or("")}}));
}

FUSEWIRE_API void fusewire_clear_cache() {
  if (const std::optional<std::string> folder = currentOptions().cacheFolder) {
    DiskCache(*folder).clear();
  }
}

/// Takes a GPU's index, or -1 for the CPU.
FUSEWIRE_API const char* fusewire_describe_backend(int gpu) {
  const Device device = gpu < 0 ? Device() : Device{Device::Kind::Cuda, gpu};
  const Options options = currentOptions();
  try {
    if (!hasBackend(device, options)) {
      throw InternalError("this build has no LLVM; build it again with FUSEWIRE_LLVM on");
    }
    const std::string identity = backendFor(device, options).identity();
    const bool usesOneDnn = device.isCpu() && findOneDnnSupport().isBuiltIn;
    return handOver(Json::object({{"compiler", identity.empty() ? "the interpreter" : identity},
                                  {"library", usesOneDnn ? "oneDNN" : "ATen"}}));
  } catch (const InternalError& failure) {
    return handOver(Json::object({{"failure", failure.what()}}));
  }
}

FUSEWIRE_API int fusewire_testing_set_target(const char* name) {
  const std::map<std::string, CpuTarget> targets = {
      {"native", CpuTarget::Native},
      {"sse2", CpuTarget::Sse2},
      {"avx2", CpuTarget::Avx2},
      {"avx512", CpuTarget::Avx512},
      {"simulated_gpu", CpuTarget::SimulatedGpu},
      {"simulated_gpu_nvrtc", CpuTarget::SimulatedGpuNvrtc},
  };
  const auto target = targets.find(name);
  if (target == targets.end() || !isAvailable(target->second)) {
    return 0;
  }
  setCpuTarget(target->second);
  return 1;
}

/// Takes a `cuda::HiddenLibrary`.
FUSEWIRE_API void fusewire_testing_hide_cuda_library(int library) {
  cuda::hideLibrary(static_cast<cuda::HiddenLibrary>(library));
}

/// Takes a `Fault`.
FUSEWIRE_API void fusewire_testing_inject_fault(int fault) {
  injectedFault = static_cast<Fault>(fault);
}

FUSEWIRE_API void fusewire_testing_finish_background_jobs() {
  finishBackgroundJobs();
}

FUSEWIRE_API const char* fusewire_testing_take_log() {
  const Json refusals = Json::array(takeRefusals(), [](const RefusedNode& refusal) {
    return Json::object({{"op", refusal.op}, {"reason", refusal.reason}});
  });
  return handOver(Json::object({{"plans", counters.plans.take()},
                                {"kernel_launches", counters.kernelLaunches.take()},
                                {"library_calls", counters.libraryCalls.take()},
                                {"weights_packed", counters.weightsPacked.take()},
                                {"refusals", refusals}}));
}

FUSEWIRE_API const char* fusewire_testing_table() {
  std::vector<Json> operators;
  for (const Family& family : families()) {
    for (const Operator& entry : family.operators) {
      operators.push_back(Json::object({{"name", entry.name}, {"heading", family.heading}}));
    }
  }
  std::vector<Json::Member> originals;
  for (const Alias& alias : aliases()) {
    originals.emplace_back(alias.name, alias.original);
  }
  return handOver(Json::object({{"operators", Json::array(operators, std::identity())},
                                {"aliases", Json::object(originals)}}));
}

}  // extern "C"

}  // namespace fusewire
