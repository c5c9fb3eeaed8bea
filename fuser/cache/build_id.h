#pragma once

#include <string>

namespace fusewire {

/// The linker's hash of the file that holds this code, and so of all of Fusewire and of its LLVM.
/// Empty if the linker made none.
const std::string& buildId();

}  // namespace fusewire
