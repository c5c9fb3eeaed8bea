#include "fuser/library/onednn.h"

#include <string>
#include <unordered_map>
#include <utility>

#include "fuser/library/onednn/gemm.h"
#include "fuser/library/onednn/primitive.h"
#include "tensorexpr/errors.h"

namespace fusewire {
namespace {

/// A thread keeps between this many primitives and twice as many.
constexpr size_t kRecentPrimitives = 1024;
constexpr size_t kMaxKeptScratchBytes = size_t{64} << 20;

/// All that a `Primitive` depends on.
class Key {
 public:
  void describe(const OneDnnCall& call) {
    const Routine& routine = *call.routine;
    numbers_.assign({call.threads, call.constantWeights ? 1 : 0, routine.hasBias ? 1 : 0});
    numbers_.push_back(std::ssize(routine.postOps));
    for (const PostOp op : routine.postOps) {
      numbers_.push_back(static_cast<int64_t>(op));
    }
    add(call.result);
    for (const ArrayView& operand : call.operands) {
      add(operand);
    }
    if (const std::optional<Sliding>& sliding = routine.sliding) {
      numbers_.push_back(sliding->isTransposed ? -sliding->groups : sliding->groups);
      numbers_.push_back(sliding->parts);
      numbers_.push_back(static_cast<int64_t>(sliding->pass));
      add(sliding->stride);
      add(sliding->padding);
      add(sliding->dilation);
      add(sliding->outputPadding);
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

class ThreadState {
 public:
  void run(const OneDnnCall& call) {
    Primitive& primitive = primitiveFor(call);
    if (primitive.scratchBytes() > scratchBytes_) {
      resizeScratch(primitive.scratchBytes());
    }
    primitive.run(call, static_cast<char*>(scratch_.get_data_handle()), stream_);
    if (scratchBytes_ > kMaxKeptScratchBytes) {
      resizeScratch(1);
    }
  }

 private:
  using Primitives = std::unordered_map<Key, Primitive, Key::Hash>;

  static dnnl::memory allocate(size_t bytes) {
    const dnnl::memory::desc layout({static_cast<int64_t>(bytes)}, dnnl::memory::data_type::u8,
                                    dnnl::memory::format_tag::a);
    return {layout, cpuEngine()};
  }

  void resizeScratch(size_t bytes) {
    scratch_ = allocate(bytes);
    scratchBytes_ = bytes;
  }

  Primitive& primitiveFor(const OneDnnCall& call) {
    key_.describe(call);
    if (const auto found = recent_.find(key_); found != recent_.end()) {
      return found->second;
    }
    if (recent_.size() == kRecentPrimitives) {
      older_ = std::exchange(recent_, {});
    }
    if (auto entry = older_.extract(key_)) {
      return recent_.insert(std::move(entry)).position->second;
    }
    return recent_.try_emplace(key_, call).first->second;
  }

  dnnl::stream stream_{cpuEngine()};
  Key key_;
  Primitives recent_;
  Primitives older_;
  size_t scratchBytes_ = 1;
  dnnl::memory scratch_ = allocate(scratchBytes_);
};

}  // namespace

OneDnnSupport findOneDnnSupport() {
  return {.isBuiltIn = true, .hasBFloat16 = cpuHas(dnnl::cpu_isa::avx512_core_bf16)};
}

void runOneDnn(const OneDnnCall& call) {
  try {
    thread_local ThreadState state;
    if (suitsGemm(call)) {
      runGemm(call);
    } else {
      state.run(call);
    }
  } catch (const dnnl::error& failure) {
    throw InternalError("oneDNN failed in " + nameOf(*call.routine) + ": " + failure.what());
  }
}

}  // namespace fusewire
