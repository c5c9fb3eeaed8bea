#include "fuser/planning/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "fuser/activity.h"
#include "fuser/planning/dumps.h"
#include "tensorexpr/printer.h"

namespace fusewire {
namespace {

/// Kept with no plan to use them, for a model that is dropped and loaded again.
constexpr size_t kRecentKernels = 256;
constexpr size_t kMaxCompilingThreads = 8;

struct Entry {
  std::mutex compiling;
  SharedKernel shared;
};

class KernelCache {
 public:
  std::shared_ptr<Entry> entryFor(const Backend& backend, std::string text) {
    const std::scoped_lock lock(mutex_);
    std::weak_ptr<Entry>& known = entries_[{&backend, std::move(text)}];
    if (std::shared_ptr<Entry> entry = known.lock()) {
      return entry;
    }
    auto entry = std::make_shared<Entry>();
    known = entry;
    keep(entry);
    return entry;
  }

 private:
  void keep(std::shared_ptr<Entry> entry) {
    recent_.push_back(std::move(entry));
    if (recent_.size() > kRecentKernels) {
      recent_.pop_front();
    }
    if (entries_.size() >= nextSweep_) {
      std::erase_if(entries_, [](const auto& each) { return each.second.expired(); });
      nextSweep_ = 2 * entries_.size();
    }
  }

  std::mutex mutex_;
  std::map<std::pair<const Backend*, std::string>, std::weak_ptr<Entry>> entries_;
  std::deque<std::shared_ptr<Entry>> recent_;
  size_t nextSweep_ = kRecentKernels;
};

std::shared_ptr<const SharedKernel> findOrCompileOne(const Kernel& kernel, const Backend& backend,
                                                     const Options& options) {
  static KernelCache& cache = *new KernelCache;  // Threads may outlive static objects.
  const std::shared_ptr<Entry> entry = cache.entryFor(backend, toString(kernel));

  const std::scoped_lock lock(entry->compiling);
  if (!entry->shared.compiled) {
    dumpKernel(options, kernel, backend);
    entry->shared = {kernel, &backend, backend.compile(kernel)};
    counters.kernelsCompiled.add();
  }
  return {entry, &entry->shared};
}

}  // namespace

std::vector<std::shared_ptr<const SharedKernel>> findOrCompile(
    const std::vector<KernelRequest>& requests, const Options& options) {
  std::vector<std::shared_ptr<const SharedKernel>> kernels(requests.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t position = next++; position < requests.size(); position = next++) {
      const auto& [kernel, backend] = requests[position];
      kernels[position] = findOrCompileOne(*kernel, *backend, options);
    }
  };
  const size_t threads = std::min<size_t>(
      {requests.size(), std::thread::hardware_concurrency(), kMaxCompilingThreads});
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) {
    // If no thread can be started, the work is deferred, and by then none is left.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) {
    helper.get();
  }
  return kernels;
}

}  // namespace fusewire
