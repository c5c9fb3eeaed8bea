#include "loopnest/finalize/streaming.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/support/integers.h"

namespace fusewire {
namespace {

constexpr int64_t kLookAheadBytes = 4096;
/// Many threads have several last-level caches among them, with at most so much for each.
constexpr int64_t kCacheBytesPerThread = 6 << 20;
/// A load with a greater stride reads too little of what would be fetched.
constexpr int64_t kWidestStreamStride = 4;
constexpr int64_t kLongestGatheredRowBytes = 512;
/// More in one vector step would hold up its loads.
constexpr size_t kMaxPrefetchesPerStep = 24;

/// What a kernel does with one of its parameters.
struct Traffic {
  /// Of its largest load or of all its stores, over all loops. In the plan's symbols.
  Expr bytes = indexConstant(0);
  bool isRead = false;
};

/// Neighbouring elements that one vector step reads from.
struct Run {
  /// It holds no load: the index of a turn that does not exist must not come from memory.
  Expr first;
  int64_t elements = 0;
};

/// For a gather, that is the short row that it picks from. One miss would hold up all its lanes.
std::optional<Run> runOf(const Expr& load, const For& vector) {
  const Expr& index = load.operand(0);
  if (!holdsLoad(Exprs{index})) {
    const int64_t stride =
        strideIn(index, vector.variable).value_or(indexConstant(0)).integer().value_or(0);
    const bool isStream = stride >= 1 && stride <= kWidestStreamStride;
    return isStream ? std::optional(Run{index, vector.lanes * stride}) : std::nullopt;
  }
  ExprMap origin;
  for (const Expr& node : postOrder(index)) {
    if (node.op() == Op::Cast && node.dtype() == DType::Index) {
      origin.emplace(node, indexConstant(0));
    }
  }
  const Expr first = substitute(index, origin);
  const Interval reach = (index - first)->bounds;
  if (holdsLoad(Exprs{first}) || contains(first, vector.variable) || reach.min < 0 ||
      reach.max >= kLongestGatheredRowBytes / byteSize(load.dtype())) {
    return std::nullopt;
  }
  return Run{first, reach.max + 1};
}

class Streamer {
 public:
  Streamer(const KernelCall& call, const Target& target, const Assumptions& assume)
      : target_(&target), assume_(&assume) {
    for (size_t position = 0; position < call.scalars.size(); ++position) {
      arguments_.emplace(call.kernel.scalars[position], call.scalars[position]);
    }
    for (const Buffer& buffer : call.kernel.buffers) {
      traffic_.emplace(buffer.name, Traffic());
    }
    measure(call.kernel.body);
    // Other data takes its share of the cache too.
    exceedsCaches_ = 2 * assume.estimate(totalBytes()) >= target.lastLevelCacheBytes;
  }

  bool exceedsCaches() const { return exceedsCaches_; }

  Expr totalBytes() const {
    Expr total = indexConstant(0);
    for (const auto& [name, traffic] : traffic_) {
      total = total + traffic.bytes;
    }
    return total;
  }

  std::vector<std::string> largeAndOnlyWritten() const {
    std::vector<std::string> names;
    for (const auto& [name, traffic] : traffic_) {
      if (!traffic.isRead && isLarge(name)) {
        names.push_back(name);
      }
    }
    return names;
  }

  Stmt withPrefetches(const Stmt& stmt) {
    if (const auto* block = stmt.as<Block>()) {
      Block result = *block;
      for (Stmt& each : result.statements) {
        each = withPrefetches(each);
      }
      return result;
    }
    if (const auto* allocation = stmt.as<Allocate>()) {
      Allocate result = *allocation;
      result.body = withPrefetches(result.body);
      return result;
    }
    const auto* loop = stmt.as<For>();
    if (loop == nullptr) {
      return stmt;
    }
    if (loop->kind == LoopKind::Vector) {
      return Block{{prefetchesFor(*loop), stmt}};
    }
    For result = *loop;
    loops_.push_back(loop);
    result.body = withPrefetches(loop->body);
    loops_.pop_back();
    return result;
  }

 private:
  /// The most turns that `loop` takes.
  Expr turnsOf(const For& loop) const {
    const Expr& limit = loop.variable->limit;
    if (loop.extent->uniform || !limit.is(INT64_MAX)) {
      return substitute(loop.extent->uniform ? loop.extent : limit, arguments_);
    }
    const std::optional<SymbolicRange> range = rangeOf(loop.extent);
    return range ? substitute(range->max, arguments_) : indexConstant(1);
  }

  bool isLarge(const std::string& buffer) const {
    const auto found = traffic_.find(buffer);
    return found != traffic_.end() &&
           assume_->estimate(found->second.bytes) > target_->secondLevelCacheBytes;
  }

  void measure(const Stmt& stmt) {
    for (const Expr& node : postOrder(expressionsOf(stmt))) {
      if (node.op() == Op::Load) {
        noteAccess(node->buffer, node.operand(0), true);
      }
    }
    if (const auto* store = stmt.as<Store>()) {
      noteAccess(store->buffer, store->indices.front(), false);
    }
    const auto* loop = stmt.as<For>();
    if (loop != nullptr) {
      loops_.push_back(loop);
    }
    for (const Stmt& child : childrenOf(stmt)) {
      measure(child);
    }
    if (loop != nullptr) {
      loops_.pop_back();
    }
  }

