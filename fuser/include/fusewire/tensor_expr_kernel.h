#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include <memory>
#include <string>

#include "fusewire/controls.h"

namespace torch::jit {
struct Graph;
}

namespace fusewire {

/// Runs one TorchScript graph as a fusion group, with eager's results.
///
/// Kernels are compiled by the first call that needs them, and nodes that cannot be compiled run in
/// ATen. Many threads may call one object at once. Copies share their kernels.
class FUSEWIRE_API TensorExprKernel {
 public:
  /// Works on a copy of `graph`.
  explicit TensorExprKernel(const std::shared_ptr<torch::jit::Graph>& graph);

  /// Replaces the graph's inputs, at the top of `stack`, by its outputs.
  void run(torch::jit::Stack& stack) const;

  /// Writes the graph's results, which are tensors or one tuple of tensors, into `outputs`. Those
  /// must have the results' sizes, dtypes and devices, and may not overlap one another. Kernels
  /// write straight into one that has the result's strides too and shares no storage with an input.
  /// Any other is filled by a copy.
  void runInto(c10::ArrayRef<c10::IValue> inputs, c10::ArrayRef<at::Tensor> outputs) const;

  /// As `runInto`, on plain memory. The type of each tensor input of the graph must state its
  /// dtype, device, sizes and strides. An int, float or bool input points to an `int64_t`, `double`
  /// or `bool`. Each output points to room for a contiguous result, on the result's device.
  void runRaw(c10::ArrayRef<void*> inputs, c10::ArrayRef<void*> outputs) const;

  /// The kernels that calls have needed so far, for people to read: LLVM IR or CUDA C.
  std::string code() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace fusewire
