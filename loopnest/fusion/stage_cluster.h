#pragma once

#include <optional>
#include <vector>

#include "loopnest/fusion/clustering.h"
#include "loopnest/fusion/regions.h"
#include "loopnest/fusion/row_split.h"
#include "loopnest/transforms/inline.h"

namespace fusewire {

/// The stages of one kernel, while clustering decides which they are.
struct StageCluster {
  /// A stage that is stored or checked here, at indices that reach each of its elements.
  struct Member {
    const Stage* stage;
    Exprs indices;
  };

  Device device;
  Regions regions;  ///< Over the dimensions of the first member.
  std::vector<size_t> layoutOrder;
  std::vector<Member> members;
  StagesByBuffer computed;  ///< Inlined here, or stored here. No reduction is among them.
  size_t evaluations = 0;   ///< Of a stage at some indices, so far.

  std::vector<const Stage*> reductions;  ///< Each before those that it reads.
  /// Set by the first of them. It may add loops to those of `regions`, which are then its columns.
  std::optional<RowSplit> rowSplit;
  Exprs addedVariables;
  bool isSealed = false;           ///< It computes nothing but its one member.
  const Anchor* anchor = nullptr;  ///< What stores that member, if anything does.
  /// Makes it the scatter of its first member, whose indices are then those of the update.
  std::optional<Store> update;

  Exprs variables() const;
  /// A check must fail before that, so it needs an earlier cluster.
  bool writesInput() const;

  /// Whether its reductions are scans or sorts.
  bool scansOrSorts() const { return !reductions.empty() && reductions.front()->is<ScanOrSort>(); }
  bool hasRoomToScanOrSort(const Stage& stage) const;

  /// Whether the cuts of `candidate` leave every row whole, and all updates in their order.
  bool allowsCuts(const Regions& candidate) const;
  /// The columns of a row are taken together, so no two may update one element.
  bool allowsColumns(const std::vector<Digit>& columns) const;

  KernelCluster toKernelCluster(Assumptions& assume) const;
};

/// Whether each cut of `regions` falls between rows.
bool cutsBetweenRows(const Regions& regions, const RowSplit& split);

}  // namespace fusewire
