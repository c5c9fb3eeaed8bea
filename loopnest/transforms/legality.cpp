#include "loopnest/transforms/legality.h"

#include "loopnest/dependence.h"

namespace fusewire {

const For& unboundLoop(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (loop == nullptr) {
    throw IllegalTransform("the statement is not a loop");
  }
  requireLegal(loop->kind == LoopKind::Serial || loop->kind == LoopKind::Unordered,
               "the loop is already bound to lanes or threads");
  return *loop;
}

void requireIndependent(const For& loop) {
  if (const std::optional<std::string> buffer = findCarriedDependence(loop)) {
    throw IllegalTransform("iterations over " + loop.variable->name + " may conflict on " +
                           *buffer);
  }
}

}  // namespace fusewire
