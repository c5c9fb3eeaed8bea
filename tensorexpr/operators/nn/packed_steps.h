#pragma once

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// Where the steps of a `PackedSequence` lie among its rows. A layer runs all of its batch in each
/// step, and the sequences that have ended keep their state.
class PackedSteps {
 public:
  /// Checks `batchSizes` as the plan runs.
  PackedSteps(Lowering& lowering, const Tensor& batchSizes, Expr rows, Expr batch);

  const Expr& length() const { return batchSizes_.sizes().front(); }

  /// [batch, features] from [rows, features]. An ended sequence gets some other row.
  Tensor stepOf(const Tensor& packed, const Expr& step) const;
  /// `next` for the sequences that have this step, and `current` for the others.
  Tensor whereActive(const Expr& step, const Tensor& next, const Tensor& current) const;
  /// [rows, features] from [length, batch, features].
  Tensor pack(const Tensor& padded) const;

 private:
  Expr isActive(const Expr& step, const Expr& sequence) const;
  /// Of a sequence that has ended, any row.
  Expr rowOf(const Expr& step, const Expr& sequence) const;

  Lowering* lowering_;
  Tensor batchSizes_;
  Tensor ends_;  ///< Of each step's rows.
  Expr rows_;
  Expr batch_;
};

}  // namespace fusewire
