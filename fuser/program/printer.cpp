#include "fuser/program/printer.h"

#include <fmt/ranges.h>

#include <iterator>

#include "tensorexpr/ir/printer.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;

std::string spell(const Value& literal) {
  if (literal.is<Expr>()) {
    return toString(literal.as<Expr>());
  }
  if (literal.is<std::string>()) {
    return fmt::format("{:?}", literal.as<std::string>());
  }
  if (!literal.is<Value::List>()) {
    return literal.is<Value::None>() ? "None" : "uninitialised";
  }
  std::vector<std::string> items;
  for (const Value& item : literal.as<Value::List>()) {
    items.push_back(spell(item));
  }
  return fmt::format("[{}]", fmt::join(items, ", "));
}

class ProgramPrinter {
 public:
  explicit ProgramPrinter(const Program& program) : program_(&program) {}

  std::string run() && {
    std::vector<ValueId> inputs(program_->inputCount);
    for (ValueId id = 0; id < inputs.size(); ++id) {
      inputs[id] = id;
    }
    print(0, "program({}):", declarations(inputs));
    for (ValueId id = inputs.size(); program_->isConstant(id); ++id) {
      if (program_->literal(id) == nullptr) {
        print(1, "{} = constant", declarations({id}));
      }
    }
    printRange(0, program_->size(), 1);
    print(1, "return {}", uses(program_->outputs));
    return std::move(text_);
  }

 private:
  template <typename... Arguments>
  void print(size_t depth, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * depth, ' ');
    fmt::format_to(std::back_inserter(text_), format, std::forward<Arguments>(arguments)...);
    text_ += '\n';
  }

  std::string declarations(const std::vector<ValueId>& ids) const {
    std::vector<std::string> parts;
    for (const ValueId id : ids) {
      parts.push_back(fmt::format("%{}: {}", id, toString(program_->types[id])));
    }
    return fmt::to_string(fmt::join(parts, ", "));
  }

  std::string uses(const std::vector<ValueId>& ids) const {
    std::vector<std::string> parts;
    for (const ValueId id : ids) {
      const Value* literal = program_->literal(id);
      parts.push_back(literal != nullptr ? spell(*literal) : fmt::format("%{}", id));
    }
    return fmt::to_string(fmt::join(parts, ", "));
  }

  void printRange(size_t begin, size_t end, size_t depth) {
    for (size_t position = begin; position < end; position = program_->instructions[position].end) {
      const Instruction& instruction = program_->instructions[position];
      printLine(instruction, depth);
      for (const Region& region : instruction.regions) {
        print(depth + 1, "region({}):", declarations(region.parameters));
        printRange(region.begin, region.end, depth + 2);
      }
    }
  }

  void printLine(const Instruction& instruction, size_t depth) {
    if (instruction.kind == Kind::Yield) {
      print(depth, "yield {}", uses(instruction.inputs));
      return;
    }
    const std::string& detail =
        instruction.kind == Kind::Member ? instruction.attribute : instruction.overload;
    const char* remark = instruction.whyOutside;
    if (remark == nullptr && instruction.kind == Kind::Unknown) {
      remark = "unknown";
    }
    print(depth, "{}{}{}{}{}({}){}{}", declarations(instruction.outputs),
          instruction.outputs.empty() ? "" : " = ", instruction.name, detail.empty() ? "" : ".",
          detail, uses(instruction.inputs), remark == nullptr ? "" : "  # ",
          remark == nullptr ? "" : remark);
  }

  const Program* program_;
  std::string text_;
};

}  // namespace

std::string toString(const Program& program) {
  return ProgramPrinter(program).run();
}

}  // namespace fusewire
