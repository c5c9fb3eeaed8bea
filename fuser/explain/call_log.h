#pragma once

// What a recorder collects during one call, and the explanation that follows from it.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "fuser/explain/survey.h"

namespace torch {
struct CapturedTraceback;
}

namespace fusewire {

struct CallLog {
  /// A step whose operators are still positions in `program`. A dispatch that has none has the
  /// sources at which TorchScript's interpreter stood.
  struct Activity {
    const Program* program = nullptr;  ///< Null outside all groups.
    Program::Range range;              ///< Of the plan, or of what the fallback was running.
    Explanation::Step step;

    auto operator<=>(const Activity&) const = default;
  };

  struct Timing {
    size_t order = 0;  ///< Among all timings of the call.
    int64_t runs = 0;
    double seconds = 0;
  };

  /// Its sources are worked out after the call, since that runs Python code.
  struct PythonDispatch {
    Explanation::Step step;
    std::shared_ptr<torch::CapturedTraceback> traceback;
    Timing timing;
  };

  std::map<Activity, std::vector<Timing>> activities;
  std::vector<PythonDispatch> pythonDispatches;
  /// Each lists the operators of a graph that ran, and keeps that alive.
  std::vector<std::function<void(Survey&)>> graphs;
  std::vector<std::shared_ptr<const Module>> modules;  ///< That ran, within those graphs or not.
};

/// The steps of the last call, each as fast as it was in any of the calls.
Explanation explainLastCall(std::span<const CallLog> calls);

}  // namespace fusewire
