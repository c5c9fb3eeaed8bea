#include "fuser/runtime/outputs/result_maker.h"

#include <ATen/ops/_empty_affine_quantized.h>
#include <ATen/ops/_nested_tensor_from_mask.h>
#include <ATen/ops/view_as_real.h>

#include "fuser/runtime/conversions.h"
#include "fuser/runtime/encodings.h"
#include "fuser/runtime/ivalues.h"

namespace fusewire {
namespace {

/// A quantised tensor that takes over the memory of `integers`, and has no layout yet.
at::Tensor asQuantized(const at::Tensor& integers, double scale, int64_t zeroPoint) {
  const at::TensorOptions options =
      integers.options().dtype(c10::toQIntType(integers.scalar_type()));
  const at::Tensor result = at::_empty_affine_quantized({0}, options, scale, zeroPoint);
  result.unsafeGetTensorImpl()->set_storage_keep_dtype(integers.storage());
  return result;
}

/// An operator that has no tensor to return returns an undefined one.
c10::IValue noneOf(bool isTensor) {
  return isTensor ? c10::IValue(at::Tensor()) : c10::IValue();
}

at::Tensor makeView(const PlannedView& view, const at::Tensor& base, const HostValues& host) {
  const c10::IntArrayRef sizes = host.sizes(view.layout);
  const c10::IntArrayRef strides = host.strides(view.layout);
  const std::optional<HostSlot> slot = view.quantization;
  if (!base.is_quantized() &&
      (slot || view.isOpaque || toTorch(view.dtype) != base.scalar_type())) {
    at::Tensor alias =
        slot ? asQuantized(base, host[*slot].toDouble(DType::Float64), host.integer(*slot + 1))
             : aliasAs(toTorch(view.dtype), base);
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, host.integer(view.offset));
    return alias;
  }
  const at::Tensor result = base.as_strided(sizes, strides, host.integer(view.offset));
  return view.isDetached ? result.detach() : result;
}

}  // namespace

std::span<c10::IValue> ResultMaker::make(const Plan& plan, const Program& program,
                                         const HostValues& host, const PlanMemory& memory) {
  using Kind = PlannedResult::Kind;
  for (size_t position = 0; position < plan.results.size(); ++position) {
    const PlannedResult& result = plan.results[position];
    const Type& type = program.types[plan.resultIds[position]];
    if (result.kind == Kind::List) {
      c10::impl::GenericList list = emptyListOf(type);
      const bool holdsTensors = list.elementType()->kind() == c10::TypeKind::TensorType;
      for (const PlannedResult& item : result.items) {
        list.push_back(item.kind == Kind::None ? noneOf(holdsTensors)
                                               : makeValue(item, plan, host, memory));
      }
      results_.emplace_back(std::move(list));
    } else if (result.kind == Kind::None) {
      results_.push_back(noneOf(type.is(Type::Kind::Tensor)));
    } else {
      results_.push_back(makeValue(result, plan, host, memory));
    }
  }
  if (plan.derivative) {
    for (const PlannedResult& value : plan.derivative->values) {
      results_.push_back(makeValue(value, plan, host, memory));
    }
  }
  views_.clear();
  return results_;
}

void ResultMaker::collect(const PlannedItem& item, const Plan& plan, const HostValues& host,
                          const PlanMemory& memory) {
  collections_.resize(std::max<size_t>(collections_.size(), item.collection + 1));
  if (host.integer(item.isAppended) == 0) {
    return;
  }
  collections_[item.collection].push_back(makeValue(item.value, plan, host, memory));
}

c10::IValue ResultMaker::makeOnce(const PlannedResult& result, const Plan& plan,
                                  const HostValues& host, const PlanMemory& memory) {
  c10::IValue value = makeValue(result, plan, host, memory);
  forget(result);
  return value;
}

void ResultMaker::forget(const PlannedResult& result) {
  if (result.kind == PlannedResult::Kind::View && result.index < views_.size()) {
    views_[result.index].reset();
  }
}

void ResultMaker::provideView(size_t view, const Plan& plan, const HostValues& host,
                              const PlanMemory& memory) {
  views_.resize(plan.views.size());
  if (!views_[view].defined()) {
    const PlannedView& planned = plan.views[view];
    const at::Tensor& base = memory.tensorOf(planned.base);
    const at::Tensor plain =
        makeView(planned, base.is_complex() ? at::view_as_real(base) : base, host);
    views_[view] =
        decoded(plain, planned.encoding, /*isView=*/planned.base < plan.inputTensorCount);
  }
}

void ResultMaker::clear() {
  collections_.clear();
  views_.clear();
  results_.clear();
}

c10::IValue ResultMaker::makeValue(const PlannedResult& result, const Plan& plan,
                                   const HostValues& host, const PlanMemory& memory) {
  switch (result.kind) {
    case PlannedResult::Kind::Tensor:
      return memory.tensorOf(result.index);
    case PlannedResult::Kind::View:
      provideView(result.index, plan, host, memory);
      return views_[result.index];
    case PlannedResult::Kind::Nested:
      return at::_nested_tensor_from_mask(makeValue(result.items[0], plan, host, memory).toTensor(),
                                          makeValue(result.items[1], plan, host, memory).toTensor(),
                                          /*mask_check=*/false);
    case PlannedResult::Kind::Device:
      return toTorch(result.device);
    default:
      return toNumber(result.dtype, host[result.index]);
  }
}

}  // namespace fusewire
