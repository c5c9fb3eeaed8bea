#pragma once

#include <ATen/core/function_schema.h>

#include <string_view>

#include "fuser/runtime/schemas.h"
#include "tensorexpr/operators/steps/traced_operator.h"

namespace fusewire {

/// Whether the operator is a product, a convolution, attention, recurrent or a measure of pairs,
/// and never returns an alias. `einsum` is not, since it may only permute its operand.
bool computesFreshProducts(const c10::FunctionSchema& schema);

/// Whether the operator's kernel outruns ATen's even with nothing to fuse.
bool isWorthAGroupAlone(const c10::FunctionSchema& schema);

/// A call of an operator from outside ATen, for a plan to make between its kernels. Nothing if the
/// results are aliases, or cannot be foreseen.
std::optional<Instruction> readStep(const c10::FunctionSchema& schema, TracedCall traced,
                                    const Options& options);

/// For an operator that no group takes. `schema` may be null.
const char* whyUnfusible(std::string_view name, const c10::FunctionSchema* schema,
                         const Options& options);

}  // namespace fusewire
