#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// A perfect nest taken apart: loops, outermost first, of which each is all of the last one's body.
struct Nest {
  std::vector<For> loops;  ///< Their own bodies are ignored.
  Stmt body;

  /// Takes up to `maxDepth` loops off `stmt`.
  static Nest of(const Stmt& stmt, size_t maxDepth = SIZE_MAX);

  Stmt toStmt() const;
};

using Transform = std::function<Stmt(const Stmt&)>;

/// Applies `transform` to what is inside the outermost `depth` loops of `nest`.
Stmt atDepth(const Stmt& nest, size_t depth, const Transform& transform);

Exprs variablesOf(std::span<const For> loops);
/// Of the loops' variables.
Exprs limitsOf(std::span<const For> loops);

/// The product of the limits of the loops' variables.
Expr iterationsOf(std::span<const For> loops);

/// Whether no extent depends on a loop.
bool areUniform(std::span<const For> loops);

/// A load or a store.
struct Access {
  Buffer buffer;
  Exprs indices;
  Expr load;  ///< Null for a store.
  bool isAtomic = false;

  bool isStore() const { return !load.defined(); }
  /// In elements from the start of the buffer.
  Expr address() const;
};

/// All that are in `stmt`, the stores first.
std::vector<Access> accessesOf(const Stmt& stmt);

/// Whether any of `values` depends on memory.
bool holdsLoad(std::span<const Expr> values);

/// The variables that `stmt` and the statements inside it bind.
Exprs variablesBoundIn(const Stmt& stmt);

}  // namespace fusewire
