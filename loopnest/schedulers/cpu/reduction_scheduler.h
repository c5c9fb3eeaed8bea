#pragma once

#include "loopnest/schedulers/common/reduction_scheduler.h"
#include "loopnest/target.h"

namespace fusewire {

class CpuReductionScheduler final : public ReductionScheduler {
 public:
  CpuReductionScheduler(const Target& target, std::string scratchPrefix, const Assumptions& assume)
      : ReductionScheduler(std::move(scratchPrefix), assume), target_(target) {}

 private:
  bool choosesOuter(const ReductionNest& nest) const override;
  std::optional<Distributed> split(const ReductionNest& nest) override;
  Chunking chooseChunking(const ReductionNest& nest, bool isOuter) const override;
  ScheduledCluster scheduleRows(const Rows& rows) override;
  ScheduledCluster schedulePointwise(const Stmts& nests) override;

  Target target_;
};

}  // namespace fusewire
