#pragma once

// Loops that a scheduler writes itself. It answers for the promise that their kind makes.

#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// Over the whole range of `variable`, which for a `Vector` loop is its lanes.
inline Stmt boundLoop(const Expr& variable, LoopKind kind, const Stmt& body) {
  For loop = loopOver(variable, body);
  loop.kind = kind;
  loop.lanes = kind == LoopKind::Vector ? static_cast<int>(variable->limit->value.bits) : 0;
  return loop;
}

/// `loop`, with another body and kind.
inline Stmt loopLike(For loop, LoopKind kind, const Stmt& body) {
  loop.kind = kind;
  loop.body = body;
  return loop;
}

}  // namespace fusewire
