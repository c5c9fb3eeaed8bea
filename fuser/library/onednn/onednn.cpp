#include "fuser/library/onednn.h"

#include <array>
#include <deque>
#include <string>
#include <unordered_map>
#include <utility>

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

/// A layer with constant weights runs as a convolution of one tap along the rows. That kernel's
/// packed weights are read in one stream, which is about a tenth faster from memory.
Primitive makePrimitive(const OneDnnCall& call) {
  const ArrayView& source = call.operands[Routine::kSource];
  const bool isLayer = !call.routine->sliding && call.constantWeights && source.sizes.size() == 2 &&
                       source.sizes[0] > 1 && source.strides[0] == source.sizes[1];
  if (!isLayer) {
    return Primitive(call);
  }
  std::deque<std::array<int64_t, 3>> lists;
  // A matrix of `length` rows becomes [1, channels, length], and weights [outputs, inputs, 1].
  const auto transposed = [&](ArrayView view, bool isWeights) {
    for (std::span<const int64_t>* list : {&view.sizes, &view.strides}) {
      const int64_t rows = list->front();
      const int64_t columns = list->back();
      *list = lists.emplace_back(isWeights ? std::array{columns, rows, int64_t{1}}
                                           : std::array{int64_t{1}, columns, rows});
    }
    return view;
  };
  std::vector<ArrayView> operands;
  for (const ArrayView& operand : call.operands) {
    const bool isWeights = operands.size() == Routine::kWeights;
    operands.push_back(operand.sizes.size() == 1 ? operand : transposed(operand, isWeights));
  }
  Routine routine = *call.routine;
  routine.sliding = {.stride = {1}, .padding = {0}, .dilation = {1}, .outputPadding = {0}};
  return Primitive({&routine, operands, transposed(call.result, /*isWeights=*/false), call.threads,
                    call.constantWeights});
}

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
    return recent_.emplace(key_, makePrimitive(call)).first->second;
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
  // Each instruction set has the bits of those that it extends.
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return {.isBuiltIn = true, .hasBFloat16 = (present & needed) == needed};
}

void runOneDnn(const OneDnnCall& call) {
  try {
    thread_local ThreadState state;
    state.run(call);
  } catch (const dnnl::error& failure) {
    throw InternalError("oneDNN failed in " + nameOf(*call.routine) + ": " + failure.what());
  }
}

}  // namespace fusewire
