#pragma once

// An operator of another library, whose results are foreseen from those that tracing gave it.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// A CPU tensor, as a traced graph describes it.
struct TracedTensor {
  struct Size {
    int64_t example = 0;
    std::string formula;  ///< As SymPy's `srepr` writes it. Empty if the size is static.
  };

  DType dtype = DType::Float32;
  std::vector<Size> sizes;
  std::vector<int64_t> strides;  ///< Those of the example.
};

struct TracedCall {
  /// Each tensor that it takes, with the items of a list in turn. Some may be unknown.
  std::vector<std::optional<TracedTensor>> arguments;
  std::vector<TracedTensor> results;  ///< Likewise.
  /// For each of the schema's results, its count of items if it is a list.
  std::vector<std::optional<size_t>> listLengths;
};

/// An entry outside the table, which lowers that call to a `HostCall` with effects.
///
/// Null unless each result is dense, and each of its sizes is static, or a fixed multiple or part
/// of an argument's.
std::shared_ptr<const Operator> tracedOperator(std::string name, std::string overload,
                                               TracedCall traced);

}  // namespace fusewire
