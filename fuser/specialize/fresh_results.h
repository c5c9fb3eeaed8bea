#pragma once

#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

/// `results`, with a copy of each tensor that shares memory with `arguments`, an input of the plan
/// or an earlier result. An operator's schema promises that where its definition need not.
Value::List withoutAliases(Lowering& lowering, Value::List results, const Value::List& arguments);

}  // namespace fusewire
