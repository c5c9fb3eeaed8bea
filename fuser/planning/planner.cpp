#include "fuser/planning/planner.h"

#include <fmt/format.h>

#include "fuser/planning/backends.h"
#include "fuser/planning/dumps.h"
#include "fuser/planning/host_call_lifetimes.h"
#include "fuser/planning/plan_builder.h"
#include "fuser/specialize/fallback_reasons.h"
#include "fuser/specialize/partial_evaluator.h"
#include "fuser/testing/faults.h"
#include "loopnest/graph/parts.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stage_verifier.h"
#include "tensorexpr/lowering/host_call.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Lowers again for as long as that finds sizes to be equal, since each time there are fewer
/// symbols.
PartialEvaluator lowerUntilStable(const Program& program, size_t begin, CallReader& call,
                                  ShapeProfile& shapeProfile, Assumptions& assume,
                                  const Options& options, const std::optional<Cut>& cut) {
  GuardSources earlier;
  while (true) {
    PartialEvaluator lowered(program, begin, call, shapeProfile, assume, options, cut);
    // What one attempt learned may be in terms of any input that it bound.
    lowered.catchUpWith(earlier);
    if (!assume.restartIfSimpler()) {
      return lowered;
    }
    earlier = call.sources();
  }
}

/// Lowers from the start for as long as autograd, a list or an effect needs the plan to end sooner.
PartialEvaluator lowerPlan(const Program& program, size_t begin, CallReader& call,
                           ShapeProfile& shapeProfile, Assumptions& assume,
                           const Options& options) {
  std::optional<Cut> cut;
  while (true) {
    PartialEvaluator lowered =
        lowerUntilStable(program, begin, call, shapeProfile, assume, options, cut);
    if (lowered.hasMovedItsEnd()) {
      assume = Assumptions();
      continue;
    }
    std::optional<Cut> needed = lowered.neededCut();
    if (!needed) {
      return lowered;
    }
    ensure(!cut || needed->position < cut->position, "each attempt ends sooner");
    cut = std::move(needed);
    assume = Assumptions();
  }
}

/// ATen takes the refused instruction, or all that is left once only eager can give a gradient.
Program::Range refusedRange(const Program& program, const PartialEvaluator& lowered,
                            const Signature& signature) {
  const size_t begin = lowered.range().end;
  if (!lowered.refusal()) {
    return {begin, begin};
  }
  return {begin, needsGradient(signature) ? program.size() : program.instructions[begin].end};
}

void countTensors(const Value& value, std::unordered_map<const Storage*, int>& byStorage) {
  if (value.is<Tensor>()) {
    ++byStorage[&value.as<Tensor>().storage()];
  } else if (value.is<Value::Encoded>()) {
    countTensors(value.as<Value::Encoded>().plain, byStorage);
  } else if (value.is<Value::List>()) {
    for (const Value& item : value.as<Value::List>()) {
      countTensors(item, byStorage);
    }
  }
}

/// Of the results that the program or the derivative allows it for, those that share memory with no
/// other.
BufferNames findOutputsOfAnyLayout(const Program& program, size_t end, const LiveOuts& liveOuts,
                                   const DerivativeAndValues& derivative) {
  std::vector<Tensor> allowed = derivative.ofAnyLayout;
  for (size_t position = 0; position < liveOuts.results.size(); ++position) {
    const Value& result = liveOuts.results[position];
    if (program.hasAnyLayoutAt(liveOuts.resultIds[position], end) && result.is<Tensor>()) {
      allowed.push_back(result.as<Tensor>());
    }
  }
  std::unordered_map<const Storage*, int> tensorsByStorage;
  countTensors(liveOuts.results, tensorsByStorage);
  countTensors(derivative.values, tensorsByStorage);
  BufferNames buffers;
  for (const Tensor& tensor : allowed) {
    const Storage& storage = tensor.storage();
    if (tensor.isBase() && !storage.input && tensorsByStorage.at(&storage) == 1) {
      buffers.insert(storage.contents.name);
    }
  }
  return buffers;
}

void addResults(LiveOuts liveOuts, Plan& plan, PlanBuilder& builder) {
  plan.outputSpec = std::move(liveOuts.outputSpec);
  plan.resultIds = std::move(liveOuts.resultIds);
  for (const Value& result : liveOuts.results) {
    plan.results.push_back(builder.resultFor(result));
  }
  for (const CollectedItem& item : liveOuts.items) {
    plan.items.push_back(
        {item.collection, builder.resultFor(item.value), builder.resultFor(item.condition).index});
  }
}

/// Verifying walks all expressions once more, so only those who want failures raised pay for it.
void inspect(const Options& options, const char* pass, const std::vector<Stage>& stages) {
  dumpStages(options, "passes", stages, fmt::format("after {}:\n", pass));
  if (options.fallback == FallbackPolicy::Never) {
    verify(stages);
  }
}

ScheduleOptions scheduleOptionsFor(const InputMetadata& call, const PartialEvaluator& lowered,
                                   Assumptions& assume, const Options& options) {
  const Expr threads = numberSymbol(InputMetadata::kThreads, DType::Index, {.min = 1});
  return {.targetOf = [&options](Device device) { return targetFor(device, options); },
          .usesOneDnn = call.signature.globalState.usesOneDnn,
          .interprets = isInterpreted(Device(), options),
          .privateWeights = lowered.binder().privateWeights(),
          .gpu = call.signature.globalState.gpu,
          .autotunes = options.autotunes,
          .misalignments = lowered.binder().misalignments(),
          .threads = assume.introduce(threads, call.numbers[InputMetadata::kThreads]),
          .relaxed = options.relaxedNumerics,
          .randomTransformSeed = options.randomTransformSeed,
          .afterPass = std::bind_front(inspect, std::cref(options)),
          .noteDecision = std::bind_front(dumpDecision, std::cref(options))};
}

