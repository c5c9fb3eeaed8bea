#pragma once

// Between a program's types and literals, and torch's.

#include <ATen/core/ivalue.h>

#include <optional>

#include "fuser/program/type.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

Type fromTorch(const c10::Type& type);

/// An empty list for a value of this type, which may be optional.
c10::impl::GenericList emptyListOf(const Type& type);

/// Nothing unless `value` is `None`, a real number, a string, or a list of one of the last two.
std::optional<Value> literalOf(const c10::IValue& value);

c10::IValue toNumber(DType dtype, Scalar value);

}  // namespace fusewire
