#include "tensorexpr/ir/stage_builders.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Up to this many terms are written out, so that their consumers stay pointwise.
constexpr int64_t kMaxUnrolledTerms = 4;

Expr unrolled(const Exprs& kept, const Exprs& extents, int64_t count, const Terms& terms) {
  Expr result;
  for (int64_t position = 0; position < count; ++position) {
    const Reduction reduction = terms(kept, splitIndex(indexConstant(position), extents));
    result = reduction.combine(position == 0 ? reduction.identity() : result, reduction.term());
  }
  return result;
}

}  // namespace

Stage declareStage(std::string name, TensorType type) {
  return {.buffer = {std::move(name), type.dtype, std::move(type.strides)},
          .sizes = std::move(type.sizes),
          .device = type.device};
}

TensorType typeOf(const Stage& stage) {
  return {stage.buffer.dtype, stage.device, stage.sizes, stage.buffer.strides};
}

bool isEmpty(const Stage& stage) {
  return std::ranges::any_of(stage.sizes, [](const Expr& size) { return size.is(0); });
}

Piece makePiece(const Exprs& extents, DType dtype, const Formula& element) {
  Piece piece{.start = Exprs(extents.size(), indexConstant(0)), .variables = variablesFor(extents)};
  piece.value = cast(dtype, element(indicesOf(piece.variables)));
  return piece;
}

void defineMap(Stage& stage, const Formula& element) {
  if (!isEmpty(stage)) {
    stage.pieces.push_back(makePiece(stage.sizes, stage.buffer.dtype, element));
  }
}

void defineReduction(Stage& stage, const Exprs& extents, const Terms& terms, FewTerms few,
                     Assumptions& assume) {
  Exprs variables;
  Exprs indices;
  Exprs knownExtents;
  for (const Expr& extent : extents) {
    const bool isLooped = assume.holds(gt(extent, 1));
    knownExtents.push_back(isLooped ? extent : constant(DType::Index, assume.fix(extent)));
    if (isLooped) {
      variables.push_back(loopVariable("r" + std::to_string(variables.size()), extent));
    }
    indices.push_back(isLooped ? variables.back() : indexConstant(0));
  }
  const int64_t count = product(knownExtents).integer().value_or(INT64_MAX);
  defineMap(stage, [&](const Exprs& kept) {
    if (count == 0) {
      return terms(kept, indices).identity();
    }
    if (count <= (few == FewTerms::Unroll ? kMaxUnrolledTerms : 1)) {
      return unrolled(kept, knownExtents, count, terms);
    }
    const Reduction reduction = terms(kept, indices);
    ensure(reduction.dtype() == stage.buffer.dtype, "a reduction has its terms' dtype");
    stage.kind = Reduce{reduction, variables};
    return reduction.term();
  });
}

}  // namespace fusewire
