// Sorting short lines. Equal elements keep their order, which eager promises only for `stable`.
// Elsewhere its order follows from its algorithm, and so `Sort::allowTiesOnlyIfRare` applies.

#include <limits>

#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/indexing/index_tensor.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The longest lines for which counting ranks beats ATen, for 32-bit keys.
struct Limits {
  int64_t cpu;
  int64_t gpu;
};
constexpr Limits kSortLimits = {.cpu = kLongestSortedLine, .gpu = 128};
constexpr Limits kTopLimits = {.cpu = 64, .gpu = 128};
/// Such a line would leave most lanes idle, so its sort is a pointwise formula.
constexpr int64_t kLongestUnrolledLine = 4;
/// For fewer than one element in this many, ATen's CPU `topk` is a quick pass with a heap.
constexpr int64_t kRareShare = 64;

// An unstable sort in eager is in fact stable on the CPU up to this length, and on CUDA beyond
// that.
constexpr int64_t kLongestInsertionSort = 16;
constexpr int64_t kLongestBitonicSort = 32;

DType keyTypeOf(DType dtype) {
  return byteSize(dtype) == 8 ? DType::Int64 : DType::Int32;
}

/// An integer with the order of `x`, in which zeros are equal, and so are NaNs, above all else.
Expr keyOf(const Expr& x) {
  const DType keyType = keyTypeOf(x.dtype());
  if (!isFloat(x.dtype())) {
    return cast(keyType, x);
  }
  const Expr highest = constant(keyType, keyType == DType::Int64 ? INT64_MAX : INT32_MAX);
  const Expr wide = cast(arithmeticType(x.dtype()), x);
  const Expr bits = bitcast(keyType, wide);
  const Expr magnitude = bits & highest;
  return select(isNan(wide), highest, select(lt(bits, 0), -magnitude, magnitude));
}

Expr keyOf(const Expr& x, bool isDescending) {
  return isDescending ? ~keyOf(x) : keyOf(x);
}

class Sort {
 public:
  Sort(Call& call, int64_t dim, bool isDescending, Limits limits)
      : lowering_(&call.lowering()),
        self_(call.tensor("self")),
        dim_(dim),
        isDescending_(isDescending),
        values_(arrange(self_.dtype(), [&](const Exprs& indices) { return self_.at(indices); })) {
    const bool isCpu = self_.device().isCpu();
    const int64_t longest =
        (isCpu ? limits.cpu : limits.gpu) / (byteSize(self_.dtype()) == 8 ? 2 : 1);
    refuseUnless(call.assume().holds(le(length(), longest)), "ATen sorts long lines faster");
  }

  Expr length() const { return atLeastOneDim(self_).sizes()[dim_]; }

  const Tensor& values() const { return values_; }

  Tensor positions() const {
    const Tensor narrow = arrange(DType::Int32, [&](const Exprs& indices) {
      return cast(DType::Int32, indices.empty() ? indexConstant(0) : indices[dim_]);
    });
    return converted(*lowering_, narrow, DType::Int64);
  }

  /// For the first `count` of each line. The CPU speculates that none ties with the next. A GPU
  /// cannot go back, so it takes only the dtypes in which few elements tie.
  void allowTiesOnlyIfRare(const Expr& count) const {
    if (!self_.device().isCpu()) {
      refuseUnless(isFloat(self_.dtype()) && !isReducedFloat(self_.dtype()),
                   "CUDA may order equal elements otherwise");
    } else if (self_.rank() > 0 && !hasNoElements(lowering_->assume(), self_.sizes())) {
      const Exprs sizes = replaced(self_.sizes(), dim_, minOf(count, length() - 1));
      lowering_->speculate(sizes, [&](const Exprs& indices) {
        const Exprs next = replaced(indices, dim_, indices[dim_] + 1);
        return ne(keyOf(values_.at(indices)), keyOf(values_.at(next)));
      });
    }
  }

 private:
  Tensor arrange(DType dtype, const Formula& item) const {
    const Exprs strides = stridesLike(lowering_->assume(), self_.layout());
    const TensorType type{dtype, self_.device(), self_.sizes(), strides};
    const int64_t count = length().integer().value_or(0);
    if (count >= 2 && count <= kLongestUnrolledLine) {
      return lowering_->compute(type, [&](const Exprs& at) { return itemOfRank(at, count, item); });
    }
    return lowering_->scanOrSort(type, dim_, [&](const Exprs& indices) {
      return Reduction{Reducer::Sorted, {keyAt(indices), item(indices)}};
    });
  }

  Expr keyAt(const Exprs& indices) const { return keyOf(self_.at(indices), isDescending_); }

  /// The item that comes to `indices`, in a line of `count`.
  Expr itemOfRank(const Exprs& indices, int64_t count, const Formula& item) const {
    const auto at = [&](int64_t place) { return replaced(indices, dim_, indexConstant(place)); };
    Expr result = item(at(0));
    for (int64_t own = 1; own < count; ++own) {
      Expr rank = constant(DType::Int32, 0);
      for (int64_t other = 0; other < count; ++other) {
        const Expr theirs = keyAt(at(other));
        const Expr isBefore = other < own ? le(theirs, keyAt(at(own))) : lt(theirs, keyAt(at(own)));
        rank = other == own ? rank : rank + cast(DType::Int32, isBefore);
      }
      result = select(eq(rank, cast(DType::Int32, indices[dim_])), item(at(own)), result);
    }
    return result;
  }

  Lowering* lowering_;
  Tensor self_;
  int64_t dim_;
  bool isDescending_;
  Tensor values_;
};

