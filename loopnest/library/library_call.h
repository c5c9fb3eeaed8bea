#pragma once

// What a library takes as an operand and as an epilogue, and the call that does it all.

#include <optional>

#include "loopnest/analysis/anchor.h"

namespace fusewire {

struct LibraryCall {
  ExternOp externOp;
  std::vector<StridedView> operands;
  StridedView result;  ///< All of a buffer.
  Exprs scalars;       ///< Uniform.
};

/// Whether `call` can read `operand` where it lies, in place of its own at `position`.
bool libraryTakes(const Extern& call, size_t position, const OperandExpr& operand,
                  Assumptions& assume);

/// For an anchor whose stage is extern. Nothing if the library cannot do its epilogue.
std::optional<LibraryCall> toLibraryCall(const Anchor& anchor);

}  // namespace fusewire
