#include "tensorexpr/support/spare_memory.h"

#include <sys/mman.h>

#include "tensorexpr/support/errors.h"

namespace fusewire {

void requireMemoryToCompile(size_t extraBytes) {
  const size_t bytes = (size_t{64} << 20) + extraBytes;
  // No page is touched, so this costs only the limits' bookkeeping.
  void* const block =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) {
    throw InternalError("there is not enough memory to compile");
  }
  munmap(block, bytes);
}

}  // namespace fusewire
