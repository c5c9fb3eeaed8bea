#include "fuser/runtime/inputs/metadata_collector.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <bit>

#include "cuda_codegen/driver/driver.h"
#include "fuser/library/aten/level_trial.h"
#include "fuser/library/onednn.h"
#include "fuser/runtime/autograd/history.h"
#include "fuser/runtime/conversions.h"
#include "fuser/runtime/encodings.h"
#include "fuser/runtime/inputs/gpu_settings.h"
#include "fuser/runtime/inputs/quantized_inputs.h"
#include "tensorexpr/ir/layout.h"

namespace fusewire {
namespace {

using c10::DispatchKey;

/// Any other key asks for something that kernels do not do, such as negating on each read.
constexpr c10::DispatchKeySet kPlainTensorKeys{DispatchKey::CPU,
                                               DispatchKey::CUDA,
                                               DispatchKey::AutogradCPU,
                                               DispatchKey::AutogradCUDA,
                                               DispatchKey::AutocastCPU,
                                               DispatchKey::AutocastCUDA,
                                               DispatchKey::ADInplaceOrView};

bool needsGradient(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->autograd_meta() != nullptr && tensor.requires_grad() &&
         c10::GradMode::is_enabled();
}

/// Whether it needs derivatives that no plan gives.
bool needsEagerAutograd(const at::Tensor& tensor) {
  if (tensor.unsafeGetTensorImpl()->autograd_meta() == nullptr) {
    return false;
  }
  const bool hasRules = tensor.is_floating_point() && tensor.itemsize() > 1;
  return tensor._fw_grad(/*level=*/0).defined() ||
         (needsGradient(tensor) && !(hasRules && mayRecordHistory()));
}

/// A ROCm build of PyTorch calls AMD's GPUs "cuda" too.
bool isNvidiaGpu(c10::Device device) {
  return device.is_cuda() && !at::Context::hasROCM();
}

std::optional<FallbackReason> findFallbackReason(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) {
    return FallbackReason::TensorKind;
  }
  if (!tensor.is_cpu() && !isNvidiaGpu(tensor.device())) {
    return FallbackReason::Device;
  }
  if ((tensor.key_set() | kPlainTensorKeys) != kPlainTensorKeys) {
    return FallbackReason::TensorKind;
  }
  if (needsEagerAutograd(tensor)) {
    return FallbackReason::Gradient;
  }
  const auto start = reinterpret_cast<uintptr_t>(tensor.storage().data());
  if ((start == 0 && tensor.numel() > 0) || (start & (tensor.itemsize() - 1)) != 0) {
    return FallbackReason::Memory;
  }
  return std::nullopt;
}

/// `IValue::isOptionalTensorList` does not recognise the lists that TorchScript makes.
bool isListOfOptionalTensors(const c10::IValue& value) {
  return value.isList() &&
         *value.toList().elementType() == *c10::ListType::ofOptionalTensors()->getElementType();
}

}  // namespace

std::optional<GlobalState> currentGlobalState() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const std::optional<DType> defaultFloat = fromTorch(c10::get_default_dtype_as_scalartype());
  if ((keys.included_ | c10::default_included_set) != c10::default_included_set || !defaultFloat) {
    return std::nullopt;
  }
  GlobalState globalState{.defaultFloat = *defaultFloat,
                          .cpuAutocast = !keys.excluded_.has(DispatchKey::AutocastCPU),
                          .cudaAutocast = !keys.excluded_.has(DispatchKey::AutocastCUDA)};
  if (globalState.cpuAutocast) {
    globalState.cpuAutocastType =
        fromTorch(at::autocast::get_autocast_dtype(at::kCPU)).value_or(DType::Index);
  }
  if (globalState.cudaAutocast) {
    globalState.cudaAutocastType =
        fromTorch(at::autocast::get_autocast_dtype(at::kCUDA)).value_or(DType::Index);
  }
  static const OneDnnSupport kOneDnn = findOneDnnSupport();
  globalState.usesCudnn = at::globalContext().userEnabledCuDNN();
  globalState.usesFlashAttention = at::globalContext().userEnabledFlashSDP();
  globalState.usesOneDnn = kOneDnn.isBuiltIn && at::globalContext().userEnabledMkldnn();
  globalState.isDeterministic = at::globalContext().deterministicAlgorithms();
  globalState.quantizedEngine = static_cast<int>(at::globalContext().qEngine());
  globalState.tryLevels = tryAllLevels;
  addGpuSettings(globalState);
  return globalState;
}

