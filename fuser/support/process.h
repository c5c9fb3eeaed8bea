#pragma once

// The compiler's work beside the life of the process: in the background, across `fork`, and at
// exit.

#include <functional>

namespace fusewire {

/// From now on, `fork` waits until no thread holds a `Mutex`. So does `exit`, before it destroys
/// the static objects of LLVM and NVRTC. Later calls cost little, and one on the main thread makes
/// the wait at exit come first of all.
void guardForkAndExit();

/// Whoever compiles holds a `Mutex`, and asks this before each kernel.
bool isExiting();

/// For a caller whose compiling an exit has cut short. It would go on among destroyed objects, so
/// this gives the process time to end. It does return, since a destructor may join the thread.
void waitOutExit();

/// Queues a job that does not throw. One thread runs the jobs in turn, and ends when there are
/// none. Jobs that are left at exit are dropped.
void runInBackground(std::function<void()> job);

/// Starts that thread if jobs are waiting for one, as they may be in the child of a `fork`.
void resumeBackgroundJobs();

/// Returns when no job is left.
void finishBackgroundJobs();

}  // namespace fusewire
