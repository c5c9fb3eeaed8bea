#include "fuser/runtime/autograd/history.h"

#include <ATen/SavedTensorHooks.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <mutex>
#include <type_traits>
#include <utility>

#include "fuser/runtime/autograd/backward_passes.h"

namespace fusewire {
namespace {

namespace autograd = torch::autograd;

/// A `shared_ptr` or an `intrusive_ptr`, by the version of PyTorch.
using NodePointer = decltype(autograd::Edge::function);

template <typename Node, typename... Arguments>
NodePointer makeNode(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return std::shared_ptr<Node>(new Node(std::forward<Arguments>(arguments)...),
                                 [](Node* node) { deleteNode(node); });
  }
}

/// The node of a cone.
///
/// A backward pass that is itself differentiated needs histories for the inner variables that it
/// reads. It makes a *twin* for that: a node of the same cone, whose outputs are those variables.
/// So a forward pass pays nothing for higher orders, and the hooks of the cone's own outputs run
/// only for gradients that reach those.
class ConeNode final : public autograd::Node {
 public:
  ConeNode(std::shared_ptr<BackwardPasses> passes, size_t cone, autograd::edge_list edges)
      : Node(std::move(edges)), passes_(std::move(passes)), cone_(cone) {}

  std::string name() const override { return "FusewireBackward"; }

  void addOutput(VariableId variable, const at::Tensor& tensor) {
    outputs_.push_back(variable);
    autograd::set_history(tensor, getptr());
  }

  /// After the outputs have been added. `values` has one for each slot.
  void save(std::span<const c10::IValue> values) {
    saved_.reserve(cone().saved.size());
    for (const SlotId slot : cone().saved) {
      if (!values[slot].isTensor()) {
        saved_.push_back({.number = values[slot]});
        continue;
      }
      const at::Tensor& tensor = values[slot].toTensor();
      const bool isOutput = std::ranges::count(cone().outputs, slot, &Port::slot) > 0;
      saved_.push_back({.tensor = std::make_shared<autograd::SavedVariable>(tensor, isOutput)});
    }
  }

  /// The engine says so before a pass that does not retain the graph.
  void will_release_variables() override {
    const std::scoped_lock lock(mutex_);
    endsWithPass_ = true;
  }

