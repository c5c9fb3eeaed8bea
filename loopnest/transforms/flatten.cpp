#include "loopnest/transforms/flatten.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {

Stmt flatten(const Stmt& nest, size_t depth) {
  if (depth <= 1) {
    return nest;
  }
  const For& outer = unboundLoop(nest);
  requireLegal(outer.body.as<For>() != nullptr, "the loops are not perfectly nested");
  const For& inner = unboundLoop(outer.body);
  requireLegal(outer.extent->uniform && inner.extent->uniform, "an extent depends on a loop");

  const Expr flat =
      freshVariable(outer.variable->name + "_flat", outer.extent * inner.extent, nest);
  For loop =
      loopOver(flat, substitute(inner.body, {{outer.variable, floorDiv(flat, inner.extent)},
                                             {inner.variable, floorMod(flat, inner.extent)}}));
  loop.kind = outer.kind == inner.kind ? outer.kind : LoopKind::Serial;
  return flatten(loop, depth - 1);
}

}  // namespace fusewire
