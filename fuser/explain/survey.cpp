#include "fuser/explain/survey.h"

#include <algorithm>

#include "fuser/runtime/schemas.h"
#include "fuser/specialize/rolled_loop.h"

namespace fusewire {

class Survey::ProgramWalk {
 public:
  ProgramWalk(Survey& survey, const Module& module, std::vector<Producers> inputs)
      : survey_(&survey),
        module_(&module),
        program_(module.program.get()),
        entries_(program_->size()),
        producers_(std::move(inputs)) {
    producers_.resize(program_->types.size());
  }

  std::vector<Producers> run(size_t block) && {
    for (size_t position = 0; position < program_->size(); position = at(position).end) {
      if (program_->isOutsideAt(position)) {
        group_.reset();
      } else if (!group_) {
        group_ = survey_->groupCount_++;
      }
      addInstruction(position, {.block = block});
    }
    std::vector<Producers> outputs;
    for (const ValueId id : program_->outputs) {
      outputs.push_back(producersOf({id}));
    }
    survey_->entries_[program_] = std::move(entries_);
    return outputs;
  }

 private:
  using Kind = Instruction::Kind;

  const Instruction& at(size_t position) const { return program_->instructions[position]; }

  Producers producersOf(const std::vector<ValueId>& ids) const {
    Producers all;
    for (const ValueId id : ids) {
      if (program_->types[id].holdsTensors()) {
        all.insert(all.end(), producers_[id].begin(), producers_[id].end());
      }
    }
    return all;
  }

  /// Where an instruction stands.
  struct Nesting {
    size_t block = 0;
    /// The fallback makes groups in its region, so it runs only what none of those takes.
    bool hasOwnGroups = false;
  };

  const char* whyOutside(const Instruction& instruction, Nesting nesting) const {
    if (instruction.whyOutside != nullptr) {
      return instruction.whyOutside;
    }
    if (!nesting.hasOwnGroups || !instruction.regions.empty()) {
      return "";
    }
    return instruction.kind == Kind::Unknown ? whyUnknown(instruction.name, options_)
                                             : kHasNoNeighbour;
  }

  /// An instruction with regions comes after those in them, and stands for what they yield.
  void addInstruction(size_t position, Nesting nesting) {
    const Instruction& instruction = at(position);
    Producers producers = producersOf(instruction.inputs);
    // A user's definition stays hidden, while a loop's has the user's own operators.
    const bool hidesRegion =
        instruction.kind == Kind::Decomposed && !instruction.name.starts_with("higher_order::");
    if (!hidesRegion) {
      const bool hasOwnGroups = nesting.hasOwnGroups || isRolledLoop(*program_, position);
      for (const Region& region : instruction.regions) {
        std::ranges::copy(addRegion(region, producersOf(instruction.inputs), hasOwnGroups),
                          std::back_inserter(producers));
      }
    }
    const OperatorId id = survey_->add({.name = instruction.name,
                                        .sources = module_->sourcesOf(position),
                                        .producers = std::move(producers),
                                        .block = nesting.block,
                                        .whyOutside = whyOutside(instruction, nesting),
                                        .isFusible = instruction.kind != Kind::Unknown});
    for (const ValueId output : instruction.outputs) {
      producers_[output] = {id};
    }
    const size_t end = hidesRegion ? instruction.end : position + 1;
    std::fill(entries_.data() + position, entries_.data() + end, Entry{id, group_});
    survey_->instructions_[id] = {program_, position};
  }

  /// Returns the producers of what it yields.
  Producers addRegion(const Region& region, const Producers& ofParameters, bool hasOwnGroups) {
    for (const ValueId parameter : region.parameters) {
      producers_[parameter] = ofParameters;
    }
    entries_[region.begin].group = entries_[region.end - 1].group = group_;
    if (region.isUnknownIn(*program_)) {
      return addUnknownRegion(region);
    }
    const Nesting nesting{survey_->addBlock(), hasOwnGroups};
    for (size_t position = region.begin; position + 1 < region.end; position = at(position).end) {
      addInstruction(position, nesting);
    }
    return producersOf(at(region.end - 1).inputs);
  }

  /// Its first instruction has the name of the operator that does not fuse.
  Producers addUnknownRegion(const Region& region) {
    const Region& inner = at(region.begin).regions.front();
    const Producers producers = addRegion(inner, {}, /*hasOwnGroups=*/true);
    for (size_t position = inner.begin; position + 1 < inner.end; position = at(position).end) {
      if (at(position).name == at(region.begin).name) {
        entries_[region.begin].id = entries_[position].id;
        break;
      }
    }
    return producers;
  }

  Survey* survey_;
  const Module* module_;
  const Program* program_;
  std::vector<Entry> entries_;
  std::vector<Producers> producers_;  ///< By value.
  std::optional<size_t> group_;
  Options options_ = currentOptions();
};

Survey::OperatorId Survey::add(Explanation::Operator op) {
  operators_.push_back(std::move(op));
  return operators_.size() - 1;
}

Survey::Producers Survey::addInput(std::string name) {
  return {add({.name = std::move(name), .isInput = true})};
}

std::vector<Survey::Producers> Survey::addProgram(const Module& module,
                                                  std::vector<Producers> inputs, size_t block) {
  return ProgramWalk(*this, module, std::move(inputs)).run(block);
}

void Survey::addWholeProgram(const Module& module) {
  const Program& program = *module.program;
  std::vector<Producers> inputs(program.inputCount);
  for (ValueId id = 0; id < inputs.size(); ++id) {
    if (program.types[id].holdsTensors()) {
      inputs[id] = addInput(program.inputNames[id]);
    }
  }
  addProgram(module, std::move(inputs), addBlock());
}

const std::vector<Survey::Entry>* Survey::entriesOf(const Program& program) const {
  const auto found = entries_.find(&program);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<size_t> Survey::positionOf(OperatorId id, const Program& program) const {
  const auto found = instructions_.find(id);
  if (found == instructions_.end() || found->second.first != &program) {
    return std::nullopt;
  }
  return found->second.second;
}

}  // namespace fusewire
