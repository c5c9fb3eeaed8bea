#include <algorithm>
#include <optional>
#include <utility>

#include "loopnest/graph/passes.h"
#include "loopnest/graph/readers.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/layout.h"

namespace fusewire {
namespace {

/// What `load` reads while `variables` run over their limits, if its address is linear in them.
std::optional<StridedView> viewOf(const Expr& load, const Exprs& variables) {
  StridedView view{.buffer = load->buffer, .offset = addressOf(load)};
  for (const Expr& variable : variables) {
    const std::optional<Expr> stride = strideIn(view.offset, variable);
    if (!stride || !(*stride)->uniform) {
      return std::nullopt;
    }
    view.sizes.push_back(variable->limit);
    view.strides.push_back(*stride);
    view.offset = view.offset - *stride * variable;
  }
  return view.offset->uniform ? std::optional(view) : std::nullopt;
}

/// Gives each dimension of size 1 the stride that it has in `wanted`, since any would do.
StridedView withIdleStridesOf(const StridedView& wanted, StridedView view) {
  for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
    view.strides[dim] = view.sizes[dim].is(1) ? wanted.strides[dim] : view.strides[dim];
  }
  return view;
}

/// Whether `view` is a dense array but for padding at the end of each dimension.
bool isPaddedArray(const StridedView& view, Assumptions& assume) {
  Expr least = indexConstant(1);
  std::vector<int64_t> dims = dimsByFallingStride(assume, {view.sizes, view.strides});
  std::ranges::reverse(dims);
  return std::ranges::all_of(dims, [&](int64_t dim) {
    const Expr& stride = view.strides[dim];
    return assume.holds(ge(stride, std::exchange(least, stride * view.sizes[dim])));
  });
}

/// Whether the rows or the columns of a matrix are dense. A vector must be dense itself.
bool hasDenseLines(const StridedView& view, Assumptions& assume) {
  const size_t columns = view.sizes.size() - 1;
  const size_t rows = columns - 1;
  const auto isDense = [&](size_t dim) {
    return !view.sizes[dim].is(1) && assume.holds(eq(view.strides[dim], 1));
  };
  return isDense(columns) || isDense(rows);
}

/// Whether the library takes `view` as the operand at `position` of `call`.
bool suits(const LibraryCall& call, size_t position, const StridedView& view, Assumptions& assume) {
  const ExternOp& externOp = call.externOp;
  if (view.strides == call.operands[position].strides) {
    return true;
  }
  if (externOp.rng || position > ExternOp::kWeights ||
      (externOp.conv && position == ExternOp::kSource)) {
    return false;
  }
  if (externOp.conv) {
    // ATen would let the weights' layout choose that of the result.
    return externOp.library == Library::OneDnn && externOp.conv->pass != Pass::WeightsGradient &&
           isPaddedArray(view, assume);
  }
  return isPaddedArray(view, assume) && hasDenseLines(view, assume);
}

class OperandSearch {
 public:
  OperandSearch(const Stages& stages, const BufferNames& outputs, Assumptions& assume)
      : outputs_(&outputs), readers_(findReaders(stages, outputs)), assume_(&assume) {
    for (const Stage& stage : stages) {
      stages_.emplace(stage.buffer.name, &stage);
    }
  }

  /// The earliest original that serves, along a chain of copies.
  StridedView bestView(const LibraryCall& call, size_t position) const {
    StridedView best = call.operands[position];
    const Stage* copy = find(best.buffer.name);
    if (copy == nullptr || !isOneFormula(*copy) || copy->sizes != best.sizes ||
        copy->buffer.strides != best.strides) {
      return best;
    }
    const Piece& piece = copy->pieces.front();
    for (Expr value = piece.value; value.op() == Op::Load && value->loadPredicate().is(1);) {
      const Stage* original = find(value->buffer.name);
      if (const std::optional<StridedView> linear = viewOf(value, piece.variables)) {
        const StridedView view = withIdleStridesOf(best, *linear);
        if (isWorthStoring(original, view) && suits(call, position, view, *assume_)) {
          best = view;
        }
      }
      if (original == nullptr || !isOneFormula(*original)) {
        break;
      }
      value = valueAt(original->pieces.front(), value->loadIndices());
    }
    return best;
  }

 private:
  /// Null for an input.
  const Stage* find(const std::string& buffer) const {
    const auto found = stages_.find(buffer);
    return found == stages_.end() ? nullptr : found->second;
  }

  /// A copy of a small part of a stage computes only that part.
  bool isWorthStoring(const Stage* stage, const StridedView& part) const {
    if (stage == nullptr || stage->call || outputs_->contains(stage->buffer.name)) {
      return true;
    }
    const auto readers = readers_.find(stage->buffer.name);
    const size_t count = readers == readers_.end() ? 1 : readers->second.size();
    return assume_->estimate(product(part.sizes)) * static_cast<int64_t>(count) >=
           assume_->estimate(product(stage->sizes));
  }

  const BufferNames* outputs_;
  Readers readers_;
  Assumptions* assume_;
  std::unordered_map<std::string, const Stage*> stages_;
};

}  // namespace

Stages readOperandsInPlace(Stages stages, const BufferNames& outputs, Assumptions& assume) {
  const OperandSearch search(stages, outputs, assume);
  for (Stage& stage : stages) {
    for (size_t position = 0; stage.call && position < stage.call->operands.size(); ++position) {
      stage.call->operands[position] = search.bestView(*stage.call, position);
    }
  }
  return stages;
}

}  // namespace fusewire
