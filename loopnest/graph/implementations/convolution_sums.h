#pragma once

// Keeping a convolution within the error bound.
//
// oneDNN's channels-last kernels add all the terms of a sum in one run, while eager's mostly add
// them in blocks, which in a deep layer errs a tenth as much. So the channels are divided into
// parts, each part is a group that gives all of the result's channels, and a kernel adds those.

#include <optional>

#include "tensorexpr/ir/contraction.h"

namespace fusewire {

/// The operands of a convolution's forward pass.
struct ConvOperands {
  OperandExpr source;
  OperandExpr weights;
};

/// The taps of weights, or the pixels of an image.
Expr areaOf(const OperandExpr& array);

/// Into how many parts oneDNN must divide the channels that it sums over, in a call with this
/// `conv` for the convolution of `inputs` or for its source's gradient. Nothing if no division
/// will do, which leaves the call to ATen.
std::optional<int64_t> partsOfSum(Assumptions& assume, ConvOperands inputs, const ConvParams& conv);

/// What gives the channels of each part in turn.
ConvParams inParts(ConvParams conv, int64_t parts);

/// An element of the whole sum, from `sums` that have the channels of each part in turn.
Expr sumOfParts(const OperandExpr& sums, int64_t parts, Exprs indices);

/// Whether oneDNN's gradient of the weights, a sum over the batch and the pixels, is within the
/// bound. It is where eager has a direct kernel too. Otherwise eager multiplies matrices, and errs
/// a fifth as much.
bool isWeightsGradientAccurate(const ConvOperands& inputs, const ConvParams& conv);

}  // namespace fusewire
