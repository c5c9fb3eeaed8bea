// How python/fusewire/_export loads, calls and frees models. None of it is public. ctypes cannot
// pass a tensor or an exception, so those go through operators beside the dispatcher.

#include <torch/csrc/jit/runtime/operator.h>

#include "fuser/bindings/answer.h"
#include "fuser/frontend/export/loaded_model.h"
#include "fuser/runtime/loading.h"
#include "fusewire/controls.h"

namespace fusewire::pt2 {
namespace {

const LoadedModel& popModel(torch::jit::Stack& stack) {
  return *reinterpret_cast<const LoadedModel*>(torch::jit::pop(stack).toInt());
}

intptr_t handleOf(LoadedModel model) {
  return reinterpret_cast<intptr_t>(new LoadedModel(std::move(model)));
}

void runModel(torch::jit::Stack& stack) {
  std::vector<c10::IValue> inputs = torch::jit::pop(stack).toListRef().vec();
  // PyTorch would work out the type of each item of a tuple, which is slow.
  c10::impl::GenericList results(c10::AnyType::get());
  for (c10::IValue& result : popModel(stack).run(std::move(inputs))) {
    results.push_back(std::move(result));
  }
  stack.emplace_back(std::move(results));
}

void giveState(torch::jit::Stack& stack) {
  c10::Dict<std::string, at::Tensor> state;
  for (const auto& [name, tensor] : popModel(stack).state()) {
    state.insert(name, tensor);
  }
  stack.emplace_back(std::move(state));
}

void cloneModel(torch::jit::Stack& stack) {
  const intptr_t handle = handleOf(popModel(stack).clone());
  stack.emplace_back(handle);
}

bool registerModelOperators() {
  const auto add = [](const char* schema, void (*function)(torch::jit::Stack&)) {
    torch::jit::registerOperator(
        torch::jit::Operator(schema, function, c10::AliasAnalysisKind::CONSERVATIVE));
  };
  if (startRuntime()) {
    add("fusewire::run_model(int model, Any[] inputs) -> Any", runModel);
    add("fusewire::state_of_model(int model) -> Dict(str, Tensor)", giveState);
    add("fusewire::clone_model(int model) -> int", cloneModel);
  }
  return true;
}

[[maybe_unused]] const bool kModelOperatorsAreRegistered = registerModelOperators();

json describeInputs(const LoadedModel& model) {
  json inputs = json::array();
  for (const DeclaredInput& input : model.checks().inputs()) {
    // The names of TorchScript's kinds of types, which the `fusewire` command goes by.
    std::string kind = input.kind == DeclaredInput::Kind::Tensor ? "TensorType" : "IntType";
    if (input.kind == DeclaredInput::Kind::Constant) {
      kind = c10::typeKindToString(input.constant.type()->kind());
    }
    inputs.push_back({{"name", input.name}, {"kind", kind}});
  }
  return inputs;
}

}  // namespace

extern "C" {

/// Reads `size` bytes of `contents`, or if that is null the file at `name`. `device` may be null
/// too. Answers with a handle and how to call it, or with what failed.
FUSEWIRE_API const char* fusewire_load_model(const char* name, const char* contents, size_t size,
                                             const char* device) {
  try {
    const auto open = [&] {
      return contents == nullptr ? bytesOfFile(name) : bytesInMemory({contents, size});
    };
    LoadedModel model = LoadedModel::load(
        open, name, device == nullptr ? std::nullopt : std::optional(c10::Device(device)));
    json description = {{"program", model.programName()},
                        {"convention", model.convention().describe()},
                        {"inputs", describeInputs(model)},
                        {"warnings", model.checks().warnings()}};
    description["handle"] = handleOf(std::move(model));
    return answer(description);
  } catch (const c10::Error& failure) {
    return answer({{"failure", failure.what_without_backtrace()}, {"is_internal", false}});
  } catch (const std::exception& failure) {
    return answer({{"failure", failure.what()}, {"is_internal", true}});
  }
}

FUSEWIRE_API void fusewire_free_model(void* handle) {
  delete static_cast<LoadedModel*>(handle);
}

}  // extern "C"

}  // namespace fusewire::pt2
