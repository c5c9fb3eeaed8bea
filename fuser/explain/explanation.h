#pragma once

// What one call of a model did, in plain values, for `fusewire.explain`.

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "fuser/cache/kernel_cache.h"
#include "fuser/program/source_line.h"

namespace fusewire {

struct Explanation {
  /// A position in `operators`.
  using OperatorId = size_t;

  /// An instruction, a node of TorchScript outside all groups, or an input.
  struct Operator {
    std::string name;
    bool isInput = false;
    std::vector<SourceLine> sources;  ///< The innermost call first.
    std::vector<OperatorId> producers;
    std::optional<size_t> group;
    std::string whyOutside;  ///< Empty unless it works on tensors outside all groups.
    /// It is in a branch, and the dispatcher would have shown if it had run.
    bool mayBeSkipped = false;
  };

  /// A kernel, a library call, or a stretch of a group that ATen ran.
  struct Step {
    struct Stored {
      OperatorId producer = 0;
      std::string reason;

      bool operator==(const Stored&) const = default;
    };

    size_t group = 0;
    std::vector<OperatorId> operators;
    std::vector<std::shared_ptr<const SharedKernel>> kernels;  ///< Variants of one.
    std::string externOp;
    std::string refusal;
    std::vector<Stored> stored;

    bool operator==(const Step&) const = default;
  };

  std::vector<Operator> operators;  ///< In program order, one graph after another.
  std::vector<Step> steps;
};

/// It generates each kernel's code again, to list it.
nlohmann::json toJson(const Explanation& explanation);

}  // namespace fusewire
