#include "fuser/runtime/schemas.h"

#include <algorithm>
#include <cctype>

namespace fusewire {

bool isExcluded(std::string_view name, const Options& options) {
  if (options.dontFuse.empty()) {
    return false;
  }
  std::string shortName(name.substr(name.rfind(':') + 1));
  std::ranges::transform(shortName, shortName.begin(),
                         [](unsigned char character) { return std::tolower(character); });
  return options.dontFuse.contains(shortName);
}

bool hasOutArgument(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), &c10::Argument::is_out);
}

Instruction readOperator(const c10::FunctionSchema& schema, bool involvesTensors,
                         const Options& options) {
  const std::optional<OperatorForm> op = findOperator(schema.name(), involvesTensors);
  if (!op || hasOutArgument(schema) || isExcluded(schema.name(), options) ||
      isExcluded(op->entry->name, options)) {
    return {.name = schema.name(), .overload = schema.overload_name()};
  }
  return readOperator(schema, *op);
}

Instruction readOperator(const c10::FunctionSchema& schema, OperatorForm op) {
  Instruction instruction{.kind = Instruction::Kind::Operator,
                          .name = schema.name(),
                          .overload = schema.overload_name(),
                          .op = op};
  for (const c10::Argument& argument : schema.arguments()) {
    instruction.inputNames.push_back(argument.name());
  }
  instruction.unpacksResult = schema.returns().size() != 1;
  return instruction;
}

const char* whyUnknown(std::string_view name, const Options& options) {
  return isExcluded(name, options) ? "FUSEWIRE_DONT_FUSE names it" : "the operator has no lowering";
}

}  // namespace fusewire
