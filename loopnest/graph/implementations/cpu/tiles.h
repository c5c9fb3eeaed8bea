#pragma once

// Contractions in a CPU's register tiles. Each function that gives nothing leaves it to a library.

#include <optional>

#include "loopnest/graph/implementations/expansion.h"

namespace fusewire {

/// Whether generated code can compute so many `products` in register tiles.
bool generatesTiles(Expansion& expansion, const Expr& products);

/// Whether oneDNN has instructions for the reduced float `dtype`, which outrun float32's.
bool hasNativeProducts(const Expansion& expansion, DType dtype);

/// Adds `kernel` with the bias of `original`, and a copy of its result `sums` as a `type`.
OperandExpr addWithBias(Expansion& expansion, Contraction kernel, const Contraction& original,
                        const TensorType& sums, const TensorType& type);

std::optional<OperandExpr> implementMatmulInTiles(Expansion& expansion, const Contraction& matmul,
                                                  const TensorType& type);

std::optional<OperandExpr> implementConvolutionInTiles(Expansion& expansion,
                                                       const Contraction& whole,
                                                       const TensorType& type);

}  // namespace fusewire
