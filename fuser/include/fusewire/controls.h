#pragma once

// Turning fusion on and off, and seeing what it did. Loading the library turns it on, unless the
// environment has FUSEWIRE=0.

#include <cstdint>
#include <optional>

#define FUSEWIRE_API __attribute__((visibility("default")))

namespace fusewire {

/// For the process. While fusion is off, graphs optimise as in stock PyTorch and existing groups
/// run in ATen.
FUSEWIRE_API void setEnabled(bool on);

/// Turns fusion on or off for this thread while it lives, whatever `setEnabled` says.
class FUSEWIRE_API EnabledGuard {
 public:
  explicit EnabledGuard(bool on);
  ~EnabledGuard();
  EnabledGuard(const EnabledGuard&) = delete;
  EnabledGuard& operator=(const EnabledGuard&) = delete;

 private:
  std::optional<bool> previous_;
};

/// Totals for the process.
struct Stats {
  int64_t groups = 0;
  int64_t kernelsCompiled = 0;
  int64_t diskCacheHits = 0;
  int64_t fusedCalls = 0;     ///< Group calls that ran generated code, or needed none.
  int64_t fallbackCalls = 0;  ///< Group calls that ran in ATen instead.
  double compileSeconds = 0;
};

FUSEWIRE_API Stats stats();

}  // namespace fusewire
