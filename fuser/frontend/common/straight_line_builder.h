#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <vector>

#include "fuser/frontend/common/loop_actions.h"
#include "fuser/frontend/common/module_builder.h"
#include "fuser/frontend/common/partition.h"
#include "fuser/runtime/fallback/dispatcher_fallback.h"
#include "tensorexpr/operators/steps/traced_operator.h"

namespace fusewire {

/// Why an operator of control flow is in no group.
constexpr const char* kHasBodies = "each of its bodies is compiled by itself";

/// Makes a module of a graph without branches, whose nodes it is given in order. It chooses the
/// groups, and what is in none runs through the dispatcher.
class StraightLineBuilder {
 public:
  /// What all kinds of nodes have.
  struct Wiring {
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
    std::optional<size_t> source;  ///< A position in the sources that `finish` gets.
    bool hasEffects = false;       ///< Beyond those that a schema declares.
  };

  explicit StraightLineBuilder(const Options& options) : options_(&options), builder_(options) {}

  /// For making values. Instructions go through the functions below.
  ModuleBuilder& values() { return builder_; }

  /// Takes an input for each of the schema's arguments. With `traced`, an operator of another
  /// library may be a step of a plan.
  void addCall(const c10::OperatorHandle& op, Wiring wiring,
               std::optional<TracedCall> traced = std::nullopt);
  /// An operator on numbers from the lowering table. Outside plans `action` runs it, if given.
  void addArithmetic(const std::string& name, Wiring wiring, Action action = {});
  void addMakeList(Wiring wiring);
  void addUnpackList(Wiring wiring);
  void addLoop(std::string name, LoopForm form, Bodies bodies, Wiring wiring);
  /// What no plan can compile, with the reason for `explain`.
  void addAction(std::string name, const char* whyUnfusible, Action action, Wiring wiring);

  /// `sources` are Python's tracebacks.
  Module finish(std::vector<ValueId> outputs, std::vector<std::string> sources) &&;

 private:
  struct Node {
    Instruction instruction;
    std::shared_ptr<const Module> definition;
    const char* whyUnfusible = nullptr;
    Action action;
    std::optional<size_t> source;
  };

  void add(Node node, Candidate::Role role, Wiring wiring);
  void emit(Node& node, Candidate& candidate, bool isInGroup);

  const Options* options_;
  ModuleBuilder builder_;
  std::vector<Node> nodes_;
  std::vector<Candidate> candidates_;           ///< One for each node.
  std::vector<std::optional<size_t>> sources_;  ///< By instruction.
  Actions actions_;
};

}  // namespace fusewire
