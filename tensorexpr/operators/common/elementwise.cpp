#include "tensorexpr/operators/common/elementwise.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

std::vector<Tensor> leadingOperands(Call& call, size_t count) {
  std::vector<Tensor> operands;
  operands.reserve(count);
  for (size_t position = 0; position < count; ++position) {
    operands.push_back(asOperand(call.get(position)));
  }
  return operands;
}

bool accepts(Promotion promotion, DType dtype) {
  switch (promotion) {
    case Promotion::NotBool:
      return dtype != DType::Bool;
    case Promotion::NotFloat:
      return !isFloat(dtype);
    case Promotion::IntegerOnly:
      return isInteger(dtype);
    case Promotion::FloatOnly:
      return isFloat(dtype);
    default:
      return true;
  }
}

DType commonType(const std::vector<Tensor>& operands, Promotion promotion, DType defaultFloat) {
  DType dtype = operands.front().dtype();
  // Operands of one dtype keep it, even if all are wrapped numbers.
  if (std::ranges::any_of(operands, [&](const Tensor& each) { return each.dtype() != dtype; })) {
    dtype = resultType(Value::List(operands.begin(), operands.end()), defaultFloat);
  }
  if (!accepts(promotion, dtype)) {
    throw Refusal("it does not take " + std::string(nameOf(dtype)));
  }
  return promotion == Promotion::ToFloat && !isFloat(dtype) ? defaultFloat : dtype;
}

}  // namespace

ElementFormula::ElementFormula(Op op)
    : arity_(arityOf(op)), apply_([op](const Exprs& elements) { return apply(op, elements); }) {}

Elementwise::Elementwise(Lowering& lowering, Promotion promotion, std::vector<Tensor> operands)
    : lowering_(&lowering),
      operands_(std::move(operands)),
      keepsPrecision_(operands_.size()),
      dtype_(commonType(operands_, promotion, lowering.globalState().defaultFloat)),
      resultType_(promotion == Promotion::ToBool ? DType::Bool : dtype_),
      device_(commonDevice(operands_)),
      sizes_(broadcastSizes(lowering.assume(), operands_)) {
  const auto isLocal = [&](const Tensor& each) { return each.device() == device_; };
  refuseUnless(operands_.size() <= 2 || std::ranges::all_of(operands_, isLocal),
               "only an operator with two operands takes a CPU scalar on a GPU");
}

Elementwise::Elementwise(Call& call, Promotion promotion, size_t count)
    : Elementwise(call.lowering(), promotion, leadingOperands(call, count)) {}

bool Elementwise::isScalar(size_t position) const {
  if (!isCpu()) {
    return operands_[position].device().isCpu();
  }
  const Layout layout = iteratedLayout(operands_[position]);
  Expr isOneElement = boolConstant(true);
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    isOneElement = isOneElement & (eq(layout.sizes[dim], 1) | eq(layout.strides[dim], 0));
  }
  return lowering_->assume().holds(isOneElement);
}

Expr Elementwise::parameter(const Expr& number, Rounded rounded) const {
  const bool rounds =
      rounded == Rounded::Everywhere || rounded == (isCpu() ? Rounded::OnCpu : Rounded::OnCuda);
  return cast(mathType(), checkedCast(lowering_->assume(), rounds ? dtype_ : mathType(), number));
}

Tensor Elementwise::compute(const ElementFormula& formula) const {
  std::vector<Layout> layouts;
  layouts.reserve(operands_.size());
  for (const Tensor& operand : operands_) {
    layouts.push_back(iteratedLayout(operand));
  }
  return compute(elementwiseStrides(lowering_->assume(), sizes_, layouts), formula);
}

Tensor Elementwise::compute(Exprs strides, const ElementFormula& formula) const {
  ensure(formula.arity() == operands_.size(), "a formula takes one element of each operand");
  const auto element = [&](const Exprs& indices) {
    Exprs elements;
    for (size_t position = 0; position < operands_.size(); ++position) {
      const Expr own = readBroadcast(lowering_->assume(), operands_[position], sizes_, indices);
      elements.push_back(cast(mathType(), keepsPrecision_[position] ? own : cast(dtype_, own)));
    }
    return formula(elements);
  };
  return lowering_->compute({resultType_, device_, sizes_, std::move(strides)}, element);
}

Tensor Elementwise::computeLikeFirst(const ElementFormula& formula) const {
  return compute(stridesLike(lowering_->assume(), operands_.front().layout()), formula);
}

Layout Elementwise::iteratedLayout(const Tensor& operand) const {
  Layout layout = operand.layout();
  // On the CPU, eager iterates over a converted copy.
  if (isCpu() && operand.dtype() != dtype_ && operand.rank() > 0) {
    layout.strides = stridesLike(lowering_->assume(), layout);
  }
  return layout;
}

Lower elementwise(Promotion promotion, ElementFormula formula) {
  return [promotion, formula = std::move(formula)](Call& call) {
    return Elementwise(call, promotion, formula.arity()).compute(formula);
  };
}

Tensor asOperand(const Value& value) {
  if (!value.is<Expr>()) {
    return value.as<Tensor>();
  }
  const DType dtype = wrappedType(value.as<Expr>());
  Storage storage{.layout = {.offset = indexConstant(0)},
                  .contents = {.dtype = dtype},
                  .hostValue = cast(dtype, value.as<Expr>())};
  return Tensor(std::make_shared<Storage>(std::move(storage)), /*isWrappedNumber=*/true);
}

}  // namespace fusewire
