#include "cuda_codegen/library_lookup.h"

#include <array>
#include <atomic>
#include <vector>

#include "tensorexpr/errors.h"

namespace fusewire::cuda {
namespace {

std::atomic<HiddenLibrary> hidden = HiddenLibrary::None;

struct NvrtcRelease {
  const char* file;
  const char* folderInSitePackages;
};

constexpr std::array kNvrtcReleases = {
    NvrtcRelease{"libnvrtc.so.13", "nvidia/cu13/lib"},
    NvrtcRelease{"libnvrtc.so.12", "nvidia/cuda_nvrtc/lib"},
};

std::vector<std::string> nvrtcCandidates() {
  std::vector<std::string> candidates;
  if (const std::optional<SharedLibrary> torch = SharedLibrary::findLoaded("libc10.so")) {
    const std::filesystem::path sitePackages = torch->path().parent_path() / ".." / "..";
    for (const auto& [file, folder] : kNvrtcReleases) {
      candidates.push_back(sitePackages / folder / file);
    }
  }
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    for (const NvrtcRelease& release : kNvrtcReleases) {
      candidates.push_back(std::string(folder) + release.file);
    }
  }
  return candidates;
}

std::optional<SharedLibrary> searchForNvrtc() {
  for (const NvrtcRelease& release : kNvrtcReleases) {
    if (auto library = SharedLibrary::findLoaded(release.file)) {
      return library;
    }
  }
  for (const std::string& candidate : nvrtcCandidates()) {
    if (auto library = SharedLibrary::open(candidate)) {
      return library;
    }
  }
  return std::nullopt;
}

}  // namespace

SharedLibrary findDriver() {
  const std::optional<SharedLibrary> library =
      hidden == HiddenLibrary::Driver ? std::nullopt : SharedLibrary::open("libcuda.so.1");
  if (!library) {
    throw InternalError(
        "cannot load the CUDA driver (libcuda.so.1); install NVIDIA's driver, or add its folder to "
        "LD_LIBRARY_PATH");
  }
  return *library;
}

SharedLibrary findNvrtc() {
  const std::optional<SharedLibrary> library =
      hidden == HiddenLibrary::Nvrtc ? std::nullopt : searchForNvrtc();
  if (!library) {
    throw InternalError(
        "cannot load NVRTC (libnvrtc.so.13 or libnvrtc.so.12); run `pip install nvidia-cuda-nvrtc` "
        "(nvidia-cuda-nvrtc-cu12 for CUDA 12), or add its folder to LD_LIBRARY_PATH");
  }
  return *library;
}

void hideLibrary(HiddenLibrary library) {
  hidden = library;
}

}  // namespace fusewire::cuda
