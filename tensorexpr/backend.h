#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorexpr/ir/kernel.h"

namespace fusewire {

/// Runs iterations [begin, end) of a parallel loop.
using ParallelTask = void (*)(void* context, int64_t begin, int64_t end);

/// Covers [0, extent) with calls of `task`, each of `grain` iterations or more, and waits.
using ParallelFor = void (*)(int64_t extent, int64_t grain, ParallelTask task, void* context);

/// The threads of one launch on a GPU.
struct LaunchGeometry {
  int64_t blocks = 0;
  unsigned threadsPerBlock = 0;
};

/// The arguments of one run of a kernel, in the order of its parameters.
struct Launch {
  void* const* buffers = nullptr;
  const Scalar* scalars = nullptr;
  /// If not null, the interpreter checks each access against these lengths.
  const int64_t* bufferElements = nullptr;

  ParallelFor parallelFor = nullptr;  ///< CPU. If null, the calling thread does everything.
  void* stream = nullptr;             ///< GPU: a `CUstream`.
  /// GPU: what `geometryFor` gives for these scalars, if that has been asked.
  std::optional<LaunchGeometry> geometry;
};

/// Generated code at one stage, for people to read.
struct Listing {
  std::string kind;  ///< "llvm", "asm", "cuda" or "loops".
  std::string text;
};

/// Safe to run from many threads at once. Destroying it frees its code.
class CompiledKernel {
 public:
  virtual ~CompiledKernel() = default;

  /// Nothing on the CPU.
  virtual std::optional<LaunchGeometry> geometryFor(const Scalar* /*scalars*/) const {
    return std::nullopt;
  }

  /// Returns false if a `Check` failed. A GPU kernel is only queued, and returns true.
  virtual bool run(const Launch& launch) const = 0;
};

/// Spells out kernels as they are given. It is safe to call from many threads at once, and
/// reports failure with an `InternalError` that names the cause.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The slow step: code that any process may load, if its back end has the same `identity`.
  virtual std::string generate(const Kernel& kernel) const = 0;
  virtual std::unique_ptr<CompiledKernel> load(const Kernel& kernel,
                                               const std::string& code) const = 0;

  std::unique_ptr<CompiledKernel> compile(const Kernel& kernel) const {
    return load(kernel, generate(kernel));
  }

  /// The target and the tools, for people and for keys. Empty if it generates no code.
  virtual std::string identity() const = 0;

  /// The code that it generates, from the earliest stage to the last.
  virtual std::vector<Listing> listings(const Kernel& kernel) const = 0;
};

}  // namespace fusewire
