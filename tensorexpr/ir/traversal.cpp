#include "tensorexpr/ir/traversal.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"

namespace fusewire {

Exprs postOrder(std::span<const Expr> roots, const std::function<bool(const Expr&)>& skip) {
  struct Visit {
    const Expr* node;
    size_t nextOperand;
  };
  Exprs order;
  std::unordered_set<const ExprNode*> seen;
  std::vector<Visit> path;
  const auto enter = [&](const Expr& node) {
    if (!(skip && skip(node)) && seen.insert(&*node).second) {
      path.push_back({&node, 0});
    }
  };
  for (const Expr& root : roots) {
    enter(root);
    while (!path.empty()) {
      const Expr& node = *path.back().node;
      if (path.back().nextOperand < node->operands.size()) {
        enter(node.operand(path.back().nextOperand++));
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

Exprs postOrder(const Expr& root, const std::function<bool(const Expr&)>& skip) {
  return postOrder({&root, 1}, skip);
}

bool contains(const Expr& root, const Expr& part) {
  const Exprs nodes =
      postOrder(root, [&](const Expr& node) { return node->uniform && !part->uniform; });
  return std::ranges::find(nodes, part) != nodes.end();
}

ExprSet dependentsOf(std::span<const Expr> sources, std::span<const Expr> roots) {
  ExprSet dependents(sources.begin(), sources.end());
  const auto isDependent = [&](const Expr& node) { return dependents.contains(node); };
  for (const Expr& node : postOrder(roots)) {
    if (std::ranges::any_of(node->operands, isDependent)) {
      dependents.insert(node);
    }
  }
  return dependents;
}

Exprs largestNodes(std::span<const Expr> roots, const std::function<bool(const Expr&)>& accepts,
                   const std::function<bool(const Expr&)>& skip) {
  Exprs found;
  ExprSet accepted;
  postOrder(roots, [&](const Expr& node) {
    if (accepted.contains(node) || (skip && skip(node))) {
      return true;
    }
    if (!accepts(node)) {
      return false;
    }
    accepted.insert(node);
    found.push_back(node);
    return true;
  });
  return found;
}

Rewriter::Rewriter(ExprMap replacements, Rule rule)
    : results_(std::move(replacements)), rule_(std::move(rule)) {}

Rewriter::Rewriter(Rule rule) : rule_(std::move(rule)) {}

Expr Rewriter::operator()(const Expr& root) {
  for (const Expr& node : postOrder(root, [this](const Expr& e) { return results_.contains(e); })) {
    Exprs operands;
    operands.reserve(node->operands.size());
    for (const Expr& operand : node->operands) {
      operands.push_back(results_.at(operand));
    }
    const Expr rebuilt = withOperands(node, std::move(operands));
    // A node that simplifies to one of its operands has been through the rule already.
    const bool isNew = rebuilt.op() == node.op();
    results_.emplace(node, rule_ && isNew ? rule_(rebuilt) : rebuilt);
  }
  return results_.at(root);
}

Exprs Rewriter::operator()(std::span<const Expr> roots) {
  Exprs results;
  for (const Expr& root : roots) {
    results.push_back((*this)(root));
  }
  return results;
}

Expr substitute(const Expr& root, ExprMap replacements) {
  return Rewriter(std::move(replacements))(root);
}

}  // namespace fusewire
