#include "fuser/explain/stopwatch.h"

#include "fuser/runtime/executors/gpu_streams.h"

namespace fusewire {

Stopwatch::Mark Stopwatch::mark() const {
  if (!isCapturing(gpus_)) {  // A wait would end the user's capture, in which nothing runs.
    for (const Device gpu : gpus_) {
      waitForCurrentStream(gpu);
    }
  }
  return {std::chrono::steady_clock::now(), counted_};
}

double Stopwatch::countSince(const Mark& start) {
  const std::chrono::duration<double> elapsed = mark().time - start.time;
  const double own = elapsed.count() - (counted_ - start.counted);
  counted_ += own;
  return own;
}

void StepTimer::stop(Timed step, const SharedKernel* kernel) {
  const double seconds = stopwatch_->countSince(start_);
  Tally& tally = tallies_[step];
  ++tally.runs;
  tally.seconds += seconds;
  tally.kernel = kernel;
}

const StepTimer::Tally* StepTimer::tallyOf(Timed step) const {
  const auto found = tallies_.find(step);
  return found == tallies_.end() ? nullptr : &found->second;
}

}  // namespace fusewire
