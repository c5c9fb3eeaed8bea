#pragma once

#include <string_view>

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// The `_foreach_` form of the operator `name`, such as "add": that operator on the first items of
/// the lists, then on the second ones, and so on. In place, it returns an empty list.
Lower forEachItem(std::string_view name);

}  // namespace fusewire
