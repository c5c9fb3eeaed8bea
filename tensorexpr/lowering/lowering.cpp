#include "tensorexpr/lowering/lowering.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

std::vector<OperandExpr> expressionsOf(std::span<const Tensor> tensors) {
  std::vector<OperandExpr> operands;
  for (const Tensor& tensor : tensors) {
    operands.push_back(OperandExpr::of(tensor.sizes(), tensor.strides(),
                                       [&](const Exprs& indices) { return tensor.at(indices); }));
  }
  return operands;
}

void requireEarly(const Exprs& sizes) {
  if (std::ranges::any_of(sizes, isLate)) {
    throw GraphBreak("its sizes change while the plan runs");
  }
}

/// All that shape the work of `stage`, other than its own sizes.
Exprs innerExtentsOf(const Stage& stage) {
  Exprs extents;
  const auto addLimits = [&](std::span<const Expr> variables) {
    for (const Expr& variable : variables) {
      extents.push_back(variable->limit);
    }
  };
  addLimits(stage.reduced());
  for (const Piece& piece : stage.pieces) {
    addLimits(piece.variables);
  }
  if (const auto* scatter = stage.as<Scatter>()) {
    addLimits(scatter->variables);
  }
  for (const OperandExpr& operand : stage.operands()) {
    extents.insert(extents.end(), operand.sizes.begin(), operand.sizes.end());
    extents.insert(extents.end(), operand.strides.begin(), operand.strides.end());
  }
  return extents;
}

}  // namespace

Tensor Lowering::compute(TensorType type, const Formula& element) {
  Stage stage = makeStage(std::move(type));
  defineMap(stage, element);
  return add(std::move(stage));
}

Tensor Lowering::reduce(TensorType type, const Exprs& extents, const Terms& terms, FewTerms few) {
  Stage stage = makeStage(std::move(type));
  defineReduction(stage, extents, terms, few, assume());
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
  defineMap(stage, [&](const Exprs& indices) {
    const Reduction reduction = term(indices);
    ensure(reduction.dtype() == stage.buffer.dtype, "a scan or a sort has its terms' dtype");
    stage.kind = ScanOrSort{reduction, static_cast<size_t>(dim)};
    return reduction.term();
  });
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
    stage.kind = Scatter{variables, indices, cast(stage.buffer.dtype, value), kind};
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

Tensor Lowering::contract(TensorType type, decltype(Contraction::form) form,
                          std::span<const Tensor> operands) {
  Stage stage = makeStage(std::move(type));
  stage.kind = Contraction{std::move(form), expressionsOf(operands)};
  return add(std::move(stage));
}

Tensor Lowering::attend(TensorType type, Attention attention, std::span<const Tensor> operands) {
  Stage stage = makeStage(std::move(type));
  const std::vector<OperandExpr> first = expressionsOf(operands);
  attention.operands.insert(attention.operands.begin(), first.begin(), first.end());
  stage.kind = std::move(attention);
  return add(std::move(stage));
}

Tensor Lowering::callRng(TensorType type, RngCall call, Exprs scalars,
                         std::span<const Tensor> operands) {
  return callLibrary(std::move(type), {Library::Aten, call}, std::move(scalars), operands);
}

Tensor Lowering::callLibrary(TensorType type, ExternOp externOp, Exprs scalars,
                             std::span<const Tensor> operands) {
  Stage stage = makeStage(std::move(type));
  if (isEmpty(stage)) {
    return add(std::move(stage));
  }
  const bool mayRaise =
      std::holds_alternative<std::shared_ptr<const OperatorCall>>(externOp.operation) ||
      (externOp.calls(RngCall::Bernoulli) && !operands.empty());
  if (mayRaise) {
    requireRestartable();
  }
  Extern called{.op = std::move(externOp), .scalars = std::move(scalars)};
  for (const Tensor& copy : operands) {
    // From memory, even if the host knows the value.
    const auto element = [&](const Exprs& indices) {
      return load(copy.storage().contents, indices);
    };
    called.operands.push_back(OperandExpr::of(copy.sizes(), copy.strides(), element));
  }
  stage.kind = std::move(called);
  return add(std::move(stage));
}

RandomStream Lowering::newRandomStream(Device device) {
  refuseUnless(!isEnclosed(), "each turn would get the same random numbers");
  const auto isSeed = [&](const Stage& stage) {
    return stage.is<Extern>() && stage.as<Extern>()->op.calls(RngCall::Bits) &&
           stage.device == device;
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
  stage.kind = Assertion();
  stage.pieces.push_back(makePiece(stage.sizes, DType::Bool, condition));
  const Expr& value = stage.pieces.front().value;
  if (value->uniform && !isLate(value)) {
    refuseUnless(assume().holds(value), "eager raises for these values");
  } else {
    requireRestartable();
    stages_.push_back(std::move(stage));
  }
}

void Lowering::speculate(const Exprs& sizes, const Formula& condition) {
  refuseUnless(maySpeculate_, "it has met values that only ATen treats as eager does");
  check(Device(), sizes, condition);
  speculates_ = true;
}

void Lowering::expect(const Expr& condition) const {
  if (!maySpeculate_) {
    throw GraphBreak("it depends on a value that a kernel computes");
  }
  assume().expect(condition);
}

void Lowering::requireRestartable() const {
  if (effectCount() > 0) {
    throw GraphBreak("it may fail, and ATen would then repeat an effect");
  }
}

Expr Lowering::read(const Tensor& tensor) {
  refuseUnless(assume().holds(eq(tensor.numel(), 1)), "the tensor does not have one element");
  requireHostControl();
  const Exprs origin(tensor.rank(), indexConstant(0));
  const Tensor copy =
      compute({tensor.dtype(), tensor.device()}, [&](const Exprs&) { return tensor.at(origin); });
  const DType dtype = isInteger(tensor.dtype()) ? DType::Index : tensor.dtype();
  const Expr symbol = assume().introduceLate(dtype, std::nullopt);
  addControl(ValueRead{copy.storage().contents, symbol});
  return symbol;
}

bool Lowering::isFromBeforeEnclosure(const Storage& storage) const {
  return enclosedFrom_ && (storage.input || storage.firstStage < *enclosedFrom_);
}

bool Lowering::isWritable(const Storage& storage) const {
  return !isFromBeforeEnclosure(storage) && !storage.isShared && !storage.isExposed;
}

void Lowering::requireWritable(const Tensor& target) const {
  const Storage& storage = target.storage();
  refuseUnless(!isFromBeforeEnclosure(storage), "it writes to a tensor from before the turn");
  if (!isWritable(storage) || isLate(target.offset())) {
    throw GraphBreak(storage.isExposed
                         ? "it writes to a tensor that an operator outside the kernels may hold"
                         : "it writes to a tensor that a loop has passed on");
  }
}

Lowering::Enclosure::Enclosure(Lowering& lowering)
    : lowering_(&lowering), outer_(lowering.enclosedFrom_) {
  // An older storage may have the position of the next stage. One that nothing reads takes that.
  lowering.compute({DType::Bool}, [](const Exprs& /*indices*/) { return boolConstant(false); });
  lowering.enclosedFrom_ = lowering.stages_.size();
}

Lowering::Enclosure::~Enclosure() {
  lowering_->enclosedFrom_ = outer_;
}

void Lowering::requireHostControl() const {
  requireRestartable();
  refuseUnless(maySpeculate_, "it has met values that its plan did not foresee");
  // A scatter into it could then not happen in place, since ATen may have to start over.
  const auto isOnCpu = [](const Tensor& input) { return input.device().isCpu(); };
  refuseUnless(std::ranges::all_of(writtenInputs_, isOnCpu), "the plan writes to a GPU's input");
}

/// Items are collected at the next other control, so that they keep no stages apart.
void Lowering::addControl(decltype(Control::kind) kind) {
  for (Control& earlier : std::views::reverse(controls_)) {
    if (earlier.as<Collect>() == nullptr) {
      break;
    }
    earlier.position = stages_.size();
  }
  controls_.push_back({stages_.size(), std::move(kind)});
  if (const auto* call = controls_.back().as<HostCall>(); call != nullptr && call->hasEffects) {
    effects_.push_back(controls_.size() - 1);
  }
}

void Lowering::rollBack(const Mark& mark) {
  stages_.resize(mark.stages);
  controls_.resize(mark.controls);
  effects_.erase(std::ranges::lower_bound(effects_, mark.controls), effects_.end());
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
         .kind = InputWrite{storage.contents.name, layout.offset - storage.layout.offset}});
  }
  return writes;
}

