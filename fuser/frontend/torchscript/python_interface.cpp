// The part of fuser/bindings/python_interface.cpp that needs TorchScript. None of it is public. A
// returned string lasts until the thread's next call.

#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "fusewire/decompositions.h"

namespace fusewire {

extern "C" {

/// Takes a function that TorchScript has saved. Returns null, or a message that says what failed.
FUSEWIRE_API const char* fusewire_register_decomposition(const char* op, const char* saved,
                                                         size_t size) {
  thread_local std::string message;
  try {
    std::istringstream stream(std::string(saved, size));
    const torch::jit::Module module = torch::jit::load(stream);
    const std::shared_ptr<torch::jit::Graph> graph = module.get_method("forward").graph()->copy();
    graph->eraseInput(0);  // The module that stands for the function.
    registerDecomposition(op, graph);
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

}  // extern "C"

}  // namespace fusewire
