#include "loopnest/schedulers/cpu/tiles/contraction.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/analysis/nest.h"
#include "loopnest/schedulers/cpu/tiles/dot_products.h"
#include "loopnest/schedulers/cpu/tiles/matrices.h"
#include "loopnest/schedulers/cpu/tiles/scaled_rows.h"
#include "loopnest/schedulers/cpu/tiles/tiled_product.h"
#include "loopnest/schedulers/cpu/tiles/winograd.h"

namespace fusewire {
namespace {

/// Of the weights' prologue. It allows unpacking, a zero point and a scale.
constexpr int64_t kMaxPrologueCost = 40;

bool takesWeights(const Stage& stage, const OperandExpr& weights) {
  const Exprs nodes = postOrder(weights.value);
  const auto gathers = [](const Expr& node) {
    return node.op() == Op::Load && holdsLoad(node->operands);
  };
  const auto clamps = [](const Expr& node) { return node.op() == Op::Max && !node->uniform; };
  // The two halves of quantised weights are clamped too, but are too small to be worth storing.
  const auto pads = [&](const Expr& node) {
    return node.op() == Op::Load && byteSize(node.dtype()) > 1 &&
           std::ranges::any_of(postOrder(node->loadIndices()), clamps);
  };
  if (std::ranges::any_of(nodes, gathers) || std::ranges::any_of(nodes, pads) ||
      costOf(nodes) > kMaxPrologueCost) {
    return false;
  }
  const OperandExpr right = Matrices::rightOf(stage, weights);
  return isDenseAlong(right, Matrices::kColumn) || isDenseAlong(right, Matrices::kTerm);
}

}  // namespace

Expr suitsDotProducts(const Expr& rows, const Expr& terms) {
  // Adding up a result's lanes takes as long as 140 of its terms, and packing a weight 6 rows.
  constexpr int64_t kTermsPerRow = 24;
  constexpr int64_t kMaxRows = 16;
  return le(rows, kMaxRows) & (le(rows * kTermsPerRow, terms) | le(rows, 2));
}

bool cpuContractionTakes(const Stage& stage, size_t position, const OperandExpr& operand) {
  const auto& contraction = std::get<Contraction>(stage.kind);
  if (position == ExternOp::kWeights) {
    return contraction.panelColumns == 0 && takesWeights(stage, operand);
  }
  const std::optional<StridedView> view = viewOf(operand);
  const size_t dense =
      position == ExternOp::kSource && contraction.conv() != nullptr ? 1 : operand.sizes.size() - 1;
  return view && (view->strides[dense].is(1) || view->sizes[dense].is(1));
}

ScheduledCluster scheduleCpuContraction(const Anchor& anchor, const TileContext& context) {
  const auto& contraction = std::get<Contraction>(anchor.stage->kind);
  if (contraction.winograd) {
    return scheduleWinograd(anchor, context);
  }
  const Matrices matrices(anchor);
  const LoopWriter writer(arithmeticType(anchor.stage->buffer.dtype), context);
  if (suitsScaledRows(matrices, writer)) {
    return scheduleScaledRows(matrices, writer);
  }
  const Expr usesDots = matrices.segments().is(1) && !matrices.hasRightByRows()
                            ? suitsDotProducts(matrices.rows(), matrices.terms())
                            : boolConstant(false);
  if (usesDots.is(1)) {
    return scheduleDotProducts(matrices, writer);
  }
  ScheduledCluster result = scheduleTiledProduct(matrices, writer);
  if (!usesDots.is(0)) {
    ScheduledCluster::Variants& variants = result.kernels.front();
    const Stmt dots = scheduleDotProducts(matrices, writer).kernels.front().front().body;
    variants.insert(variants.begin(), {usesDots, dots});
  }
  return result;
}

}  // namespace fusewire
