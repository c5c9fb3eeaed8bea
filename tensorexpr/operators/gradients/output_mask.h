#pragma once

#include "tensorexpr/lowering/call.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

/// The argument `output_mask`: which of a layer's gradients are wanted. The others are `None`.
struct OutputMask {
  explicit OutputMask(Call& call) {
    const auto& flags = call.get("output_mask").as<Value::List>();
    refuseUnless(flags.size() == 3, "the mask has the wrong length");
    input = call.assume().holds(flags[0].as<Expr>());
    weight = call.assume().holds(flags[1].as<Expr>());
    bias = call.assume().holds(flags[2].as<Expr>());
  }

  bool input;
  bool weight;
  bool bias;
};

}  // namespace fusewire
