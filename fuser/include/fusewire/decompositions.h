#pragma once

#include <memory>
#include <string>

#include "fusewire/controls.h"

namespace torch::jit {
struct Graph;
}

namespace fusewire {

/// Lets the operator `op` fuse, in the graphs that are optimised from now on. `definition` must
/// compute what `op` does, from all its arguments in the order of its schema, and is copied.
/// Wherever the definition is not compiled, `op` itself runs.
///
/// `op` is "ns::name", or "ns::name.overload" if the definition fits several overloads. The one
/// without a name is "default". A later definition replaces an earlier one.
///
/// Throws a `c10::Error` if the definition does not fit the schema, leads back to `op` or writes to
/// an argument, or if `op` itself writes to an argument or returns an alias. Any thread may call
/// it.
FUSEWIRE_API void registerDecomposition(const std::string& op,
                                        const std::shared_ptr<torch::jit::Graph>& definition);

/// The same, for the last function in TorchScript `source`, which may use `torch` and `torch.ops`.
FUSEWIRE_API void registerDecomposition(const std::string& op, const std::string& source);

}  // namespace fusewire
