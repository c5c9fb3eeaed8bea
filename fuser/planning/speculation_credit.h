#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace fusewire {

/// Decides whether the calls of a segment take plans that speculate.
///
/// ATen repeats a call whose speculation fails. That is cheaper than what all other calls would
/// lose without such plans, as long as it is rare. So each call earns credit, and each failure
/// costs some. With none left there is a pause, which doubles for as long as the failures keep
/// coming.
///
/// Threads may lose each other's updates, which only moves a pause.
class SpeculationCredit {
 public:
  bool isPaused() const { return read(credit_) <= 0; }

  void noteCall() {
    const int64_t credit = read(credit_);
    if (credit < kMostCredit) {
      credit_.store(credit + 1, std::memory_order_relaxed);
    } else if (read(pause_) != kFirstPause) {
      pause_.store(kFirstPause, std::memory_order_relaxed);
    }
  }

  void noteFailure() {
    int64_t credit = read(credit_) - kCostOfFailure;
    if (credit <= 0) {
      credit = -read(pause_);
      pause_.store(std::min(-2 * credit, kLongestPause), std::memory_order_relaxed);
    }
    credit_.store(credit, std::memory_order_relaxed);
  }

 private:
  // In calls.
  static constexpr int64_t kCostOfFailure = 8;
  static constexpr int64_t kMostCredit = 20;  ///< The third failure in a row starts a pause.
  static constexpr int64_t kFirstPause = 64;
  static constexpr int64_t kLongestPause = 1 << 16;

  static int64_t read(const std::atomic<int64_t>& count) {
    return count.load(std::memory_order_relaxed);
  }

  std::atomic<int64_t> credit_ = kMostCredit;
  std::atomic<int64_t> pause_ = kFirstPause;
};

}  // namespace fusewire
