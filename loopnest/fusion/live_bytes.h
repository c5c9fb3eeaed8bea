#pragma once

// Fusion delays work: a kernel reads all its operands at the end, where separate operators would
// have used and freed them one by one. In `x = x * a + noise()`, repeated, every draw would be
// alive at once. So a cluster takes no more stages once too much is kept for it.

#include <array>
#include <vector>

#include "loopnest/fusion/anchors.h"
#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Holding so much more than separate operators would is not worth a launch. It is about the size
/// of a second-level cache.
constexpr double kNegligibleBytes = 1 << 20;

/// Of the buffer of `stage` in this call.
double estimateBytes(const Stage& stage, const Assumptions& assume);

/// Whether later calls may have other sizes for `stage`.
bool hasSymbolicSize(const Stage& stage);

/// The temporaries that are alive while each cluster runs. Clusters count from the last to run.
class LiveBytes {
 public:
  LiveBytes(const std::vector<Stage>& stages, const BufferNames& outputs, const Anchors& anchors,
            const Assumptions& assume);

  /// Notes a temporary that the cluster `home` stores, and that is kept until `lastReader` has run.
  void add(const Stage& stage, size_t home, size_t lastReader);

  /// The clusters before it must compute nothing more. What they still read is alive in a run of
  /// separate operators too, so storing all of it adds at most the peak of such a run.
  size_t firstOpenCluster() const { return firstOpenCluster_; }

 private:
  struct Account {
    double limit = 0;
    std::vector<double> byCluster;
  };

  /// Static sizes and symbolic ones are counted apart, since either may dwarf the other.
  static size_t accountOf(const Stage& stage) { return hasSymbolicSize(stage) ? 1 : 0; }

  const Assumptions* assume_;
  std::array<Account, 2> accounts_;
  size_t firstOpenCluster_ = 0;
};

}  // namespace fusewire
