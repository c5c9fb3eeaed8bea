#pragma once

// The parts of the lowering table for the operators of a backward pass.

#include "tensorexpr/operators/table.h"

namespace fusewire {

Operators activationGradientOperators();
Operators autodiffOperators();
Operators convolutionGradientOperators();
Operators indexingGradientOperators();
Operators lossGradientOperators();
Operators normalisationGradientOperators();
Operators scanGradientOperators();
Operators softmaxGradientOperators();
Operators windowGradientOperators();

}  // namespace fusewire
