#pragma once

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// The argument `name`, which is a number or a 0-dim tensor whose value the host knows.
Expr numberArgument(Call& call, std::string_view name);

/// Likewise for a size or a position, as `Call::size` has it.
Expr sizeArgument(Call& call, std::string_view name);

/// Whether a uniform `condition` is true in this call. If only a kernel can tell, the plan
/// speculates that it is.
bool holdsOrIsExpected(Lowering& lowering, const Expr& condition);

}  // namespace fusewire
