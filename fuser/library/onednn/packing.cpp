#include "fuser/library/onednn/packing.h"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "fuser/activity.h"
#include "tensorexpr/mutex.h"

namespace fusewire {
namespace {

struct Registry {
  using Key = std::tuple<const void*, int64_t, const Packing*>;

  Mutex mutex;
  std::map<dnnl::memory::dims, std::deque<Packing>> packings;
  std::map<Key, std::weak_ptr<const PackedWeights>> copies;
  size_t nextSweep = 0;
};

Registry& registry() {
  static Registry& instance = *new Registry;  // Threads may outlive static objects.
  return instance;
}

std::shared_ptr<const PackedWeights> pack(const ConstantWeights& weights, void* original,
                                          const Packing& packing, dnnl::stream& stream) {
  auto copy = std::make_shared<PackedWeights>(PackedWeights{
      &packing, original, weights.version, weights.retain(), {packing.packed, cpuEngine()}});
  dnnl::memory plain(packing.plain, cpuEngine(), original);
  dnnl::reorder(plain, copy->memory).execute(stream, plain, copy->memory);
  counters.weightsPacked.add();
  return copy;
}

std::shared_ptr<const PackedWeights> findShared(const ConstantWeights& weights, void* original,
                                                const Packing& packing, dnnl::stream& stream) {
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  if (all.copies.size() >= all.nextSweep) {
    std::erase_if(all.copies, [](const auto& entry) { return entry.second.expired(); });
    all.nextSweep = 2 * all.copies.size();
  }
  std::weak_ptr<const PackedWeights>& known = all.copies[{original, weights.version, &packing}];
  std::shared_ptr<const PackedWeights> copy = known.lock();
  if (!copy) {
    copy = pack(weights, original, packing, stream);
    known = copy;
  }
  return copy;
}

}  // namespace

const Packing& internPacking(const dnnl::memory::desc& plain, const dnnl::memory::desc& packed) {
  const std::scoped_lock lock(registry().mutex);
  std::deque<Packing>& known = registry().packings[plain.get_dims()];
  const auto found = std::ranges::find_if(
      known, [&](const Packing& each) { return each.plain == plain && each.packed == packed; });
  return found == known.end() ? known.emplace_back(Packing{plain, packed}) : *found;
}

std::vector<dnnl::memory::desc> formatsInUse(const dnnl::memory::desc& plain) {
  const std::scoped_lock lock(registry().mutex);
  std::vector<dnnl::memory::desc> formats;
  for (const Packing& packing : registry().packings[plain.get_dims()]) {
    if (packing.plain == plain) {
      formats.push_back(packing.packed);
    }
  }
  return formats;
}

std::shared_ptr<const PackedWeights> findOrPack(const ConstantWeights& weights, void* original,
                                                const Packing& packing, dnnl::stream& stream) {
  using Copies = PackedWeightsSlot::Copies;
  const auto isStale = [&](const std::shared_ptr<const PackedWeights>& copy) {
    return copy->original != original || copy->version != weights.version;
  };
  const std::shared_ptr<const Copies> held = weights.slot->copies.load();
  if (held) {
    for (const std::shared_ptr<const PackedWeights>& copy : *held) {
      if (copy->packing == &packing && !isStale(copy)) {
        return copy;
      }
    }
  }
  Copies copies = held ? *held : Copies();
  std::erase_if(copies, isStale);
  std::shared_ptr<const PackedWeights> copy = findShared(weights, original, packing, stream);
  copies.push_back(copy);
  weights.slot->copies.store(std::make_shared<const Copies>(std::move(copies)));
  return copy;
}

}  // namespace fusewire
