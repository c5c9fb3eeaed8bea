#pragma once

#include <mutex>

namespace fusewire {

/// The mutex of all of Fusewire. A process can wait until none is held, and so fork with no lock
/// left behind, or exit with no compiler at work.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Waits for a moment at which no thread holds any `Mutex`. From then on, all that want one wait
/// for this thread to call `resumeLocking`. It must hold none itself.
void pauseLocking();
void resumeLocking();

}  // namespace fusewire
