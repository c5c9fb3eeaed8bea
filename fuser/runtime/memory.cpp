#include "fuser/runtime/memory.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <utility>

#include "fuser/runtime/conversions.h"

namespace fusewire {
namespace {

constexpr size_t kMaxKeptWorkspaceBytes = size_t{64} << 20;

thread_local bool keepsWorkspace = true;

/// It allocates on the current device.
c10::Allocator* cudaAllocator() {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return at::detail::getCUDAHooks().getCUDADeviceAllocator();
}

c10::DataPtr borrowCpuWorkspace(size_t bytes) {
  if (!keepsWorkspace || bytes > kMaxKeptWorkspaceBytes) {
    return c10::GetCPUAllocator()->allocate(bytes);
  }
  thread_local c10::DataPtr kept;
  thread_local size_t keptBytes = 0;
  if (bytes > keptBytes) {
    kept = c10::GetDefaultCPUAllocator()->allocate(bytes);
    keptBytes = bytes;
  }
  return {kept.get(), c10::kCPU};
}

}  // namespace

at::Tensor allocateTensor(DType dtype, Device device, c10::IntArrayRef sizes,
                          c10::IntArrayRef strides) {
  if (device.isCpu()) {
    return at::detail::empty_strided_cpu(sizes, strides, toTorch(dtype));
  }
  const c10::DeviceGuard guard(toTorch(device));
  constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::CUDA);
  return at::detail::empty_strided_generic(sizes, strides, cudaAllocator(), kKeys, toTorch(dtype));
}

at::Tensor tensorOn(c10::Storage storage, DType dtype, c10::IntArrayRef sizes,
                    c10::IntArrayRef strides) {
  const c10::DispatchKeySet keys(storage.device().is_cpu() ? c10::DispatchKey::CPU
                                                           : c10::DispatchKey::CUDA);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, c10::scalarTypeToTypeMeta(toTorch(dtype)));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

KeepsWorkspace::KeepsWorkspace(bool keeps) : before_(std::exchange(keepsWorkspace, keeps)) {}

KeepsWorkspace::~KeepsWorkspace() {
  keepsWorkspace = before_;
}

c10::DataPtr borrowWorkspace(Device device, size_t bytes) {
  if (device.isCpu()) {
    return borrowCpuWorkspace(bytes);
  }
  const c10::DeviceGuard guard(toTorch(device));
  return cudaAllocator()->allocate(bytes);
}

}  // namespace fusewire
