#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorexpr/lowering/loop_builder.h"

namespace fusewire {

/// A tensor from before a loop, in which each turn replaces some *rows*: the elements at one index
/// of some dimensions, as `out[i]` and `out[:, i]` are. A turn costs only those rows.
///
/// The loop has a copy with those dimensions outermost, and the host stacks each row into it after
/// the turn. Until then a read chooses between the copy and the rows that wait:
///
///   out[i] = x;  y = out[j]   ->   y = j == i ? x : copy[j];  copy[i] = x
class LoopBuilder::WrittenRows {
 public:
  /// Before the loop starts. `base` is dense, and this lowering made it.
  WrittenRows(Lowering& lowering, const Tensor& base);

  const Tensor& base() const { return base_; }

  /// `row` is a view of the tensor. `value` has its sizes and its dtype.
  void write(const Tensor& row, const Tensor& value);

  /// Before the loop ends, which `end` describes.
  void stackInto(LoopEnd& end);
  /// After that.
  void giveContents() const;
  void undoWrites() const { base_.storage() = before_; }

 private:
  /// Of the first row that is written, which lies at `indices`.
  void chooseOrder(const Exprs& indices);
  /// Whether an earlier loop stacked into the memory that the tensor had, which this one takes
  /// over.
  bool takesOver() const;
  /// Keeps their formulas from being computed later, when the copy holds something else.
  void sealReadersOf(const std::string& buffer) const;

  Lowering* lowering_;
  Tensor base_;
  Storage before_;
  size_t copyStage_ = 0;
  Buffer copy_;
  std::vector<int64_t> order_;   ///< The copy's dimensions of a size other than 1, outermost first.
  std::vector<size_t> patches_;  ///< The stages that say what the tensor holds after each write.
  std::vector<StackedTensor> stacks_;
};

}  // namespace fusewire
