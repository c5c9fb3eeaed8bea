#pragma once

#include "loopnest/schedulers/common/reduction_scheduler.h"
#include "loopnest/schedulers/gpu/rows.h"
#include "loopnest/target.h"

namespace fusewire {

/// Chooses how many threads share a row. A symbolic length gets a kernel for each class of lengths.
class GpuReductionScheduler final : public ReductionScheduler {
 public:
  GpuReductionScheduler(const Target& target, const Misalignments& misalignments,
                        std::string scratchPrefix, const Assumptions& assume)
      : ReductionScheduler(std::move(scratchPrefix), assume),
        target_(target),
        misalignments_(&misalignments) {}

 private:
  Chunking chooseChunking(const ReductionNest& nest, bool isOuter) const override;
  Parts partsOfOuterRows() const override;
  ScheduledCluster scheduleRows(const Rows& rows) override;
  ScheduledCluster schedulePointwise(const Stmts& nests) override;

  struct WideAccess {
    int lanes = 1;
    Expr divides;  ///< Whether the lanes divide the loop that they run along. False for one lane.
  };

  WideAccess chooseWideAccess(const Rows& rows) const;
  ScheduledCluster::Variant variantFor(const Rows& rows, const GpuRowShape& shape,
                                       const Expr& condition) const;
  /// With wide accesses if they can be aligned, and else or also without.
  ScheduledCluster::Variants scheduleAligned(const Rows& rows) const;
  ScheduledCluster::Variants scheduleByLength(const Rows& rows) const;
  GpuRowShape chooseShape(const Rows& rows, int lanes) const;

  Target target_;
  const Misalignments* misalignments_;
};

}  // namespace fusewire
