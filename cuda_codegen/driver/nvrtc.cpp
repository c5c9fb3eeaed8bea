#include "cuda_codegen/driver/nvrtc.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "cuda_codegen/driver/library_lookup.h"
#include "tensorexpr/support/errors.h"
#include "tensorexpr/support/spare_memory.h"

namespace fusewire::cuda {
namespace {

constexpr std::pair kFirstVersionWithMinimal = {12, 4};

std::string dotted(int major, int minor) {
  return fmt::format("{}.{}", major, minor);
}

}  // namespace

Nvrtc::Nvrtc() {
  const SharedLibrary library = findNvrtc();
  library.resolve(errorString_, "nvrtcGetErrorString");
  library.resolve(createProgram_, "nvrtcCreateProgram");
  library.resolve(compileProgram_, "nvrtcCompileProgram");
  library.resolve(destroyProgram_, "nvrtcDestroyProgram");
  library.resolve(log_.size, "nvrtcGetProgramLogSize");
  library.resolve(log_.copy, "nvrtcGetProgramLog");
  library.resolve(cubin_.size, "nvrtcGetCUBINSize");
  library.resolve(cubin_.copy, "nvrtcGetCUBIN");
  library.resolve(ptx_.size, "nvrtcGetPTXSize");
  library.resolve(ptx_.copy, "nvrtcGetPTX");

  Status (*getVersion)(int* major, int* minor) = nullptr;
  Status (*countArchitectures)(int*) = nullptr;
  Status (*listArchitectures)(int*) = nullptr;
  library.resolve(getVersion, "nvrtcVersion");
  library.resolve(countArchitectures, "nvrtcGetNumSupportedArchs");
  library.resolve(listArchitectures, "nvrtcGetSupportedArchs");
  check(getVersion(&version_.first, &version_.second), "tell its version");
  int count = 0;
  check(countArchitectures(&count), "count its architectures");
  architectures_.resize(count);
  check(listArchitectures(architectures_.data()), "list its architectures");

  // Its version leaves out the patch level, which the size of its file stands for.
  std::error_code unknown;
  identity_ = fmt::format("NVRTC {} ({} bytes)", dotted(version_.first, version_.second),
                          std::filesystem::file_size(library.path(), unknown));

  // NVRTC opens this by file name alone, which outside the system's folders finds only a library
  // that is already loaded. If it is not here either, compiling reports that.
  SharedLibrary::open(library.path().parent_path() /
                      ("libnvrtc-builtins.so." + dotted(version_.first, version_.second)));
}

std::string Nvrtc::compile(const std::string& source, ComputeCapability capability,
                           bool allowContraction) const {
  requireMemoryToCompile();
  const int wanted = capability.major * 10 + capability.minor;
  const int architecture = closestArchitecture(wanted);
  const bool native = architecture == wanted;
  const std::string target =
      (native ? "-arch=sm_" : "-arch=compute_") + std::to_string(architecture);
  std::vector<const char*> options = {
      target.c_str(),     allowContraction ? "--fmad=true" : "--fmad=false",
      "--ftz=false",      "--prec-div=true",
      "--prec-sqrt=true", "--disable-warnings",
  };
  if (version_ >= kFirstVersionWithMinimal) {
    options.push_back("--minimal");  // Fewer built-in declarations: a tenth off a small kernel.
  }

  Program program = nullptr;
  check(createProgram_(&program, source.c_str(), "fusewire.cu", 0, nullptr, nullptr),
        "create a program");
  const std::unique_ptr<Program, decltype(destroyProgram_)> owner(&program, destroyProgram_);
  const Status status = compileProgram_(program, static_cast<int>(options.size()), options.data());
  if (status != 0) {
    const std::string log = read(program, log_);
    throw InternalError(fmt::format("NVRTC could not compile a kernel: {}\n{}",
                                    errorString_(status), log.substr(0, log.find('\0'))));
  }
  return read(program, native ? cubin_ : ptx_);
}

std::string Nvrtc::identityFor(ComputeCapability capability) const {
  return identity_ + " for compute capability " + dotted(capability.major, capability.minor);
}

void Nvrtc::check(Status status, const char* action) const {
  if (status != 0) {
    throw InternalError(fmt::format("NVRTC could not {}: {}", action, errorString_(status)));
  }
}

std::string Nvrtc::read(Program program, const Output& output) const {
  size_t size = 0;
  check(output.size(program, &size), "measure its output");
  std::string bytes(size, '\0');
  check(output.copy(program, bytes.data()), "copy its output");
  return bytes;
}

int Nvrtc::closestArchitecture(int wanted) const {
  const auto newer = std::ranges::upper_bound(architectures_, wanted);
  if (newer == architectures_.begin()) {
    throw InternalError(
        fmt::format("NVRTC {} does not support compute capability {}; install a PyTorch that is "
                    "built for an older CUDA",
                    dotted(version_.first, version_.second), dotted(wanted / 10, wanted % 10)));
  }
  return *std::prev(newer);
}

}  // namespace fusewire::cuda
