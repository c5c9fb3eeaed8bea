#pragma once

#include <torch/csrc/jit/ir/ir.h>

namespace fusewire {

/// Moves the making of a message into the branch that uses it, in and below `block`.
/// `torch._assert(ok, f"{x.shape}")` formats on every call, which would split a group.
///
///     text = format(...)                if not ok:
///     if not ok:                 ->         text = format(...)
///         raise Error(text)                 raise Error(text)
void sinkMessages(torch::jit::Block* block);

}  // namespace fusewire
