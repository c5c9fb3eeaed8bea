#include "tensorexpr/operators/view/reshapes.h"

#include <algorithm>

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/dtype_view.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Takes the sizes that both lists have out of both, so that questions are about the rest. None of
/// them may be 0.
void cancelSharedSizes(Exprs& a, Exprs& b) {
  std::erase_if(a, [&](const Expr& size) {
    const auto shared = std::ranges::find(b, size);
    if (shared == b.end()) {
      return false;
    }
    b.erase(shared);
    return true;
  });
}

/// `requested`, with its -1 replaced so that it has as many elements as `from`.
Exprs inferSizes(Assumptions& assume, Exprs from, Exprs requested) {
  Exprs given;
  Expr* inferred = nullptr;
  for (Expr& size : requested) {
    if (assume.holds(ge(size, 0))) {
      given.push_back(size);
    } else {
      refuseUnless(inferred == nullptr && assume.holds(eq(size, -1)), "a size is negative");
      inferred = &size;
    }
  }
  if (!hasNoElements(assume, from)) {
    cancelSharedSizes(from, given);
  }
  const Expr count = product(from);
  const Expr divisor = product(given);
  if (inferred == nullptr) {
    refuseUnless(assume.match(count, divisor), "the number of elements changes");
    return requested;
  }
  refuseUnless(!hasNoElements(assume, given) && assume.holds(eq(floorMod(count, divisor), 0)),
               "no size can stand for -1");
  *inferred = exactQuotient(count, divisor).value_or(floorDiv(count, divisor));
  return requested;
}

/// A place between two dimensions of the old sizes and between two of the new ones.
struct GraphBreak {
  size_t from = 0;
  size_t to = 0;
};

/// The products of the sizes before, and of those after, each place between dimensions.
struct PartialProducts {
  explicit PartialProducts(const Exprs& sizes)
      : before(sizes.size() + 1, indexConstant(1)), after(before) {
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      const size_t mirrored = sizes.size() - 1 - dim;
      before[dim + 1] = before[dim] * sizes[dim];
      after[mirrored] = after[mirrored + 1] * sizes[mirrored];
    }
  }

  Exprs before;
  Exprs after;
};

/// Cuts both lists into groups that hold equally many elements, from {0, 0} to their ends.
///
/// The totals are known to be equal, so it is enough that either side of a cut provably is.
std::vector<GraphBreak> cutIntoGroups(const Exprs& from, const Exprs& to) {
  const PartialProducts old(from);
  const PartialProducts fresh(to);
  std::vector<GraphBreak> cuts = {{}};
  for (size_t i = 1; i < from.size(); ++i) {
    for (size_t j = cuts.back().to; j <= to.size(); ++j) {
      if (old.before[i] == fresh.before[j] || old.after[i] == fresh.after[j]) {
        cuts.push_back({i, j});
        break;
      }
    }
  }
  cuts.push_back({from.size(), to.size()});
  return cuts;
}

/// From indices within `to` to those of the same element within `from`. Each group is flattened and
/// divided on its own, so a dimension that stays keeps its index.
Tensor::IndexMap reshapeMap(const Exprs& from, const Exprs& to) {
  return [from, to, cuts = cutIntoGroups(from, to)](const Exprs& at) {
    Exprs indices(from.size());
    for (size_t group = 1; group < cuts.size(); ++group) {
      const GraphBreak& begin = cuts[group - 1];
      const GraphBreak& end = cuts[group];
      const size_t joined = end.to - begin.to;
      const Expr position = joinIndices(std::span(at).subspan(begin.to, joined),
                                        std::span(to).subspan(begin.to, joined));
      const Exprs split =
          splitIndex(position, std::span(from).subspan(begin.from, end.from - begin.from));
      std::ranges::copy(split, indices.begin() + static_cast<ptrdiff_t>(begin.from));
    }
    return indices;
  };
}

/// Neighbouring dimensions that one stride steps through.
struct Run {
  Expr count;
  Expr stride;
};

/// Innermost first. There is at least one.
std::vector<Run> runsOf(Assumptions& assume, const Layout& layout) {
  if (layout.sizes.empty()) {
    return {{indexConstant(1), indexConstant(1)}};
  }
  std::vector<Run> runs = {{layout.sizes.back(), layout.strides.back()}};
  for (int64_t dim = std::ssize(layout.sizes) - 2; dim >= 0; --dim) {
    const Expr& size = layout.sizes[dim];
    Run& run = runs.back();
    if (assume.holds(eq(layout.strides[dim], run.count * run.stride) | eq(size, 1))) {
      run.count = run.count * size;
    } else {
      runs.push_back({size, layout.strides[dim]});
    }
  }
  return runs;
}

std::optional<Tensor> tryView(Assumptions& assume, const Tensor& self, const Exprs& sizes) {
  std::optional<Exprs> strides = viewStrides(assume, self.layout(), sizes);
  if (!strides) {
    return std::nullopt;
  }
  return self.view({sizes, std::move(*strides), self.offset()}, reshapeMap(self.sizes(), sizes));
}

/// The sizes of the argument `other` if there is one, and else the argument `name`.
Exprs requestedSizes(Call& call, std::string_view name) {
  return call.has("other") ? call.tensor("other").sizes() : call.sizes(name);
}

Value view(Call& call) {
  const Tensor self = call.tensor("self");
  if (const std::optional<DType> dtype = call.dtype("dtype")) {
    return viewAsDType(call.assume(), self, *dtype);
  }
  return viewWithSizes(call.assume(), self, requestedSizes(call, "size"));
}

