#pragma once

#include <unordered_map>
#include <vector>

#include "loopnest/schedule_options.h"
#include "tensorexpr/ir/stage_builders.h"

namespace fusewire {

/// Makes a new list of stages, in which several stand for one of the old list.
class Expansion {
 public:
  Expansion(const std::vector<Stage>& originals, const ScheduleOptions& options,
            Assumptions& assume);

  void keep(Stage stage);

  /// The stages that are added from now on stand for `original`, and are on its device.
  void begin(const Stage& original);
  /// Gives `result` the name, the dtype and the strides of the original.
  void end(const OperandExpr& result);

  std::vector<Stage> stages() && { return std::move(stages_); }

  const ScheduleOptions& options() const { return *options_; }
  Assumptions& assume() const { return *assume_; }
  Target target() const { return options_->targetOf(original_->device); }
  bool isInput(const Buffer& buffer) const { return !computed_.contains(buffer.name); }
  bool isLastConvolution() const { return original_->buffer.name == lastConvolution_; }
  /// Passes on why a scheduler does not take the original.
  void noteDeclined(const char* scheduler, const char* reason) const;

  /// Who computes contractions in `dtype`, if generated code does not.
  Library libraryFor(DType dtype) const;
  /// The dtype in which `library` takes operands of `dtype` and gives its result. oneDNN gets
  /// float32 unless the processor has instructions for the other.
  DType workingType(Library library, DType dtype) const;
  /// The post-ops that a primitive of oneDNN may do on a result of `dtype`.
  Extern::PostOps postOpsFor(DType dtype) const;

  // Each of these adds a stage, and returns all its elements.

  OperandExpr compute(TensorType type, const Formula& element);
  OperandExpr reduce(TensorType type, const Exprs& extents, const Terms& terms);
  /// Of a kind that has operands.
  OperandExpr add(TensorType type, decltype(Stage::kind) kind);
  /// Equal copies are one stage.
  OperandExpr copy(const OperandExpr& operand, DType dtype, Exprs strides);
  /// So are equal packings.
  OperandExpr pack(TensorType type, PanelPacking packing);

 private:
  Stage declare(TensorType type) const;
  OperandExpr add(Stage stage);

  const ScheduleOptions* options_;
  Assumptions* assume_;
  std::vector<Stage> stages_;
  BufferNames computed_;
  std::string lastConvolution_;
  const Stage* original_ = nullptr;
  size_t firstNew_ = 0;
  std::unordered_multimap<Expr, OperandExpr> copies_;    ///< By the value that they copy.
  std::unordered_multimap<Expr, OperandExpr> packings_;  ///< Likewise.
};

}  // namespace fusewire