BufferNames buffersSeenByHost(const Controls& controls, const PlanBuilder& builder) {
  BufferNames buffers = withStagesOf(controls, builder.outputBuffers());
  for (const Control& control : controls) {
    if (const auto* hostCall = control.as<HostCall>()) {
      for (const Tensor& argument : passedTensors(*hostCall->called)) {
        buffers.insert(argument.storage().contents.name);
      }
    }
  }
  return buffers;
}

/// All stages, with those that write to inputs. Notes the misalignment of each part that is
/// written.
Stages withWrites(const PartialEvaluator& lowered, Misalignments& misalignments,
                  PlanBuilder& builder) {
  Stages stages = lowered.stages();
  std::ranges::move(lowered.inputWrites(), std::back_inserter(stages));
  stages = scatterInPlace(std::move(stages), buffersSeenByHost(lowered.controls(), builder),
                          lowered.controls());
  for (const Stage& stage : stages) {
    const InputWrite* write = writeOf(stage);
    if (write == nullptr) {
      continue;
    }
    builder.addWrite(stage, *write);
    if (const auto input = misalignments.find(write->input); input != misalignments.end()) {
      const Expr shifted = input->second + write->offset * byteSize(stage.buffer.dtype);
      misalignments.emplace(stage.buffer.name, floorMod(shifted, kTrackedAlignment));
    }
  }
  return stages;
}

/// What later calls must match. It comes last, since each phase may assume more.
void addSignatureAndHostProgram(const InputMetadata& call, const PartialEvaluator& lowered,
                                const Exprs& conditions, const Exprs& hostValues, Plan& plan) {
  plan.signature = call.signature;
  Exprs numbers;
  while (numbers.size() < lowered.binder().numberCount()) {
    numbers.push_back(numberSymbol(numbers.size()));
  }
  plan.host = HostProgram(numbers, conditions, hostValues);
}

/// Throws a `GraphBreak` if scheduling turns out to need a value that comes late.
Plan tryToMakePlan(const Program& program, size_t begin, CallReader& call,
                   ShapeProfile& shapeProfile, const Options& options) {
  PhaseTimer timer(options);

  failIfInjected(Fault::Lowering);
  Assumptions assume;
  PartialEvaluator lowered = lowerPlan(program, begin, call, shapeProfile, assume, options);
  dumpStages(options, "expr", lowered.stages());
  inspect(options, "lowering", lowered.stages());
  timer.finish("lower");

  const Signature& signature = call.metadata().signature;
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
            .speculates = lowered.speculates()};
  PlanBuilder builder(plan, lowered.binder().tensors());
  ScheduleOptions scheduleOptions = scheduleOptionsFor(call.metadata(), lowered, assume, options);
  LiveOuts liveOuts = lowered.liveOuts();
  DerivativeAndValues derivative = lowered.derivativeOf(liveOuts);
  if (lowered.controls().empty()) {  // A later part could not follow a change of layout.
    scheduleOptions.outputsOfAnyLayout =
        findOutputsOfAnyLayout(program, plan.compiled.end, liveOuts, derivative);
  }
  for (const Control& control : lowered.controls()) {
    if (const auto* hostCall = control.as<HostCall>()) {
      builder.addHostCall(*hostCall);
    }
  }
  addResults(std::move(liveOuts), plan, builder);
  builder.addDerivative(std::move(derivative.derivative), derivative.values);

  failIfInjected(Fault::Scheduling);
  Stages stages = withWrites(lowered, scheduleOptions.misalignments, builder);
  Schedule scheduled = schedule(std::move(stages), builder.outputBuffers(), scheduleOptions, assume,
                                lowered.controls());
  builder.adoptStrides(scheduled.stages, scheduleOptions.outputsOfAnyLayout);
  std::vector<Provenance> provenances = traceSteps(scheduled);
  nameKernels(scheduled, provenances, program);
  dumpMaterializations(options, scheduled);
  dumpSteps(options, scheduled);
  timer.finish("schedule");

  builder.compileSteps(scheduled, std::move(provenances), options);
  const Exprs guards = builder.addControls(scheduled.controls, assume.conditions());
  shortenLifetimesAroundHostCalls(plan);
  addSignatureAndHostProgram(call.metadata(), lowered, guards, builder.hostValues(), plan);
  timer.finish("compile");
  return plan;
}

}  // namespace

Plan makePlan(const Program& program, size_t begin, CallReader& call, ShapeProfile& shapeProfile,
              const Options& options) {
  try {
    return tryToMakePlan(program, begin, call, shapeProfile, options);
  } catch (const GraphBreak&) {
    shapeProfile.branchProfile().forbidSpeculation();
    return tryToMakePlan(program, begin, call, shapeProfile, options);
  }
}

Plan makeAtenPlan(const Program& program, size_t begin, const Signature& signature,
                  std::string reason) {
  return {.compiled = {begin, begin},
          .refused = {begin, program.size()},
          .refusal = std::move(reason),
          .signature = signature};
}

}  // namespace fusewire
