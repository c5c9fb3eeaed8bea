#include "fuser/support/switches.h"

#include <atomic>
#include <utility>

#include "fusewire/controls.h"

namespace fusewire {
namespace {

std::atomic<bool> enabledForProcess = true;
thread_local std::optional<bool> enabledForThread;

}  // namespace

bool isEnabled() {
  return enabledForThread.value_or(enabledForProcess.load(std::memory_order_relaxed));
}

void setEnabled(bool on) {
  enabledForProcess = on;
}

std::optional<bool> setThreadEnabled(std::optional<bool> on) {
  return std::exchange(enabledForThread, on);
}

EnabledGuard::EnabledGuard(bool on) : previous_(setThreadEnabled(on)) {}

EnabledGuard::~EnabledGuard() {
  setThreadEnabled(previous_);
}

}  // namespace fusewire
