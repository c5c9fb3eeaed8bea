#include "tensorexpr/support/mutex.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace fusewire {
namespace {

constexpr uint32_t kPauseWanted = uint32_t{1} << 31U;

/// The locks that are held or waited for, plus `kPauseWanted`. Locking goes on until their count
/// first falls to zero, since a thread that holds one may be waiting for a thread that needs one.
std::atomic<uint32_t> locks = 0;

std::mutex pausing;

void waitAMoment() {
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace

void Mutex::lock() {
  uint32_t seen = locks.load();
  do {
    while (seen == kPauseWanted) {
      waitAMoment();
      seen = locks.load();
    }
  } while (!locks.compare_exchange_weak(seen, seen + 1));
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  --locks;
}

void pauseLocking() {
  pausing.lock();
  locks |= kPauseWanted;
  while (locks != kPauseWanted) {
    waitAMoment();
  }
}

void resumeLocking() {
  locks = 0;
  pausing.unlock();
}

}  // namespace fusewire
