#include "fuser/library/onednn.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

OneDnnSupport findOneDnnSupport() {
  return {};
}

void runOneDnn(const OneDnnCall& /*call*/) {
  throw InternalError("this build has no oneDNN");
}

}  // namespace fusewire
