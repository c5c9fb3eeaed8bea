#include "loopnest/library/library_call.h"

#include <algorithm>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/control_flow.h"
#include "tensorexpr/ir/formulas.h"

namespace fusewire {
namespace {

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

/// Whether the last dimension is dense, and each row of 16-bit elements starts on 16 bytes.
bool hasAlignedRows(const StridedView& view, Assumptions& assume) {
  constexpr int64_t kLanes = 8;
  Expr isAligned = eq(view.strides.back(), 1) & eq(floorMod(view.offset, kLanes), 0);
  for (const Expr& stride : std::span(view.strides).first(view.strides.size() - 1)) {
    isAligned = isAligned & eq(floorMod(stride, kLanes), 0);
  }
  return !isLate(isAligned) && assume.holds(isAligned) && isPaddedArray(view, assume);
}

/// Whether one stride leads from each matrix to the next.
bool hasEvenBatches(const StridedView& view, Assumptions& assume) {
  Expr next;
  for (size_t dim = view.sizes.size() - 2; dim-- > 0;) {
    if (view.sizes[dim].is(1)) {
      continue;
    }
    if (next.defined() && !assume.holds(eq(view.strides[dim], next))) {
      return false;
    }
    next = view.strides[dim] * view.sizes[dim];
  }
  return true;
}

/// Adds to a call the post-ops that do one step of an epilogue.
class PostOpMatcher {
 public:
  PostOpMatcher(LibraryCall& call, const EpilogueStep& step) : call_(&call), step_(&step) {}

  /// After a failure the call is of no use.
  bool match(Extern::PostOps accepted) {
    const Expr& value = step_->value();
    const Expr& result = step_->previous;
    if (accepted == Extern::PostOps::None) {
      return false;
    }
    if (accepted >= Extern::PostOps::Residual) {
      return matchOnGpu(accepted == Extern::PostOps::ResidualThenRelu);
    }
    const bool isRelu = accepted == Extern::PostOps::AlsoRelu && value == relu(result);
    if (isRelu || value == hardswish(result)) {
      call_->externOp.postOps.push_back(isRelu ? PostOp::Relu : PostOp::Hardswish);
      return true;
    }
    if (value.op() == Op::Fma) {  // A batch norm.
      return addBinary(PostOp::Multiply, otherOperand(value)) &&
             addBinary(PostOp::Add, value.operand(2));
    }
    return (value.op() == Op::Add && addBinary(PostOp::Add, otherOperand(value))) ||
           (value.op() == Op::Mul && addBinary(PostOp::Multiply, otherOperand(value)));
  }

 private:
  bool matchOnGpu(bool acceptsRelu) {
    ExternOp& externOp = call_->externOp;
    const DType dtype = step_->previous.dtype();
    const auto widened = [](const Expr& value) { return cast(DType::Float32, value); };
    const Expr result = widened(step_->previous);
    if (step_->value() == cast(dtype, relu(result))) {
      // The check for NaN needs a bias.
      const bool isFirst = std::ranges::count(externOp.postOps, PostOp::Relu) == 0;
      externOp.postOps.push_back(PostOp::Relu);
      return acceptsRelu && externOp.hasBias && isFirst;
    }
    const Exprs others = step_->otherLoads();
    if (!externOp.postOps.empty() || others.size() != 1 || others.front().dtype() != dtype ||
        !isPlainLoad(others.front())) {
      return false;
    }
    const Expr addend = widened(others.front());
    return (step_->value() == cast(dtype, result + addend) ||
            step_->value() == cast(dtype, addend + result)) &&
           addWhole(PostOp::Add, others.front());
  }

  /// If `operand` has the result's layout.
  bool addWhole(PostOp op, const Expr& operand) {
    const StridedView& result = call_->result;
    const Expr offset = addressOf(operand) - addressOf(step_->previous);
    if (offset->uniform) {
      call_->operands.push_back({operand->buffer, offset, result.sizes, result.strides});
      call_->externOp.postOps.push_back(op);
    }
    return offset->uniform;
  }

  /// Of the first two, if one of them is the result.
  Expr otherOperand(const Expr& value) const {
    if (value.operand(0) == step_->previous) {
      return value.operand(1);
    }
    return value.operand(1) == step_->previous ? value.operand(0) : Expr();
  }

  bool addBinary(PostOp op, const Expr& operand) {
    if (!operand.defined() || !isPlainLoad(operand) || operand == step_->previous) {
      return false;
    }
    ExternOp& externOp = call_->externOp;
    const StridedView& result = call_->result;
    const Expr address = addressOf(step_->previous);
    if (addWhole(op, operand)) {
      return true;
    }
    // Channels are the result's densest dimension.
    const Expr& channels = result.sizes[externOp.channelDim(result.sizes.size())];
    const Expr offset = addressOf(operand) - floorMod(address, channels);
    if (!offset->uniform) {
      return false;
    }
    call_->operands.push_back({operand->buffer, offset, {channels}, {indexConstant(1)}});
    if (op == PostOp::Add && !externOp.hasBias && externOp.postOps.empty()) {
      externOp.hasBias = true;
    } else {
      externOp.postOps.push_back(op);
    }
    return true;
  }

  LibraryCall* call_;
  const EpilogueStep* step_;
};

}  // namespace

bool libraryTakes(const Extern& call, size_t position, const OperandExpr& operand,
                  Assumptions& assume) {
  const std::optional<StridedView> view = viewOf(operand);
  if (!view || view->strides == call.operands[position].strides) {
    return view.has_value();
  }
  if (std::holds_alternative<FlashAttention>(call.op.operation)) {
    return assume.holds(eq(view->strides.back(), 1));
  }
  if (call.op.training() != nullptr) {
    return position != TrainingAttention::kStatistics && hasAlignedRows(*view, assume);
  }
  if (const ConvParams* conv = call.op.conv()) {
    // ATen would let the weights' layout choose that of the result.
    return position == ExternOp::kWeights && call.op.library == Library::OneDnn &&
           conv->pass != Pass::WeightsGradient && isPaddedArray(*view, assume);
  }
  return call.op.isMatmul() && position <= ExternOp::kWeights && isPaddedArray(*view, assume) &&
         hasDenseLines(*view, assume) &&
         (call.op.library != Library::CublasLt || hasEvenBatches(*view, assume));
}

std::optional<LibraryCall> toLibraryCall(const Anchor& anchor) {
  const Stage& stage = *anchor.stage;
  const auto& called = std::get<Extern>(stage.kind);
  LibraryCall call{
      .externOp = called.op,
      .result = {anchor.stored().buffer, indexConstant(0), stage.sizes, stage.buffer.strides},
      .scalars = called.scalars};
  for (const OperandExpr& operand : anchor.operands) {
    call.operands.push_back(viewOf(operand).value());
  }
  for (const EpilogueStep& step : anchor.epilogue) {
    if (!step.isCopy() && !PostOpMatcher(call, step).match(called.accepted)) {
      return std::nullopt;
    }
  }
  return call;
}

}  // namespace fusewire
