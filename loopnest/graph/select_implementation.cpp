#include "loopnest/graph/implementations/implementations.h"
#include "loopnest/graph/passes.h"

namespace fusewire {

Stages selectImplementations(Stages stages, const ScheduleOptions& options, Assumptions& assume) {
  Expansion expansion(stages, options, assume);
  for (Stage& stage : stages) {
    if (const auto* attention = stage.as<Attention>()) {
      expansion.begin(stage);
      expansion.end(implementAttention(expansion, *attention, typeOf(stage)));
    } else if (const auto* contraction = stage.as<Contraction>()) {
      const auto implement =
          contraction->conv() == nullptr ? implementMatmul : implementConvolution;
      expansion.begin(stage);
      expansion.end(implement(expansion, *contraction, typeOf(stage)));
    } else {
      expansion.keep(std::move(stage));
    }
  }
  return std::move(expansion).stages();
}

}  // namespace fusewire
