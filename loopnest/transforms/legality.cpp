#include "loopnest/transforms/legality.h"

#include <fmt/format.h>

#include <unordered_set>

#include "loopnest/analysis/dependence.h"
#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {

const For& unboundLoop(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (loop == nullptr) {
    throw IllegalTransform("the statement is not a loop");
  }
  requireLegal(loop->kind == LoopKind::Serial || loop->kind == LoopKind::Unordered,
               "the loop is already bound to lanes or threads");
  for (const Expr& node : postOrder(loop->extent)) {
    requireLegal(node.op() != Op::Load || !buffersWrittenBy(loop->body).contains(node->buffer.name),
                 "the extent reads what the loop writes");
  }
  return *loop;
}

void requireIndependent(const For& loop) {
  if (const std::optional<std::string> buffer = findCarriedDependence(loop)) {
    throw IllegalTransform(
        fmt::format("iterations over {} may conflict on {}", loop.variable->name, *buffer));
  }
}

Expr freshVariable(const std::string& name, const Expr& limit, const Stmt& scope) {
  std::unordered_set<std::string> taken;
  for (const Exprs& nodes : {variablesBoundIn(scope), allNodesOf(scope)}) {
    for (const Expr& node : nodes) {
      if (node.op() == Op::Variable) {
        taken.insert(node->name);
      }
    }
  }
  std::string fresh = name;
  for (int number = 2; taken.contains(fresh); ++number) {
    fresh = name + std::to_string(number);
  }
  return loopVariable(fresh, limit);
}

}  // namespace fusewire
