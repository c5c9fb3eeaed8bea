// Operators between tensors and what the host knows of them.

#include "tensorexpr/operators/scalar/queries.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/traversal.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/scalar/scalars.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Tensor subjectOf(Call& call) {
  return call.get(size_t{0}).as<Tensor>();
}

/// An operator that is a function of its one tensor.
Operator property(std::string_view name, std::function<Value(const Tensor&)> get) {
  return {name, [get = std::move(get)](Call& call) { return get(subjectOf(call)); },
          OperatorKind::Query};
}

/// True only of tensors that never get as far as a lowering.
Operator foreignProperty(std::string_view name) {
  return property(name, [](const Tensor&) { return boolConstant(false); });
}

Value requiresGrad(const Tensor& self) {
  refuseUnless(!self.storage().input, "only ATen knows that of an input");
  return boolConstant(false);
}

Value storageOffset(const Tensor& self) {
  refuseUnless(!self.storage().isShared, "a loop does not keep where a tensor lies in its storage");
  return self.offset();
}

Value deviceType(Call& call) {
  return std::string(call.get(size_t{0}).as<Device>().isCpu() ? "cpu" : "cuda");
}

/// An operator that tells whether one of torch's modes is on.
Operator mode(std::string_view name, bool GlobalState::* isOn) {
  return {name, [isOn](Call& call) { return boolConstant(call.lowering().globalState().*isOn); },
          OperatorKind::Scalar};
}

/// The entry that the argument `dim` names, or else all.
Value perDim(Call& call, const Exprs& entries) {
  if (call.has("dim")) {
    return entries[existingDim(call, subjectOf(call))];
  }
  return Value::List(entries.begin(), entries.end());
}

Value size(Call& call) {
  return perDim(call, subjectOf(call).sizes());
}

Value stride(Call& call) {
  return perDim(call, subjectOf(call).strides());
}

Value firstSize(const Tensor& self) {
  refuseUnless(self.rank() > 0, "the tensor has no dimensions");
  return self.sizes().front();
}

Value testContiguous(Call& call) {
  const MemoryFormat format = requestedFormat(call, MemoryFormat::Contiguous);
  refuseUnless(format != MemoryFormat::Preserve, "the memory format names no layout");
  return boolConstant(isContiguous(call.assume(), subjectOf(call).layout(), format));
}

Value numToTensor(Call& call) {
  const Expr number = call.scalar("a");
  return call.lowering().compute({wrappedType(number)}, [&](const Exprs&) { return number; });
}

/// The `Index` form of an `Int64` node, given those of its operands.
Expr asIndexAlgebra(Assumptions& assume, const Expr& node, const Exprs& operands) {
  switch (node.op()) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Neg:
    case Op::Abs:
    case Op::Min:
    case Op::Max:
      return intArithmetic(assume, node.op(), operands);
    case Op::FloorDiv:
    case Op::FloorMod:
      if (assume.holds(ne(operands[1], 0))) {
        return intArithmetic(assume, node.op(), operands);
      }
      break;
    case Op::Div:
    case Op::Rem:
      if (assume.holds(ge(operands[0], 0) & gt(operands[1], 0))) {
        return intArithmetic(assume, node.op() == Op::Div ? Op::FloorDiv : Op::FloorMod, operands);
      }
      break;
    default:
      break;
  }
  return cast(DType::Index, node);
}

/// A traced model does arithmetic on sizes in 0-dim `Int64` tensors. Taking it back to `Index` lets
/// the simplifier see that `n // 2` there is the `n // 2` of a slice.
Expr toIndex(Assumptions& assume, const Expr& value) {
  const auto isOpaque = [](const Expr& node) { return node.dtype() != DType::Int64; };
  ExprMap indices;
  const auto indexOf = [&](const Expr& node) {
    return isOpaque(node) ? cast(DType::Index, node) : indices.at(node);
  };
  for (const Expr& node : postOrder(value, isOpaque)) {
    Exprs operands;
    for (const Expr& operand : node->operands) {
      operands.push_back(indexOf(operand));
    }
    indices.emplace(node, asIndexAlgebra(assume, node, operands));
  }
  return indexOf(value);
}

/// As an int, a float or a bool.
Expr asNumber(Assumptions& assume, const Expr& value) {
  if (value.dtype() == DType::Bool) {
    return value;
  }
  return isFloat(value.dtype()) ? cast(DType::Float64, value) : toIndex(assume, value);
}

