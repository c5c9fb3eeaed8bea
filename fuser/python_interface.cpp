// What the Python package calls through ctypes, and so without depending on Python's version. None
// of it is public. A returned string lasts until the thread's next call.

#include <iomanip>
#include <locale>
#include <map>
#include <sstream>

#include "cuda_codegen/library_lookup.h"
#include "fuser/activity.h"
#include "fuser/options.h"
#include "fuser/planning/backends.h"
#include "fuser/switches.h"
#include "fusewire/controls.h"
#include "tensorexpr/operators/families.h"

namespace fusewire {
namespace {

/// Writes numbers as JSON needs them, whatever the program's locale is.
std::ostringstream plainStream() {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  return stream;
}

const char* handOver(const std::ostringstream& stream) {
  thread_local std::string text;
  text = stream.str();
  return text.c_str();
}

}  // namespace

extern "C" {

FUSEWIRE_API void fusewire_set_enabled(int on) {
  setEnabled(on != 0);
}

/// Takes and returns 0, 1, or -1 to follow the process.
FUSEWIRE_API int fusewire_set_thread_enabled(int on) {
  const std::optional<bool> previous =
      setThreadEnabled(on < 0 ? std::nullopt : std::optional(on != 0));
  return previous ? static_cast<int>(*previous) : -1;
}

FUSEWIRE_API const char* fusewire_stats_json() {
  const Stats totals = stats();
  std::ostringstream json = plainStream();
  json << R"({"groups": )" << totals.groups;
  json << R"(, "kernels_compiled": )" << totals.kernelsCompiled;
  json << R"(, "disk_cache_hits": )" << totals.diskCacheHits;
  json << R"(, "fused_calls": )" << totals.fusedCalls;
  json << R"(, "fallback_calls": )" << totals.fallbackCalls;
  json << R"(, "compile_seconds": )" << std::fixed << totals.compileSeconds << "}";
  return handOver(json);
}

/// Returns the warnings, one a line.
FUSEWIRE_API const char* fusewire_read_environment() {
  readEnvironment();
  std::ostringstream lines;
  for (const std::string& warning : takeEnvironmentWarnings()) {
    lines << warning << "\n";
  }
  return handOver(lines);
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

FUSEWIRE_API const char* fusewire_testing_take_log_json() {
  std::ostringstream json = plainStream();
  json << R"({"plans": )" << counters.plans.take();
  json << R"(, "kernel_launches": )" << counters.kernelLaunches.take();
  json << R"(, "library_calls": )" << counters.libraryCalls.take();
  json << R"(, "weights_packed": )" << counters.weightsPacked.take();
  json << R"(, "refusals": [)";
  const char* separator = "";
  for (const RefusedNode& refusal : takeRefusals()) {
    json << separator << R"({"op": )" << std::quoted(refusal.op);
    json << R"(, "reason": )" << std::quoted(refusal.reason) << "}";
    separator = ", ";
  }
  json << "]}";
  return handOver(json);
}

FUSEWIRE_API const char* fusewire_testing_table_json() {
  std::ostringstream json = plainStream();
  json << R"({"operators": [)";
  const char* separator = "";
  for (const Family& family : families()) {
    for (const Operator& entry : family.operators) {
      json << separator << R"({"name": )" << std::quoted(entry.name);
      json << R"(, "heading": )" << std::quoted(family.heading) << "}";
      separator = ", ";
    }
  }
  json << R"(], "aliases": {)";
  separator = "";
  for (const Alias& alias : aliases()) {
    json << separator << std::quoted(alias.name) << ": " << std::quoted(alias.original);
    separator = ", ";
  }
  json << "}}";
  return handOver(json);
}

}  // extern "C"

}  // namespace fusewire
