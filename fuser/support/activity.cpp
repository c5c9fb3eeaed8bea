#include "fuser/support/activity.h"

#include <deque>

#include "fusewire/controls.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

constexpr size_t kRefusalsKept = 256;

struct RefusalLog {
  Mutex mutex;
  std::deque<RefusedNode> entries;
};

RefusalLog& refusalLog() {
  static RefusalLog& instance = *new RefusalLog;  // Threads may outlive static objects.
  return instance;
}

}  // namespace

void recordRefusal(RefusedNode refusal) {
  RefusalLog& log = refusalLog();
  const std::scoped_lock lock(log.mutex);
  if (log.entries.size() == kRefusalsKept) {
    log.entries.pop_front();
  }
  log.entries.push_back(std::move(refusal));
}

std::vector<RefusedNode> takeRefusals() {
  RefusalLog& log = refusalLog();
  const std::scoped_lock lock(log.mutex);
  std::vector<RefusedNode> taken(log.entries.begin(), log.entries.end());
  log.entries.clear();
  return taken;
}

Stats stats() {
  return {.groups = counters.groups.value(),
          .kernelsCompiled = counters.kernelsCompiled.value(),
          .diskCacheHits = counters.diskCacheHits.value(),
          .fusedCalls = counters.fusedCalls.value(),
          .fallbackCalls = counters.fallbackCalls.value(),
          .compileSeconds = static_cast<double>(counters.compileNanoseconds.value()) * 1e-9};
}

}  // namespace fusewire
