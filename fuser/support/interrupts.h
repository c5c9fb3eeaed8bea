#pragma once

// Ctrl-C during a compile. Python runs its signal handlers only between bytecodes, so a call that
// waits for the compiler must run them itself.

#include <future>

namespace fusewire {

/// Whether this is Python's main thread, and a signal handler has raised. Python then raises that
/// exception as soon as the call returns to it. Handlers run at most every 50 ms.
bool isInterrupted();

/// Waits for `work` and rethrows what it threw. Returns false as soon as `isInterrupted`.
bool waitUnlessInterrupted(std::future<void> work);

}  // namespace fusewire
