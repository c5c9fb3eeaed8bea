#pragma once

// Statements are immutable trees. They run in order, and each evaluates its expressions when it
// runs, so a value may be reused only until a store to a buffer that it read.

#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

struct StmtNode;
struct Block;
struct For;
struct If;
struct Store;
struct Check;
struct Allocate;
struct Barrier;
struct Prefetch;

class Stmt {
 public:
  /// An empty block.
  Stmt();

  // Implicit, so that nested statements read as they print.
  // NOLINTBEGIN(google-explicit-constructor)
  Stmt(Block block);  ///< Splices in nested blocks, and unwraps a lone statement.
  Stmt(For loop);
  Stmt(If branch);  ///< A constant condition leaves only its side.
  Stmt(Store store);
  Stmt(Check check);
  Stmt(Allocate allocation);
  Stmt(Barrier barrier);
  Stmt(Prefetch prefetch);
  // NOLINTEND(google-explicit-constructor)

  /// Null if the statement is of another kind.
  template <typename Kind>
  const Kind* as() const;

  /// Calls `visitor` with the statement as its own kind.
  template <typename Visitor>
  decltype(auto) visit(Visitor&& visitor) const;

  bool empty() const;

  /// Structural.
  bool operator==(const Stmt& other) const;

 private:
  std::shared_ptr<const StmtNode> node_;
};

using Stmts = std::vector<Stmt>;

struct Block {
  Stmts statements;

  bool operator==(const Block&) const = default;
};

/// Every kind but `Serial` promises that no iteration touches what another writes.
enum class LoopKind : uint8_t {
  Serial,
  /// Runs as `Serial` does; the kind only records the promise.
  Unordered,
  /// Shared among CPU threads, at least `grain` iterations each. These do not nest, and stand
  /// outside every `Vector` loop.
  Parallel,
  /// One pass over `lanes` lanes, a power of two. The extent is at most `lanes`, and the lanes
  /// past it are masked off, as are those that fail an `If`. The body holds only blocks, `If`s,
  /// stores and checks.
  ///
  /// There is one exception, a transposing copy on the CPU: two unmasked `Vector` loops around one
  /// store of a load, which is dense in the outer loop while the store is dense in the inner one.
  Vector,
  /// The whole body of a GPU kernel. The extent is uniform.
  GpuBlock,
  /// The threads of a block. These do not nest, all have one constant extent, and hold every
  /// store of the kernel.
  GpuThread,
};

/// Runs `body` for `variable` in [0, extent), which may be empty. The extent may depend on outer
/// loops. Where the loop is reached, it is neither negative nor above the variable's limit.
struct For {
  Expr variable;
  Expr extent;
  Stmt body;
  LoopKind kind = LoopKind::Serial;
  int lanes = 0;  ///< Of a `Vector` loop.
  Expr grain;     ///< Of a `Parallel` loop. Uniform and positive.

  bool operator==(const For&) const = default;
};

struct If {
  Expr condition;
  Stmt then;
  Stmt otherwise;

  bool operator==(const If&) const = default;
};

/// Iterations of any loop may share the element of an atomic store, which `updatedBy` defines. Only
/// the GPU has them: the CPU's scheduler gives each element to one thread.
enum class StoreKind : uint8_t {
  Assign,
  AtomicAssign,
  AtomicAdd,
  AtomicMultiply,
  AtomicMax,
  AtomicMin,
};

/// The indices may depend on loads, which makes it a scatter.
struct Store {
  Buffer buffer;
  Exprs indices;
  Expr value;
  StoreKind kind = StoreKind::Assign;
  bool aligned = false;  ///< As for a load.

  bool operator==(const Store&) const = default;
};

/// Where `condition` is false, a CPU kernel carries on and reports failure at its end, and a GPU
/// kernel raises a device assertion.
struct Check {
  Expr condition;

  bool operator==(const Check&) const = default;
};

/// Uninitialised memory that lives for `body`, aligned to 64 bytes on the CPU and 16 on the GPU.
/// On the GPU it stands outside the thread loops.
struct Allocate {
  Buffer buffer;
  int64_t elements = 0;
  Stmt body;
  /// Each GPU thread has a copy, in registers if its indices are constants. Otherwise the block
  /// shares one.
  bool perThread = false;

  bool operator==(const Allocate&) const = default;
};

/// Between `GpuThread` loops: what the earlier ones stored, the later ones see.
struct Barrier {
  bool awaitsEarlierKernels = false;  ///< See `Kernel::startsEarly`.

  bool operator==(const Barrier&) const = default;
};

/// A hint that `elements` will soon be read, from where the load `first` reads.
struct Prefetch {
  Expr first;
  int64_t elements = 0;
  bool mayOvershoot = false;  ///< Otherwise they must exist.

  bool operator==(const Prefetch&) const = default;
};

struct StmtNode {
  std::variant<Block, For, If, Store, Check, Allocate, Barrier, Prefetch> contents;
};

template <typename Kind>
const Kind* Stmt::as() const {
  return std::get_if<Kind>(&node_->contents);
}

template <typename Visitor>
decltype(auto) Stmt::visit(Visitor&& visitor) const {
  return std::visit(std::forward<Visitor>(visitor), node_->contents);
}

/// A serial loop over the whole range of `variable`.
For loopOver(const Expr& variable, Stmt body);

/// The statements of a block, or else `stmt` alone.
Stmts statementsOf(const Stmt& stmt);

}  // namespace fusewire
