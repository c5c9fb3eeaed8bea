#include "loopnest/analysis/anchor.h"

#include <algorithm>
#include <set>

#include "loopnest/transforms/inline.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// Of the element of `stage` that has the address of the one at `indices` of `first`.
Exprs indicesIn(const Stage& stage, const Stage& first, const Exprs& indices) {
  if (stage.sizes == first.sizes && stage.buffer.strides == first.buffer.strides) {
    return indices;
  }
  return indicesAtAddress(linearIndex(indices, first.buffer.strides), stage.sizes,
                          stage.buffer.strides);
}

}  // namespace

Exprs EpilogueStep::otherLoads() const {
  Exprs loads = loadsOf(*stage);
  std::erase(loads, previous);
  return loads;
}

Store Anchor::storeAt(const Exprs& indices, const Expr& sum) const {
  const auto* contraction = stage->as<Contraction>();
  const Expr biased = contraction != nullptr
                          ? Contraction{contraction->form, operands}.withBias(sum, indices)
                          : sum;
  Expr value = cast(stage->buffer.dtype, biased);
  for (const EpilogueStep& step : epilogue) {
    Rewriter withValue([&](const Expr& node) {
      return node->buffer.name == step.previous->buffer.name ? value : node;
    });
    value = withValue(valueAt(step.stage->pieces.front(), indicesIn(*step.stage, *stage, indices)));
  }
  return {Buffer::flat(stored().buffer.name, stored().buffer.dtype),
          {linearIndex(indices, stage->buffer.strides)},
          value};
}

std::vector<std::string> Anchor::stageNames() const {
  std::vector<std::string> names = {stage->buffer.name};
  for (const Stage* inlined : prologue) {
    names.push_back(inlined->buffer.name);
  }
  for (const EpilogueStep& step : epilogue) {
    names.push_back(step.stage->buffer.name);
  }
  return names;
}

std::vector<std::string> Anchor::buffersRead() const {
  Exprs values;
  std::ranges::transform(operands, std::back_inserter(values), &OperandExpr::value);
  for (const EpilogueStep& step : epilogue) {
    std::ranges::copy(step.otherLoads(), std::back_inserter(values));
  }
  std::set<std::string> names;
  for (const Expr& node : postOrder(values)) {
    if (node.op() == Op::Load) {
      names.insert(node->buffer.name);
    }
  }
  for (const EpilogueStep& step : epilogue) {
    names.erase(step.previous->buffer.name);  // It may be within the index of a gather.
  }
  return {names.begin(), names.end()};
}

}  // namespace fusewire
