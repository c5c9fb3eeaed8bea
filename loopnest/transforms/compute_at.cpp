#include "loopnest/transforms/compute_at.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

Reduction reductionFor(const Expr& element, const Stage& producer, const ReductionNest& consumer) {
  const Exprs columns = variablesOf(consumer.columns);
  requireLegal(!dependentsOf(columns, {&element, 1}).contains(element),
               "the load varies along the row");
  requireLegal(product(reducedExtentsOf(producer)) == iterationsOf(consumer.columns),
               "the columns are not as many as the terms");
  return termAt(producer, element->loadIndices(), columns, limitsOf(consumer.columns));
}

Reduction scanOrSortFor(const Expr& element, const Stage& producer, size_t along,
                        const ReductionNest& consumer) {
  requireLegal(variablesOf(consumer.columns) == Exprs{element.operand(along)},
               "the columns are not a line of the stage");
  return termAt(producer, element->loadIndices(), {}, {});
}

}  // namespace

ReductionNest computeAt(ReductionNest consumer, const Stage& producer) {
  requireLegal(producer.reduction() != nullptr, "the stage is no reduction");
  const Exprs loads = loadsOf(producer, consumer);
  requireLegal(loads.size() == 1, "a row does not load just one element of the reduction");
  const Expr& element = loads.front();
  requireLegal(!dependentsOf(consumer.results(), loads).contains(element),
               "the load depends on another reduction");
  requireLegal(element->loadPredicate().is(1), "a predicated load may be outside its stage");
  requireLegal(consumer.reductions.empty() || consumer.scansOrSorts == producer.is<ScanOrSort>(),
               "a scan or a sort shares no nest with a reduction");
  consumer.scansOrSorts = producer.is<ScanOrSort>();

  const auto* lines = producer.as<ScanOrSort>();
  const RowReduction rowReduction{lines != nullptr
                                      ? scanOrSortFor(element, producer, lines->along, consumer)
                                      : reductionFor(element, producer, consumer),
                                  placeholder(producer.buffer.name, element.dtype())};
  Rewriter useResult(ExprMap{{element, rowReduction.result}});
  consumer.rewrite(useResult);
  consumer.reductions.insert(consumer.reductions.begin(), rowReduction);
  return consumer;
}

Exprs loadsOf(const Stage& producer, const ReductionNest& consumer) {
  Exprs nodes = postOrder(consumer.expressions());
  std::erase_if(nodes, [&](const Expr& node) { return node->buffer != producer.buffer; });
  return nodes;
}

Reduction termAt(const Stage& producer, std::span<const Expr> indices, const Exprs& column,
                 const Exprs& columnExtents) {
  const Exprs extents = reducedExtentsOf(producer);
  const Exprs reduced =
      extents == columnExtents ? column : splitIndex(joinIndices(column, columnExtents), extents);
  ExprMap positions;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    positions.emplace(producer.pieces.front().variables[dim], indices[dim]);
  }
  for (size_t dim = 0; dim < reduced.size(); ++dim) {
    positions.emplace(producer.reduced()[dim], reduced[dim]);
  }
  return {producer.reduction()->reducer,
          Rewriter(std::move(positions))(producer.reduction()->operands)};
}

Exprs reducedExtentsOf(const Stage& stage) {
  Exprs extents;
  for (const Expr& variable : stage.reduced()) {
    extents.push_back(variable->limit);
  }
  return extents;
}

}  // namespace fusewire
