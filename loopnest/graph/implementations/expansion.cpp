#include "loopnest/graph/implementations/expansion.h"

#include <fmt/format.h>

namespace fusewire {
namespace {

OperandExpr elementsOf(const Stage& stage) {
  return OperandExpr::of(stage.sizes, stage.buffer.strides,
                         [&](const Exprs& indices) { return load(stage.buffer, indices); });
}

}  // namespace

Expansion::Expansion(const std::vector<Stage>& originals, const ScheduleOptions& options,
                     Assumptions& assume)
    : options_(&options), assume_(&assume) {
  for (const Stage& stage : originals) {
    if (stage.is<Contraction>() && stage.as<Contraction>()->conv() != nullptr) {
      lastConvolution_ = stage.buffer.name;
    }
  }
}

void Expansion::keep(Stage stage) {
  computed_.insert(stage.buffer.name);
  stages_.push_back(std::move(stage));
}

void Expansion::begin(const Stage& original) {
  computed_.insert(original.buffer.name);
  original_ = &original;
  firstNew_ = stages_.size();
}

void Expansion::end(const OperandExpr& result) {
  Stage& last = stages_.back();
  const bool servesAsItIs = last.isPointwise() && elementsOf(last) == result &&
                            result.dtype() == original_->buffer.dtype &&
                            result.strides == original_->buffer.strides;
  if (!servesAsItIs) {
    compute(typeOf(*original_), [&](const Exprs& indices) { return result.at(indices); });
  }
  stages_.back().buffer.name = original_->buffer.name;
}

void Expansion::noteDeclined(const char* scheduler, const char* reason) const {
  options_->noteDecision(scheduler, original_->buffer.name, reason);
}

Library Expansion::libraryFor(DType dtype) const {
  const bool suits = original_->device.isCpu() && dtype != DType::Float64;
  return suits && options_->usesOneDnn ? Library::OneDnn : Library::Aten;
}

DType Expansion::workingType(Library library, DType dtype) const {
  const bool isNative = dtype == DType::BFloat16 && target().hasBFloat16;
  return library == Library::Aten || isNative ? dtype : DType::Float32;
}

Extern::PostOps Expansion::postOpsFor(DType dtype) const {
  if (dtype != DType::Float32) {
    return Extern::PostOps::None;  // Eager rounds after each step.
  }
  return options_->relaxed ? Extern::PostOps::AlsoRelu : Extern::PostOps::Exact;
}

OperandExpr Expansion::compute(TensorType type, const Formula& element) {
  Stage stage = declare(std::move(type));
  defineMap(stage, element);
  return add(std::move(stage));
}

OperandExpr Expansion::reduce(TensorType type, const Exprs& extents, const Terms& terms) {
  Stage stage = declare(std::move(type));
  defineReduction(stage, extents, terms, FewTerms::Unroll, *assume_);
  return add(std::move(stage));
}

OperandExpr Expansion::add(TensorType type, decltype(Stage::kind) kind) {
  Stage stage = declare(std::move(type));
  stage.kind = std::move(kind);
  return add(std::move(stage));
}

OperandExpr Expansion::copy(const OperandExpr& operand, DType dtype, Exprs strides) {
  const auto [first, last] = copies_.equal_range(operand.value);
  for (auto each = first; each != last; ++each) {
    const OperandExpr& known = each->second;
    if (known.dtype() == dtype && known.sizes == operand.sizes && known.strides == strides &&
        !operand.value->uniform) {  // A constant does not tell its device.
      return known;
    }
  }
  const OperandExpr added = compute({dtype, original_->device, operand.sizes, std::move(strides)},
                                    [&](const Exprs& indices) { return operand.at(indices); });
  return copies_.emplace(operand.value, added)->second;
}

OperandExpr Expansion::pack(TensorType type, PanelPacking packing) {
  const Expr weights = packing.operands.front().value;
  // Two of Winograd's tiles may have the same sizes.
  if (packing.winograd) {
    return add(std::move(type), std::move(packing));
  }
  const auto [first, last] = packings_.equal_range(weights);
  for (auto each = first; each != last; ++each) {
    if (each->second.sizes == type.sizes) {
      return each->second;
    }
  }
  return packings_.emplace(weights, add(std::move(type), std::move(packing)))->second;
}

Stage Expansion::declare(TensorType type) const {
  Stage stage = declareStage(
      fmt::format("{}_{}", original_->buffer.name, stages_.size() - firstNew_), std::move(type));
  stage.origin = original_->origin;
  return stage;
}

OperandExpr Expansion::add(Stage stage) {
  keep(std::move(stage));
  return elementsOf(stages_.back());
}

}  // namespace fusewire
