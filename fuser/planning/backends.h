#pragma once

// Which back end serves a device.

#include "fuser/support/options.h"
#include "loopnest/target.h"
#include "tensorexpr/backend.h"

namespace fusewire {

/// Whether this build and this machine have `target`.
bool isAvailable(CpuTarget target);

/// False for the CPU in a build without LLVM, unless the options ask for the interpreter.
bool hasBackend(Device device, const Options& options);

bool isInterpreted(Device device, const Options& options);

Target targetFor(Device device, const Options& options);

/// It lives as long as the process. Throws an `InternalError` if a library that it needs is
/// missing.
const Backend& backendFor(Device device, const Options& options);

}  // namespace fusewire