bool isPlainTensor(const at::Tensor& tensor) {
  return !findFallbackReason(tensor) && !needsGradient(tensor);
}

void MetadataCollector::restart(const GlobalState& globalState) {
  metadata_.signature.globalState = globalState;
  metadata_.signature.tokens.clear();
  metadata_.numbers.assign(1, {at::in_parallel_region() ? 1 : at::get_num_threads()});
  metadata_.inputs.clear();
  tensors_.clear();
  objects_.clear();
}

void MetadataCollector::add(const c10::IValue& value, Origin origin, uint32_t key) {
  origin_ = origin;
  metadata_.inputs.push_back({key, static_cast<uint32_t>(metadata_.numbers.size())});
  addValue(value);
}

void MetadataCollector::addValue(const c10::IValue& value) {
  if (value.isTensor()) {
    addTensor(value.toTensor());
  } else if (value.isInt()) {
    addNumber(DType::Index, {value.toInt()});
  } else if (value.isDouble()) {
    addNumber(DType::Float64, {std::bit_cast<int64_t>(value.toDouble())});
  } else if (value.isBool()) {
    addNumber(DType::Bool, {value.toBool() ? 1 : 0});
  } else if (value.isNone()) {
    addToken({.kind = Token::Kind::None});
  } else if (value.isIntList() || value.isTensorList() || value.isDoubleList() ||
             value.isBoolList() || isListOfOptionalTensors(value)) {
    addList(value.toListRef());
  } else if (value.isDevice()) {
    addDevice(value.toDevice());
  } else if (value.isString()) {
    const std::string& text = value.toStringRef();
    addToken({.kind = Token::Kind::String, .length = static_cast<int32_t>(text.size())});
    for (const char character : text) {
      addToken({.kind = Token::Kind::Character, .character = character});
    }
  } else if (value.isObject()) {
    addToken({.kind = Token::Kind::Object});
    objects_.push_back(&value);
  } else {
    addUnsupported(FallbackReason::Type);
  }
}

void MetadataCollector::addToken(Token token) {
  metadata_.signature.tokens.push_back(token.from(origin_));
}

void MetadataCollector::addUnsupported(FallbackReason reason) {
  addToken({.kind = Token::Kind::Unsupported, .reason = reason});
}

void MetadataCollector::addNumber(DType dtype, Scalar value) {
  addToken({.kind = Token::Kind::Number, .dtype = dtype});
  metadata_.numbers.push_back(value);
}

void MetadataCollector::addList(c10::ArrayRef<c10::IValue> items) {
  addToken({.kind = Token::Kind::List, .length = static_cast<int32_t>(items.size())});
  for (const c10::IValue& item : items) {
    addValue(item);
  }
}

void MetadataCollector::addDevice(c10::Device device) {
  // The device may be for a branch that is never taken. Asking torch about it would start CUDA, and
  // a process that has done so cannot use it after a fork. ATen starts it if the branch is taken.
  if (isNvidiaGpu(device) && cuda::hasDriverStarted() && at::hasCUDA()) {
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    if (device.index() < cuda.deviceCount()) {
      const c10::Device chosen = device.has_index() ? device : cuda.getDevice();
      addToken({.kind = Token::Kind::Device, .device = fromTorch(chosen)});
      return;
    }
  }
  if (device.is_cpu()) {
    addToken({.kind = Token::Kind::Device});
  } else {
    addUnsupported(FallbackReason::Device);
  }
}