  /// After such a pass, eager would still have what the operators that took no part in it saved.
  /// Otherwise the node is being deleted, and to keep a tensor would make that recurse.
  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(endsWithPass_, false) && lastPass_ != nullptr) {
      for (const size_t position : lastPass_->releases) {
        saved_[position].tensor = nullptr;
      }
      return;
    }
    for (Saved& saved : saved_) {
      saved.tensor = nullptr;
    }
  }

 private:
  /// A number, or else a tensor unless that has been released.
  struct Saved {
    c10::IValue number;
    std::shared_ptr<const autograd::SavedVariable> tensor;
  };

  const Cone& cone() const { return passes_->derivative().cones[cone_]; }

  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    torch::jit::Stack stack;
    BackwardPasses::Key key{.cone = cone_};
    for (size_t output = 0; output < gradients.size(); ++output) {
      if (gradients[output].defined()) {
        key.seeded.push_back(outputs_[output]);
        stack.emplace_back(std::move(gradients[output]));
      }
    }
    for (size_t input = 0; input < num_outputs(); ++input) {
      if (task_should_compute_output(input)) {
        key.wanted.push_back(cone().inputs[input].variable);
      }
    }
    const BackwardPass& pass = passes_->find(key);
    pushSaved(pass, stack);
    autograd::variable_list results(num_outputs());
    if (pass.group) {
      // The rules have chosen each operator's dtype.
      const c10::impl::ExcludeDispatchKeyGuard withoutAutocast(c10::autocast_dispatch_keyset);
      pass.group->run(stack);
      for (size_t position = 0; position < pass.gives.size(); ++position) {
        results[pass.gives[position]] = std::move(stack[position]).toTensor();
      }
    }
    return results;
  }

  void pushSaved(const BackwardPass& pass, torch::jit::Stack& stack) {
    const std::scoped_lock lock(mutex_);
    lastPass_ = &pass;
    const NodePointer owner = original_ ? original_ : getptr();
    const bool isDifferentiated = c10::GradMode::is_enabled() && !pass.innerVariables.empty();
    const NodePointer twin = isDifferentiated ? makeTwin(pass.innerAncestry, owner) : nullptr;
    for (const size_t position : pass.reads) {
      const Saved& saved = saved_[position];
      if (!saved.number.isNone()) {
        stack.push_back(saved.number);
        continue;
      }
      TORCH_CHECK(saved.tensor, autograd::ERR_BACKWARD_TWICE);
      at::Tensor tensor = saved.tensor->unpack(owner);
      const Derivative::Slot& slot = passes_->derivative().slots[cone().saved[position]];
      if (twin && slot.role == Derivative::Slot::Role::Inner) {
        tensor = tensor.tensor_data();
        static_cast<ConeNode&>(*twin).addOutput(slot.variable, tensor);
      }
      stack.emplace_back(std::move(tensor));
    }
  }

  /// It has no outputs yet, and only the edges and saved values of `ancestry`.
  NodePointer makeTwin(const Ancestry& ancestry, const NodePointer& original) const {
    autograd::edge_list edges(num_outputs());
    for (size_t input = 0; input < edges.size(); ++input) {
      if (ancestry.variables.contains(cone().inputs[input].variable)) {
        edges[input] = next_edge(input);
      }
    }
    NodePointer made = makeNode<ConeNode>(passes_, cone_, std::move(edges));
    auto& twin = static_cast<ConeNode&>(*made);
    twin.original_ = original;
    for (size_t position = 0; position < saved_.size(); ++position) {
      const bool isNeeded = ancestry.saved.contains(cone().saved[position]);
      twin.saved_.push_back(isNeeded ? saved_[position] : Saved());
    }
    return made;
  }

  std::shared_ptr<BackwardPasses> passes_;
  size_t cone_;
  std::vector<VariableId> outputs_;
  std::vector<Saved> saved_;  ///< By position in `Cone::saved`.
  NodePointer original_;      ///< Of a twin: the node of the cone's own outputs.
  const BackwardPass* lastPass_ = nullptr;
  bool endsWithPass_ = false;
};

std::shared_ptr<BackwardPasses> passesOf(const PlannedDerivative& planned, const Options& options) {
  std::shared_ptr<BackwardPasses> passes = planned.passes->load();
  if (!passes) {
    auto made = std::make_shared<BackwardPasses>(planned.derivative, options);
    if (planned.passes->compare_exchange_strong(passes, made)) {
      return made;
    }
  }
  return passes;
}

}  // namespace

bool mayRecordHistory() {
  const c10::DispatchKeySet excluded = c10::impl::tls_local_dispatch_key_set().excluded_;
  return !excluded.has(c10::DispatchKey::AutogradFunctionality) &&
         !autograd::AnomalyMode::is_enabled() && !at::SavedTensorDefaultHooks::get_hooks();
}

void recordHistory(const PlannedDerivative& planned, std::span<c10::IValue> values,
                   const Options& options) {
  const std::shared_ptr<BackwardPasses> passes = passesOf(planned, options);
  const std::vector<Cone>& cones = planned.derivative->cones;
  for (size_t position = 0; position < cones.size(); ++position) {
    autograd::edge_list edges;
    edges.reserve(cones[position].inputs.size());
    for (const Port& input : cones[position].inputs) {
      edges.push_back(autograd::impl::gradient_edge(values[input.slot].toTensor()));
    }
    const NodePointer made = makeNode<ConeNode>(passes, position, std::move(edges));
    auto& node = static_cast<ConeNode&>(*made);
    for (const Port& output : cones[position].outputs) {
      node.addOutput(output.variable, values[output.slot].toTensor());
    }
    node.save(values);
  }
  std::ranges::fill(values, c10::IValue());
}

}  // namespace fusewire
