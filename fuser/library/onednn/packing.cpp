#include "fuser/library/onednn/packing.h"

#include <algorithm>
#include <deque>
#include <map>

#include "fuser/support/activity.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

struct Registry {
  Mutex mutex;
  std::map<dnnl::memory::dims, std::deque<Packing>> packings;
};

Registry& registry() {
  static Registry& instance = *new Registry;  // Threads may outlive static objects.
  return instance;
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

void* findOrPack(PackedCopies& known, void* original, const Packing& packing,
                 dnnl::stream& stream) {
  const std::scoped_lock lock(known.mutex);
  for (const std::shared_ptr<const PackedWeights>& copy : known.copies) {
    if (copy->original == original && copy->packing == &packing) {
      return copy->memory.get_data_handle();
    }
  }
  dnnl::memory plain(packing.plain, cpuEngine(), original);
  dnnl::memory packed(packing.packed, cpuEngine());
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  known.copies.push_back(
      std::make_shared<PackedWeights>(PackedWeights{&packing, original, packed}));
  counters.weightsPacked.add();
  return packed.get_data_handle();
}

}  // namespace fusewire
