#include "tensorexpr/lowering/lowering.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool isEmpty(const Stage& stage) {
  return std::ranges::any_of(stage.sizes, [](const Expr& size) { return size.is(0); });
}

Piece makePiece(const Exprs& extents, DType dtype, const Formula& element) {
  Piece piece{.start = Exprs(extents.size(), indexConstant(0)), .variables = variablesFor(extents)};
  piece.value = cast(dtype, element(indicesOf(piece.variables)));
  return piece;
}

/// Up to this many terms are written out, so that their consumers stay pointwise.
constexpr int64_t kMaxUnrolledTerms = 4;

Expr unrolled(const Exprs& kept, const Exprs& extents, int64_t count, const Terms& terms) {
  Expr result;
  for (int64_t position = 0; position < count; ++position) {
    const Reduction reduction = terms(kept, splitIndex(indexConstant(position), extents));
    result = reduction.combine(position == 0 ? reduction.identity() : result, reduction.term());
  }
  return result;
}

}  // namespace

Tensor Lowering::compute(TensorType type, const Formula& element) {
  Stage stage = makeStage(std::move(type));
  if (!isEmpty(stage)) {
    stage.pieces.push_back(makePiece(stage.sizes, stage.buffer.dtype, element));
  }
  return add(std::move(stage));
}

Tensor Lowering::reduce(TensorType type, const Exprs& extents, const Terms& terms, FewTerms few) {
  Exprs variables;
  Exprs indices;
  Exprs knownExtents;
  for (const Expr& extent : extents) {
    const bool isLooped = assume().holds(gt(extent, 1));
    knownExtents.push_back(isLooped ? extent : constant(DType::Index, assume().fix(extent)));
    if (isLooped) {
      variables.push_back(loopVariable("r" + std::to_string(variables.size()), extent));
    }
    indices.push_back(isLooped ? variables.back() : indexConstant(0));
  }
  const int64_t count = product(knownExtents).integer().value_or(INT64_MAX);
  if (count <= (few == FewTerms::Unroll ? kMaxUnrolledTerms : 1)) {
    return compute(std::move(type), [&](const Exprs& kept) {
      return count == 0 ? terms(kept, indices).identity()
                        : unrolled(kept, knownExtents, count, terms);
    });
  }

  Stage stage = makeStage(std::move(type));
  if (!isEmpty(stage)) {
    stage.reduced = variables;
    stage.pieces.push_back(makePiece(stage.sizes, stage.buffer.dtype, [&](const Exprs& kept) {
      stage.reduction = terms(kept, indices);
      return stage.reduction->term();
    }));
    ensure(stage.reduction->dtype() == stage.buffer.dtype, "a reduction has its terms' dtype");
  }
  return add(std::move(stage));
}

Tensor Lowering::scanOrSort(TensorType type, int64_t dim,
                            const std::function<Reduction(const Exprs&)>& term) {
  const bool hasDims = !type.sizes.empty();
  if (!hasDims || assume().holds(le(type.sizes[dim], 1))) {
    return compute(std::move(type), [&](const Exprs& indices) {
      // A line's scan starts from the identity, which shows if its one term is -0.
      const Reduction only = term(indices);
      const bool isScan = hasDims && only.reducer != Reducer::Sorted;
      return isScan ? only.combine(only.term(), only.identity()) : only.term();
    });
  }
  Stage stage = makeStage(std::move(type));
  if (!isEmpty(stage)) {
    stage.along = dim;
    stage.pieces.push_back(makePiece(stage.sizes, stage.buffer.dtype, [&](const Exprs& indices) {
      stage.reduction = term(indices);
      return stage.reduction->term();
    }));
    ensure(stage.reduction->dtype() == stage.buffer.dtype, "a sweep has its terms' dtype");
  }
  return add(std::move(stage));
}

Tensor Lowering::scatter(TensorType type, const Formula& initial, const Exprs& extents,
                         StoreKind kind, const std::function<Update(const Exprs&)>& update) {
  Stage stage = makeStage(std::move(type));
  if (isEmpty(stage)) {
    return add(std::move(stage));
  }
  stage.pieces.push_back(makePiece(stage.sizes, stage.buffer.dtype, initial));
  if (assume().holds(gt(product(extents), 0))) {
    const Exprs variables = variablesFor(extents);
    const auto [indices, value] = update(indicesOf(variables));
    stage.scatter = {variables, indices, cast(stage.buffer.dtype, value), kind};
  }
  return add(std::move(stage));
}

Tensor Lowering::join(TensorType type, int64_t dim, std::span<const Tensor> parts) {
  Stage stage = makeStage(std::move(type));
  Expr start = indexConstant(0);
  for (const Tensor& part : parts) {
    Exprs extents = stage.sizes;
    extents[dim] = part.sizes()[dim];
    if (isEmpty(stage) || assume().holds(eq(extents[dim], 0))) {
      continue;
    }
    const auto element = [&](const Exprs& indices) { return part.at(indices); };
    stage.pieces.push_back(makePiece(extents, stage.buffer.dtype, element));
    stage.pieces.back().start[dim] = start;
    start = start + extents[dim];
  }
  return add(std::move(stage));
}

