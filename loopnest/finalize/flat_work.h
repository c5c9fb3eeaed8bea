#pragma once

#include <optional>
#include <string>
#include <vector>

#include "loopnest/fusion/clustering.h"
#include "loopnest/schedulers/gpu/alignment.h"

namespace fusewire {

/// The work of a cluster that passes once over the whole of some dense buffers, as one loop.
struct FlatWork {
  /// All of the work but its length and the names of its buffers and symbols.
  using Structure = std::vector<int64_t>;

  ReductionNest nest;  ///< With one column loop and no rows, with or without reductions.
  Structure structure;
  // In the order of their first uses, so those of equal structures correspond.
  std::vector<std::string> buffers;
  Exprs symbols;

  const Expr& length() const { return nest.columns.front().extent; }
};

/// Nothing if `cluster` does other work.
std::optional<FlatWork> flatWorkOf(const KernelCluster& cluster, const Misalignments& misalignments,
                                   const Assumptions& assume);

/// `cluster`, doing `work` over `length` elements in place of its own.
KernelCluster withWork(KernelCluster cluster, const FlatWork& work, const Expr& length);

}  // namespace fusewire
