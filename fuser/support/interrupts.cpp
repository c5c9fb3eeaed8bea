#include "fuser/support/interrupts.h"

#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <utility>

namespace fusewire {
namespace {

using Clock = std::chrono::steady_clock;

/// Checking takes the GIL, for which a busy thread can keep us waiting for 5 ms.
constexpr std::chrono::milliseconds kCheckInterval(50);

/// A function of Python's stable ABI. Null in a program without Python.
template <typename Signature>
Signature* python(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name));
}

struct Exception {
  void* type = nullptr;
  void* value = nullptr;
  void* traceback = nullptr;
};

// Only the main thread uses these.
Exception pending;
Clock::time_point lastCheck;

int raisePending(void* /*argument*/) {
  const auto [type, value, traceback] = std::exchange(pending, {});
  python<void(void*, void*, void*)>("PyErr_Restore")(type, value, traceback);
  return -1;
}

/// TorchScript would turn any exception that passed through it into a `RuntimeError`, so a
/// handler's exception goes around it, as a call that Python makes before its next bytecode.
void runSignalHandlers() {
  auto* const threadState = python<void*()>("PyGILState_GetThisThreadState");
  if (threadState == nullptr || threadState() == nullptr) {
    return;
  }
  const int state = python<int()>("PyGILState_Ensure")();
  if (python<int()>("PyErr_CheckSignals")() != 0) {
    python<void(void**, void**, void**)>("PyErr_Fetch")(&pending.type, &pending.value,
                                                        &pending.traceback);
    python<int(int (*)(void*), void*)>("Py_AddPendingCall")(raisePending, nullptr);
  }
  python<void(int)>("PyGILState_Release")(state);
}

}  // namespace

bool isInterrupted() {
  if (gettid() != getpid()) {
    return false;
  }
  if (pending.type == nullptr && Clock::now() - lastCheck >= kCheckInterval) {
    lastCheck = Clock::now();
    runSignalHandlers();
  }
  return pending.type != nullptr;
}

bool waitUnlessInterrupted(std::future<void> work) {
  while (work.wait_for(kCheckInterval) != std::future_status::ready) {
    if (isInterrupted()) {
      return false;
    }
  }
  work.get();
  return true;
}

}  // namespace fusewire
