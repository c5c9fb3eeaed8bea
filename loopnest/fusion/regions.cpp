#include "loopnest/fusion/regions.h"

#include <algorithm>

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

Regions::Regions(Exprs variables) : variables_(std::move(variables)) {
  for (const Expr& variable : variables_) {
    bounds_.push_back({indexConstant(0), variable->limit});
  }
}

size_t Regions::count() const {
  size_t result = 1;
  for (const Exprs& bounds : bounds_) {
    result *= bounds.size() - 1;
  }
  return result;
}

Exprs Regions::cutVariables() const {
  Exprs cut;
  for (size_t dim = 0; dim < variables_.size(); ++dim) {
    if (bounds_[dim].size() > 2) {
      cut.push_back(variables_[dim]);
    }
  }
  return cut;
}

std::optional<Regions> Regions::cutFor(const Stage& join, const Exprs& indices,
                                       Assumptions& assume) const {
  const size_t joined = joinedDimension(join);
  const Expr& index = indices[joined];
  if (index->uniform) {
    return *this;
  }
  for (size_t dim = 0; dim < variables_.size(); ++dim) {
    const int64_t stride = strideIn(index, variables_[dim]).value_or(index).integer().value_or(0);
    const Expr base = index - variables_[dim] * stride;
    if (stride == 0 || !base->uniform) {
      continue;
    }
    Regions result = *this;
    for (const Piece& piece : std::span(join.pieces).subspan(1)) {
      // The first iteration that is on the other side of the piece's start.
      const Expr distance = piece.start[joined] - base;
      result.addCut(dim, stride > 0 ? ceilDiv(distance, stride) : floorDiv(-distance, -stride) + 1,
                    assume);
    }
    return result;
  }
  return std::nullopt;
}

std::vector<Regions::Box> Regions::boxes() const {
  std::vector<Box> result(1);
  for (const Exprs& bounds : bounds_) {
    std::vector<Box> deeper;
    for (const Box& outer : result) {
      for (size_t part = 0; part + 1 < bounds.size(); ++part) {
        Box& box = deeper.emplace_back(outer);
        box.start.push_back(bounds[part]);
        box.extents.push_back(bounds[part + 1] - bounds[part]);
      }
    }
    result = std::move(deeper);
  }
  return result;
}

void Regions::addCut(size_t dim, const Expr& position, Assumptions& assume) {
  Exprs& bounds = bounds_[dim];
  const auto next = std::ranges::partition_point(
      bounds, [&](const Expr& bound) { return assume.holds(lt(bound, position)); });
  if (next != bounds.begin() && next != bounds.end() && assume.holds(lt(position, *next))) {
    bounds.insert(next, position);
  }
}

}  // namespace fusewire
