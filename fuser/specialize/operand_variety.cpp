#include "fuser/specialize/operand_variety.h"

#include <mutex>

namespace fusewire {
namespace {

constexpr size_t kMaxKinds = 12;
/// Long lists get fewer plans, since each item takes about 25 ms to compile.
constexpr size_t kMaxKindsOfLongLists = 3;
constexpr size_t kMaxItems = 32;

}  // namespace

void OperandVariety::note(size_t position, uint64_t kind, size_t items) {
  const std::scoped_lock lock(mutex_);
  Seen& seen = seen_[position];
  if (seen.kinds.insert(kind).second) {
    seen.items += items;
  }
}

bool OperandVariety::keepsChanging(size_t position) const {
  const std::scoped_lock lock(mutex_);
  const auto found = seen_.find(position);
  if (found == seen_.end()) {
    return false;
  }
  const auto& [kinds, items] = found->second;
  return kinds.size() >= (items >= kMaxItems ? kMaxKindsOfLongLists : kMaxKinds);
}

void OperandVariety::noteMisforeseen(size_t position) {
  const std::scoped_lock lock(mutex_);
  misforeseen_.insert(position);
}

bool OperandVariety::wasMisforeseen(size_t position) const {
  const std::scoped_lock lock(mutex_);
  return misforeseen_.contains(position);
}

}  // namespace fusewire
