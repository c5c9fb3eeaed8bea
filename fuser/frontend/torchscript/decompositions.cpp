#include "fusewire/decompositions.h"

#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/resolver.h>

#include "fuser/frontend/torchscript/definition.h"

namespace fusewire {
namespace {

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

void registerDecomposition(const std::string& op,
                           const std::shared_ptr<torch::jit::Graph>& definition) {
  TORCH_CHECK(definition != nullptr, "The definition of ", op, " is null");
  addDefinition(makeDefinition(op, *definition));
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
