#include "loopnest/transforms/unroll.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {

Stmt unroll(const Stmt& stmt) {
  constexpr int64_t kMaxCopies = 64;
  const For& loop = unboundLoop(stmt);
  const int64_t copies = loop.extent.integer().value_or(-1);
  requireLegal(copies >= 0, "the extent is not a constant");
  requireLegal(copies <= kMaxCopies, "the loop is too long to unroll");

  Block block;
  for (int64_t copy = 0; copy < copies; ++copy) {
    block.statements.push_back(substitute(loop.body, {{loop.variable, indexConstant(copy)}}));
  }
  return block;
}

}  // namespace fusewire