Expr numberIn(Assumptions& assume, const Tensor& tensor) {
  const Expr value = tensor.hostValue();
  refuseUnless(value.defined(), "the value of the tensor is not known before the kernels run");
  return asNumber(assume, value);
}

Expr itemOf(Call& call) {
  const Tensor tensor = subjectOf(call);
  const Expr known = tensor.hostValue();
  return asNumber(call.assume(), known.defined() ? known : call.lowering().read(tensor));
}

Value itemAsInt(Call& call) {
  const Expr item = itemOf(call);
  refuseUnless(holdsOrIsExpected(call.lowering(), fitsIn(DType::Int64, item)),
               "a number overflows the dtype");
  return cast(DType::Index, cast(DType::Int64, item));
}

Value itemAsIntImplicitly(Call& call) {
  refuseUnless(isInteger(subjectOf(call).dtype()), "the tensor does not hold an integer");
  return itemOf(call);
}

Value itemAsFloat(Call& call) {
  return cast(DType::Float64, itemOf(call));
}

Value itemAsBool(Call& call) {
  return cast(DType::Bool, itemOf(call));
}

Value assertScalar(Call& call) {
  call.ignore("assert_msg");
  refuseUnless(holdsOrIsExpected(call.lowering(), cast(DType::Bool, call.scalar("self"))),
               "the assertion fails");
  return Value::List();
}

}  // namespace

bool holdsOrIsExpected(Lowering& lowering, const Expr& condition) {
  if (lowering.assume().exampleOf(condition)) {
    return lowering.assume().holds(condition);
  }
  lowering.expect(condition);
  return true;
}

Expr numberArgument(Call& call, std::string_view name) {
  const Value& value = call.get(name);
  return value.is<Tensor>() ? numberIn(call.assume(), value.as<Tensor>()) : value.as<Expr>();
}

Expr sizeArgument(Call& call, std::string_view name) {
  const Expr number = numberArgument(call, name);
  refuseUnless(number.dtype() == DType::Index, "an argument is not an int");
  return call.assume().asSize(number);
}

Operators queryOperators() {
  constexpr OperatorKind kQuery = OperatorKind::Query;
  return {
      {"aten::size", size, kQuery},
      {"aten::sym_size", size, kQuery},
      {"aten::stride", stride, kQuery},
      {"aten::sym_stride", stride, kQuery},
      {"aten::is_contiguous", testContiguous, kQuery},
      property("aten::numel", &Tensor::numel),
      property("aten::sym_numel", &Tensor::numel),
      property("aten::storage_offset", storageOffset),
      property("aten::sym_storage_offset", storageOffset),
      property("aten::len", firstSize),
      property("aten::dim", [](const Tensor& t) { return indexConstant(t.rank()); }),
      property("aten::is_floating_point",
               [](const Tensor& t) { return boolConstant(isFloat(t.dtype())); }),
      property("prim::dtype",
               [](const Tensor& t) { return indexConstant(scalarTypeOf(t.dtype())); }),
      property("prim::layout", [](const Tensor&) { return indexConstant(0); }),  // Strided.
      property("prim::device", &Tensor::device),
      property("prim::is_cpu", [](const Tensor& t) { return boolConstant(t.device().isCpu()); }),
      property("prim::is_cuda", [](const Tensor& t) { return boolConstant(!t.device().isCpu()); }),
      property("prim::requires_grad", requiresGrad),
      foreignProperty("aten::is_complex"),
      foreignProperty("prim::is_meta"),
      foreignProperty("prim::is_mkldnn"),
      foreignProperty("prim::is_nested"),
      foreignProperty("prim::is_quantized"),
      foreignProperty("prim::is_sparse"),
      {"prim::type", deviceType, OperatorKind::Scalar},
      mode("aten::is_autocast_enabled", &GlobalState::cudaAutocast),
      mode("aten::is_autocast_cpu_enabled", &GlobalState::cpuAutocast),
      {"prim::NumToTensor", numToTensor, kQuery},
      {"aten::item", itemOf, kQuery},
      {"aten::_local_scalar_dense", itemOf, kQuery},
      {"aten::_assert_scalar", assertScalar, kQuery},
      {"aten::ScalarImplicit", itemOf, kQuery},
      {"aten::Int", itemAsInt, kQuery},
      {"aten::IntImplicit", itemAsIntImplicitly, kQuery},
      {"aten::Float", itemAsFloat, kQuery},
      {"aten::FloatImplicit", itemAsFloat, kQuery},
      {"aten::Bool", itemAsBool, kQuery},
  };
}

}  // namespace fusewire
