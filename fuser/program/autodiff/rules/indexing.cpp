// Gathers and scatters, each of which is the other's gradient.

#include <array>

#include "fuser/program/autodiff/rules/rules.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

void selectIndices(Pullback& op) {
  op.give("self",
          aten("index_add", {op.zeros(op.self().sizes()), op["dim"], op["index"], op.gradient()}));
}

void addAtIndices(Pullback& op) {
  refuseUnless(op.self().rank() > 0 && op.tensor("source").rank() > 0, "it has no dimension");
  op.give("self", op.gradient());
  const Term taken = aten("index_select", {op.gradient(), op["dim"], op["index"]});
  op.give("source", scaled(taken, op["alpha"]));
}

void fillAtIndices(Pullback& op) {
  op.give("self", aten("index_fill.int_Scalar", {op.gradient(), op["dim"], op["index"], 0}));
}

void copyToIndices(Pullback& op) {
  refuseUnless(op.self().rank() > 0, "it has no dimension");
  fillAtIndices(op);
  op.give("source", aten("index_select", {op.gradient(), op["dim"], op["index"]}));
}

void selectMasked(Pullback& op) {
  const Exprs sizes = broadcastSizes(op.assume(), std::array{op.self(), op.tensor("mask")});
  const Term spread = aten("masked_scatter", {op.zeros(sizes), op["mask"], op.gradient()});
  op.give("self", op.summed(spread, sizes, op.self().sizes()));
}

/// Each selected element goes to its place in the source, counted from 1, and the others to a place
/// that is dropped. So no size depends on the data.
void scatterMasked(Pullback& op) {
  const Term g = op.gradient();
  const Tensor source = op.tensor("source");
  const auto flat = [&](const Term& tensor) { return op.reshaped(tensor, {op.result().numel()}); };
  const Term mask = flat(op.expanded(op["mask"], op.result().sizes()));
  const Term places = aten("cumsum", {mask, 0}) * mask;
  const Term placed = aten("scatter.src", {op.zeros({source.numel() + 1}), 0, places, flat(g)});
  op.giveSummed("self", aten("masked_fill.Scalar", {g, op["mask"], 0}));
  op.give(source, op.reshaped(aten("slice.Tensor", {placed, 0, 1}), source.sizes()));
}

void gather(Pullback& op) {
  refuseUnless(!op.has("sparse_grad") || !op.flag("sparse_grad"), "its gradient is sparse");
  op.give("self", aten("scatter_add",
                       {op.zeros(op.self().sizes()), op["dim"], op["index"], op.gradient()}));
}

void giveToSource(Pullback& op) {
  if (op.has("src")) {
    refuseUnless(sizesMatch(op.assume(), op.tensor("src").sizes(), op.tensor("index").sizes()),
                 "it takes a part of its source");
    op.give("src", aten("gather", {op.gradient(), op["dim"], op["index"]}));
  }
}

void scatterAdd(Pullback& op) {
  op.give("self", op.gradient());
  giveToSource(op);
}

void scatter(Pullback& op) {
  refuseUnless(!op.has("reduce"), "it has no derivative rule");
  op.give("self", aten("scatter.value", {op.gradient(), op["dim"], op["index"], 0}));
  giveToSource(op);
}

void subscript(Pullback& op) {
  op.give("self",
          aten("index_put", {op.zeros(op.self().sizes()), op["indices"], op.gradient(), true}));
}

void assignToSubscript(Pullback& op) {
  const Term g = op.gradient();
  const Term indices = op["indices"];
  const Exprs sizes = op.tensor("values").sizes();
  op.give("self", op.flag("accumulate") ? g : aten("index_put", {g, indices, op.zeros({})}));
  // The values may have leading dimensions of size 1 that their target lacks.
  const Term taken = aten("index.Tensor", {g, indices});
  auto first = sizes.begin();
  while (first != sizes.end() && first->is(1)) {
    ++first;
  }
  const Term sums = aten("sum_to_size", {taken, op.shape({first, sizes.end()})});
  op.give("values", first == sizes.begin() ? sums : op.reshaped(sums, sizes));
}

void embedding(Pullback& op) {
  refuseUnless(!op.flag("sparse"), "its gradient is sparse");
  op.give("weight", aten("embedding_dense_backward",
                         {op.gradient(), op["indices"], op.tensor("weight").sizes().front(),
                          op["padding_idx"], op["scale_grad_by_freq"]}));
}

void embeddingGradient(Pullback& op) {
  refuseUnless(!op.flag("scale_grad_by_freq"), "it has no derivative rule");
  const Term isPadding = compare("eq", op["indices"], op["padding_idx"]);
  const Term rows = aten("embedding", {op.gradient(), op["indices"]});
  op.give("grad_output", zeroedWhere(unsqueeze(isPadding, -1), rows));
}

}  // namespace

Rules indexingRules() {
  return {
      {"index_select", selectIndices},
      {"index_add", addAtIndices},
      {"index_fill", fillAtIndices},
      {"index_copy", copyToIndices},
      {"masked_select", selectMasked},
      {"masked_scatter", scatterMasked},
      {"gather", gather},
      {"scatter_add", scatterAdd},
      {"scatter", scatter},
      {"index", subscript},
      {"index_put", assignToSubscript},
      {"embedding", embedding},
      {"embedding_dense_backward", embeddingGradient},
  };
}

}  // namespace fusewire
