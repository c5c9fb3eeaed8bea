#include "loopnest/fusion/stage_points.h"

#include <algorithm>

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/analysis/index_complexity.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

std::vector<size_t> loopedDimensions(const Exprs& sizes) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (!sizes[dim].is(1)) {
      dims.push_back(dim);
    }
  }
  return dims;
}

Exprs loopVariablesOf(const Exprs& sizes) {
  Exprs extents;
  for (const size_t dim : loopedDimensions(sizes)) {
    extents.push_back(sizes[dim]);
  }
  return variablesFor(extents);
}

Exprs indicesAt(const Exprs& sizes, const Exprs& point) {
  Exprs indices(sizes.size(), indexConstant(0));
  auto next = point.begin();
  for (const size_t dim : loopedDimensions(sizes)) {
    indices[dim] = *next++;
  }
  return indices;
}

double estimateElements(const Exprs& sizes, const Assumptions& assume) {
  return static_cast<double>(assume.estimate(product(sizes)));
}

double estimateIterations(const Exprs& variables, const Assumptions& assume) {
  double iterations = 1;
  for (const Expr& variable : variables) {
    iterations *= static_cast<double>(assume.estimate(variable->limit));
  }
  return iterations;
}

int64_t estimateStride(const Expr& load, const Expr& variable, const Assumptions& assume) {
  const std::optional<Expr> stride = strideIn(addressOf(load), variable);
  return stride && (*stride)->uniform ? assume.estimate(*stride) : 0;
}

bool covers(const Stage& stage, const Exprs& indices, const std::vector<Digit>& digits,
            Assumptions& assume) {
  const std::vector<size_t> dims = loopedDimensions(stage.sizes);
  Exprs looped;
  for (const size_t dim : dims) {
    looped.push_back(indices[dim]);
  }
  return std::ranges::is_permutation(looped, valuesOf(digits)) &&
         std::ranges::all_of(dims, [&](size_t dim) {
           const Digit& digit = *std::ranges::find(digits, indices[dim], &Digit::value);
           return assume.holds(eq(digit.extent, stage.sizes[dim]));
         });
}

std::optional<Exprs> findAlike(const Exprs& wanted, const Exprs& variables) {
  Exprs found;
  for (const Expr& variable : variables) {
    if (found.size() < wanted.size() && variable->limit == wanted[found.size()]->limit) {
      found.push_back(variable);
    }
  }
  return found.size() == wanted.size() ? std::optional(found) : std::nullopt;
}

Exprs extentsOf(const Scatter& scatter) {
  Exprs extents;
  for (const Expr& variable : scatter.variables) {
    extents.push_back(variable->limit);
  }
  return extents;
}

Store updateAt(const Stage& stage, const Exprs& indices) {
  const auto& scatter = std::get<Scatter>(stage.kind);
  ExprMap positions;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    positions.emplace(scatter.variables[dim], indices[dim]);
  }
  Rewriter toIndices(std::move(positions));
  return {stage.buffer, toIndices(scatter.indices), toIndices(scatter.value), scatter.kind};
}

bool separates(const Expr& variable, const Store& update) {
  return std::ranges::any_of(update.indices,
                             [&](const Expr& index) { return (index - variable)->uniform; });
}

int64_t varyingComplexityOf(std::span<const Expr> indices) {
  int64_t highest = 0;
  for (const Expr& index : indices) {
    highest = std::max(highest, index->uniform ? 0 : complexityOf(index));
  }
  return highest;
}

}  // namespace fusewire
