#include "loopnest/fusion/live_bytes.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "loopnest/fusion/stage_points.h"

namespace fusewire {
namespace {

/// Times the peak of separate operators. It lets a sum of four equal products stay one kernel.
constexpr double kAllowedGrowth = 1.25;

}  // namespace

double estimateBytes(const Stage& stage, const Assumptions& assume) {
  return estimateElements(stage.sizes, assume) * byteSize(stage.buffer.dtype);
}

bool hasSymbolicSize(const Stage& stage) {
  return !std::ranges::all_of(stage.sizes,
                              [](const Expr& size) { return size.integer().has_value(); });
}

LiveBytes::LiveBytes(const std::vector<Stage>& stages, const BufferNames& outputs,
                     const Anchors& anchors, const Assumptions& assume)
    : assume_(&assume) {
  std::unordered_map<std::string, const Stage*> unread;
  for (const Stage& stage : stages) {
    if (!outputs.contains(stage.buffer.name)) {
      unread.emplace(stage.buffer.name, &stage);
    }
  }

  // Backwards through a run of separate operators, in which a last read brings a temporary to life.
  std::array<double, 2> alive{};
  for (const Stage& stage : std::views::reverse(stages)) {
    const bool isOutput = outputs.contains(stage.buffer.name);
    const bool isRead = !isOutput && !unread.contains(stage.buffer.name);
    if (!isOutput && !isRead && !stage.is<Assertion>() && !isRngCall(stage)) {
      continue;
    }
    for (const std::string& name : anchors.buffersReadFor(stage)) {
      if (const auto operand = unread.extract(name)) {
        const size_t account = accountOf(*operand.mapped());
        alive[account] += estimateBytes(*operand.mapped(), assume);
        accounts_[account].limit =
            std::max(accounts_[account].limit, kAllowedGrowth * alive[account]);
      }
    }
    if (isRead) {
      alive[accountOf(stage)] -= estimateBytes(stage, assume);
    }
  }
  accounts_.front().limit += kNegligibleBytes;
}

void LiveBytes::add(const Stage& stage, size_t home, size_t lastReader) {
  auto& [limit, byCluster] = accounts_[accountOf(stage)];
  const double bytes = estimateBytes(stage, *assume_);
  byCluster.resize(std::max(byCluster.size(), home + 1));
  for (size_t cluster = std::max(lastReader, firstOpenCluster_); cluster <= home; ++cluster) {
    byCluster[cluster] += bytes;
    if (byCluster[cluster] > limit) {
      firstOpenCluster_ = cluster + 1;
    }
  }
}

}  // namespace fusewire
