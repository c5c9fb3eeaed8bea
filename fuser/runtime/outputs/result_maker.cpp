#include "fuser/runtime/outputs/result_maker.h"

#include <ATen/ops/_empty_affine_quantized.h>

#include "fuser/runtime/conversions.h"

namespace fusewire {
namespace {

/// What `view(dtype)` returns, before it is given sizes: the same memory and version counter.
at::Tensor aliasAs(c10::ScalarType dtype, const at::Tensor& base) {
  at::Tensor alias =
      at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                               base.key_set(), c10::scalarTypeToTypeMeta(dtype));
  if (!base.is_inference()) {
    alias.unsafeGetTensorImpl()->set_version_counter(base.unsafeGetTensorImpl()->version_counter());
  }
  return alias;
}

/// A quantised tensor that takes over the memory of `integers`.
at::Tensor asQuantized(const at::Tensor& integers, double scale, int64_t zeroPoint) {
  const at::TensorOptions options =
      integers.options().dtype(c10::toQIntType(integers.scalar_type()));
  const at::Tensor result = at::_empty_affine_quantized({0}, options, scale, zeroPoint);
  result.unsafeGetTensorImpl()->set_storage_keep_dtype(integers.storage());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(integers.sizes(), integers.strides());
  return result;
}

/// An operator that has no tensor to return returns an undefined one.
c10::IValue noneOf(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ? c10::IValue(at::Tensor()) : c10::IValue();
}

/// Of a list, which may be optional.
c10::TypePtr itemTypeOf(const c10::TypePtr& type) {
  const c10::TypePtr contained = type->containedType(0);
  return type->kind() == c10::TypeKind::OptionalType ? itemTypeOf(contained) : contained;
}

c10::IValue toNumber(DType dtype, Scalar value) {
  if (dtype == DType::Bool) {
    return value.bits != 0;
  }
  return isFloat(dtype) ? c10::IValue(value.toDouble(dtype)) : c10::IValue(value.bits);
}

at::Tensor makeView(const PlannedView& view, const at::Tensor& base, const HostValues& host) {
  if (const std::optional<HostSlot> slot = view.quantization) {
    return asQuantized(base, host[*slot].toDouble(DType::Float64), host.integer(*slot + 1));
  }
  const c10::IntArrayRef sizes = host.sizes(view.layout);
  const c10::IntArrayRef strides = host.strides(view.layout);
  if (toTorch(view.dtype) != base.scalar_type()) {
    at::Tensor alias = aliasAs(toTorch(view.dtype), base);
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, host.integer(view.offset));
    return alias;
  }
  const at::Tensor result = base.as_strided(sizes, strides, host.integer(view.offset));
  return view.isDetached ? result.detach() : result;
}

}  // namespace

std::span<c10::IValue> ResultMaker::make(const Plan& plan, const Subgraph& subgraph,
                                         const HostValues& host, const PlanMemory& memory) {
  using Kind = PlannedResult::Kind;
  for (const PlannedView& view : plan.views) {
    views_.push_back(makeView(view, memory.tensorOf(view.base), host));
  }
  for (size_t position = 0; position < plan.results.size(); ++position) {
    const PlannedResult& result = plan.results[position];
    const torch::jit::Value* output = subgraph.values[plan.resultIds[position]];
    if (result.kind == Kind::List) {
      c10::impl::GenericList list(itemTypeOf(output->type()));
      for (const PlannedResult& item : result.items) {
        list.push_back(item.kind == Kind::None ? noneOf(list.elementType())
                                               : makeValue(item, host, memory));
      }
      results_.emplace_back(std::move(list));
    } else if (result.kind == Kind::None) {
      results_.push_back(noneOf(output->type()));
    } else {
      results_.push_back(makeValue(result, host, memory));
    }
  }
  views_.clear();
  return results_;
}

void ResultMaker::clear() {
  views_.clear();
  results_.clear();
}

c10::IValue ResultMaker::makeValue(const PlannedResult& result, const HostValues& host,
                                   const PlanMemory& memory) const {
  switch (result.kind) {
    case PlannedResult::Kind::Tensor:
      return memory.tensorOf(result.index);
    case PlannedResult::Kind::View:
      return views_[result.index];
    case PlannedResult::Kind::Device:
      return toTorch(result.device);
    default:
      return toNumber(result.dtype, host[result.index]);
  }
}

}  // namespace fusewire
