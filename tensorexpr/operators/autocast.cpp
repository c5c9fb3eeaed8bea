#include "tensorexpr/operators/autocast.h"

#include <algorithm>

#include "tensorexpr/errors.h"
#include "tensorexpr/operators/elementwise.h"

namespace fusewire {
namespace {

bool isReducedFloatOnCpu(const Argument& argument) {
  if (!argument.value.is<Tensor>()) {
    return false;
  }
  const auto& tensor = argument.value.as<Tensor>();
  return tensor.device().isCpu() && isReducedFloat(tensor.dtype());
}

}  // namespace

Lower widenedByCpuAutocast(Lower lower) {
  return [lower = std::move(lower)](Call& call) {
    refuseUnless(!call.lowering().ambient().cpuAutocast ||
                     std::ranges::none_of(call.arguments(), isReducedFloatOnCpu),
                 "autocast changes its dtype");
    return lower(call);
  };
}

Lower widenedByAnyAutocast(Lower lower) {
  return widenedByAutocast(widenedByCpuAutocast(std::move(lower)));
}

}  // namespace fusewire
