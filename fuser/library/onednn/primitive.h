#pragma once

#include "fuser/library/onednn/packing.h"

namespace fusewire {

/// Ready to run all calls with the routine, the layouts and the threads of one. It is for one
/// thread at a time.
class Primitive {
 public:
  explicit Primitive(const OneDnnCall& call);

  /// What `run` needs for the kernel's own work, and for arrays that it takes in other layouts.
  size_t scratchBytes() const { return scratchBytes_; }

  void run(const OneDnnCall& call, char* scratch, dnnl::stream& stream);

 private:
  /// An operand or the result.
  struct Array {
    dnnl::memory given;
    int64_t bytesPerRun = 0;
    /// These are set if the kernel takes the array in another layout.
    dnnl::memory converted;
    dnnl::reorder conversion;
    size_t scratchOffset = 0;
  };

  size_t reserveScratch(size_t bytes);
  void runPart(const OneDnnCall& call, int64_t part, char* scratch, dnnl::stream& stream);

  dnnl::primitive kernel_;
  int64_t runs_ = 1;  ///< Of the kernel, each for a part of the batch.
  std::vector<Array> arrays_;
  const Packing* packing_ = nullptr;
  dnnl::memory scratchpad_;
  std::vector<dnnl_exec_arg_t> arguments_;
  size_t scratchBytes_ = 0;
};

}  // namespace fusewire
