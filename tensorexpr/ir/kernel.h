#pragma once

#include <string>
#include <vector>

#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// Scheduled IR with its parameters: what a back end compiles.
///
/// A kernel is relocatable. It holds no address and no name from a user's graph, so its printed
/// form identifies it in any process.
struct Kernel {
  std::string name;             ///< A C identifier.
  std::vector<Buffer> buffers;  ///< Flat. Each pointer is aligned to its element, at least.
  Exprs scalars;                ///< The symbols that `body` uses.
  Stmt body;

  /// Every `Index` value fits in 32 bits.
  bool narrowIndices = false;
  /// A multiplication and an addition may become one `Fma`.
  bool allowContraction = false;
  /// A GPU may start it while the kernel before it still runs, which is CUDA's programmatic
  /// dependent launch. It waits for that to end at a barrier that says so, which every block must
  /// then pass. If it has none, it waits after its leading prefetches.
  bool startsEarly = false;

  /// One of `scalars`. If it is true, a CPU's stores to the `streamed` buffers may bypass its
  /// caches.
  Expr streams;
  std::vector<std::string> streamed;
};

/// The `GpuBlock` loop that is the body of a GPU kernel; null for a CPU kernel.
inline const For* blockLoopOf(const Kernel& kernel) {
  const auto* loop = kernel.body.as<For>();
  return loop != nullptr && loop->kind == LoopKind::GpuBlock ? loop : nullptr;
}

/// Of a GPU kernel.
int threadsPerBlock(const Kernel& kernel);

/// The body of a block loop: the statements at its start that prefetch, and all others.
struct BlockPhases {
  Stmt prefetches;
  Stmt work;
};

BlockPhases phasesOf(const For& blockLoop);

/// Whether there is a barrier that awaits earlier kernels.
bool hasAwait(const Stmt& root);
/// Puts `replacement` in the place of each such barrier.
Stmt replaceAwaits(const Stmt& root, const Stmt& replacement);

}  // namespace fusewire
