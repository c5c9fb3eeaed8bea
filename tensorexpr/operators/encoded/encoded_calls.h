#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// For a call of `entry` with complex or float8 arguments or results, which its own lowering would
/// refuse. Nothing if there is no such lowering, or if the call needs none.
std::optional<Value> lowerEncodedCall(const Operator& entry, Call& call);

// The entries that do the same for any dtype.
bool asksAboutLayout(const Operator& entry);
bool isViewOfAnyDtype(const Operator& entry);

/// The lowering of `entry`, with `first` for the call's first argument.
Value lowerWithFirst(const Operator& entry, Call& call, Value first);

}  // namespace fusewire
