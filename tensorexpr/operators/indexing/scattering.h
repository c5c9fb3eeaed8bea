#pragma once

// What all scatters share, once an operator has said which updates go where.

#include <functional>
#include <string_view>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// How updates combine with an element, and with each other.
struct Combining {
  StoreKind kind = StoreKind::AtomicAssign;
  bool includesSelf = true;  ///< Otherwise an element that gets any update forgets its own value.
  bool averages = false;
  bool isWide = false;  ///< Reduced floats round only at the end.

  /// By the arguments `reduce` and `include_self` of `scatter_reduce` and `index_reduce`.
  static Combining named(Call& call);
};

struct Updates {
  Exprs extents;
  std::function<Update(const Exprs&)> at;
};

/// A copy of the argument `self` with these `strides`, after `updates`. Their indices must have
/// been checked.
Tensor scattered(Call& call, Exprs strides, const Updates& updates, Combining combining);

/// The argument `name`, which must have the dtype of `self` and be on its device.
Tensor sourceArgument(Call& call, std::string_view name, const Tensor& self);

}  // namespace fusewire
