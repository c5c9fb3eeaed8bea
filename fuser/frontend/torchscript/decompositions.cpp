#include "fuser/frontend/torchscript/decompositions.h"

#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/resolver.h>

#include <unordered_map>

#include "fuser/frontend/torchscript/definition.h"
#include "fusewire/decompositions.h"
#include "passes/nodes.h"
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
    const std::string path = pathTo(name, *definition.graph);
    TORCH_CHECK(path.empty(), "The definition of ", name, " is recursive: ", name, path);
    definitions_.insert_or_assign(name, std::move(definition));
  }

  /// A copy, since even reading a node's schema changes the node.
  std::shared_ptr<torch::jit::Graph> copyFor(const c10::FunctionSchema& schema) {
    const std::scoped_lock lock(mutex_);
    const auto found = definitions_.find(schema.operator_name());
    // The operator may have been defined again since, in another way.
    const bool fits = found != definitions_.end() && found->second.schema == schema;
    return fits ? found->second.graph->copy() : nullptr;
  }

 private:
  /// The operators by way of which `graph` uses `target`, as text. Empty if it does not.
  std::string pathTo(const c10::OperatorName& target, torch::jit::Graph& graph) const {
    for (const torch::jit::Node* node : allNodesIn(graph.block())) {
      if (std::string path = pathTo(target, node->maybeSchema()); !path.empty()) {
        return path;
      }
    }
    return "";
  }

  std::string pathTo(const c10::OperatorName& target, const c10::FunctionSchema* used) const {
    if (used == nullptr) {
      return "";
    }
    std::string step = c10::str(" uses ", used->operator_name());
    if (used->operator_name() == target) {
      return step;
    }
    const auto next = definitions_.find(used->operator_name());
    const std::string rest = next == definitions_.end() ? "" : pathTo(target, *next->second.graph);
    return rest.empty() ? rest : step + ", which" + rest;
  }

  Mutex mutex_;
  std::unordered_map<c10::OperatorName, Definition> definitions_;
};

using SugaredPointer = std::shared_ptr<torch::jit::SugaredValue>;

/// `torch.ops` in source text.
struct OperatorNamespaces final : torch::jit::SugaredValue {
  std::string kind() const override { return "torch.ops"; }

  SugaredPointer attr(const torch::jit::SourceRange& /*where*/, torch::jit::GraphFunction& /*user*/,
                      const std::string& field) override {
    return std::make_shared<torch::jit::BuiltinModule>(field);
  }
};

/// `torch` in source text. LibTorch's own has no `ops`.
struct TorchModule final : torch::jit::BuiltinModule {
  TorchModule() : BuiltinModule("aten") {}

  SugaredPointer attr(const torch::jit::SourceRange& where, torch::jit::GraphFunction& user,
                      const std::string& field) override {
    return field == "ops" ? std::make_shared<OperatorNamespaces>()
                          : BuiltinModule::attr(where, user, field);
  }
};

struct TorchResolver final : torch::jit::Resolver {
  SugaredPointer resolveValue(const std::string& name, torch::jit::GraphFunction& /*user*/,
                              const torch::jit::SourceRange& /*where*/) override {
    return name == "torch" ? std::make_shared<TorchModule>() : nullptr;
  }
};

}  // namespace

std::shared_ptr<torch::jit::Graph> findDecomposition(const torch::jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema == nullptr ? nullptr : DefinitionRegistry::instance().copyFor(*schema);
}

void registerDecomposition(const std::string& op,
                           const std::shared_ptr<torch::jit::Graph>& definition) {
  TORCH_CHECK(definition != nullptr, "The definition of ", op, " is null");
  DefinitionRegistry::instance().add(makeDefinition(op, *definition));
}

void registerDecomposition(const std::string& op, const std::string& source) {
  torch::jit::CompilationUnit unit;
  try {
    unit.define(std::nullopt, source, std::make_shared<TorchResolver>(), /*self=*/nullptr);
  } catch (const std::exception& error) {
    TORCH_CHECK(false, "The definition of ", op, " does not compile: ", error.what());
  }
  const std::vector<torch::jit::Function*> functions = unit.get_functions();
  TORCH_CHECK(!functions.empty(), "The source for ", op, " defines no function");
  registerDecomposition(op, torch::jit::toGraphFunction(*functions.back()).graph());
}

}  // namespace fusewire
