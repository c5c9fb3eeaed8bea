#pragma once

#include <string>
#include <utility>
#include <vector>

#include "cuda_codegen/cuda_backend.h"

namespace fusewire::cuda {

/// NVIDIA's run-time compiler. It is safe to use from many threads at once.
class Nvrtc {
 public:
  /// Throws an `InternalError` if the library is missing.
  Nvrtc();

  /// As `compileCuda`.
  std::string compile(const std::string& source, ComputeCapability capability,
                      bool allowContraction) const;

  std::string identityFor(ComputeCapability capability) const;

 private:
  struct ProgramState;
  using Program = ProgramState*;
  using Status = int;

  /// A pair of functions that give the size and then the bytes of one of a program's results.
  struct Output {
    Status (*size)(Program, size_t*) = nullptr;
    Status (*copy)(Program, char*) = nullptr;
  };

  void check(Status status, const char* action) const;
  std::string read(Program program, const Output& output) const;
  /// The newest that is not past `wanted`, both as `10 * major + minor`.
  int closestArchitecture(int wanted) const;

  const char* (*errorString_)(Status) = nullptr;
  Status (*createProgram_)(Program*, const char* source, const char* name, int headerCount,
                           const char* const* headers, const char* const* headerNames) = nullptr;
  Status (*compileProgram_)(Program, int optionCount, const char* const* options) = nullptr;
  Status (*destroyProgram_)(Program*) = nullptr;
  Output log_;
  Output cubin_;
  Output ptx_;

  std::pair<int, int> version_;
  std::string identity_;
  std::vector<int> architectures_;  ///< Ascending.
};

}  // namespace fusewire::cuda
