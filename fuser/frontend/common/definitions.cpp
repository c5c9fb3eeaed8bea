#include "fuser/frontend/common/definitions.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <unordered_map>

#include "fuser/frontend/common/operator_reader.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

/// No definition in it leads back to its own operator, so expanding them comes to an end.
class DefinitionRegistry {
 public:
  /// Never destroyed, since a thread may be compiling while the process exits.
  static DefinitionRegistry& instance() {
    static auto& registry = *new DefinitionRegistry;
    return registry;
  }

  void add(Definition definition) {
    const c10::OperatorName name = definition.schema.operator_name();
    const std::scoped_lock lock(mutex_);
    const std::string path = pathTo(name, definition);
    TORCH_CHECK(path.empty(), "The definition of ", name, " is recursive: ", name, path);
    definitions_[name] = std::make_shared<const Definition>(std::move(definition));
  }

  std::shared_ptr<const Definition> find(const c10::OperatorName& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = definitions_.find(name);
    return found == definitions_.end() ? nullptr : found->second;
  }

 private:
  /// The operators by way of which `definition` uses `target`, as text. Empty if it does not.
  std::string pathTo(const c10::OperatorName& target, const Definition& definition) const {
    for (const c10::OperatorName& used : definition.uses) {
      const std::string step = c10::str(" uses ", used);
      if (used == target) {
        return step;
      }
      const auto next = definitions_.find(used);
      const std::string rest = next == definitions_.end() ? "" : pathTo(target, *next->second);
      if (!rest.empty()) {
        return step + ", which" + rest;
      }
    }
    return "";
  }

  Mutex mutex_;
  std::unordered_map<c10::OperatorName, std::shared_ptr<const Definition>> definitions_;
};

bool isFusibleRange(const Program& body, size_t begin, size_t end, const Options& options);

bool isFusibleInstruction(const Program& body, const Instruction& instruction,
                          const Options& options) {
  if (isExcluded(instruction, options)) {
    return false;
  }
  if (instruction.kind == Instruction::Kind::Unknown) {
    const std::shared_ptr<const Definition> inner = findDefinition(instruction, options);
    return inner && isFusible(*inner, options);
  }
  return instruction.regions.empty() ||
         std::ranges::any_of(instruction.regions, [&](const Region& region) {
           return isFusibleRange(body, region.begin, region.end, options);
         });
}

bool isFusibleRange(const Program& body, size_t begin, size_t end, const Options& options) {
  for (size_t position = begin; position < end; position = body.instructions[position].end) {
    if (!isFusibleInstruction(body, body.instructions[position], options)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void addDefinition(Definition definition) {
  DefinitionRegistry::instance().add(std::move(definition));
}

std::shared_ptr<const Definition> findDefinition(const c10::FunctionSchema& schema,
                                                 const Options& options) {
  auto definition = DefinitionRegistry::instance().find(schema.operator_name());
  // The operator may have been defined again since, in another way.
  const bool fits = definition && definition->schema == schema;
  return fits && !isExcluded(schema.name(), options) ? definition : nullptr;
}

std::shared_ptr<const Definition> findDefinition(const Instruction& instruction,
                                                 const Options& options) {
  const auto op = c10::Dispatcher::singleton().findSchema({instruction.name, instruction.overload});
  return op && instruction.regions.empty() ? findDefinition(op->schema(), options) : nullptr;
}

bool isFusible(const Definition& definition, const Options& options) {
  const Program& body = *definition.body.program;
  return isFusibleRange(body, 0, body.size(), options);
}

bool isExcluded(const Instruction& instruction, const Options& options) {
  return isExcluded(instruction.name, options) ||
         (instruction.op.entry != nullptr && isExcluded(instruction.op.entry->name, options));
}

}  // namespace fusewire
