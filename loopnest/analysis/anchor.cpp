#include "loopnest/analysis/anchor.h"

#include <algorithm>
#include <set>

namespace fusewire {

Exprs EpilogueStep::otherLoads() const {
  Exprs loads = loadsOf(*stage);
  std::erase(loads, previous);
  return loads;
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
  return {names.begin(), names.end()};
}

}  // namespace fusewire
