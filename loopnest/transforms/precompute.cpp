#include "loopnest/transforms/precompute.h"

#include <algorithm>
#include <unordered_set>

#include "loopnest/nest.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/stmt_traversal.h"

namespace fusewire {
namespace {

void requireMovable(const Stmt& nest, const Stmt& body, const Exprs& values, const Nest& producer) {
  const Exprs bound = variablesBoundIn(nest);
  ExprSet unavailable(bound.begin(), bound.end());
  Exprs needed = values;
  for (const For& loop : producer.loops) {
    unavailable.erase(loop.variable);
    needed.push_back(loop.extent);
  }
  std::unordered_set<std::string> written;
  forEachStmt(body, [&](const Stmt& stmt) {
    requireLegal(stmt.as<If>() == nullptr, "a branch may guard the values");
    if (const auto* store = stmt.as<Store>()) {
      written.insert(store->buffer.name);
    }
  });
  for (const Expr& node : postOrder(needed)) {
    requireLegal(!unavailable.contains(node), "a value depends on another loop");
    requireLegal(node.op() != Op::Load || !written.contains(node->buffer.name),
                 "a value reads what the nest writes");
  }
}

}  // namespace

Precomputed precompute(const Stmt& stmt, const Exprs& values, const std::vector<size_t>& depths,
                       const std::string& name, int64_t padding) {
  const Nest nest = Nest::of(stmt);
  Nest producer;
  Expr position = indexConstant(0);
  Expr elements = indexConstant(1);
  for (const size_t depth : depths) {
    For loop = nest.loops.at(depth);
    const Expr pitch = loop.variable->limit + (depth == depths.back() ? padding : 0);
    position = position * pitch + loop.variable;
    elements = elements * pitch;
    loop.kind = LoopKind::Unordered;  // Each point has an element of its own.
    producer.loops.push_back(std::move(loop));
  }
  requireMovable(stmt, nest.body, values, producer);

  Precomputed result;
  Block stores;
  ExprMap loads;
  for (const Expr& value : values) {
    const Buffer buffer = Buffer::flat(name + std::to_string(result.scratch.size()), value.dtype());
    result.scratch.push_back({buffer, elements});
    stores.statements.emplace_back(Store{.buffer = buffer, .indices = {position}, .value = value});
    loads.emplace(value, load(buffer, {position}));
  }
  producer.body = std::move(stores);
  result.producer = producer.toStmt();
  result.consumer = substitute(stmt, std::move(loads));
  return result;
}

Stmt allocateLocally(const std::vector<Scratch>& scratch, Stmt body) {
  for (const auto& [buffer, elements] : scratch) {
    requireLegal(elements.op() == Op::Constant, "local memory needs a constant size");
    body = Allocate{.buffer = buffer, .elements = elements->value.bits, .body = body};
  }
  return body;
}

}  // namespace fusewire
