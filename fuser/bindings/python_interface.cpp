// What the Python package calls through ctypes, and so without depending on Python's version. None
// of it is public. A returned string is JSON, and lasts until the thread's next call.

#include "fuser/bindings/answer.h"
#include "fuser/cache/build_id.h"
#include "fuser/cache/disk_cache.h"
#include "fuser/library/onednn.h"
#include "fuser/planning/backends.h"
#include "fuser/support/options.h"
#include "fuser/support/switches.h"
#include "fusewire/controls.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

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
  return answer({{"groups", totals.groups},
                 {"kernels_compiled", totals.kernelsCompiled},
                 {"disk_cache_hits", totals.diskCacheHits},
                 {"fused_calls", totals.fusedCalls},
                 {"fallback_calls", totals.fallbackCalls},
                 {"compile_seconds", totals.compileSeconds}});
}

/// Returns the warnings.
FUSEWIRE_API const char* fusewire_read_environment() {
  readEnvironment();
  return answer(takeEnvironmentWarnings());
}

/// As bytes.
FUSEWIRE_API const char* fusewire_build_id() {
  return answer(std::vector<uint8_t>(buildId().begin(), buildId().end()));
}

/// A library without a build ID keeps nothing on disk.
FUSEWIRE_API const char* fusewire_has_disk_cache() {
  return answer(currentOptions().cacheFolder && !buildId().empty());
}

/// Null if the disk cache is off. The folder comes as bytes, since a path need not be UTF-8.
FUSEWIRE_API const char* fusewire_describe_cache() {
  const std::optional<std::string> folder = currentOptions().cacheFolder;
  if (!folder) {
    return answer(nullptr);
  }
  const DiskCache cache(*folder);
  const DiskCache::Usage usage = cache.usage();
  return answer({{"folder", std::vector<uint8_t>(folder->begin(), folder->end())},
                 {"entries", usage.entries},
                 {"bytes", usage.bytes},
                 {"max_bytes", DiskCache::kDefaultMaxBytes},
                 {"obstacle", cache.findObstacle().value_or("")}});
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
    return answer({{"compiler", identity.empty() ? "the interpreter" : identity},
                   {"library", usesOneDnn ? "oneDNN" : "ATen"}});
  } catch (const InternalError& failure) {
    return answer({{"failure", failure.what()}});
  }
}

}  // extern "C"

}  // namespace fusewire
