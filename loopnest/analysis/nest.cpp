#include "loopnest/analysis/nest.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

Nest Nest::of(const Stmt& stmt, size_t maxDepth) {
  Nest nest{.body = stmt};
  while (nest.loops.size() < maxDepth && nest.body.as<For>() != nullptr) {
    nest.loops.push_back(*nest.body.as<For>());
    nest.body = nest.loops.back().body;
  }
  return nest;
}

Stmt Nest::toStmt() const {
  Stmt result = body;
  for (size_t depth = loops.size(); depth-- > 0;) {
    For loop = loops[depth];
    loop.body = result;
    result = std::move(loop);
  }
  return result;
}

Stmt atDepth(const Stmt& nest, size_t depth, const Transform& transform) {
  Nest parts = Nest::of(nest, depth);
  ensure(parts.loops.size() == depth, "the nest is as deep as the schedule expects");
  parts.body = transform(parts.body);
  return parts.toStmt();
}

Exprs variablesOf(std::span<const For> loops) {
  Exprs variables;
  std::ranges::transform(loops, std::back_inserter(variables), &For::variable);
  return variables;
}

Exprs limitsOf(std::span<const For> loops) {
  Exprs limits;
  for (const For& loop : loops) {
    limits.push_back(loop.variable->limit);
  }
  return limits;
}

bool areUniform(std::span<const For> loops) {
  return std::ranges::all_of(loops, [](const For& loop) { return loop.extent->uniform; });
}

Expr iterationsOf(std::span<const For> loops) {
  return product(limitsOf(loops));
}

Expr Access::address() const {
  return linearIndex(indices, buffer.strides);
}

std::vector<Access> accessesOf(const Stmt& stmt) {
  std::vector<Access> accesses;
  forEachStmt(stmt, [&](const Stmt& inner) {
    if (const auto* store = inner.as<Store>()) {
      accesses.push_back({.buffer = store->buffer,
                          .indices = store->indices,
                          .isAtomic = store->kind != StoreKind::Assign});
    }
  });
  for (const Expr& node : allNodesOf(stmt)) {
    if (node.op() == Op::Load) {
      const std::span<const Expr> indices = node->loadIndices();
      accesses.push_back({node->buffer, Exprs(indices.begin(), indices.end()), node});
    }
  }
  return accesses;
}

bool holdsLoad(std::span<const Expr> values) {
  return std::ranges::count(postOrder(values), Op::Load, &Expr::op) > 0;
}

Exprs variablesBoundIn(const Stmt& stmt) {
  Exprs variables;
  forEachStmt(stmt, [&](const Stmt& inner) {
    if (const auto* loop = inner.as<For>()) {
      variables.push_back(loop->variable);
    }
  });
  return variables;
}

}  // namespace fusewire