Sort readSort(Call& call) {
  const int64_t dim = call.dim("dim", call.tensor("self").rank());
  const Sort sort(call, dim, call.flag("descending"), kSortLimits);
  const bool isStable = call.has("stable") && call.flag("stable");
  const Expr mayReorder = call.tensor("self").device().isCpu()
                              ? gt(sort.length(), kLongestInsertionSort)
                              : le(sort.length(), kLongestBitonicSort);
  if (!isStable && call.assume().holds(mayReorder)) {
    sort.allowTiesOnlyIfRare(sort.length());
  }
  return sort;
}

Value sort(Call& call) {
  const Sort sort = readSort(call);
  return Value::List{sort.values(), sort.positions()};
}

/// A CPU's sort would gather lines that lie across the layout. Reductions take many such at once.
bool suitsSelection(const Assumptions& assume, const Tensor& self, int64_t dim, const Expr& count) {
  constexpr int64_t kMostSelected = 4;
  constexpr int64_t kFewestNeighbours = 8;
  const int64_t known = count.integer().value_or(0);
  return self.device().isCpu() && self.rank() > 1 && known >= 1 && known <= kMostSelected &&
         assume.estimate(self.strides()[dim]) >= kFewestNeighbours &&
         assume.estimate(self.sizes()[dim]) > known;
}

/// `topk` as a search for the greatest key below the last, `count` times. It speculates that no
/// other key is as great as those.
Value selectTop(Lowering& lowering, const Tensor& self, int64_t dim, int64_t count,
                bool isLargest) {
  const Expr& length = self.sizes()[dim];
  refuseUnless(lowering.assume().holds(gt(length, count) & le(length, INT32_MAX)),
               "the lines are too short or too long");
  const Rows lines(lowering, self, {dim}, /*keepsDims=*/true);
  const auto key = [&](const Exprs& element) { return keyOf(self.at(element), !isLargest); };
  const DType keyType = keyTypeOf(self.dtype());
  const Expr lowest = constant(keyType, keyType == DType::Int64 ? INT64_MIN : INT32_MIN);
  std::vector<Tensor> keys;
  std::vector<Tensor> places;
  for (int64_t turn = 0; turn < count; ++turn) {
    const auto candidate = [&](const Exprs& element) {
      const Expr own = key(element);
      return turn == 0 ? own
                       : select(lt(own, keys[turn - 1].at(lines.rowOf(element))), own, lowest);
    };
    keys.push_back(lines.reduce(keyType, Reducer::Max, candidate));
    places.push_back(lines.reduce(DType::Int32, [&](const Exprs& element, const Exprs& line) {
      return Reduction{
          Reducer::ArgMax,
          {candidate(element), keys.back().at(line), cast(DType::Int32, element[dim])}};
    }));
  }
  const Tensor asGreat = lines.reduce(DType::Int32, Reducer::Sum, [&](const Exprs& element) {
    return ge(key(element), keys.back().at(lines.rowOf(element)));
  });
  lowering.speculate(asGreat.sizes(),
                     [&](const Exprs& line) { return eq(asGreat.at(line), count); });

  const Exprs sizes = replaced(self.sizes(), dim, indexConstant(count));
  TensorType type{DType::Int64, self.device(), sizes, stridesFor(lowering.assume(), sizes)};
  const Tensor positions = lowering.compute(type, [&](const Exprs& indices) {
    const Exprs line = lines.rowOf(indices);
    Expr place = places.front().at(line);
    for (int64_t turn = 1; turn < count; ++turn) {
      place = select(eq(indices[dim], turn), places[turn].at(line), place);
    }
    return cast(DType::Int64, place);
  });
  type.dtype = self.dtype();
  const Tensor values = lowering.compute(type, [&](const Exprs& indices) {
    return self.at(replaced(indices, dim, clampedIndex(positions.at(indices), length)));
  });
  return Value::List{values, positions};
}

Value topk(Call& call) {
  Lowering& lowering = call.lowering();
  const Tensor self = call.tensor("self");
  const int64_t dim = call.dim("dim", self.rank());
  const Expr count = call.size("k");
  refuseUnless(call.flag("sorted"), "eager's order is its own");
  refuseUnless(self.dtype() != DType::Bool, "it does not take bool");
  if (suitsSelection(call.assume(), self, dim, count)) {
    return selectTop(lowering, self, dim, count.integer().value(), call.flag("largest"));
  }
  const Sort sort(call, dim, call.flag("largest"), kTopLimits);
  const Expr fewest = indexConstant(self.rank() == 0 ? 1 : 0);
  refuseUnless(call.assume().holds(ge(count, fewest) & le(count, sort.length())),
               "there are not that many");

  refuseUnless(!self.device().isCpu() || call.assume().holds(gt(count * kRareShare, sort.length())),
               "ATen finds so few faster");
  sort.allowTiesOnlyIfRare(count);
  const Tensor& values = sort.values();
  const Tensor positions = sort.positions();
  if (self.rank() == 0) {
    return Value::List{values, positions};
  }
  const auto first = [&](const Tensor& sorted) {
    return copyOf(lowering, narrowed(sorted, dim, indexConstant(0), count),
                  MemoryFormat::Contiguous);
  };
  return Value::List{first(values), first(positions)};
}

}  // namespace

Operators sortingOperators() {
  return {
      {"aten::argsort", [](Call& call) { return readSort(call).positions(); }},
      {"aten::msort", [](Call& call) { return Sort(call, 0, false, kSortLimits).values(); }},
      {"aten::sort", sort},
      {"aten::topk", topk},
  };
}

}  // namespace fusewire
