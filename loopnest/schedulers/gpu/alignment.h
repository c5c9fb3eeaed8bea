#pragma once

#include <string>
#include <unordered_map>

#include "tensorexpr/ir/layout.h"
#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// For a buffer, its address modulo `kTrackedAlignment`, as a uniform expression. For a buffer that
/// is not listed it is 0.
using Misalignments = std::unordered_map<std::string, Expr>;

struct AlignedLoop {
  Stmt loop;
  Expr condition;  ///< Uniform. The marks are true in the calls where this is.
  size_t marked = 0;
};

/// Marks as aligned those dense accesses of an unmasked vector loop that can be. Atomic additions
/// count only with `marksSums`.
AlignedLoop markAligned(const Stmt& vectorLoop, const Misalignments& misalignments,
                        bool marksSums = false);

}  // namespace fusewire
