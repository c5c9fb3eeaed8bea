#include "fuser/planning/planner.h"

#include <algorithm>

#include "fuser/planning/backends.h"
#include "fuser/planning/dumps.h"
#include "fuser/planning/plan_builder.h"
#include "fuser/planning/segment_lowering.h"

namespace fusewire {
namespace {

/// Whether the call has tensors, and only such as ATen must handle. One run of all that is left
/// then costs less than refusing node after node.
bool hasOnlyUnsupportedTensors(const Signature& signature, const Options& options) {
  bool hasUnsupported = false;
  for (const Token& token : signature.tokens) {
    const bool isTensor = token.kind == Token::Kind::Tensor && !token.hasHostValue();
    if (isTensor && hasBackend(token.device, options)) {
      return false;
    }
    const bool isUnsupportedTensor = token.kind == Token::Kind::Unsupported &&
                                     static_cast<Obstacle>(token.count) != Obstacle::Type;
    hasUnsupported = hasUnsupported || isTensor || isUnsupportedTensor;
  }
  return hasUnsupported;
}

/// Lowers again for as long as that finds sizes to be equal, since each time there are fewer
/// symbols.
SegmentLowering lowerUntilStable(const Program& program, size_t begin, const Description& call,
                                 History& history, Assumptions& assume, const Options& options) {
  size_t inputCount = 0;
  while (true) {
    SegmentLowering lowered(program, begin, call, history, assume, options);
    // What one attempt learned may be in terms of any input that it bound.
    lowered.bindInputs(inputCount);
    inputCount = lowered.inputCount();
    if (!assume.restartIfSimpler()) {
      return lowered;
    }
  }
}

void addResults(const Program& program, const SegmentLowering& lowered, Plan& plan,
                PlanBuilder& builder) {
  const std::vector<ValueId> defined = program.outputsOf(lowered.range());
  plan.resultIds = lowered.refusal() ? defined : program.outputs;
  for (const ValueId id : plan.resultIds) {
    plan.results.push_back(std::ranges::binary_search(defined, id)
                               ? builder.resultFor(lowered.valueOf(id))
                               : PlannedResult{.kind = PlannedResult::Kind::Earlier, .index = id});
  }
}

void addCheck(const Description& call, const SegmentLowering& lowered, const Assumptions& assume,
              const Exprs& hostValues, Plan& plan) {
  plan.inputCount = lowered.inputCount();
  plan.signature = call.signature;
  plan.signature.tokens.resize(lowered.binder().tokenCount());
  Exprs numbers;
  while (numbers.size() < lowered.binder().numberCount()) {
    numbers.push_back(numberSymbol(numbers.size()));
  }
  plan.host = HostProgram(numbers, assume.conditions(), hostValues);
}

}  // namespace

Plan makePlan(const Program& program, size_t begin, const Description& call, History& history,
              const Options& options) {
  PhaseTimer timer(options);

  history.observe(call);
  Assumptions assume;
  const SegmentLowering lowered = lowerUntilStable(program, begin, call, history, assume, options);
  dumpStages(options, lowered.stages());
  timer.finish("lower");

  Plan plan{.compiled = lowered.range(), .refused = {lowered.range().end, lowered.range().end}};
  if (lowered.refusal()) {
    recordRefusal(*lowered.refusal());
    if (lowered.stages().empty() && hasOnlyUnsupportedTensors(call.signature, options)) {
      return makeAtenPlan(program, begin, call.signature);
    }
    ++plan.refused.end;
  }
  PlanBuilder builder(plan, lowered.binder().tensors());
  addResults(program, lowered, plan, builder);

  const ScheduleOptions scheduleOptions{
      .targetOf = [&](Device device) { return targetFor(device, options); },
      .misalignments = lowered.binder().misalignments(),
      .relaxed = options.relaxedNumerics,
      .randomTransformSeed = options.randomTransformSeed};
  const Schedule scheduled =
      schedule(lowered.stages(), builder.outputBuffers(), scheduleOptions, assume);
  for (const std::string& split : scheduled.splits) {
    dump(options, "expr", split);
  }
  timer.finish("schedule");

  builder.addSchedule(scheduled, options);
  addCheck(call, lowered, assume, builder.hostValues(), plan);
  timer.finish("compile");
  return plan;
}

Plan makeAtenPlan(const Program& program, size_t begin, const Signature& signature) {
  const Program::Range rest{begin, program.size()};
  return {.compiled = {begin, begin},
          .refused = rest,
          .inputCount = program.inputsOf(rest).size(),
          .signature = signature};
}

}  // namespace fusewire
