#include "tensorexpr/operators/common/torch_version.h"

#include <utility>

namespace fusewire {

bool isTorchAtLeast(int major, int minor) {
  return std::pair(FUSEWIRE_TORCH_MAJOR, FUSEWIRE_TORCH_MINOR) >= std::pair(major, minor);
}

}  // namespace fusewire
