#pragma once

// What the operators that give rows a mean of 0 and a variance of 1 share.

#include <optional>

#include "tensorexpr/operators/reduction/rows.h"

namespace fusewire {

/// An optional tensor argument. Refuses one that lacks these `sizes`, or the device of `input`.
std::optional<Tensor> parameterOf(Call& call, std::string_view name, const Tensor& input,
                                  const Exprs& sizes);

/// The arguments `weight` and `bias`, either of which may be `None`.
class Affine {
 public:
  /// Where eager lets a reduced-float input have `Float32` parameters.
  enum class Mixing : uint8_t { OnCpu, Everywhere };

  /// Refuses an input that is no float, and parameters that do not suit it or lack these `sizes`.
  Affine(Call& call, const Tensor& input, const Exprs& sizes, Mixing mixing);

  /// Of the parameters, or of the input if there are none.
  DType dtype() const { return dtype_; }

  /// `x * weight + bias`, with the parameters at `indices`.
  Expr apply(const Expr& x, const Exprs& indices) const;

 private:
  std::optional<Tensor> weight_;
  std::optional<Tensor> bias_;
  DType dtype_;
};

/// Of each row, in the input's arithmetic type.
struct Statistics {
  Tensor mean;
  Tensor inverseDeviation;  ///< 1 / sqrt(variance + eps).
  Tensor squaredDeviations;

  Expr standardise(const Expr& x, const Exprs& row) const;

  /// What the native operators return: `output`, and then the statistics as a `dtype`.
  Value::List after(Lowering& lowering, const Tensor& output, DType dtype) const;
};

/// `value` gives elements of `dtype`, widened.
Statistics statisticsOf(const Rows& rows, DType dtype, const Formula& value, const Expr& eps);

}  // namespace fusewire
