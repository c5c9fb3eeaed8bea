#pragma once

#include <functional>
#include <future>

namespace fusewire {

/// Runs `job` on a new thread, which has a large stack and the default floating-point modes,
/// whatever the caller's are. The job has been destroyed by the time that its future is ready.
/// Nothing joins the thread, so a caller may stop waiting.
///
/// Throws an `InternalError` if there is no room for the thread, or none for it to compile in.
std::future<void> startCompilerThread(std::function<void()> job);

/// Runs `work` on this thread, and on as many more of such threads as can be had, up to `count` in
/// all. Once all have finished, it rethrows what the first of them threw.
void runOnCompilerThreads(size_t count, const std::function<void()>& work);

/// Returns what `job` returns on such a thread.
template <typename Job>
auto runOnCompilerThread(const Job& job) {
  decltype(job()) result;
  startCompilerThread([&] { result = job(); }).get();
  return result;
}

}  // namespace fusewire
