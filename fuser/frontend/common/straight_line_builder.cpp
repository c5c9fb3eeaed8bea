#include "fuser/frontend/common/straight_line_builder.h"

#include "fuser/frontend/common/loop_definitions.h"
#include "fuser/frontend/common/operator_reader.h"
#include "fuser/support/activity.h"

namespace fusewire {

void StraightLineBuilder::addCall(const c10::OperatorHandle& op, Wiring wiring,
                                  std::optional<TracedCall> traced) {
  const c10::FunctionSchema& schema = op.schema();
  wiring.hasEffects = wiring.hasEffects || schema.is_mutable() || schema.returns().empty() ||
                      op.hasTag(at::Tag::nondeterministic_seeded);

  Node node{.instruction = readOperator(schema, /*involvesTensors=*/true, *options_)};
  Candidate::Role role = Candidate::Role::Composite;
  if (node.instruction.kind == Instruction::Kind::Operator) {
    if (!isWorthAGroupAlone(schema)) {
      role = node.instruction.isWork() ? Candidate::Role::Work : Candidate::Role::Free;
    }
  } else if (const auto definition = findDefinition(schema, *options_);
             definition && isFusible(*definition, *options_)) {
    node.definition = {definition, &definition->body};
  } else if (auto step = traced ? readStep(schema, std::move(*traced), *options_) : std::nullopt) {
    node.instruction = std::move(*step);
    role = Candidate::Role::Step;
  } else {
    role = Candidate::Role::Unfusible;
    // Nothing says what an operator of another library does besides returning its results.
    wiring.hasEffects = wiring.hasEffects || !schema.name().starts_with("aten::");
    node.whyUnfusible = whyUnfusible(schema.name(), &schema, *options_);
  }
  add(std::move(node), role, std::move(wiring));
}

void StraightLineBuilder::addArithmetic(const std::string& name, Wiring wiring, Action action) {
  std::vector<std::string> inputNames = {"a", "b"};
  inputNames.resize(wiring.inputs.size());
  Node node{.instruction = {.kind = Instruction::Kind::Operator,
                            .name = name,
                            .op = findOperator(name, /*involvesTensors=*/false).value(),
                            .inputNames = std::move(inputNames)},
            .action = std::move(action)};
  add(std::move(node), Candidate::Role::Free, std::move(wiring));
}

void StraightLineBuilder::addMakeList(Wiring wiring) {
  add({.instruction = {.kind = Instruction::Kind::MakeList, .name = "prim::ListConstruct"}},
      Candidate::Role::Free, std::move(wiring));
}

void StraightLineBuilder::addUnpackList(Wiring wiring) {
  add({.instruction = {.kind = Instruction::Kind::UnpackList, .name = "prim::ListUnpack"}},
      Candidate::Role::Free, std::move(wiring));
}

void StraightLineBuilder::addLoop(std::string name, LoopForm form, Bodies bodies, Wiring wiring) {
  wiring.hasEffects = true;
  std::optional<Module> definition =
      isExcluded(name, *options_) ? std::nullopt : defineLoop(form, bodies, *options_);
  Action action = loopAction(form, std::move(bodies));
  if (!definition) {
    addAction(std::move(name), kHasBodies, std::move(action), std::move(wiring));
    return;
  }
  Node node{.instruction = {.name = std::move(name)},
            .definition = std::make_shared<const Module>(std::move(*definition)),
            .action = std::move(action)};
  add(std::move(node), Candidate::Role::Composite, std::move(wiring));
}

void StraightLineBuilder::addAction(std::string name, const char* whyUnfusible, Action action,
                                    Wiring wiring) {
  Node node{.instruction = {.name = std::move(name)},
            .whyUnfusible = whyUnfusible,
            .action = std::move(action)};
  add(std::move(node), Candidate::Role::Unfusible, std::move(wiring));
}

Module StraightLineBuilder::finish(std::vector<ValueId> outputs,
                                   std::vector<std::string> sources) && {
  for (const Stretch& stretch : partition(candidates_, options_->minGroupSize)) {
    counters.groups.add(stretch.isGroup ? 1 : 0);
    for (const size_t position : stretch.members) {
      emit(nodes_[position], candidates_[position], stretch.isGroup);
    }
  }
  Module module = builder_.finish(std::move(outputs));
  module.fallback = makeDispatcherFallback(module.program, std::move(actions_));
  module.sourcesOf = [texts = std::move(sources), chosen = std::move(sources_)](size_t position) {
    const std::optional<size_t> source = chosen.at(position);
    return source ? std::vector<SourceLine>{{.text = texts.at(*source)}}
                  : std::vector<SourceLine>();
  };
  return module;
}

void StraightLineBuilder::add(Node node, Candidate::Role role, Wiring wiring) {
  node.source = wiring.source;
  nodes_.push_back(std::move(node));
  candidates_.push_back({.role = role,
                         .hasEffects = wiring.hasEffects,
                         .inputs = std::move(wiring.inputs),
                         .outputs = std::move(wiring.outputs)});
}

void StraightLineBuilder::emit(Node& node, Candidate& candidate, bool isInGroup) {
  Instruction& instruction = node.instruction;
  instruction.inputs = std::move(candidate.inputs);
  instruction.outputs = std::move(candidate.outputs);
  if (!isInGroup) {
    instruction.whyOutside = node.whyUnfusible != nullptr ? node.whyUnfusible : kHasNoNeighbour;
    if (candidate.role != Candidate::Role::Free) {
      recordRefusal({instruction.name, instruction.whyOutside});
    }
  }
  const size_t position = node.definition
                              ? builder_.addDecomposed(std::move(instruction), *node.definition)
                              : builder_.program().add(std::move(instruction));
  if (node.action) {
    actions_.emplace(position, std::move(node.action));
  }
  sources_.resize(builder_.program().size(), node.source);
}

}  // namespace fusewire