void MetadataCollector::addTensor(const at::Tensor& tensor) {
  if (const std::optional<FallbackReason> reason = findFallbackReason(tensor)) {
    tensor.defined() && tensor.is_quantized() ? addQuantizedTensor(tensor)
                                              : addUnsupported(*reason);
  } else if (const std::optional<DType> dtype = fromTorch(tensor.scalar_type())) {
    addPlainTensor(tensor, *dtype);
  } else {
    addEncodedTensor(tensor);
  }
}

void MetadataCollector::addQuantizedTensor(const at::Tensor& tensor) {
  const c10::DispatchKeySet allowed =
      kPlainTensorKeys.add(DispatchKey::QuantizedCPU).add(DispatchKey::AutogradOther);
  const std::optional<QuantizationParameters> parameters = findQuantization(tensor);
  const bool isSigned = tensor.scalar_type() == c10::kQInt8;
  if (!parameters || (tensor.key_set() | allowed) != allowed || tensor.dim() == 0 ||
      tensor.storage().data() == nullptr || (!isSigned && tensor.scalar_type() != c10::kQUInt8)) {
    addUnsupported(FallbackReason::TensorKind);
    return;
  }
  addToken({.kind = Token::Kind::Quantized});
  addPlainTensor(tensor, isSigned ? DType::Int8 : DType::UInt8);
  addNumber(DType::Float64, {std::bit_cast<int64_t>(parameters->scale)});
  addNumber(DType::Index, {parameters->zeroPoint});
}

void MetadataCollector::addPlainTensor(const at::Tensor& tensor, DType dtype) {
  const c10::IntArrayRef sizes = tensor.sizes();
  const Token token{.kind = Token::Kind::Tensor,
                    .dtype = dtype,
                    .isWrappedNumber = tensor.unsafeGetTensorImpl()->is_wrapped_number(),
                    .needsGradient = needsGradient(tensor),
                    .device = fromTorch(tensor.device()),
                    .rank = static_cast<int32_t>(sizes.size())};
  addToken(token);
  tensors_.push_back(&tensor);

  std::vector<Scalar>& numbers = metadata_.numbers;
  for (const int64_t size : sizes) {
    numbers.push_back({size});
  }
  for (const int64_t stride : tensor.strides()) {
    numbers.push_back({stride});
  }
  addPlace(token, tensor.const_data_ptr(), tensor.storage_offset());
}

void MetadataCollector::addEncodedTensor(const at::Tensor& tensor) {
  const std::optional<EncodedType> type = encodedTypeOf(tensor.scalar_type());
  if (!type || needsGradient(tensor) || tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    addUnsupported(FallbackReason::Dtype);
    return;
  }
  const bool hasPairs = type->encoding == Encoding::Complex;
  const Token token{.kind = Token::Kind::Tensor,
                    .dtype = type->plain,
                    .encoding = type->encoding,
                    .device = fromTorch(tensor.device()),
                    .rank = static_cast<int32_t>(tensor.dim() + (hasPairs ? 1 : 0))};
  addToken(token);
  tensors_.push_back(&tensor);

  std::vector<Scalar>& numbers = metadata_.numbers;
  const int64_t parts = hasPairs ? 2 : 1;
  for (const int64_t size : tensor.sizes()) {
    numbers.push_back({size});
  }
  if (hasPairs) {
    numbers.push_back({parts});
  }
  for (const int64_t stride : tensor.strides()) {
    numbers.push_back({stride * parts});
  }
  if (hasPairs) {
    numbers.push_back({1});
  }
  addPlace(token, tensor.const_data_ptr(), tensor.storage_offset() * parts);
}

void MetadataCollector::addPlace(const Token& token, const void* address, int64_t offset) {
  std::vector<Scalar>& numbers = metadata_.numbers;
  numbers.push_back({offset});
  numbers.push_back({reinterpret_cast<intptr_t>(address) % kTrackedAlignment});
  numbers.push_back(token.hasHostValue() ? Scalar::read(token.dtype, address) : Scalar{});
}

}  // namespace fusewire
