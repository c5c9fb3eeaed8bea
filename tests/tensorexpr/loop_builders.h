#pragma once

// Short ways to write scheduled IR in tests.

#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt.h"

namespace fusewire {

inline Expr counter(std::string name, int64_t limit) {
  return loopVariable(std::move(name), indexConstant(limit));
}

/// A loop over the whole range of `variable`, which for a vector loop is also its lanes.
inline For loopOver(const Expr& variable, LoopKind kind, Stmt body) {
  For loop = loopOver(variable, std::move(body));
  loop.kind = kind;
  if (kind == LoopKind::Vector) {
    loop.lanes = static_cast<int>(variable->limit->bounds.max);
  } else if (kind == LoopKind::Parallel) {
    loop.grain = indexConstant(1);
  }
  return loop;
}

inline For withExtent(For loop, const Expr& extent) {
  loop.extent = extent;
  return loop;
}

inline Expr alignedLoad(const Buffer& buffer, const Expr& index,
                        const Expr& predicate = boolConstant(true)) {
  ExprNode node = *load(buffer, {index}, predicate);
  node.aligned = true;
  return Expr::intern(std::move(node));
}

inline Store alignedStore(const Buffer& buffer, const Expr& index, const Expr& value) {
  return {.buffer = buffer, .indices = {index}, .value = value, .aligned = true};
}

}  // namespace fusewire
