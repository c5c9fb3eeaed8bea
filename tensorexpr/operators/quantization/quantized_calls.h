#pragma once

// Operators on tensors that are quantised with one scale. All are for the CPU.

#include "tensorexpr/lowering/host_call.h"
#include "tensorexpr/operators/table.h"

namespace fusewire {

/// For a call of one of ATen's entries whose first argument is quantised, which its own lowering
/// would refuse. It also does the write of an in-place form. Nothing if there is no such lowering.
std::optional<Value> lowerQuantizedCall(const Operator& entry, Call& call);

/// The part of that for activations.
std::optional<Value> lowerQuantizedActivation(std::string_view name, Call& call);

/// Refuses one that is empty, on a GPU or wider than a byte.
const Value::Quantized& quantizedOperand(Assumptions& assume, const Value& value);

/// Has the host make `call`, of an operator whose one result is `result`.
Value callQuantized(Call& call, std::string_view name, std::string_view overload,
                    ForeseenTensor result);

Operators quantizedPointwiseOperators();
Operators packedLayerOperators();
Operators quantizedJoinOperators();

}  // namespace fusewire
