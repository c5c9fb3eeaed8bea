#include "fuser/runtime/failures.h"

#include <c10/util/Exception.h>

#include <string>
#include <unordered_set>

#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

bool isNewCause(const std::string& cause) {
  struct Reported {
    Mutex mutex;
    std::unordered_set<std::string> causes;
  };
  static Reported& reported = *new Reported;  // Threads may outlive static objects.
  const std::scoped_lock lock(reported.mutex);
  return reported.causes.insert(cause).second;
}

}  // namespace

void reportInternalFailure(const std::exception& cause, const Options& options) {
  TORCH_CHECK(options.fallback != FallbackPolicy::Never, "Fusewire failed: ", cause.what(),
              "\nSet FUSEWIRE_FALLBACK=allow to run that part of the model in ATen.");
  if (isNewCause(cause.what())) {
    TORCH_WARN("Fusewire failed: ", cause.what(),
               "\nThat part of the model runs in ATen, with the same results but more slowly. "
               "Set FUSEWIRE=0 to turn fusion off.");
  }
}

}  // namespace fusewire
