#include "fuser/planning/planner.h"

#include "fuser/planning/backends.h"
#include "fuser/planning/dumps.h"
#include "fuser/planning/plan_builder.h"
#include "fuser/specialize/fallback_reasons.h"
#include "fuser/specialize/partial_evaluator.h"
#include "fuser/testing/faults.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stage_verifier.h"

namespace fusewire {
namespace {

/// Lowers again for as long as that finds sizes to be equal, since each time there are fewer
/// symbols.
SegmentLowering lowerUntilStable(const Program& program, size_t begin, CallReader& call,
                                 History& history, Assumptions& assume, const Options& options) {
  Reads earlier;
  while (true) {
    SegmentLowering lowered(program, begin, call, history, assume, options);
    // What one attempt learned may be in terms of any input that it bound.
    lowered.catchUpWith(earlier);
    if (!assume.restartIfSimpler()) {
      return lowered;
    }
    earlier = call.reads();
  }
}

/// ATen takes the refused instruction, or all that is left once a gradient is needed.
Program::Range refusedRange(const Program& program, const SegmentLowering& lowered,
                            const Signature& signature) {
  const size_t begin = lowered.range().end;
  if (!lowered.refusal()) {
    return {begin, begin};
  }
  return {begin, needsGradient(signature) ? program.size() : program.instructions[begin].end};
}

void addResults(SegmentLowering& lowered, Plan& plan, PlanBuilder& builder) {
  Leftovers leftovers = lowered.leftovers();
  plan.handover = std::move(leftovers.handover);
  plan.resultIds = std::move(leftovers.resultIds);
  for (const Value& result : leftovers.results) {
    plan.results.push_back(builder.resultFor(result));
  }
}

/// Verifying walks all expressions once more, so only those who want failures raised pay for it.
void inspect(const Options& options, const char* pass, const std::vector<Stage>& stages) {
  dumpStages(options, "passes", stages, std::string("after ") + pass + ":\n");
  if (options.fallback == Fallback::Never) {
    verify(stages);
  }
}

ScheduleOptions scheduleOptionsFor(const Description& call, const SegmentLowering& lowered,
                                   Assumptions& assume, const Options& options) {
  const Expr threads = numberSymbol(Description::kThreads, DType::Index, {.min = 1});
  return {.targetOf = [&options](Device device) { return targetFor(device, options); },
          .misalignments = lowered.binder().misalignments(),
          .threads = assume.introduce(threads, call.numbers[Description::kThreads]),
          .relaxed = options.relaxedNumerics,
          .randomTransformSeed = options.randomTransformSeed,
          .afterPass = std::bind_front(inspect, std::cref(options))};
}

/// Appends the stages that write to inputs, each with the misalignment of the part that it writes.
void addWrites(const SegmentLowering& lowered, std::vector<Stage>& stages,
               Misalignments& misalignments, PlanBuilder& builder) {
  for (const Stage& stage : lowered.inputWrites()) {
    const InputWrite& write = stage.write.value();
    builder.addWrite(stage, write);
    if (const auto input = misalignments.find(write.input); input != misalignments.end()) {
      const Expr shifted = input->second + write.offset * byteSize(stage.buffer.dtype);
      misalignments.emplace(stage.buffer.name, floorMod(shifted, kTrackedAlignment));
    }
    stages.push_back(stage);
  }
}

/// What later calls must match. It comes last, since each phase may assume more.
void addSignatureAndHostProgram(const Description& call, const SegmentLowering& lowered,
                                const Assumptions& assume, const Exprs& hostValues, Plan& plan) {
  plan.signature = call.signature;
  Exprs numbers;
  while (numbers.size() < lowered.binder().numberCount()) {
    numbers.push_back(numberSymbol(numbers.size()));
  }
  plan.host = HostProgram(numbers, assume.conditions(), hostValues);
}

}  // namespace

Plan makePlan(const Program& program, size_t begin, CallReader& call, History& history,
              const Options& options) {
  PhaseTimer timer(options);

  failIfInjected(Fault::Lowering);
  Assumptions assume;
  SegmentLowering lowered = lowerUntilStable(program, begin, call, history, assume, options);
  dumpStages(options, "expr", lowered.stages());
  inspect(options, "lowering", lowered.stages());
  timer.finish("lower");

  const Signature& signature = call.description().signature;
  const std::optional<RefusedNode>& refusal = lowered.refusal();
  if (refusal) {
    recordRefusal(*refusal);
    if (lowered.stages().empty() && suitsOnlyAten(program, begin, call, options)) {
      return makeAtenPlan(program, begin, signature, refusal->reason);
    }
  }
  Plan plan{.compiled = lowered.range(),
            .refused = refusedRange(program, lowered, signature),
            .refusal = refusal ? refusal->reason : "",
            .hasBets = lowered.hasBets()};
  PlanBuilder builder(plan, lowered.binder().tensors());
  addResults(lowered, plan, builder);

  failIfInjected(Fault::Scheduling);
  ScheduleOptions scheduleOptions =
      scheduleOptionsFor(call.description(), lowered, assume, options);
  std::vector<Stage> stages = lowered.stages();
  addWrites(lowered, stages, scheduleOptions.misalignments, builder);
  Schedule scheduled = schedule(stages, builder.outputBuffers(), scheduleOptions, assume);
  std::vector<Provenance> provenances = traceSteps(scheduled, stages, lowered.origins());
  nameKernels(scheduled, provenances, program);
  dumpSplits(options, scheduled);
  dumpSteps(options, scheduled);
  timer.finish("schedule");

  builder.compileSteps(scheduled, std::move(provenances), options);
  addSignatureAndHostProgram(call.description(), lowered, assume, builder.hostValues(), plan);
  timer.finish("compile");
  return plan;
}

Plan makeAtenPlan(const Program& program, size_t begin, const Signature& signature,
                  std::string reason) {
  return {.compiled = {begin, begin},
          .refused = {begin, program.size()},
          .refusal = std::move(reason),
          .signature = signature};
}

}  // namespace fusewire
