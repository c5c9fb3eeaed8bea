#include "fuser/program/verifier.h"

#include <fmt/format.h>

#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;

class ProgramVerifier {
 public:
  explicit ProgramVerifier(const Program& program)
      : program_(&program), states_(program.types.size(), State::Undefined) {
    std::fill_n(states_.begin(), program.inputCount + program.literals.size(), State::InScope);
  }

  void run() {
    checkRange(0, program_->size());
    position_ = program_->size();
    checkUses(program_->outputs);
  }

 private:
  enum class State : uint8_t { Undefined, InScope, OutOfScope };

  void require(bool holds, const char* rule) const {
    if (!holds) {
      throw InternalError(fmt::format("instruction {} breaks a rule: {}", position_, rule));
    }
  }

  void checkUses(const std::vector<ValueId>& ids) const {
    for (const ValueId id : ids) {
      require(id < states_.size() && states_[id] == State::InScope, "its operands are in scope");
    }
  }

  void define(const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      require(id < states_.size() && states_[id] == State::Undefined, "a value is defined once");
      states_[id] = State::InScope;
      scope_.push_back(id);
    }
  }

  /// Of instructions that are no region's exit.
  void checkRange(size_t begin, size_t end) {
    for (size_t position = begin; position < end; position = program_->instructions[position].end) {
      const Instruction& instruction = enter(position);
      require(instruction.kind != Kind::Yield, "only a region's exit is a yield");
      require(instruction.end > position && instruction.end <= end, "it ends within its region");
      checkRegionsOf(instruction);
      position_ = position;
      define(instruction.outputs);
    }
  }

  const Instruction& enter(size_t position) {
    position_ = position;
    const Instruction& instruction = program_->instructions[position];
    checkUses(instruction.inputs);
    require(instruction.kind != Kind::Operator ||
                (instruction.op.entry != nullptr &&
                 instruction.inputNames.size() == instruction.inputs.size()),
            "an operator has a lowering, and a name for each input");
    return instruction;
  }

  void checkRegionsOf(const Instruction& owner) {
    const size_t count = owner.kind == Kind::Branch                                   ? 2
                         : owner.kind == Kind::Loop || owner.kind == Kind::Decomposed ? 1
                                                                                      : 0;
    require(owner.kind == Kind::Unknown || owner.regions.size() == count,
            "it has the regions of its kind");
    for (const Region& region : owner.regions) {
      require(region.begin < region.end && region.end <= program_->size(), "a region has an exit");
      const size_t outerScope = scope_.size();
      define(region.parameters);
      checkRegion(owner, region);
      for (; scope_.size() > outerScope; scope_.pop_back()) {
        states_[scope_.back()] = State::OutOfScope;
      }
    }
  }

  void checkRegion(const Instruction& owner, const Region& region) {
    const Instruction& first = program_->instructions[region.begin];
    if (owner.kind == Kind::Branch && region.isUnknownIn(*program_)) {
      require(enter(region.begin).kind == Kind::Unknown && first.outputs == owner.outputs,
              "an unknown region defines its branch's outputs");
      checkRegionsOf(first);
      return;
    }
    checkRange(region.begin, region.end - 1);
    const Instruction& exit = enter(region.end - 1);
    require(exit.kind == Kind::Yield, "a region ends with a yield");
    const size_t conditions = owner.kind == Kind::Loop ? 1 : 0;
    require(owner.kind == Kind::Unknown || exit.inputs.size() == owner.outputs.size() + conditions,
            "a region yields its owner's outputs");
  }

  const Program* program_;
  std::vector<State> states_;   ///< By value.
  std::vector<ValueId> scope_;  ///< What the open regions have defined.
  size_t position_ = 0;
};

}  // namespace

void verify(const Program& program) {
  ProgramVerifier(program).run();
}

}  // namespace fusewire
