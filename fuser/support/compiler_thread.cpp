#include "fuser/support/compiler_thread.h"

#include <pthread.h>

#include <algorithm>
#include <cfenv>
#include <memory>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorexpr/support/errors.h"
#include "tensorexpr/support/spare_memory.h"

namespace fusewire {
namespace {

/// Twice a main thread's usual stack. Only the pages that it touches take memory.
constexpr size_t kStackBytes = size_t{16} << 20;
/// While it makes a new thread's arena, glibc's allocator maps this much. The loader ends the
/// process if that leaves no room for the thread's local variables.
constexpr size_t kArenaBytes = size_t{128} << 20;

struct Task {
  std::function<void()> job;
  std::promise<void> done;
};

void* runTask(void* argument) {
  const std::unique_ptr<Task> task(static_cast<Task*>(argument));
  // A thread inherits `torch.set_flush_denormal`, which would stay in the constants that it folds.
  std::fesetenv(FE_DFL_ENV);
  try {
    std::exchange(task->job, nullptr)();
    task->done.set_value();
  } catch (...) {
    task->done.set_exception(std::current_exception());
  }
  return nullptr;
}

}  // namespace

std::future<void> startCompilerThread(std::function<void()> job) {
  requireMemoryToCompile(kStackBytes + kArenaBytes);
  auto task = std::make_unique<Task>(std::move(job));
  std::future<void> done = task->done.get_future();

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, runTask, task.get());
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    throw InternalError("no thread could be started to compile on: " +
                        std::generic_category().message(error));
  }
  std::ignore = task.release();
  return done;
}

void runOnCompilerThreads(size_t count, const std::function<void()>& work) {
  std::vector<std::future<void>> shares;
  shares.reserve(count + 1);
  shares.push_back(std::async(std::launch::deferred, work));
  try {
    while (shares.size() < count) {
      shares.push_back(startCompilerThread(work));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads do the work.
  }
  std::ranges::for_each(shares, &std::future<void>::wait);
  std::ranges::for_each(shares, &std::future<void>::get);
}

}  // namespace fusewire
