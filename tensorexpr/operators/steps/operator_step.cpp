#include "tensorexpr/operators/steps/operator_step.h"

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/ir/operator_call.h"
#include "tensorexpr/operators/encoded/complex_tensors.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Sorts arguments into a stage's operands and scalars.
struct StepArguments {
  using Kind = OperatorCall::Argument::Kind;

  Lowering* lowering;
  std::vector<Tensor> operands;
  Exprs scalars;

  OperatorCall::Argument add(const Value& value) {
    if (value.is<Value::None>()) {
      return {};
    }
    if (value.is<Expr>()) {
      scalars.push_back(value.as<Expr>());
      return {.kind = Kind::Number, .dtype = scalars.back().dtype()};
    }
    if (value.is<std::string>()) {
      return {.kind = Kind::Text, .text = value.as<std::string>()};
    }
    if (value.is<Value::List>()) {
      OperatorCall::Argument list{.kind = Kind::List};
      for (const Value& item : value.as<Value::List>()) {
        refuseUnless(item.as<Expr>().dtype() == DType::Index, "a list does not hold ints");
        list.items.push_back(add(item));
      }
      return list;
    }
    addOperand(isComplex(value) ? pairsOf(value) : value.as<Tensor>());
    return {.kind = isComplex(value) ? Kind::ComplexTensor : Kind::Tensor};
  }

  /// The copy is made only if the tensor is in no memory yet.
  void addOperand(const Tensor& tensor) {
    Assumptions& assume = lowering->assume();
    refuseUnless(!tensor.isWrappedNumber() && !hasNoElements(assume, tensor.sizes()) &&
                     isNonOverlappingAndDense(assume, tensor.layout()),
                 "an operand is a number, is empty or has gaps");
    operands.push_back(laidOut(*lowering, tensor, tensor.dtype(), tensor.strides()));
  }
};

}  // namespace

Tensor callAsStep(Call& call, std::string_view name, const TensorType& type, bool givesComplex) {
  auto step = std::make_shared<OperatorCall>();
  step->name = name;
  step->givesComplex = givesComplex;
  StepArguments arguments{&call.lowering()};
  for (size_t position = 0; position < call.arguments().size(); ++position) {
    step->arguments.push_back(arguments.add(call.get(position)));
  }
  for (const Tensor& operand : arguments.operands) {
    refuseUnless(operand.device() == type.device, "an operand is on another device");
  }
  return call.lowering().callLibrary(givesComplex ? typeOfPairs(type) : type,
                                     {Library::Aten, std::move(step)}, arguments.scalars,
                                     arguments.operands);
}

}  // namespace fusewire
