#pragma once

// Two accesses conflict if they may touch one element and at least one writes, unless both are
// atomic. The analysis is conservative, and works dimension by dimension: it is enough that one
// index of the two provably differs.

#include <optional>
#include <string>

#include "loopnest/buffer_names.h"
#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// A buffer on which different iterations of `loop` may conflict, if there is one.
std::optional<std::string> findCarriedDependence(const For& loop);

/// The same, for conflicts between `first` in one iteration over `variable` and `second` in
/// another.
std::optional<std::string> findCarriedDependence(const Expr& variable, const Stmt& first,
                                                 const Stmt& second);

/// The names of the buffers that `stmt` stores to.
BufferNames buffersWrittenBy(const Stmt& stmt);

}  // namespace fusewire