  void noteAccess(const Buffer& buffer, const Expr& index, bool isRead) {
    const auto found = traffic_.find(buffer.name);
    if (found == traffic_.end()) {
      return;
    }
    Expr elements = indexConstant(1);
    for (const For* loop : loops_) {
      if (contains(index, loop->variable)) {
        elements = elements * turnsOf(*loop);
      }
    }
    // Windows overlap, and a flattened loop comes back to a broadcast operand.
    if (const std::optional<SymbolicRange> range = rangeOf(index)) {
      elements = minOf(elements, substitute(range->max - range->min + 1, arguments_));
    }
    Traffic& traffic = found->second;
    const Expr bytes = elements * byteSize(buffer.dtype);
    if (!isRead && !traffic.isRead) {
      traffic.bytes = traffic.bytes + bytes;  // Each piece of a join has its own store.
    } else if (assume_->estimate(bytes) > assume_->estimate(traffic.bytes)) {
      traffic.bytes = bytes;
    }
    traffic.isRead = traffic.isRead || isRead;
  }

  Stmt prefetchesFor(const For& vector) const {
    // A transposing copy reads a row for each lane of its inner loop.
    const auto* rows = vector.body.as<For>();
    const int rowCount = rows != nullptr ? rows->lanes : 1;
    Stmts prefetches;
    for (const Expr& node : allNodesOf(vector.body)) {
      std::optional<Prefetch> ahead = lookAhead(node, vector, rowCount);
      for (int row = 0; ahead && row < rowCount; ++row) {
        Prefetch one = *ahead;
        if (rows != nullptr) {
          one.first = substitute(one.first, {{rows->variable, indexConstant(row)}});
        }
        if (std::ranges::none_of(prefetches, std::bind_front(covers, one))) {
          prefetches.emplace_back(one);
        }
      }
    }
    return prefetches.size() <= kMaxPrefetchesPerStep ? Block{prefetches} : Block();
  }

  static bool covers(const Prefetch& wanted, const Stmt& stmt) {
    const Prefetch& known = *stmt.as<Prefetch>();
    const OffsetIndex a = splitOffset(known.first.operand(0));
    const OffsetIndex b = splitOffset(wanted.first.operand(0));
    return known.first->buffer == wanted.first->buffer && a.base == b.base &&
           std::abs(a.offset - b.offset) < known.elements;
  }

  /// What `node` will read in a later turn of an enclosing loop, if it is the load of a stream.
  std::optional<Prefetch> lookAhead(const Expr& node, const For& vector, int rowCount) const {
    if (node.op() != Op::Load || !isLarge(node->buffer.name)) {
      return std::nullopt;
    }
    const std::optional<Run> run = runOf(node, vector);
    // The hardware keeps up with a stream from the last-level cache, but not with a gather.
    if (!run || !(exceedsCaches_ || holdsLoad(node->operands))) {
      return std::nullopt;
    }
    const auto& [index, elements] = *run;
    int64_t bytesPerTurn = elements * rowCount * byteSize(node.dtype());
    Expr later;
    for (const For* loop : std::views::reverse(loops_)) {
      if (!contains(index, loop->variable)) {
        continue;
      }
      const int64_t turns = divideUp(kLookAheadBytes, bytesPerTurn);
      later = substitute(
          index, {{loop->variable, loop->variable + turns}, {vector.variable, indexConstant(0)}});
      bytesPerTurn *= std::max<int64_t>(assume_->estimate(turnsOf(*loop)), 1);
      if (bytesPerTurn > 2 * kLookAheadBytes) {
        break;
      }
    }
    if (!later.defined()) {
      return std::nullopt;
    }
    return Prefetch{
        .first = load(node->buffer, {later}), .elements = elements, .mayOvershoot = true};
  }

  const Target* target_;
  const Assumptions* assume_;
  ExprMap arguments_;
  std::map<std::string, Traffic> traffic_;
  bool exceedsCaches_ = false;
  std::vector<const For*> loops_;  ///< Around the statement in hand.
};

}  // namespace

void streamIfLarge(KernelCall& call, const Target& target, const Expr& threads,
                   const Assumptions& assume) {
  Streamer streamer(call, target, assume);
  const Expr bytes = streamer.totalBytes();
  Kernel& kernel = call.kernel;
  if (assume.estimate(bytes) > target.secondLevelCacheBytes) {
    kernel.body = streamer.withPrefetches(kernel.body);
  }
  if (!streamer.exceedsCaches()) {
    return;
  }
  const Expr streams = gt(bytes, maxOf(threads * kCacheBytesPerThread, target.lastLevelCacheBytes));
  if (streams.is(0)) {
    return;
  }
  kernel.streamed = streamer.largeAndOnlyWritten();
  if (kernel.streamed.empty()) {
    return;
  }
  kernel.streams = symbol("streams", DType::Bool);
  kernel.scalars.push_back(kernel.streams);
  call.scalars.push_back(streams);
}

}  // namespace fusewire