Tensor Lowering::callLibrary(TensorType type, ExternOp externOp, std::span<const Tensor> operands) {
  const auto whole = [](const Buffer& buffer, const Exprs& sizes) {
    return StridedView{buffer, indexConstant(0), sizes, buffer.strides};
  };
  Stage stage = makeStage(std::move(type));
  stage.call = {.externOp = std::move(externOp), .result = whole(stage.buffer, stage.sizes)};
  for (const Tensor& operand : operands) {
    stage.call->operands.push_back(whole(operand.storage().contents, operand.sizes()));
  }
  return add(std::move(stage));
}

Tensor Lowering::callRng(TensorType type, RngCall kind, Exprs scalars,
                         std::span<const Tensor> operands) {
  if (Stage stage = makeStage(type); isEmpty(stage)) {
    return add(std::move(stage));
  }
  Tensor result = callLibrary(std::move(type), {.rng = kind}, operands);
  stages_.back().call.value().scalars = std::move(scalars);
  return result;
}

RandomStream Lowering::newRandomStream(Device device) {
  const auto isSeed = [&](const Stage& stage) {
    return stage.call && stage.call->externOp.rng == RngCall::Bits && stage.device == device;
  };
  if (std::ranges::none_of(stages_, isSeed)) {
    callRng({DType::Int64, device, {indexConstant(2)}, {indexConstant(1)}}, RngCall::Bits, {});
  }
  const Buffer& seed = std::ranges::find_if(stages_, isSeed)->buffer;
  return {load(seed, {indexConstant(0)}), load(seed, {indexConstant(1)}) + randomStreams_++};
}

void Lowering::check(Device device, const Exprs& sizes, const Formula& condition) {
  const Exprs noStrides(sizes.size(), indexConstant(0));
  Stage stage = makeStage({DType::Bool, device, sizes, noStrides});
  if (isEmpty(stage)) {
    return;
  }
  stage.isCheck = true;
  stage.pieces.push_back(makePiece(stage.sizes, DType::Bool, condition));
  const Expr& value = stage.pieces.front().value;
  if (value->uniform) {
    refuseUnless(assume().holds(value), "eager raises for these values");
  } else {
    stages_.push_back(std::move(stage));
  }
}

void Lowering::speculate(const Exprs& sizes, const Formula& condition) {
  refuseUnless(maySpeculate_, "it has met values that only ATen treats as eager does");
  check(Device(), sizes, condition);
  speculates_ = true;
}

void Lowering::replaceContents(const Tensor& target, const Tensor& contents) {
  target.storage().contents = contents.storage().contents;
  target.storage().hostValue = contents.storage().hostValue;
}

void Lowering::writeInput(const Tensor& target, const Tensor& contents) {
  Storage& storage = target.storage();
  if (!storage.written) {
    writtenInputs_.push_back(target.base());
  } else if (storage.written->layout != target.layout()) {
    throw GraphBreak("it writes to another part of an input that was written");
  }
  storage.written = {target.layout(), contents.storage().contents};
}

std::vector<Stage> Lowering::inputWrites() const {
  std::vector<Stage> writes;
  for (const Tensor& input : writtenInputs_) {
    const Storage& storage = input.storage();
    if (!storage.written) {
      continue;  // A refused operator took its write back.
    }
    const PendingWrite& written = *storage.written;
    const Layout& layout = written.layout;
    const auto element = [&](const Exprs& indices) { return load(written.contents, indices); };
    writes.push_back(
        {.buffer = {"w" + std::to_string(writes.size()), input.dtype(), layout.strides},
         .sizes = layout.sizes,
         .device = storage.device,
         .pieces = {makePiece(layout.sizes, input.dtype(), element)},
         .write = InputWrite{storage.contents.name, layout.offset - storage.layout.offset}});
  }
  return writes;
}

Stage Lowering::makeStage(TensorType type) const {
  for (Expr& size : type.sizes) {
    if (assume().holds(eq(size, 0))) {
      size = indexConstant(0);
    }
  }
  return {.buffer = {"t" + std::to_string(stages_.size()), type.dtype, std::move(type.strides)},
          .sizes = std::move(type.sizes),
          .device = type.device};
}

Tensor Lowering::add(Stage stage) {
  auto storage = std::make_shared<Storage>(
      Storage{.device = stage.device,
              .layout = {stage.sizes, stage.buffer.strides, indexConstant(0)},
              .contents = stage.buffer});
  if (stage.sizes.empty() && stage.device.isCpu() && stage.isPointwise() &&
      stage.pieces.front().value->uniform) {
    storage->hostValue = stage.pieces.front().value;
  }
  stages_.push_back(std::move(stage));
  return Tensor(std::move(storage));
}

}  // namespace fusewire
