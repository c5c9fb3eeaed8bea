#include "fuser/planning/provenance.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace fusewire {
namespace {

/// A name with more keeps its first operators and its last.
constexpr size_t kMaxOperatorsInName = 6;

bool isCopy(const Stage& stage) {
  return stage.isPointwise() && stage.pieces.size() == 1 && stage.pieces[0].value.op() == Op::Load;
}

class Tracer {
 public:
  explicit Tracer(const std::vector<Stage>& stages) {
    for (const Stage& stage : stages) {
      if (stage.origin) {
        sources_.emplace(stage.buffer.name, Source{&stage, *stage.origin});
        if (isAnchor(stage)) {
          callers_.insert(*stage.origin);
        }
      }
    }
  }

  Provenance trace(const StepPurpose& purpose) const {
    std::set<size_t> working;
    std::set<size_t> rearranging;
    for (const auto& [stage, instruction] : sourcesOf(purpose)) {
      const bool rearranges = isCopy(*stage) && callers_.contains(instruction);
      (rearranges ? rearranging : working).insert(instruction);
    }
    const std::set<size_t>& instructions = working.empty() ? rearranging : working;
    Provenance result{.instructions = {instructions.begin(), instructions.end()},
                      .onlyRearranges = working.empty()};
    for (const Materialization& split : purpose.materializations) {
      if (const auto source = sources_.find(split.stage); source != sources_.end()) {
        result.stored.push_back({source->second.instruction, split.reason});
      }
    }
    return result;
  }

 private:
  struct Source {
    const Stage* stage;
    size_t instruction;
  };

  /// Of the stages that the step computes.
  std::vector<Source> sourcesOf(const StepPurpose& purpose) const {
    std::vector<Source> found;
    for (const std::vector<std::string>* names : {&purpose.computed, &purpose.stored}) {
      for (const std::string& name : *names) {
        if (const auto source = sources_.find(name); source != sources_.end()) {
          found.push_back(source->second);
        }
      }
    }
    return found;
  }

  std::unordered_map<std::string, Source> sources_;
  std::unordered_set<size_t> callers_;  ///< The instructions that have library calls.
};

/// "and" for "aten::__and__". Never the node's own name, which is the user's text.
std::string_view shortNameOf(const Instruction& instruction) {
  if (instruction.op.entry == nullptr) {
    return instruction.kind == Instruction::Kind::AddGradients ? "add" : "copy";
  }
  std::string_view name = instruction.op.entry->name;
  name.remove_prefix(name.find_first_not_of('_', name.rfind(':') + 1));
  return name.substr(0, name.find_last_not_of('_') + 1);
}

std::string kernelNameFor(const Provenance& provenance, const Program& program) {
  if (provenance.onlyRearranges) {
    return "copy";
  }
  std::vector<std::string_view> words;
  for (const size_t position : provenance.instructions) {
    const std::string_view word = shortNameOf(program.instructions[position]);
    if (std::ranges::count(words, word) == 0) {
      words.push_back(word);
    }
  }
  if (words.size() > kMaxOperatorsInName) {
    words.erase(words.begin() + kMaxOperatorsInName - 2, words.end() - 1);
    words.insert(words.end() - 1, "etc");
  }
  std::string name;
  for (const std::string_view word : words) {
    name.append(name.empty() ? "" : "_").append(word);
  }
  return name;
}

}  // namespace

std::vector<Provenance> traceSteps(const Schedule& schedule) {
  const Tracer tracer(schedule.stages);
  std::vector<Provenance> result;
  for (const StepPurpose& purpose : schedule.purposes) {
    result.push_back(tracer.trace(purpose));
  }
  return result;
}

void nameKernels(Schedule& schedule, const std::vector<Provenance>& provenances,
                 const Program& program) {
  for (size_t position = 0; position < schedule.steps.size(); ++position) {
    if (auto* step = std::get_if<KernelStep>(&schedule.steps[position])) {
      for (KernelStep::Variant& variant : step->variants) {
        variant.call.kernel.name = kernelNameFor(provenances[position], program);
      }
    }
  }
}

}  // namespace fusewire
