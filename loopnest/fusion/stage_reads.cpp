#include "loopnest/fusion/stage_reads.h"

#include <algorithm>
#include <utility>

namespace fusewire {

StageReads::StageReads(const std::vector<Stage>& stages) {
  for (const Stage& stage : stages) {
    reads_.try_emplace(stage.buffer.name);
  }
}

void StageReads::add(const std::string& buffer, StageRead read) {
  const auto found = reads_.find(buffer);
  if (found == reads_.end()) {
    return;
  }
  std::vector<StageRead>& reads = found->second;
  const auto same = std::ranges::find_if(reads, [&](const StageRead& other) {
    return other.cluster == read.cluster && other.indices == read.indices;
  });
  if (same == reads.end()) {
    reads.push_back(std::move(read));
  } else {
    same->share = std::max(same->share, read.share);
    same->isPredicated = same->isPredicated || read.isPredicated;
  }
}

void StageReads::addLoads(const Exprs& values, size_t cluster, double share) {
  for (const Expr& node : postOrder(values)) {
    if (node.op() == Op::Load) {
      const std::span<const Expr> indices = node->loadIndices();
      add(node->buffer.name, {.cluster = cluster,
                              .indices = Exprs(indices.begin(), indices.end()),
                              .share = share,
                              .isPredicated = !node->loadPredicate().is(1)});
    }
  }
}

std::vector<StageRead> StageReads::take(const Stage& stage) {
  return std::exchange(reads_.at(stage.buffer.name), {});
}

}  // namespace fusewire
