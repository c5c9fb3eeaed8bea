#include "loopnest/finalize/relaxed_numerics.h"

#include <algorithm>

#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {

KernelCluster skipRoundingOfIntermediates(KernelCluster cluster) {
  Rewriter rewriter([](const Expr& node) {
    const auto isCastOf = [](const Expr& e, auto accepts) {
      return e.op() == Op::Cast && accepts(e.operand(0).dtype());
    };
    const auto isFloat32 = [](DType dtype) { return dtype == DType::Float32; };
    const bool isRoundTrip = isFloat32(node.dtype()) && isCastOf(node, isReducedFloat) &&
                             isCastOf(node.operand(0), isFloat32);
    return isRoundTrip ? node.operand(0).operand(0) : node;
  });
  for (Stmt& nest : cluster.nests) {
    nest = rewriteExprs(nest, rewriter);
  }
  for (ReductionNest& nest : cluster.reductionNests) {
    nest.rewrite(rewriter);
  }
  return cluster;
}

bool needsExactTerms(const KernelCluster& cluster) {
  const auto findsExtreme = [](const RowReduction& rowReduction) {
    const Reducer combiner = combinerOf(rowReduction.reduction.reducer);
    return combiner == Reducer::Max || combiner == Reducer::Min || combiner == Reducer::Sorted;
  };
  return std::ranges::any_of(cluster.reductionNests, [&](const ReductionNest& nest) {
    return std::ranges::any_of(nest.reductions, findsExtreme);
  });
}

}  // namespace fusewire
