#include "tensorexpr/operators/loss/loss_reduction.h"

#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

LossReduction lossReductionOf(Call& call) {
  const int64_t number = call.integer("reduction");
  refuseUnless(number >= 0 && number <= static_cast<int64_t>(LossReduction::Sum),
               "the reduction is unknown");
  return static_cast<LossReduction>(number);
}

Lower loss(Tensor (*lossesOf)(Call&)) {
  return widenedByAnyAutocast([lossesOf](Call& call) {
    const LossReduction reduction = lossReductionOf(call);
    Tensor losses = lossesOf(call);
    if (reduction == LossReduction::None) {
      return losses;
    }
    const Rows all = Rows::whole(call.lowering(), losses);
    return reduction == LossReduction::Mean ? meanOf(all, losses) : sumOf(all, losses);
  });
}

}  // namespace fusewire
