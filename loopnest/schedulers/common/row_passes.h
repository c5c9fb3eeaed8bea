#pragma once

// A reduction nest as the steps that one row takes, on any device. Each reduction and each
// statement goes in the first pass that has the results it needs.

#include <cstdint>
#include <string>
#include <vector>

#include "loopnest/analysis/reduction_nest.h"

namespace fusewire {

struct RowPass {
  Stmts before;      ///< Once for the row.
  Stmts perElement;  ///< Then for each column, with the terms of the reductions.
  /// Each result is a load of local memory, which the pass must store.
  std::vector<RowReduction> reductions;

  bool hasLoop() const { return !perElement.empty() || !reductions.empty(); }

  /// `perElement`, and then a store of each reduction's term to its result. For analyses, not to
  /// run.
  Stmt workPerElement() const;

  /// Applies `rewriter` to all its expressions, the results included.
  void rewrite(Rewriter& rewriter);
};

/// Local memory is addressed by two placeholders, which a schedule replaces as its layout needs.
struct RowPasses {
  std::vector<RowPass> passes;
  Expr rowSlot;
  std::vector<Buffer> rowValues;  ///< At `rowSlot`: results, and work that a pass would repeat.
  Expr elementSlot;
  std::vector<Buffer> caches;  ///< At `elementSlot`: what a later pass needs of an earlier one.
};

struct CachePolicy {
  int64_t bytesPerElement = 0;  ///< Of all caches together.
  int64_t minCost = 0;          ///< A value that is cheaper is computed again.
  /// The variable of the row loop that a CPU's vectors run along, if there is one. An integer that
  /// all lanes share is not kept, since an address that followed from its copies would gather.
  Expr acrossLanes;
};

RowPasses splitIntoPasses(const ReductionNest& nest, const CachePolicy& policy,
                          const std::string& name);

/// The passes that run over the columns.
size_t countPasses(const ReductionNest& nest);

/// The statement that gives `target`, a load, a new value.
Store assign(const Expr& target, const Expr& value);

}  // namespace fusewire
