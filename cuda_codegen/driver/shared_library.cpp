#include "cuda_codegen/driver/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include "tensorexpr/support/errors.h"

namespace fusewire::cuda {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& file) {
  return openWith(file, RTLD_LAZY | RTLD_LOCAL);
}

std::optional<SharedLibrary> SharedLibrary::findLoaded(const std::string& file) {
  return openWith(file, RTLD_LAZY | RTLD_NOLOAD);
}

std::optional<SharedLibrary> SharedLibrary::openWith(const std::string& file, int flags) {
  void* const handle = dlopen(file.c_str(), flags);
  return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* map = nullptr;
  ensure(dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0,
         "an open library has a path");
  return map->l_name;
}

void* SharedLibrary::addressOf(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) {
    throw InternalError(
        fmt::format("{} has no {}; install CUDA 12 or later", path().string(), name));
  }
  return address;
}

}  // namespace fusewire::cuda
