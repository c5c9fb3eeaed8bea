#pragma once

#include <optional>
#include <string>
#include <vector>

#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/transforms/rfactor.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// What the devices have in common: deciding whether a reduction is inner or outer, and factoring
/// long rows into chunks that run side by side. Chunks depend on sizes alone, so results do not
/// depend on the number of threads.
class ReductionScheduler {
 public:
  ReductionScheduler(std::string scratchPrefix, const Assumptions& assume)
      : scratchPrefix_(std::move(scratchPrefix)), assume_(&assume) {}
  virtual ~ReductionScheduler() = default;

  /// It makes no assumption. Where lengths are symbolic, each kernel has a condition on them.
  ScheduledCluster schedule(const ReductionNest& nest);

  /// Likewise, but in chunks of about `chunk` elements whatever the length.
  ScheduledCluster scheduleInChunks(const ReductionNest& nest, int64_t chunk);

 protected:
  /// A canonical nest, to be run without splitting its rows.
  struct Rows {
    ReductionNest nest;
    bool isOuter = false;
    int64_t maxLength = INT64_MAX;  ///< In the calls that run it.
    /// Of the innermost columns before any split into chunks. What divides it divides each chunk.
    Expr run;
  };

  /// Rows of more than `longestWhole` elements are split into chunks of about `chunk`.
  struct Chunking {
    int64_t longestWhole = 0;
    int64_t chunk = 0;
  };

  /// Whether to run a canonical nest as an outer reduction.
  virtual bool choosesOuter(const ReductionNest& nest) const;
  /// Two nests that are faster than a canonical one, if there are such.
  virtual std::optional<Distributed> split(const ReductionNest& /*nest*/) { return std::nullopt; }
  virtual Chunking chooseChunking(const ReductionNest& nest, bool isOuter) const = 0;
  virtual Parts partsOfOuterRows() const { return Parts::Outermost; }
  virtual ScheduledCluster scheduleRows(const Rows& rows) = 0;
  virtual ScheduledCluster schedulePointwise(const Stmts& nests) = 0;

  const Assumptions& assume() const { return *assume_; }
  std::string freshName() { return scratchPrefix_ + std::to_string(names_++) + "_"; }

 private:
  ScheduledCluster schedule(const ReductionNest& nest, bool maySplit);
  ScheduledCluster scheduleCanonical(const ReductionNest& nest);
  ScheduledCluster scheduleChunks(const ReductionNest& nest, bool isOuter, int64_t chunk);
  /// The merge and the rest.
  ScheduledCluster scheduleAfterParts(const Factored& factored);

  std::string scratchPrefix_;
  const Assumptions* assume_;
  int names_ = 0;
};

}  // namespace fusewire
