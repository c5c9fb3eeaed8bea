#include "fusewire/tensor_expr_kernel.h"

#include <ATen/ops/from_blob.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/runtime/profiling_record.h>

#include <algorithm>

#include "fuser/frontend/torchscript/graph_reader.h"
#include "fuser/runtime/group.h"
#include "fuser/support/activity.h"
#include "fuser/support/compiler_thread.h"

namespace fusewire {
namespace {

std::shared_ptr<torch::jit::Graph> preparedCopy(const std::shared_ptr<torch::jit::Graph>& graph) {
  TORCH_CHECK(graph != nullptr, "TensorExprKernel needs a graph");
  std::shared_ptr<torch::jit::Graph> copy = graph->copy();
  torch::jit::Inline(*copy);
  torch::jit::ProfilingRecord::removeProfilingNodes(copy->block());
  torch::jit::LowerSimpleTuples(copy);
  return copy;
}

/// The same, but each item of a returned tuple is an output of its own.
std::shared_ptr<torch::jit::Graph> withoutReturnedTuple(std::shared_ptr<torch::jit::Graph> graph) {
  torch::jit::Node* tuple = graph->outputs().front()->node();
  graph->eraseOutput(0);
  for (torch::jit::Value* item : tuple->inputs()) {
    graph->registerOutput(item);
  }
  if (!tuple->hasUses()) {
    tuple->destroy();
  }
  return graph;
}

/// The tuple that `graph` makes and returns, if that is how it ends.
c10::TupleTypePtr returnedTuple(const torch::jit::Graph& graph) {
  const bool returnsTuple = graph.outputs().size() == 1 &&
                            graph.outputs().front()->node()->kind() == c10::prim::TupleConstruct;
  return returnsTuple ? graph.outputs().front()->type()->cast<c10::TupleType>() : nullptr;
}

/// By address, since raw pointers give tensors with storages of their own.
bool mayOverlap(const at::Tensor& tensor, const c10::IValue& other) {
  if (other.isTensorList()) {
    return std::ranges::any_of(other.toListRef(),
                               [&](const c10::IValue& item) { return mayOverlap(tensor, item); });
  }
  if (!other.isTensor() || !other.toTensor().has_storage() || !tensor.has_storage()) {
    return false;
  }
  const c10::Storage& a = tensor.storage();
  const c10::Storage& b = other.toTensor().storage();
  const auto start = [](const c10::Storage& s) { return reinterpret_cast<uintptr_t>(s.data()); };
  return start(a) < start(b) + b.nbytes() && start(b) < start(a) + a.nbytes();
}

bool mayOverlapAny(const at::Tensor& tensor, c10::ArrayRef<c10::IValue> others) {
  return std::ranges::any_of(others,
                             [&](const c10::IValue& other) { return mayOverlap(tensor, other); });
}

/// Runs `group`, and leaves each output in the tensor that `destinationFor` gives for it.
void runWithDestinations(Group& group, c10::ArrayRef<c10::IValue> inputs, size_t outputCount,
                         const PreallocatedOutputs& destinationFor) {
  const Program& program = *group.module()->program;
  TORCH_CHECK(inputs.size() == program.inputCount, "The graph takes ", program.inputCount,
              " inputs, not ", inputs.size());
  TORCH_CHECK(outputCount == program.outputs.size(), "The graph has ", program.outputs.size(),
              " outputs, not ", outputCount);

  const PreallocatedOutputs preallocated = [&](size_t position, c10::IntArrayRef sizes,
                                               c10::ScalarType dtype, c10::Device device) {
    const at::Tensor destination = destinationFor(position, sizes, dtype, device);
    if (!isPlainTensor(destination) || mayOverlapAny(destination, inputs)) {
      return at::Tensor();
    }
    destination.unsafeGetTensorImpl()->bump_version();  // It also guards inference tensors.
    return destination;
  };
  torch::jit::Stack results(inputs.begin(), inputs.end());
  group.run(results, &preallocated);

  for (c10::IValue& result : results) {
    TORCH_CHECK(result.isTensor(), "Only tensors can be written into given memory");
    if (mayOverlapAny(result.toTensor(), inputs)) {
      result = result.toTensor().clone();  // Filling an earlier destination may change the input.
    }
  }
  for (size_t position = 0; position < results.size(); ++position) {
    const at::Tensor& result = results[position].toTensor();
    const at::Tensor destination =
        destinationFor(position, result.sizes(), result.scalar_type(), result.device());
    if (!mayOverlap(destination, result) || destination.data_ptr() != result.data_ptr()) {
      destination.copy_(result);
    }
  }
}

c10::IValue valueAt(void* address, const torch::jit::Value& input) {
  switch (input.type()->kind()) {
    case c10::TypeKind::IntType:
      return *static_cast<const int64_t*>(address);
    case c10::TypeKind::FloatType:
      return *static_cast<const double*>(address);
    case c10::TypeKind::BoolType:
      return *static_cast<const bool*>(address);
    default:
      break;
  }
  const auto* type = input.type()->castRaw<c10::TensorType>();
  TORCH_CHECK(
      type != nullptr && type->isComplete(), "runRaw needs the input %", input.debugName(),
      " to be a number, or a tensor whose type states its dtype, device, sizes and strides");
  return at::from_blob(address, *type->sizes().concrete_sizes(), *type->strides().concrete_sizes(),
                       at::dtype(*type->scalarType()).device(*type->device()));
}

}  // namespace

struct TensorExprKernel::State {
  State(const std::shared_ptr<torch::jit::Graph>& prepared, const Options& options)
      : tuple(returnedTuple(*prepared)),
        graph(tuple ? withoutReturnedTuple(prepared) : prepared),
        group(readGraph(graph, options), options) {}

