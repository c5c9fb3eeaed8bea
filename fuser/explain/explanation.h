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

  /// An instruction, a node of TorchScript outside all groups, or an input. It need not have run.
  struct Operator {
    std::string name;
    bool isInput = false;
    std::vector<SourceLine> sources;  ///< The innermost call first.
    std::vector<OperatorId> producers;
    size_t block = 0;        ///< Operators with the same one run in turn, or not at all.
    std::string whyOutside;  ///< Empty if it is in a group.
    bool isFusible = true;
  };

  /// Something that ran.
  struct Step {
    enum class Kind : uint8_t {
      Kernel,
      Library,
      Dispatch,  ///< ATen's dispatcher ran an operator that is no mere view.
      Refusal,   ///< A plan left an instruction to the fallback. Its work has steps of its own.
    };

    struct Stored {
      OperatorId producer = 0;
      std::string reason;

      auto operator<=>(const Stored&) const = default;
    };

    Kind kind = Kind::Kernel;
    std::string name;  ///< Of the kernel, the library call or the dispatched operator.
    /// A dispatch has the one that made it, unless that is in no graph.
    std::vector<OperatorId> operators;
    std::optional<size_t> group;
    bool isBackward = false;

    // Of a plan's:
    size_t index = 0;
    std::shared_ptr<const SharedKernel> kernel;
    std::vector<Stored> stored;

    // Of the fallback's:
    std::string reason;
    bool sharesReason = false;        ///< The reason may be that of an operator before it.
    std::vector<SourceLine> sources;  ///< If it has no operator.
    bool isFromPython = false;

    auto operator<=>(const Step&) const = default;
  };

  struct TimedStep {
    Step step;
    int64_t runs = 0;
    double seconds = 0;  ///< Of all its runs.
  };

  std::vector<Operator> operators;  ///< In program order, one graph after another.
  std::vector<TimedStep> steps;     ///< In the order of their first runs.
};

/// A step gives its kernel as a position in `kernels`, which this fills.
nlohmann::json toJson(const Explanation& explanation,
                      std::vector<std::shared_ptr<const SharedKernel>>& kernels);

/// Pairs of a kind and a text. It generates the kernel's code again.
nlohmann::json listingsOf(const SharedKernel& shared);

}  // namespace fusewire
