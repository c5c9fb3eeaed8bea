#include <array>
#include <unordered_map>

#include "loopnest/graph/passes.h"
#include "loopnest/schedulers/cpu/depthwise.h"
#include "tensorexpr/ir/layout.h"

namespace fusewire {

Stages generateDepthwise(Stages stages, const TargetOf& targetOf) {
  std::unordered_map<std::string, Stage*> byName;
  for (Stage& stage : stages) {
    byName.emplace(stage.buffer.name, &stage);
    if (!stage.call || stage.call->externOp.library != Library::OneDnn ||
        !suitsDepthwiseKernel(*stage.call, targetOf(stage.device))) {
      continue;
    }
    stage.call->externOp.library = Library::Generated;
    StridedView& weights = stage.call->operands[ExternOp::kWeights];
    constexpr std::array<int64_t, 4> kChannelsInnermost = {0, 1, 3, 2};
    weights.strides = weights.buffer.strides = denseStrides(weights.sizes, kChannelsInnermost);
    byName.at(weights.buffer.name)->buffer = weights.buffer;
  }
  return stages;
}

}  // namespace fusewire
