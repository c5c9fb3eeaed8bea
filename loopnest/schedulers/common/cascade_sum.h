#pragma once

#include <string>
#include <vector>

#include "loopnest/schedulers/common/row_passes.h"

namespace fusewire {

/// The accumulators of one pass. Each slot, such as a vector's lane, has its own.
///
/// A sum of floats takes a few terms at a time in its own dtype, and adds each such block to a sum
/// in float64. Its error then hardly grows with the length of the row.
class CascadeSum {
 public:
  /// How a schedule runs statements that depend on the slot.
  struct Layout {
    Expr slot;
    int64_t columnsPerStep = 1;  ///< Of the innermost loop. In a step, each slot takes one term.
    Transform forEachSlot;
    Transform innermostLoop;
  };

  /// No slot takes more than `maxSteps` terms.
  CascadeSum(const RowPass& pass, Layout layout, int64_t maxSteps, const std::string& name);

  const std::vector<Buffer>& buffers() const { return buffers_; }

  /// The whole pass over `columns`, apart from what it does before them.
  Stmt run(std::vector<For> columns) const;

  /// After that, a slot's share of the reduction at `position`. It may have a wider dtype.
  Expr total(size_t position) const { return accumulators_[position].back(); }

 private:
  Stmt runInBlocks(const Stmt& loop, size_t level) const;
  Stmt clear(size_t level) const;
  Stmt addToNextLevel(size_t level) const;

  const RowPass* pass_;
  Layout layout_;
  size_t topLevel_ = 0;
  /// For each reduction, from the level that takes its terms up. An exact reduction has just one.
  std::vector<Exprs> accumulators_;
  std::vector<Buffer> buffers_;
};

}  // namespace fusewire
