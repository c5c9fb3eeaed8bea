#include "fuser/explain/survey.h"

#include <algorithm>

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

  std::vector<Producers> run() && {
    for (size_t position = 0; position < program_->size(); position = at(position).end) {
      if (program_->isOutsideAt(position)) {
        group_.reset();
      } else if (!group_) {
        group_ = survey_->groupCount_++;
      }
      addInstruction(position);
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

  bool worksOnTensors(const Instruction& instruction) const {
    if (instruction.kind != Kind::Unknown && instruction.kind != Kind::Decomposed) {
      return instruction.isWork();
    }
    const auto holdsTensors = [&](ValueId id) { return program_->types[id].holdsTensors(); };
    return !isBookkeeping(instruction.name) &&
           (std::ranges::any_of(instruction.inputs, holdsTensors) ||
            std::ranges::any_of(instruction.outputs, holdsTensors));
  }

  /// An instruction with regions comes after those in them, and stands for what they yield.
  void addInstruction(size_t position) {
    const Instruction& instruction = at(position);
    Producers producers = producersOf(instruction.inputs);
    if (instruction.kind != Kind::Decomposed) {
      for (const Region& region : instruction.regions) {
        std::ranges::copy(addRegion(region, producersOf(instruction.inputs)),
                          std::back_inserter(producers));
      }
    }
    const bool works = worksOnTensors(instruction);
    const OperatorId id =
        survey_->add({.name = instruction.name,
                      .sources = module_->sourcesOf(position),
                      .producers = std::move(producers),
                      .group = group_,
                      .whyOutside = works && !group_ ? instruction.whyOutside : ""});
    for (const ValueId output : instruction.outputs) {
      producers_[output] = {id};
    }
    if (instruction.kind == Kind::Decomposed) {
      std::fill(&entries_[position], entries_.data() + instruction.end, Entry{id, group_});
    }
    entries_[position] = {id, group_, works};
  }

  /// Returns the producers of what it yields.
  Producers addRegion(const Region& region, const Producers& ofParameters) {
    for (const ValueId parameter : region.parameters) {
      producers_[parameter] = ofParameters;
    }
    entries_[region.begin].group = entries_[region.end - 1].group = group_;
    if (region.isUnknownIn(*program_)) {
      return addRegion(at(region.begin).regions.front(), {});
    }
    for (size_t position = region.begin; position + 1 < region.end; position = at(position).end) {
      addInstruction(position);
    }
    return producersOf(at(region.end - 1).inputs);
  }

  Survey* survey_;
  const Module* module_;
  const Program* program_;
  std::vector<Entry> entries_;
  std::vector<Producers> producers_;  ///< By value.
  std::optional<size_t> group_;
};

Survey::OperatorId Survey::add(Explanation::Operator op) {
  operators_.push_back(std::move(op));
  return operators_.size() - 1;
}

Survey::Producers Survey::addInput(std::string name) {
  return {add({.name = std::move(name), .isInput = true})};
}

std::vector<Survey::Producers> Survey::addProgram(const Module& module,
                                                  std::vector<Producers> inputs) {
  return ProgramWalk(*this, module, std::move(inputs)).run();
}

const std::vector<Survey::Entry>* Survey::entriesOf(const Program& program) const {
  const auto found = entries_.find(&program);
  return found == entries_.end() ? nullptr : &found->second;
}

bool isBookkeeping(std::string_view name) {
  const bool runsOtherCode =
      name == "prim::PythonOp" || name == "prim::CallMethod" || name == "prim::TensorExprGroup";
  return name.starts_with("fusewire::") || (name.starts_with("prim::") && !runsOtherCode);
}

}  // namespace fusewire
