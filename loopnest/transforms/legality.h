#pragma once

// A transform is a function from IR to IR. It checks its own legality, and throws an
// `IllegalTransform` with the reason if it cannot show that the result means the same.

#include <string>

#include "tensorexpr/ir/stmt.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

class IllegalTransform : public InternalError {
 public:
  using InternalError::InternalError;
};

inline void requireLegal(bool legal, const char* reason) {
  if (!legal) {
    throw IllegalTransform(reason);
  }
}

/// `stmt` as a loop that is not yet bound to lanes or threads. Its extent may not read what its
/// body writes, so a transform is free to evaluate that again.
const For& unboundLoop(const Stmt& stmt);

/// Throws unless the iterations of `loop` may run in any order.
void requireIndependent(const For& loop);

/// A variable for a new loop around the parts of `scope`. It is called `name`, with a number added
/// if `scope` uses or binds that name already.
Expr freshVariable(const std::string& name, const Expr& limit, const Stmt& scope);

}  // namespace fusewire
