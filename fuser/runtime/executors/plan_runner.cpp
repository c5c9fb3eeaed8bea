#include "fuser/runtime/executors/plan_runner.h"

#include "fuser/library/aten/rng_calls.h"
#include "fuser/runtime/executors/control_runner.h"
#include "fuser/support/interrupts.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

PlanRunner::Outcome PlanRunner::run(const Plan& plan, const MetadataCollector& call,
                                    const PreallocatedOutputs* preallocated, StepTimer* timer) {
  clear();
  misforeseen_.clear();
  if (!memory_.prepare(plan, host_, call.tensors().first(plan.inputTensorCount), preallocated)) {
    return Outcome::CannotRun;
  }
  HostCaller hostCaller(plan, host_, memory_, resultMaker_, call.objects(), timer);
  const Outcome outcome = runSteps(plan, hostCaller, timer);
  misforeseen_ = hostCaller.takeMisforeseen();
  if (outcome != Outcome::Done) {
    clear();  // ATen is about to need that room.
    return outcome;
  }
  memory_.releaseWorkspaces();
  for (const PlannedWrite& write : plan.writes) {
    if (write.bumpsVersion) {
      memory_.tensorOf(write.input).unsafeGetTensorImpl()->bump_version();
    }
  }
  return outcome;
}

std::span<c10::IValue> PlanRunner::results(const Plan& plan, const Program& program) {
  const std::span<c10::IValue> made = resultMaker_.make(plan, program, host_, memory_);
  memory_.clear();
  return made;
}

void PlanRunner::clear() {
  memory_.clear();
  resultMaker_.clear();
}

PlanRunner::Outcome PlanRunner::runSteps(const Plan& plan, HostCaller& hostCaller,
                                         StepTimer* timer) {
  SavedGenerators generators(plan.rngDevicesToRestore);
  SequentialExecutor executor(plan, host_, memory_, timer);
  try {
    binder_.start(plan, host_, memory_);
    const ControlRunner runner{&plan,     &host_,        &memory_,   &binder_,
                               &executor, &resultMaker_, &hostCaller};
    if (!runner.run()) {
      ensure(!hostCaller.hadEffects(), "no check follows an effect");
      generators.restore();
      return Outcome::CheckFailed;
    }
    return Outcome::Done;
  } catch (const Interrupted&) {
    throw;
  } catch (const InternalError& failure) {
    TORCH_CHECK(
        !executor.hasWrittenInput() && !hostCaller.hadEffects(),
        "Fusewire failed after it had written to an input, or called an operator with effects: ",
        failure.what(), "\nSet FUSEWIRE=0 to turn fusion off.");
    generators.restore();
    throw;
  } catch (const std::exception&) {
    // ATen then raises eager's own exception, unless it was only short of memory beside the plan's.
    if (executor.hasWrittenInput() || hostCaller.hadEffects() ||
        (executor.hasCalledRng() && plan.rngDevicesToRestore.empty())) {
      throw;
    }
    generators.restore();
    return Outcome::CannotRun;
  }
}

}  // namespace fusewire
