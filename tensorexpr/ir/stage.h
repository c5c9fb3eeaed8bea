#pragma once

#include <optional>
#include <vector>

#include "tensorexpr/ir/extern_op.h"
#include "tensorexpr/ir/reduction.h"
#include "tensorexpr/ir/stmt.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {

struct Device {
  enum class Kind : uint8_t { Cpu, Cuda };

  Kind kind = Kind::Cpu;
  int index = -1;  ///< -1 for the CPU.

  bool isCpu() const { return kind == Kind::Cpu; }
  bool operator==(const Device&) const = default;
};

/// A box of a stage's elements: the one at `start + variables` is `value`.
struct Piece {
  Exprs start;
  Exprs variables;  ///< One for each dimension; their limits are the box's extents.
  Expr value;       ///< Loads inputs and earlier stages.
};

/// Some of a buffer's elements, by their addresses. The buffer's own strides play no part.
struct StridedView {
  Buffer buffer;
  Expr offset;
  Exprs sizes;
  Exprs strides;
};

struct LibraryCall {
  ExternOp externOp;
  std::vector<StridedView> operands;
  StridedView result;  ///< All of a buffer.
  Exprs scalars;       ///< Uniform.
};

/// Says that a stage's buffer is a part of an input, from `offset` elements on.
struct InputWrite {
  std::string input;
  Expr offset;
  bool standsAlone = false;  ///< Its kernel only copies.
};

/// At each point of `variables`, `value` goes to the element at `indices`. The CPU takes the points
/// that share an element in row-major order.
struct Scatter {
  Exprs variables;
  Exprs indices;  ///< Within the stage's sizes.
  Expr value;
  StoreKind kind = StoreKind::AtomicAssign;
};

/// A tensor expression: what one operator computes. Whether it is ever stored is decided later.
struct Stage {
  Buffer buffer;  ///< Dense. An output's has the strides that eager's result has.
  Exprs sizes;
  Device device;
  /// They tile the stage, and none is empty. Only a join has several, in order along one dimension.
  std::vector<Piece> pieces;
  /// The values are conditions that must all be true, whether or not anything reads the result.
  bool isCheck = false;
  /// If there is one, an element is that over all of `reduced`, and the piece's value is its term.
  std::optional<Reduction> reduction;
  Exprs reduced;  ///< Loop variables, none of which has a limit of 0 or 1.
  /// With this, nothing is `reduced`. Each element has a term, and is the reduction of those along
  /// this dimension up to its own: a scan. Or the line along it is `Sorted`.
  std::optional<size_t> along;
  /// If there is one, it changes the elements that the pieces gave.
  std::optional<Scatter> scatter;
  /// If there is one, it fills the buffer and there are no pieces. Only a generated call may have a
  /// piece, its epilogue, whose loads of the call's result stand for the element at hand.
  std::optional<LibraryCall> call;
  /// Such stages come after all others, count as outputs, and may have gaps in their buffers.
  std::optional<InputWrite> write;

  /// Whether each element is just the value of its piece.
  bool isPointwise() const { return !reduction && !scatter && !call; }
};

/// Whether `stage` advances a random generator.
bool isRngCall(const Stage& stage);

/// Every load in the expressions of `stage`, once.
Exprs loadsOf(const Stage& stage);

/// The names of the buffers that `stage` reads, each once.
std::vector<std::string> buffersReadBy(const Stage& stage);

/// Applies `rewriter` to the values of `stage`.
void rewriteValues(Stage& stage, Rewriter& rewriter);

/// Where a load reads, in elements from the start of its buffer.
Expr addressOf(const Expr& load);

/// The dimension along which a stage's several pieces lie.
size_t joinedDimension(const Stage& stage);

/// The loop variables of a box, named by dimension.
Exprs variablesFor(std::span<const Expr> extents);

/// The same as indices: 0 stands in for a variable that has no other value.
Exprs indicesOf(std::span<const Expr> variables);

}  // namespace fusewire
