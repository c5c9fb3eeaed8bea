#pragma once

// Walks over expressions. Each visits a shared node once, and none recurses.

#include <functional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

using ExprSet = std::unordered_set<Expr>;
using ExprMap = std::unordered_map<Expr, Expr>;

/// The nodes under `roots`, operands first. A node for which `skip` holds is left out, with all
/// that only it leads to.
Exprs postOrder(std::span<const Expr> roots, const std::function<bool(const Expr&)>& skip = {});
Exprs postOrder(const Expr& root, const std::function<bool(const Expr&)>& skip = {});

bool contains(const Expr& root, const Expr& part);

/// `sources`, and the nodes under `roots` that contain any of them.
ExprSet dependentsOf(std::span<const Expr> sources, std::span<const Expr> roots);

/// The largest nodes under `roots` for which `accepts` holds. The search does not look inside one
/// for which `skip` holds.
Exprs largestNodes(std::span<const Expr> roots, const std::function<bool(const Expr&)>& accepts,
                   const std::function<bool(const Expr&)>& skip = {});

/// Rebuilds expressions from the leaves up, and remembers its results from call to call.
class Rewriter {
 public:
  /// Given a node whose operands are already rewritten, returns what stands in for it.
  using Rule = std::function<Expr(const Expr&)>;

  /// `replacements` stand in for their keys as they are, and are not rewritten further.
  explicit Rewriter(ExprMap replacements, Rule rule = {});
  explicit Rewriter(Rule rule);

  Expr operator()(const Expr& root);
  Exprs operator()(std::span<const Expr> roots);

 private:
  ExprMap results_;
  Rule rule_;
};

Expr substitute(const Expr& root, ExprMap replacements);

}  // namespace fusewire
