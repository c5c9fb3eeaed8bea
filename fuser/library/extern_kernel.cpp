#include "fuser/library/extern_kernel.h"

#include "fuser/library/aten/aten_calls.h"
#include "fuser/library/onednn.h"
#include "fuser/runtime/executors/thread_pool.h"
#include "fuser/runtime/memory/private_weights.h"

namespace fusewire {
namespace {

class OneDnnKernel final : public ExternKernel {
 public:
  c10::Storage run(const BoundCall& call) const override {
    std::shared_ptr<PackedCopies> copies;
    if (call.constantWeights != nullptr) {
      copies = packedCopiesOf(*call.constantWeights, *call.planned->constantWeights, *call.plan);
    }
    const FixedTeam team;
    runOneDnn({.externOp = &call.planned->externOp,
               .operands = call.operands,
               .result = call.result,
               .threads = team.size(),
               .parallelFor = runOnAtenThreads,
               .hasSymbolicSizes = call.planned->hasSymbolicSizes,
               .packedCopies = copies.get()});
    return {};
  }
};

class AtenKernel final : public ExternKernel {
 public:
  c10::Storage run(const BoundCall& call) const override {
    return runAten(call.planned->externOp, call.planned->device, call.operands, call.scalars,
                   call.result);
  }
};

}  // namespace

const ExternKernel& externKernelFor(Library library) {
  // Threads may outlive static objects.
  static const ExternKernel& oneDnn = *new OneDnnKernel;
  static const ExternKernel& aten = *new AtenKernel;
  return library == Library::OneDnn ? oneDnn : aten;
}

}  // namespace fusewire