  c10::TupleTypePtr tuple;
  std::shared_ptr<torch::jit::Graph> graph;
  mutable Group group;
};

TensorExprKernel::TensorExprKernel(const std::shared_ptr<torch::jit::Graph>& graph)
    : state_(std::make_shared<State>(preparedCopy(graph), currentOptions())) {
  counters.groups.add();
}

void TensorExprKernel::run(torch::jit::Stack& stack) const {
  const torch::jit::Graph& graph = *state_->graph;
  TORCH_CHECK(stack.size() >= graph.inputs().size(), "The graph takes ", graph.inputs().size(),
              " inputs, but the stack has ", stack.size());
  state_->group.run(stack);
  if (state_->tuple) {
    std::vector<c10::IValue> items = torch::jit::pop(stack, graph.outputs().size());
    stack.emplace_back(state_->tuple->name()
                           ? c10::ivalue::Tuple::createNamed(std::move(items), state_->tuple)
                           : c10::ivalue::Tuple::create(std::move(items)));
  }
}

void TensorExprKernel::runInto(c10::ArrayRef<c10::IValue> inputs,
                               c10::ArrayRef<at::Tensor> outputs) const {
  const auto checkedOutput = [&](size_t position, c10::IntArrayRef sizes, c10::ScalarType dtype,
                                 c10::Device device) {
    const at::Tensor& output = outputs[position];
    TORCH_CHECK(output.defined() && output.sizes() == sizes && output.scalar_type() == dtype &&
                    output.device() == device,
                "Output ", position, " must be a ", dtype, " tensor of sizes ", sizes, " on ",
                device);
    return output;
  };
  runWithDestinations(state_->group, inputs, outputs.size(), checkedOutput);
}

void TensorExprKernel::runRaw(c10::ArrayRef<void*> inputs, c10::ArrayRef<void*> outputs) const {
  const torch::jit::Graph& graph = *state_->graph;
  TORCH_CHECK(inputs.size() == graph.inputs().size(), "The graph takes ", graph.inputs().size(),
              " inputs, not ", inputs.size());
  std::vector<c10::IValue> values;
  for (size_t position = 0; position < inputs.size(); ++position) {
    values.push_back(valueAt(inputs[position], *graph.inputs()[position]));
  }
  const auto wrapOutput = [&](size_t position, c10::IntArrayRef sizes, c10::ScalarType dtype,
                              c10::Device device) {
    return at::from_blob(outputs[position], sizes, at::dtype(dtype).device(device));
  };
  runWithDestinations(state_->group, values, outputs.size(), wrapOutput);
}

std::string TensorExprKernel::code() const {
  std::string text;
  for (const std::shared_ptr<const SharedKernel>& shared : state_->group.kernels()) {
    text +=
        runOnCompilerThread([&] { return shared->backend->listings(shared->kernel).front().text; });
  }
  return text;
}

}  // namespace fusewire
