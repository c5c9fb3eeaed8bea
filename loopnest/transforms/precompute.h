#pragma once

#include <string>

#include "loopnest/transforms/legality.h"

namespace fusewire {

/// Dense memory that a schedule needs for itself.
struct Scratch {
  Buffer buffer;  ///< Flat.
  Expr elements;
};

struct Precomputed {
  Stmt producer;  ///< A perfect nest that fills the scratch buffers.
  Stmt consumer;  ///< The original nest, which now loads from them.
  std::vector<Scratch> scratch;
};

/// Computes `values` ahead of a perfect nest, each once for each point of the loops at `depths`,
/// which must be all the loops of the nest that they depend on. They may not read what it writes.
///
/// The buffers are named `name` and a number. They are laid out in the order of `depths`, with
/// `padding` elements added to each innermost row.
///
///     for i < n:                                  for j < m:
///       for j < m:                                  s0[j] = exp(w[j])
///         y[i, j] = x[i, j] * exp(w[j])     ->    for i < n:
///                                                   for j < m:
///                                                     y[i, j] = x[i, j] * s0[j]
Precomputed precompute(const Stmt& stmt, const Exprs& values, const std::vector<size_t>& depths,
                       const std::string& name, int64_t padding = 0);

/// `body`, with each scratch buffer as local memory around it. Their sizes must be constants.
Stmt allocateLocally(const std::vector<Scratch>& scratch, Stmt body, bool perThread = false);

}  // namespace fusewire