/// Unlike `view`, it takes any strides.
Value viewCopy(Call& call) {
  const Tensor source = call.has("dtype")
                            ? view(call).as<Tensor>()
                            : reshaped(call.lowering(), call.tensor("self"), call.sizes("size"));
  return copyOf(call.lowering(), source, MemoryFormat::Contiguous);
}

Value reshape(Call& call) {
  return reshaped(call.lowering(), call.tensor("self"), requestedSizes(call, "shape"));
}

/// `sizes`, with `replacement` in place of those from `first` to `last`.
Exprs replaceDims(Exprs sizes, int64_t first, int64_t last, const Exprs& replacement) {
  const auto gap = sizes.erase(sizes.begin() + first, sizes.begin() + last + 1);
  sizes.insert(gap, replacement.begin(), replacement.end());
  return sizes;
}

Value ravel(Call& call) {
  const Tensor self = call.tensor("self");
  return viewWithSizes(call.assume(), contiguous(call.lowering(), self), {self.numel()});
}

Value flatten(Call& call) {
  const Tensor self = call.tensor("self");
  const int64_t first = call.dim("start_dim", self.rank());
  const int64_t last = call.dim("end_dim", self.rank());
  refuseUnless(first <= last, "the first dimension comes after the last");
  if (self.rank() == 0) {
    return reshaped(call.lowering(), self, {indexConstant(1)});
  }
  if (first == last) {
    return self;
  }
  const Expr merged = product(std::span(self.sizes()).subspan(first, last - first + 1));
  return reshaped(call.lowering(), self, replaceDims(self.sizes(), first, last, {merged}));
}

Value unflatten(Call& call) {
  const Tensor self = call.tensor("self");
  const int64_t dim = call.dim("dim", self.rank());
  const Exprs requested = call.sizes("sizes");
  refuseUnless(self.rank() > 0 && !requested.empty(), "there is no dimension to split or make");
  const Exprs parts = inferSizes(call.assume(), {self.sizes()[dim]}, requested);
  return viewWithSizes(call.assume(), self, replaceDims(self.sizes(), dim, dim, parts));
}

/// Of one tensor, or of each in a list.
Lower rankAtLeast(int64_t rank) {
  return [rank](Call& call) -> Value {
    if (call.has("self")) {
      return withRankAtLeast(call.assume(), call.tensor("self"), rank);
    }
    Value::List results;
    for (const Tensor& tensor : call.tensors("tensors")) {
      results.emplace_back(withRankAtLeast(call.assume(), tensor, rank));
    }
    return results;
  };
}

}  // namespace

std::optional<Exprs> viewStrides(Assumptions& assume, const Layout& layout, const Exprs& sizes) {
  if (hasNoElements(assume, layout.sizes)) {
    const auto areEqual = [&](const Expr& a, const Expr& b) { return assume.holds(eq(a, b)); };
    const bool isSame = std::ranges::equal(layout.sizes, sizes, areEqual);
    return isSame ? layout.strides : stridesFor(assume, sizes);
  }
  const std::vector<Run> runs = runsOf(assume, layout);
  Exprs strides(sizes.size());
  int64_t dim = std::ssize(sizes) - 1;
  for (const Run& run : runs) {
    // The totals are equal, so the last run takes what is left without a question.
    const bool isLast = &run == &runs.back();
    Expr taken = indexConstant(1);
    while (dim >= 0 && (isLast || assume.holds(lt(taken, run.count) | eq(sizes[dim], 1)))) {
      strides[dim] = taken * run.stride;
      taken = taken * sizes[dim--];
    }
    if (!isLast && !assume.holds(eq(taken, run.count))) {
      return std::nullopt;
    }
  }
  return strides;
}

Tensor viewWithSizes(Assumptions& assume, const Tensor& self, const Exprs& sizes) {
  const std::optional<Tensor> result =
      tryView(assume, self, inferSizes(assume, self.sizes(), sizes));
  if (!result) {
    throw Refusal("the strides allow no such view");
  }
  return *result;
}

Tensor reshaped(Lowering& lowering, const Tensor& self, const Exprs& sizes) {
  Assumptions& assume = lowering.assume();
  const Exprs inferred = inferSizes(assume, self.sizes(), sizes);
  if (const std::optional<Tensor> result = tryView(assume, self, inferred)) {
    return *result;
  }
  const Tensor::IndexMap toSelf = reshapeMap(self.sizes(), inferred);
  return lowering.compute({self.dtype(), self.device(), inferred, stridesFor(assume, inferred)},
                          [&](const Exprs& indices) { return self.at(toSelf(indices)); });
}

Tensor withRankAtLeast(Assumptions& assume, const Tensor& self, int64_t rank) {
  if (self.rank() >= rank) {
    return self;
  }
  if (self.rank() == 0) {
    return viewWithSizes(assume, self, Exprs(rank, indexConstant(1)));
  }
  const Tensor matrix = self.rank() == 1 ? unsqueezed(self, 0) : self;
  return rank == 3 ? unsqueezed(matrix, 2) : matrix;
}

Operators reshapeOperators() {
  constexpr OperatorKind kView = OperatorKind::View;
  return {
      {"aten::view", view, kView},
      {"aten::view_as", view, kView},
      {"aten::_unsafe_view", view, kView},
      {"aten::view_copy", viewCopy},
      {"aten::reshape", reshape, kView},
      {"aten::reshape_as", reshape, kView},
      {"aten::ravel", ravel, kView},
      {"aten::flatten", flatten, kView},
      {"aten::unflatten", unflatten, kView},
      {"aten::atleast_1d", rankAtLeast(1), kView},
      {"aten::atleast_2d", rankAtLeast(2), kView},
      {"aten::atleast_3d", rankAtLeast(3), kView},
  };
}

}  // namespace fusewire
