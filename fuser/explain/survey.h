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
    /// Within a definition, the operator that it defines. Nothing for the exit of a region, but
    /// for an unknown region the operator that makes it so.
    std::optional<OperatorId> id;
    std::optional<size_t> group;
  };

  OperatorId add(Explanation::Operator op);
  Producers addInput(std::string name);
  /// For `Explanation::Operator::block`.
  size_t addBlock() { return blockCount_++; }

  /// Lists each instruction, given the producers of the inputs. Returns those of the outputs.
  std::vector<Producers> addProgram(const Module& module, std::vector<Producers> inputs,
                                    size_t block);
  /// For a program that is part of no graph.
  void addWholeProgram(const Module& module);

  /// By instruction. Null unless the program has been added.
  const std::vector<Entry>* entriesOf(const Program& program) const;
  /// Nothing unless the operator is an instruction of `program`.
  std::optional<size_t> positionOf(OperatorId id, const Program& program) const;

  const std::vector<Explanation::Operator>& operators() const { return operators_; }

 private:
  class ProgramWalk;

  std::vector<Explanation::Operator> operators_;
  std::unordered_map<const Program*, std::vector<Entry>> entries_;
  std::unordered_map<OperatorId, std::pair<const Program*, size_t>> instructions_;
  size_t groupCount_ = 0;
  size_t blockCount_ = 0;
};

}  // namespace fusewire
