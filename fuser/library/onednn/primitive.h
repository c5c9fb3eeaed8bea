#pragma once

#include <atomic>

#include "fuser/library/onednn/packing.h"

namespace fusewire {

/// Ready to run all calls with the operator, the layouts and the threads of one. Many threads may
/// use it at once.
class Primitive {
 public:
  explicit Primitive(const OneDnnCall& call);
  Primitive(const Primitive&) = delete;
  Primitive& operator=(const Primitive&) = delete;
  ~Primitive();

  void run(const OneDnnCall& call) const;

 private:
  /// An operand or the result.
  struct Array {
    int role = 0;
    dnnl::memory::desc given;
    int64_t bytesPerRun = 0;
    /// These are set if the kernel takes the array in another layout.
    dnnl::memory::desc converted;
    dnnl::reorder conversion;
    size_t scratchOffset = 0;
  };

  /// oneDNN's handles for the addresses of one call.
  struct Handles;

  size_t reserveScratch(size_t bytes);
  std::unique_ptr<Handles> takeHandles() const;
  void runPart(const OneDnnCall& call, int64_t part, char* scratch, Handles& handles) const;

  dnnl::primitive kernel_;
  int64_t runs_ = 1;  ///< Of the kernel, each for a part of the batch.
  std::vector<Array> arrays_;
  const Packing* packing_ = nullptr;
  dnnl::memory::desc scratchpad_;
  /// For the kernel's own work, and for arrays that it takes in other layouts.
  size_t scratchBytes_ = 0;
  /// Owned. A call that finds none makes its own.
  mutable std::atomic<Handles*> spareHandles_ = nullptr;
};

}  // namespace fusewire
