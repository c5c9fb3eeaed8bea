#include "loopnest/transforms/precompute.h"

#include <unordered_set>

#include "loopnest/analysis/dependence.h"
#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

void requireMovable(const Stmt& nest, const Stmt& body, const Exprs& values, const Nest& producer) {
  const Exprs bound = variablesBoundIn(nest);
  ExprSet unavailable(bound.begin(), bound.end());
  const BufferNames written = buffersWrittenBy(body);
  const auto requireAvailable = [&](const Exprs& needed, const char* dependsOnLoop) {
    for (const Expr& node : postOrder(needed)) {
      requireLegal(!unavailable.contains(node), dependsOnLoop);
      requireLegal(node.op() != Op::Load || !written.contains(node->buffer.name),
                   "a value reads what the nest writes");
    }
  };
  for (const For& loop : producer.loops) {
    requireAvailable({loop.extent}, "a loop would leave one that its extent depends on");
    requireLegal(unavailable.erase(loop.variable) == 1, "a depth is given twice");
  }
  requireAvailable(values, "a value depends on another loop");
  forEachStmt(body, [](const Stmt& stmt) {
    requireLegal(stmt.as<If>() == nullptr, "a branch may guard the values");
  });
}

}  // namespace

Precomputed precompute(const Stmt& stmt, const Exprs& values, const std::vector<size_t>& depths,
                       const std::string& name, int64_t padding) {
  requireLegal(padding >= 0, "the padding is negative");
  Nest nest = Nest::of(stmt);
  Nest producer;
  Expr position = indexConstant(0);
  Expr elements = indexConstant(1);
  for (const size_t depth : depths) {
    requireLegal(depth < nest.loops.size(), "the nest has no loop at a depth");
    For loop = unboundLoop(nest.loops[depth]);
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
  nest.body = substitute(nest.body, std::move(loads));
  result.consumer = nest.toStmt();
  return result;
}

Stmt allocateLocally(const std::vector<Scratch>& scratch, Stmt body, bool perThread) {
  for (const auto& [buffer, elements] : scratch) {
    requireLegal(elements.op() == Op::Constant, "local memory needs a constant size");
    body = Allocate{buffer, elements->value.bits, body, perThread};
  }
  return body;
}

}  // namespace fusewire
