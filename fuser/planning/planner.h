#pragma once

#include "fuser/planning/plan.h"
#include "fuser/specialize/shape_profile.h"
#include "fuser/support/options.h"

namespace fusewire {

/// The compiler's whole pipeline: a plan for the instructions from `begin` on that serves `call`,
/// whose reads are afterwards those that the plan needs. Any exception is an internal failure.
Plan makePlan(const Program& program, size_t begin, CallReader& call, ShapeProfile& shapeProfile,
              const Options& options);

/// A plan that leaves all instructions from `begin` on to ATen, for any call with this signature.
Plan makeAtenPlan(const Program& program, size_t begin, const Signature& signature,
                  std::string reason);

}  // namespace fusewire
