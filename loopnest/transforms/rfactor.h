#pragma once

#include <string>
#include <vector>

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/transforms/precompute.h"

namespace fusewire {

/// Three nests that run one after another.
struct Factored {
  ReductionNest partial;  ///< Reduces each part of a row, and stores the results in `scratch`.
  ReductionNest merge;    ///< Reduces those.
  /// What has to wait for whole rows' results. It has the original loops, and may have no work.
  ReductionNest rest;
  std::vector<Scratch> scratch;
};

/// Where the loops that count the parts go among the rows of `partial`, and so in its scratch.
enum class Parts : uint8_t { Outermost, Innermost, OutermostButStoredByRow };

/// Makes rows of the column loops at `depths`, whose extents must be uniform. That takes in all
/// reductions whose values need no other reduction's result, so a variance and a softmax still read
/// each part once: the merge moves each part's sum from its own centre or shift to the row's.
///
///     for i < n:                             for i < n, k < 4:
///       s = sum over k < 4, j < m      ->      p[i, k] = sum over j < m of x[i, k, j]
///             of x[i, k, j]                  for i < n:
///                                              s = sum over k < 4 of p[i, k]
Factored rfactor(const ReductionNest& nest, const std::vector<size_t>& depths, Parts parts,
                 const std::string& name);

/// Two nests that run one after another.
struct Distributed {
  ReductionNest first;
  ReductionNest second;
  std::vector<Scratch> scratch;
};

/// Moves the statements for each element to a nest of their own, which loads the rows' results.
Distributed distribute(const ReductionNest& nest, const std::string& name);

/// Splits the column loop at `depth`, clamped, and factors all loops down to its outer part.
Factored rfactorChunks(const ReductionNest& nest, size_t depth, const Expr& factor, Parts parts,
                       const std::string& name);

}  // namespace fusewire
