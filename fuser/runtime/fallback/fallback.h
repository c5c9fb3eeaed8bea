#pragma once

#include <map>
#include <memory>

#include "fuser/runtime/frame.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {

/// Runs a range of instructions in ATen, so that they do, and raise, what they would without
/// Fusewire. Many threads may call it at once.
class RangeRunner {
 public:
  explicit RangeRunner(Program::Range range) : range_(range) {}
  virtual ~RangeRunner() = default;

  Program::Range range() const { return range_; }

  /// Finishes the frame if the range reaches the end of the program.
  virtual void run(Frame& frame) const = 0;

 private:
  Program::Range range_;
};

/// How a front end's programs run wherever they are not compiled.
class Fallback {
 public:
  virtual ~Fallback() = default;

  /// Takes a lock. There is one runner for each range, which lives as long as this does.
  const RangeRunner& runnerFor(Program::Range range);

 private:
  virtual std::unique_ptr<const RangeRunner> makeRunner(Program::Range range) const = 0;

  Mutex mutex_;
  std::map<Program::Range, std::unique_ptr<const RangeRunner>> runners_;
};

}  // namespace fusewire
