#pragma once

#include <string>
#include <vector>

#include "tensorexpr/stmt.h"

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
};

}  // namespace fusewire
