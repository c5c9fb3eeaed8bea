#include "fuser/library/aten/aten_calls.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include "fuser/library/aten/operator_calls.h"
#include "fuser/library/aten/rng_calls.h"
#include "fuser/runtime/conversions.h"
#include "fuser/runtime/executors/gpu_streams.h"
#include "fuser/runtime/memory/allocation.h"

namespace fusewire {
namespace {

c10::IntArrayRef toArrayRef(std::span<const int64_t> values) {
  return {values.data(), values.size()};
}

/// It does not own its memory.
at::Tensor borrow(const ArrayView& view, Device device) {
  const c10::IntArrayRef sizes = toArrayRef(view.sizes);
  const c10::IntArrayRef strides = toArrayRef(view.strides);
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, byteSize(view.dtype));
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                       c10::DataPtr(view.data, toTorch(device)));
  return tensorOn(std::move(storage), view.dtype, sizes, strides);
}

at::Tensor convolve(const ConvParams& conv, const at::Tensor& source, const at::Tensor& weights,
                    const at::Tensor& bias) {
  const std::optional<CudnnSwitches>& cudnn = conv.cudnn;
  if (!cudnn) {
    return at::convolution(source, weights, bias, conv.stride, conv.padding, conv.dilation,
                           conv.isTransposed, conv.outputPadding, conv.groups);
  }
  return at::_convolution(source, weights, bias, conv.stride, conv.padding, conv.dilation,
                          conv.isTransposed, conv.outputPadding, conv.groups, cudnn->benchmark,
                          cudnn->deterministic, cudnn->enabled, cudnn->allowTf32);
}

/// `own` is the operand whose gradient is wanted.
at::Tensor convolutionGradient(const ConvParams& conv, const at::Tensor& first,
                               const at::Tensor& second, const at::Tensor& own) {
  const bool isOfSource = conv.pass == Pass::SourceGradient;
  const auto gradients = at::convolution_backward(
      isOfSource ? first : second, isOfSource ? own : first, isOfSource ? second : own,
      std::nullopt, conv.stride, conv.padding, conv.dilation, conv.isTransposed, conv.outputPadding,
      conv.groups, {isOfSource, !isOfSource, false});
  return isOfSource ? std::get<0>(gradients) : std::get<1>(gradients);
}

/// Runs one kind of `ExternOp::operation`.
struct OperationRunner {
  const ExternOp* externOp;
  Device device;
  std::span<const ArrayView> operands;
  const Scalar* scalars;
  const ArrayView* result;

  /// Undefined if there is none.
  at::Tensor operand(size_t position) const {
    return position < operands.size() ? borrow(operands[position], device) : at::Tensor();
  }

  at::Tensor bias() const { return externOp->hasBias ? operand(ExternOp::kBias) : at::Tensor(); }

  at::Tensor operator()(Matmul /*matmul*/) const {
    at::Tensor target = borrow(*result, device);
    return externOp->hasBias ? at::addmm_out(target, bias(), operand(0), operand(1))
                             : at::matmul_out(target, operand(0), operand(1));
  }

  at::Tensor operator()(const ConvParams& conv) const {
    if (conv.pass == Pass::Forward) {
      return convolve(conv, operand(0), operand(1), bias());
    }
    // A call that was meant for cuDNN has no third operand, of which only the layout matters.
    const at::Tensor own = externOp->allocatesResult() ? operand(2) : borrow(*result, device);
    return convolutionGradient(conv, operand(0), operand(1), own);
  }

  at::Tensor operator()(FlashAttention attention) const {
    const at::Tensor query = operand(Attention::kQuery);
    const at::Tensor key = operand(Attention::kKey);
    const at::Tensor value = operand(Attention::kValue);
    const std::optional<at::Tensor> mask = operands.size() > Attention::kMask
                                               ? std::optional(operand(Attention::kMask))
                                               : std::nullopt;
    const double scale = scalars[0].toDouble(DType::Float64);
    if (device.isCpu()) {
      return std::get<0>(at::_scaled_dot_product_flash_attention_for_cpu(
          query, key, value, /*dropout_p=*/0, attention.isCausal, mask, scale));
    }
    const bool hasGroups = query.size(Attention::kHeads) != key.size(Attention::kHeads);
    return at::scaled_dot_product_attention(query, key, value, mask, /*dropout_p=*/0,
                                            attention.isCausal, scale, hasGroups);
  }

  /// ATen would draw numbers of its own, so it must run all of the plan's operators.
  at::Tensor operator()(TrainingAttention /*attention*/) const {
    throw std::runtime_error("cuDNN has no engine for this attention");
  }

  at::Tensor operator()(RngCall call) const {
    return runRngCall(call, scalars, operand(0), borrow(*result, device));
  }

  at::Tensor operator()(const std::shared_ptr<const OperatorCall>& call) const {
    std::vector<at::Tensor> tensors;
    for (const ArrayView& view : operands) {
      tensors.push_back(borrow(view, device));
    }
    return runOperatorCall(*call, tensors, scalars, borrow(*result, device));
  }
};

/// Completes a call that was meant for a GPU's library.
void finishInPlace(const OperationRunner& call, const at::Tensor& result) {
  const at::Tensor target = borrow(*call.result, call.device);
  if (result.const_data_ptr() != target.const_data_ptr()) {
    target.copy_(result);
  }
  for (const PostOp op : call.externOp->postOps) {
    op == PostOp::Add ? target.add_(call.operand(call.operands.size() - 1)) : target.relu_();
  }
}

}  // namespace

c10::Storage runAten(const ExternOp& externOp, Device device, std::span<const ArrayView> operands,
                     const Scalar* scalars, const ArrayView& wanted) {
  if (!device.isCpu()) {
    requireContext(device);
  }
  // Lowering has done what autocast does, and no operand needs a gradient.
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const OperationRunner call{&externOp, device, operands, scalars, &wanted};
  const at::Tensor result = std::visit(call, externOp.operation);
  if (externOp.isRecordable()) {
    finishInPlace(call, result);
  }
  if (!externOp.allocatesResult()) {
    return {};
  }
  if (liesAs(result, toArrayRef(wanted.sizes), toArrayRef(wanted.strides))) {
    return result.storage();
  }
  return allocateTensor(wanted.dtype, device, toArrayRef(wanted.sizes), toArrayRef(wanted.strides))
      .copy_(result)
      .storage();
}

}  // namespace fusewire
