#pragma once

// What all reductions share: which dimensions they reduce, and the stages that they are made of.

#include <functional>
#include <vector>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// The elements of a tensor, divided into rows. A row is those that differ only in the reduced
/// dimensions, wherever these lie.
///
/// Every tensor made here has one value for each row. It is contiguous, as eager's results are.
class Rows {
 public:
  /// From the indices of an element, and those of its row, to its part in a reduction.
  using RowTerms = std::function<Reduction(const Exprs& element, const Exprs& row)>;

  /// `dims` are distinct and counted from the front. At rank 0 they may hold 0, which is ignored.
  Rows(Lowering& lowering, Device device, Exprs sizes, const std::vector<int64_t>& dims,
       bool keepsDims);
  Rows(Lowering& lowering, const Tensor& self, const std::vector<int64_t>& dims, bool keepsDims);

  /// By the arguments `dim` and `keepdim`. If `dim` is missing or empty, all of `self` is one row.
  Rows(Call& call, const Tensor& self);

  /// All of `self` as one row, with 0-dim results.
  static Rows whole(Lowering& lowering, const Tensor& self);

  void setFewTerms(FewTerms few) { few_ = few; }

  Lowering& lowering() const { return *lowering_; }
  Assumptions& assume() const { return lowering_->assume(); }

  /// The number of elements in a row.
  Expr length() const;
  bool areEmpty() const;

  Exprs rowOf(const Exprs& element) const;
  /// How many elements of its row come before this one.
  Expr positionOf(const Exprs& element) const;

  Tensor reduce(DType dtype, const RowTerms& terms) const;
  /// For a reducer of one operand: `value` of each element, cast to `dtype`.
  Tensor reduce(DType dtype, Reducer reducer, const Formula& value) const;

  /// `value` takes the indices of a row.
  Tensor compute(DType dtype, const Formula& value) const;

 private:
  /// The `items`, one for each dimension, that belong to reduced ones.
  Exprs reducedOf(const Exprs& items) const;
  /// The others, with `filler` for a reduced dimension that is kept.
  Exprs keptOf(const Exprs& items, int64_t filler) const;
  Exprs elementOf(const Exprs& row, const Exprs& reduced) const;
  TensorType resultType(DType dtype) const;

  Lowering* lowering_;
  Device device_;
  Exprs sizes_;
  std::vector<bool> isReduced_;
  bool keepsDims_;
  FewTerms few_ = FewTerms::Unroll;
};

/// The dimensions from `first` up to, but not including, `end`.
std::vector<int64_t> dimsBetween(int64_t first, int64_t end);

/// The argument `keepdim`, which is false where an overload lacks it.
bool keepsDims(Call& call);

/// The elements of `self`, converted to `dtype` and then widened for arithmetic.
Formula elementsAs(DType dtype, const Tensor& self);

/// The elements of `self`, widened for arithmetic.
Formula elementsOf(const Tensor& self);

}  // namespace fusewire
