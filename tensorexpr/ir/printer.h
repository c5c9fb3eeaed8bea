#pragma once

// The IR as text. Shared subexpressions are named once, so the length is linear in nodes, and the
// text is faithful: two kernels print alike only if they compile alike.

#include <ostream>
#include <string>

#include "tensorexpr/ir/kernel.h"

namespace fusewire {

std::string toString(const Expr& expr);
std::string toString(const Stmt& stmt);
std::string toString(const Kernel& kernel);

std::ostream& operator<<(std::ostream& stream, const Expr& expr);
std::ostream& operator<<(std::ostream& stream, const Stmt& stmt);

}  // namespace fusewire
