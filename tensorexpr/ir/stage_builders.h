#pragma once

// The ways to make maps and reductions, for lowering and for the passes that follow it.

#include <string>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// A tensor that an operator makes.
struct TensorType {
  DType dtype = DType::Float32;
  Device device;
  Exprs sizes;
  Exprs strides;  ///< Dense and without overlap, in any order.
};

/// A term of the element at `kept`. `reduced` has an index for each extent of the reduction.
using Terms = std::function<Reduction(const Exprs& kept, const Exprs& reduced)>;

/// What becomes of a reduction of just a few terms. Unrolled, it is pointwise and fuses with
/// anything. As a loop, it keeps its terms for a consumer that needs them again.
enum class FewTerms : uint8_t { Unroll, Loop };

/// A map that has no pieces yet.
Stage declareStage(std::string name, TensorType type);

TensorType typeOf(const Stage& stage);

/// Whether a size is the constant 0.
bool isEmpty(const Stage& stage);

/// A box that starts at the origin. Its value is cast to `dtype`.
Piece makePiece(const Exprs& extents, DType dtype, const Formula& element);

// These call their function at once, or not at all if the stage is empty.

void defineMap(Stage& stage, const Formula& element);

/// Each element reduces `terms` over all indices within `extents`.
void defineReduction(Stage& stage, const Exprs& extents, const Terms& terms, FewTerms few,
                     Assumptions& assume);

}  // namespace fusewire
