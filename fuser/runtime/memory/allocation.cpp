#include "fuser/runtime/memory/allocation.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <sys/mman.h>

#include <atomic>
#include <memory>
#include <utility>

#include "fuser/runtime/conversions.h"

namespace fusewire {
namespace {

/// From this size on, glibc maps fresh memory for each allocation. Faults on its small pages would
/// take several times as long as the kernel that fills it.
constexpr size_t kAlwaysFreshBytes = 32 << 20;

void askForHugePages(void* memory, size_t bytes) {
  constexpr size_t kHugePageBytes = 2 << 20;
  if (bytes >= kAlwaysFreshBytes) {
    std::align(kHugePageBytes, kHugePageBytes, memory, bytes);
    madvise(memory, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
  }
}

// The workspace that is kept from call to call.
constexpr size_t kMaxKeptByThread = size_t{64} << 20;
constexpr size_t kMaxKeptByProcess = size_t{256} << 20;

std::atomic<size_t> keptByProcess = 0;

/// A thread's share of `keptByProcess`.
class KeptWorkspace {
 public:
  KeptWorkspace() = default;
  KeptWorkspace(const KeptWorkspace&) = delete;
  KeptWorkspace& operator=(const KeptWorkspace&) = delete;
  ~KeptWorkspace() { keptByProcess -= bytes_; }

  /// Null if that much may not be kept, or while a plan that called this one has it.
  c10::DataPtr lend(size_t bytes) {
    void* const block = isLent_ ? nullptr : withRoomFor(bytes);
    if (block == nullptr) {
      return {};
    }
    isLent_ = true;
    const auto takeBack = [](void* kept) { static_cast<KeptWorkspace*>(kept)->isLent_ = false; };
    return {block, this, takeBack, c10::kCPU};
  }

 private:
  void* withRoomFor(size_t bytes) {
    if (bytes <= bytes_) {
      return block_.get();
    }
    if (bytes > kMaxKeptByThread || keptByProcess - bytes_ + bytes > kMaxKeptByProcess) {
      return nullptr;
    }
    block_.clear();
    keptByProcess -= std::exchange(bytes_, 0);
    block_ = c10::GetDefaultCPUAllocator()->allocate(bytes);
    bytes_ = bytes;
    keptByProcess += bytes;
    return block_.get();
  }

  c10::DataPtr block_;
  size_t bytes_ = 0;
  bool isLent_ = false;
};

thread_local bool keepsWorkspace = true;

/// It allocates on the current device.
c10::Allocator* cudaAllocator() {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return at::detail::getCUDAHooks().getCUDADeviceAllocator();
}

c10::DataPtr borrowCpuWorkspace(size_t bytes) {
  thread_local KeptWorkspace kept;
  if (c10::DataPtr block = keepsWorkspace ? kept.lend(bytes) : c10::DataPtr()) {
    return block;
  }
  c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
  askForHugePages(memory.get(), bytes);
  return memory;
}

}  // namespace

at::Tensor allocateTensor(DType dtype, Device device, c10::IntArrayRef sizes,
                          c10::IntArrayRef strides) {
  if (device.isCpu()) {
    at::Tensor tensor = at::detail::empty_strided_cpu(sizes, strides, toTorch(dtype));
    askForHugePages(tensor.storage().mutable_data(), tensor.storage().nbytes());
    return tensor;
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

bool liesAs(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && tensor.strides()[dim] != strides[dim]) {
      return false;
    }
  }
  return tensor.storage_offset() == 0;
}

c10::DataPtr borrowWorkspace(Device device, size_t bytes) {
  if (device.isCpu()) {
    return borrowCpuWorkspace(bytes);
  }
  const c10::DeviceGuard guard(toTorch(device));
  return cudaAllocator()->allocate(bytes);
}

}  // namespace fusewire
