#pragma once

// The parts of a canonical reduction nest that a CPU does better in a pointwise kernel.

#include <optional>
#include <string>

#include "loopnest/target.h"
#include "loopnest/transforms/rfactor.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Whether so many `lanes` fill at most half a vector, and the statements for each element are
/// costly. A pointwise kernel would fill its vectors.
bool idlesLanesOnCostlyElements(const ReductionNest& nest, const Expr& lanes, const Target& target);

/// A load that vectors along `lanes` would gather many times over, as they would a factor of a
/// product.
std::optional<Expr> findRepeatedGather(const ReductionNest& nest, const For& lanes,
                                       const Assumptions& assume);

/// Copies what `gathered` loads, so that it is dense along `lanes`, and has `nest` load that.
Distributed packOperand(const ReductionNest& nest, const Expr& gathered, const For& lanes,
                        const std::string& name);

}  // namespace fusewire
