#include "fuser/runtime/memory/transfers.h"

#include <ATen/ops/from_blob.h>

#include <cstring>

#include "fuser/runtime/conversions.h"

namespace fusewire {
namespace {

at::Tensor bytesAt(Device device, void* address, int64_t bytes) {
  return at::for_blob(address, {bytes})
      .options(at::dtype(c10::kByte).device(toTorch(device)))
      .target_device(toTorch(device))
      .make_tensor();
}

}  // namespace

void copyBytes(Device device, void* target, void* source, int64_t bytes) {
  if (device.isCpu()) {
    std::memcpy(target, source, bytes);
  } else {
    bytesAt(device, target, bytes).copy_(bytesAt(device, source, bytes));
  }
}

Scalar readElement(Device device, DType dtype, void* address) {
  if (device.isCpu()) {
    return Scalar::read(dtype, address);
  }
  int64_t onHost = 0;
  bytesAt(Device(), &onHost, byteSize(dtype)).copy_(bytesAt(device, address, byteSize(dtype)));
  return Scalar::read(dtype, &onHost);
}

}  // namespace fusewire
