#include "loopnest/finalize/relaxed_numerics.h"

#include <algorithm>

#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {

KernelGroup skipRoundingOfIntermediates(KernelGroup group) {
  Rewriter rewriter([](const Expr& node) {
    const auto isCastOf = [](const Expr& e, auto accepts) {
      return e.op() == Op::Cast && accepts(e.operand(0).dtype());
    };
    const auto isFloat32 = [](DType dtype) { return dtype == DType::Float32; };
    const bool isRoundTrip = isFloat32(node.dtype()) && isCastOf(node, isReducedFloat) &&
                             isCastOf(node.operand(0), isFloat32);
    return isRoundTrip ? node.operand(0).operand(0) : node;
  });
  for (Stmt& nest : group.nests) {
    nest = rewriteExprs(nest, rewriter);
  }
  for (ReductionNest& nest : group.reductions) {
    nest.rewrite(rewriter);
  }
  return group;
}

bool needsExactTerms(const KernelGroup& group) {
  const auto findsExtreme = [](const Fold& fold) {
    const Reducer combiner = combinerOf(fold.reduction.reducer);
    return combiner == Reducer::Max || combiner == Reducer::Min || combiner == Reducer::Sorted;
  };
  return std::ranges::any_of(group.reductions, [&](const ReductionNest& nest) {
    return std::ranges::any_of(nest.folds, findsExtreme);
  });
}

}  // namespace fusewire