const Stage* Lowering::stageOf(const Buffer& buffer) const {
  if (!buffer.name.starts_with('t') || carried_.contains(buffer.name)) {
    return nullptr;
  }
  const size_t position = std::stoul(buffer.name.substr(1));
  const bool precedesEffect = !effects_.empty() && position < controls_[effects_.back()].position;
  return precedesEffect ? nullptr : &stages_.at(position);
}

void Lowering::attributeNewStagesTo(size_t instruction) {
  for (auto stage = stages_.rbegin(); stage != stages_.rend() && !stage->origin; ++stage) {
    stage->origin = instruction;
  }
  if (auto* call = controls_.empty() ? nullptr : std::get_if<HostCall>(&controls_.back().kind)) {
    call->origin = call->origin.value_or(instruction);
  }
}

Stage Lowering::makeStage(TensorType type) const {
  if (!type.device.isCpu()) {
    requireRestartable();  // A GPU's library may have no algorithm.
  }
  if (isEnclosed()) {
    requireEarly(type.sizes);
    requireEarly(type.strides);
  }
  for (Expr& size : type.sizes) {
    if (assume().holds(eq(size, 0))) {
      size = indexConstant(0);
    }
  }
  return declareStage("t" + std::to_string(stages_.size()), std::move(type));
}

Tensor Lowering::add(Stage stage) {
  if (isEnclosed()) {
    requireEarly(innerExtentsOf(stage));
  }
  auto storage = std::make_shared<Storage>(
      Storage{.device = stage.device,
              .layout = {stage.sizes, stage.buffer.strides, indexConstant(0)},
              .contents = stage.buffer,
              .firstStage = stages_.size()});
  if (stage.sizes.empty() && stage.device.isCpu() && stage.isPointwise() &&
      stage.pieces.front().value->uniform) {
    storage->hostValue = stage.pieces.front().value;
  }
  stages_.push_back(std::move(stage));
  return Tensor(std::move(storage));
}

}  // namespace fusewire
