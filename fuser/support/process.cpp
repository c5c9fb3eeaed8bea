#include "fuser/support/process.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <thread>
#include <utility>

#include "fuser/support/compiler_thread.h"
#include "tensorexpr/support/errors.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

std::atomic<bool> exiting = false;

class JobQueue {
 public:
  static JobQueue& instance() {
    static auto& queue = *new JobQueue;  // Its thread may outlive static objects.
    return queue;
  }

  void add(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }

  void wake() {
    const std::scoped_lock lock(mutex_);
    if (hasThread_ || jobs_.empty()) {
      return;
    }
    try {
      startCompilerThread([this] { drain(); });
      hasThread_ = true;
    } catch (const InternalError&) {
      return;  // The next call tries again.
    }
  }

  void drain() {
    while (runNext()) {
    }
  }

  /// In the child of a `fork`.
  void forgetThread() { hasThread_ = false; }

 private:
  bool runNext() {
    const std::scoped_lock lock(running_);
    const std::function<void()> job = takeNext();
    if (job) {
      job();
    }
    return job != nullptr;
  }

  std::function<void()> takeNext() {
    const std::scoped_lock lock(mutex_);
    if (jobs_.empty() || exiting) {
      hasThread_ = false;
      return nullptr;
    }
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  Mutex running_;  ///< So that a child has each job either done or still queued.
  Mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  bool hasThread_ = false;
};

void stopCompiling() {
  exiting = true;
  pauseLocking();
  resumeLocking();
}

void resumeInChild() {
  JobQueue::instance().forgetThread();
  resumeLocking();
}

/// Handlers of `atexit` run after the destructors of any static objects that were made later, but
/// the objects of the exiting thread go before them all.
struct MainThreadsExit {
  ~MainThreadsExit() { stopCompiling(); }
};

}  // namespace

void guardForkAndExit() {
  [[maybe_unused]] static const bool kIsRegistered = [] {
    JobQueue::instance();
    pthread_atfork(pauseLocking, resumeLocking, resumeInChild);
    return std::atexit(stopCompiling) == 0;
  }();
  if (gettid() == getpid()) {
    thread_local const MainThreadsExit guard;
  }
}

bool isExiting() {
  return exiting;
}

void waitOutExit() {
  std::this_thread::sleep_for(std::chrono::seconds(3));
}

void runInBackground(std::function<void()> job) {
  guardForkAndExit();
  JobQueue::instance().add(std::move(job));
  resumeBackgroundJobs();
}

void resumeBackgroundJobs() {
  JobQueue::instance().wake();
}

void finishBackgroundJobs() {
  JobQueue::instance().drain();
}

}  // namespace fusewire
