#pragma once

// A convolution that spreads with a stride, as one with a stride of 1 for each phase of its result.

#include "loopnest/graph/implementations/expansion.h"

namespace fusewire {

/// Whether a convolution that spreads with a stride has enough channels to fill vectors, more
/// products of taps than are worth storing, and a source that is large beside its padding.
bool isBestPhaseByPhase(Expansion& expansion, const Contraction& convolution,
                        const TensorType& type);

/// Computes the phases one by one, and then interleaves them.
OperandExpr convolvePhaseByPhase(Expansion& expansion, const Contraction& spreading,
                                 const TensorType& type);

}  // namespace fusewire
