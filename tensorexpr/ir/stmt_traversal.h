#pragma once

#include <functional>

#include "tensorexpr/ir/stmt.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {

/// The statements directly inside `stmt`.
Stmts childrenOf(const Stmt& stmt);

/// The expressions that `stmt` itself evaluates, without those of its children.
Exprs expressionsOf(const Stmt& stmt);

/// Calls `visit` on `root` and on all inside it, parents first.
void forEachStmt(const Stmt& root, const std::function<void(const Stmt&)>& visit);

/// The `expressionsOf` of `root` and of all inside it.
Exprs allExpressionsOf(const Stmt& root);

/// Every expression node that `root` and all inside it evaluate, operands first.
Exprs allNodesOf(const Stmt& root);

/// Applies `change` to `root` and to all inside it, children first.
Stmt rewriteStmts(const Stmt& root, const std::function<Stmt(const Stmt&)>& change);

/// Applies `rewriter` to every expression in `root`, the variables that statements bind included.
Stmt rewriteExprs(const Stmt& root, Rewriter& rewriter);

Stmt substitute(const Stmt& root, ExprMap replacements);

}  // namespace fusewire
