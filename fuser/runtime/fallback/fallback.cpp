#include "fuser/runtime/fallback/fallback.h"

namespace fusewire {

const RangeRunner& Fallback::runnerFor(Program::Range range) {
  std::unique_lock lock(mutex_);
  if (const auto known = runners_.find(range); known != runners_.end()) {
    return *known->second;
  }
  // A runner for a Python function takes the GIL, whose holder may be waiting to fork.
  lock.unlock();
  std::unique_ptr<const RangeRunner> made = makeRunner(range);
  lock.lock();
  return *runners_.try_emplace(range, std::move(made)).first->second;
}

}  // namespace fusewire
