#pragma once

// From an operator's schema to an instruction.

#include <ATen/core/function_schema.h>

#include <string_view>

#include "fuser/program/program.h"
#include "fuser/support/options.h"

namespace fusewire {

/// Whether FUSEWIRE_DONT_FUSE names the operator, such as "aten::add".
bool isExcluded(std::string_view name, const Options& options);

bool hasOutArgument(const c10::FunctionSchema& schema);

/// A call of that overload, without its values: an `Operator` if the lowering table has it, and
/// otherwise an `Unknown`.
Instruction readOperator(const c10::FunctionSchema& schema, bool involvesTensors,
                         const Options& options);
/// One that `op` lowers.
Instruction readOperator(const c10::FunctionSchema& schema, OperatorForm op);

/// Why an operator is an `Unknown`, as far as its name tells.
const char* whyUnknown(std::string_view name, const Options& options);

constexpr const char* kHasNoNeighbour = "it has no neighbour to fuse with";

}  // namespace fusewire
