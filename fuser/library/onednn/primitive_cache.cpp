#include "fuser/library/onednn/primitive_cache.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

constexpr size_t kMaxCachedBytes = size_t{96} << 20;
/// oneDNN has a cache of primitives and one of their kernels, and bounds both only by a count.
constexpr int kMaxEntriesInOneDnn = 64;

/// oneDNN does not tell. These are about the largest resident sizes measured with version 3.13.
size_t estimatedBytes(const OneDnnCall& call) {
  constexpr size_t kProductBytes = size_t{448} << 10;
  constexpr size_t kConvolutionBytes = size_t{128} << 10;
  // A convolution has code for each way in which its taps can overlap the end of a row.
  constexpr size_t kBytesPerTap = size_t{20} << 10;
  const ConvParams* conv = call.externOp->conv();
  if (!conv) {
    return kProductBytes;
  }
  const ArrayView& weights =
      conv->pass == Pass::WeightsGradient ? call.result : call.operands[ExternOp::kWeights];
  return kConvolutionBytes + kBytesPerTap * weights.sizes.back();
}

/// All that a `Primitive` depends on.
class Key {
 public:
  void describe(const OneDnnCall& call) {
    const ExternOp& externOp = *call.externOp;
    numbers_.assign({call.threads, call.packedCopies != nullptr ? 1 : 0, call.accumulates ? 1 : 0,
                     externOp.hasBias ? 1 : 0});
    numbers_.push_back(std::ssize(externOp.postOps));
    for (const PostOp op : externOp.postOps) {
      numbers_.push_back(static_cast<int64_t>(op));
    }
    add(call.result);
    for (const ArrayView& operand : call.operands) {
      add(operand);
    }
    if (const ConvParams* conv = externOp.conv()) {
      numbers_.push_back(conv->isTransposed ? -conv->groups : conv->groups);
      numbers_.push_back(conv->parts);
      numbers_.push_back(static_cast<int64_t>(conv->pass));
      add(conv->stride);
      add(conv->padding);
      add(conv->dilation);
      add(conv->outputPadding);
    }
  }

  bool operator==(const Key&) const = default;

  struct Hash {
    size_t operator()(const Key& key) const {
      const std::span bytes = std::as_bytes(std::span(key.numbers_));
      return std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    }
  };

 private:
  void add(std::span<const int64_t> list) {
    numbers_.push_back(std::ssize(list));
    numbers_.insert(numbers_.end(), list.begin(), list.end());
  }

  void add(const ArrayView& view) {
    numbers_.push_back(static_cast<int64_t>(view.dtype));
    add(view.sizes);
    add(view.strides);
  }

  std::vector<int64_t> numbers_;
};

class PrimitiveCache {
 public:
  PrimitiveCache() {
    dnnl::set_primitive_cache_capacity(
        std::min(dnnl::get_primitive_cache_capacity(), kMaxEntriesInOneDnn));
  }

  std::shared_ptr<const Primitive> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) {
      return nullptr;
    }
    found->second.lastUse = ++uses_;
    return found->second.primitive;
  }

  void add(const Key& key, std::shared_ptr<const Primitive> primitive, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (entries_.try_emplace(key, Entry{std::move(primitive), bytes, ++uses_}).second) {
      bytes_ += bytes;
    }
    while (bytes_ > kMaxCachedBytes) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& entry) { return entry.second.lastUse; });
      bytes_ -= oldest->second.bytes;
      entries_.erase(oldest);
    }
  }

 private:
  struct Entry {
    std::shared_ptr<const Primitive> primitive;
    size_t bytes = 0;
    uint64_t lastUse = 0;
  };

  Mutex mutex_;
  std::unordered_map<Key, Entry, Key::Hash> entries_;
  size_t bytes_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace

std::shared_ptr<const Primitive> primitiveFor(const OneDnnCall& call) {
  static PrimitiveCache& cache = *new PrimitiveCache;  // Threads may outlive static objects.
  thread_local Key key;
  key.describe(call);
  std::shared_ptr<const Primitive> primitive = cache.find(key);
  if (!primitive) {
    primitive = std::make_shared<const Primitive>(call);
    cache.add(key, primitive, estimatedBytes(call));
  }
  return primitive;
}

}  // namespace fusewire
