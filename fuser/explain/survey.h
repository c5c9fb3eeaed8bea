#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "fuser/explain/explanation.h"
#include "fuser/runtime/module.h"

namespace fusewire {

/// Lists the operators of the programs that a call ran, and which of them feed which.
class Survey {
 public:
  using OperatorId = Explanation::OperatorId;
  /// The operators that give the tensors of one value.
  using Producers = std::vector<OperatorId>;

  /// What stands for one instruction.
  struct Entry {
    /// Within a definition, the operator that it defines. Nothing for the exit of a region.
    std::optional<OperatorId> id;
    std::optional<size_t> group;
    bool worksOnTensors = false;  ///< It takes or returns some, and is no mere view.
  };

  OperatorId add(Explanation::Operator op);
  Producers addInput(std::string name);

  /// Lists each instruction, given the producers of the inputs. Returns those of the outputs.
  std::vector<Producers> addProgram(const Module& module, std::vector<Producers> inputs);

  /// By instruction. Null unless the program has been added.
  const std::vector<Entry>* entriesOf(const Program& program) const;

  const std::vector<Explanation::Operator>& operators() const { return operators_; }

 private:
  class ProgramWalk;

  std::vector<Explanation::Operator> operators_;
  std::unordered_map<const Program*, std::vector<Entry>> entries_;
  size_t groupCount_ = 0;
};

/// Whether a node of this name only steers a graph or moves values about.
bool isBookkeeping(std::string_view name);

}  // namespace fusewire
