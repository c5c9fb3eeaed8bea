#pragma once

// What users say that their own operators compute, for the programs of all front ends.

#include <ATen/core/function_schema.h>

#include <memory>
#include <vector>

#include "fuser/runtime/module.h"
#include "fuser/support/options.h"

namespace fusewire {

struct Definition {
  c10::FunctionSchema schema;
  /// It writes to no input, and has an input for each of the schema's arguments and an output for
  /// each of its results. Its operators that have definitions themselves are still `Unknown`.
  Module body;
  std::vector<c10::OperatorName> uses;  ///< All operators in the body.
};

/// Replaces any earlier one. Throws a `c10::Error` for the user if it leads back to its operator.
void addDefinition(Definition definition);

/// Null if the operator has none, or the options exclude it.
std::shared_ptr<const Definition> findDefinition(const c10::FunctionSchema& schema,
                                                 const Options& options);
/// The same for an `Unknown` instruction of a definition's body.
std::shared_ptr<const Definition> findDefinition(const Instruction& instruction,
                                                 const Options& options);

/// Whether plans can compile all instructions along some path through it.
bool isFusible(const Definition& definition, const Options& options);

/// Whether the options keep plans from compiling this instruction of a definition's body.
bool isExcluded(const Instruction& instruction, const Options& options);

}  // namespace fusewire
