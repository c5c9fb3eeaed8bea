#pragma once

#include <string_view>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// Calls operators of the table, for one that eager makes of others. Each step then has eager's
/// promotion, rounding and strides, and refuses what eager raises for.
///
///   const Composer aten(lowering);
///   aten("abs", aten("sub", a, b));
///
/// A name may be an in-place form, whose target must be a tensor that the caller made.
class Composer {
 public:
  explicit Composer(Lowering& lowering) : lowering_(&lowering) {}

  Tensor operator()(std::string_view name, const Tensor& self) const;

  /// `other` is a tensor or a number. Sums and differences get an `alpha` of 1.
  Tensor operator()(std::string_view name, const Tensor& self, const Value& other) const;

  Tensor call(std::string_view name, std::vector<Argument> arguments) const;

 private:
  Lowering* lowering_;
};

}  // namespace fusewire
