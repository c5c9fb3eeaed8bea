#include "loopnest/nest.h"

#include "tensorexpr/builders.h"
#include "tensorexpr/errors.h"
#include "tensorexpr/stmt_traversal.h"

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

Expr iterationsOf(std::span<const For> loops) {
  Expr iterations = indexConstant(1);
  for (const For& loop : loops) {
    iterations = iterations * loop.variable->limit;
  }
  return iterations;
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
                          .isAtomic = store->kind == StoreKind::AtomicAdd});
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

Exprs variablesBoundIn(const Stmt& stmt) {
  Exprs variables;
  forEachStmt(stmt, [&](const Stmt& inner) {
    if (const auto* loop = inner.as<For>()) {
      variables.push_back(loop->variable);
    } else if (const auto* reduction = inner.as<Reduce>()) {
      variables.push_back(reduction->variable);
      for (const Accumulator& accumulator : reduction->accumulators) {
        variables.push_back(accumulator.variable);
      }
    }
  });
  return variables;
}

}  // namespace fusewire
