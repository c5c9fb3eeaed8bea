#pragma once

#include <string>
#include <vector>

#include "fuser/specialize/input_metadata.h"
#include "fuser/specialize/shape_profile.h"
#include "fuser/support/options.h"
#include "loopnest/buffer_names.h"
#include "loopnest/schedulers/gpu/alignment.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

/// Turns the described inputs of a call, one after another, into the values that lowering works on.
/// Each number becomes a constant or a symbol, and `Assumptions` learns which.
class Binder {
 public:
  Binder(const InputMetadata& call, ShapeProfile& shapeProfile, Assumptions& assume,
         const Options& options)
      : call_(&call), shapeProfile_(&shapeProfile), assume_(&assume), options_(&options) {}

  Value bindNext();

  /// How many of the description's numbers there are, up to the end of the inputs so far.
  size_t numberCount() const { return nextNumber_; }

  /// All that were bound, also within lists. `Storage::input` counts these.
  const std::vector<Tensor>& tensors() const { return tensors_; }
  const std::vector<Tensor>& tensorsThatNeedGradients() const { return needGradients_; }
  const Misalignments& misalignments() const { return misalignments_; }
  /// See `ScheduleOptions::privateWeights`.
  const BufferNames& privateWeights() const { return privateWeights_; }

 private:
  int64_t valueAt(size_t position) const { return call_->numbers[position].bits; }
  bool isSteady(size_t position) { return shapeProfile_->isSteady(*call_, position); }
  Expr bindAsConstant(size_t position);
  Expr bindAsSymbol(size_t position, DType dtype, Interval bounds = {});
  bool staysStatic(const Token& token, size_t position);

  Expr bindScalar(const Token& token, size_t position);
  Value bindList(const Token& token);
  Value bindTensor(const Token& token);
  Value bindQuantized();
  Value bindObject();
  bool isShortAxis(TensorNumbers where, size_t dim) const;
  Expr bindSize(const Token& token, TensorNumbers where, size_t dim);
  Exprs bindStrides(const Token& token, TensorNumbers where, const Exprs& sizes);
  Expr bindMisalignment(TensorNumbers where);

  const InputMetadata* call_;
  ShapeProfile* shapeProfile_;
  Assumptions* assume_;
  const Options* options_;
  size_t nextToken_ = 0;
  size_t nextObject_ = 0;
  size_t nextNumber_ = InputMetadata::kFirstOfInputs;
  std::vector<Tensor> tensors_;
  std::vector<Tensor> needGradients_;
  Misalignments misalignments_;
  BufferNames privateWeights_;
};

/// The symbol that stands for a description's number.
Expr numberSymbol(size_t position, DType dtype = DType::Index, Interval bounds = {});

Value::Unsupported unsupported(FallbackReason reason);

}  // namespace fusewire
