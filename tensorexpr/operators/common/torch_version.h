#pragma once

namespace fusewire {

/// Whether the PyTorch that this is built for, and so the eager to match, is that one or newer.
/// A refusal that depends on it has a reason that starts with "from PyTorch".
bool isTorchAtLeast(int major, int minor);

}  // namespace fusewire
