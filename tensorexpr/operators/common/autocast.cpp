#include "tensorexpr/operators/common/autocast.h"

#include <algorithm>

#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Lower widenedByAutocastOn(Device::Kind kind, Lower lower) {
  return [kind, lower = std::move(lower)](Call& call) {
    const auto isWidened = [&](const Argument& argument) {
      if (!argument.value.is<Tensor>()) {
        return false;
      }
      const auto& tensor = argument.value.as<Tensor>();
      return tensor.device().kind == kind && isReducedFloat(tensor.dtype()) &&
             call.lowering().globalState().autocasts(tensor.device());
    };
    refuseUnless(std::ranges::none_of(call.arguments(), isWidened), "autocast changes its dtype");
    return lower(call);
  };
}

}  // namespace

Lower widenedByCudaAutocast(Lower lower) {
  return widenedByAutocastOn(Device::Kind::Cuda, std::move(lower));
}

Lower widenedByCpuAutocast(Lower lower) {
  return widenedByAutocastOn(Device::Kind::Cpu, std::move(lower));
}

Lower widenedByAnyAutocast(Lower lower) {
  return widenedByCudaAutocast(widenedByCpuAutocast(std::move(lower)));
}

void requireAutocastPromotes(const GlobalState& state, const Tensor& operand) {
  const bool isAutocast = state.cpuAutocast && operand.device().isCpu();
  refuseUnless(
      !isAutocast || !isReducedFloat(operand.dtype()) || operand.dtype() == state.cpuAutocastType,
      "autocast does not promote this dtype");
}

}  // namespace fusewire
