#include "tensorexpr/operators/gradients/reach.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Along one axis. A kernel may have the square of this.
constexpr int64_t kMaxCandidates = 8;

Reach reachOf(int64_t count, std::function<Reached(const Expr& index, int64_t candidate)> each) {
  refuseUnless(count <= kMaxCandidates, "an element reaches too many others");
  return [count, each = std::move(each)](const Expr& index) {
    std::vector<Reached> all;
    all.reserve(count);
    for (int64_t candidate = 0; candidate < count; ++candidate) {
      all.push_back(each(index, candidate));
    }
    return all;
  };
}

}  // namespace

Reach slidingReach(const Expr& windows, int64_t length, int64_t stride, int64_t padding) {
  const int64_t count = (length + stride - 1) / stride;
  if (windows.is(1)) {
    return reachOf(1, [=](const Expr& index, int64_t /*candidate*/) {
      return Reached{indexConstant(0), lt(index + padding, length)};
    });
  }
  return reachOf(count, [=](const Expr& index, int64_t candidate) {
    const int64_t back = count - 1 - candidate;
    const Expr window = floorDiv(index + padding, stride) - back;
    const Expr tap = floorMod(index + padding, stride) + back * stride;
    return Reached{minOf(maxOf(window, 0), windows - 1),
                   ge(window, 0) & lt(window, windows) & lt(tap, length)};
  });
}

Reach adaptiveReach(Assumptions& assume, const Expr& size, const Expr& windows) {
  // Eager multiplies indices by sizes in 32 bits on a GPU.
  refuseUnless(assume.holds(lt(size * windows, INT32_MAX)), "a size is out of range");
  if (assume.holds(eq(floorMod(size, windows), 0))) {
    return reachOf(1, [=](const Expr& index, int64_t /*candidate*/) {
      const Expr window = floorDiv(index, floorDiv(size, windows));
      return Reached{minOf(window, windows - 1), boolConstant(true)};
    });
  }
  const int64_t count = assume.fix(ceilDiv(windows, size)).bits + 1;
  return reachOf(count, [=](const Expr& index, int64_t candidate) {
    const Expr window = floorDiv(index * windows, size) + candidate;
    return Reached{minOf(window, windows - 1), lt(window * size, (index + 1) * windows)};
  });
}

Reach repeatingReach(int64_t factor) {
  return reachOf(factor, [=](const Expr& index, int64_t candidate) {
    return Reached{index * factor + candidate, boolConstant(true)};
  });
}

Reach reflectingReach(const Expr& size, int64_t before, int64_t after) {
  return [=](const Expr& index) {
    std::vector<Reached> all;
    if (before > 0) {
      all.push_back({maxOf(before - index, 0), gt(index, 0) & le(index, before)});
    }
    all.push_back({index + before, boolConstant(true)});
    if (after > 0) {
      const Expr beyond = size - 1 - index;
      all.push_back({size - 1 + before + minOf(beyond, after), gt(beyond, 0) & le(beyond, after)});
    }
    return all;
  };
}

}  // namespace fusewire
