#pragma once

// An operator that the plan does not compile, but calls between its kernels.
//
// All earlier stages and checks are done when the call starts, and no later one has begun. The
// operator gets real tensors, which it may keep, and the plan adopts those that it returns.
//
// A plan that fails is run again by ATen, so nothing that may fail follows a call with effects:
// see `Lowering::requireRestartable`.

#include <string>

#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

struct ForeseenTensor {
  struct Quantization {
    Expr scale;
    Expr zeroPoint;
  };

  TensorType type;  ///< Of its integers, if it is quantised.
  std::optional<Quantization> quantization;
};

struct CalledOperator {
  std::string name;  ///< Such as "quantized::conv2d".
  std::string overload;
  Value::List arguments;  ///< All of the schema's.
  /// Each tensor that it returns, with the items of a list in turn.
  std::vector<ForeseenTensor> results;
  /// Without effects, it only returns fresh tensors, and a plan that foresaw others gives way to
  /// ATen. With them, it may also keep its arguments, and return them.
  bool hasEffects = false;
};

/// Those among its arguments.
std::vector<Tensor> passedTensors(const CalledOperator& called);

/// Adds a `HostCall` to the plan, and returns one value for each of its results. It refuses within
/// a loop, and for tensors on a GPU.
Value::List callFromHost(Lowering& lowering, CalledOperator called);

}  // namespace fusewire
