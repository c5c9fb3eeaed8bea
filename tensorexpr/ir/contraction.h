#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "tensorexpr/ir/extern_op.h"
#include "tensorexpr/ir/operand_expr.h"

namespace fusewire {

/// How a GPU's tensor cores take float32 factors.
enum class Tf32 : uint8_t {
  Never,
  Split,  ///< Each in two parts, which keeps nearly all its bits.
  Rounded,
};

/// The results that Winograd's algorithm gets at once from a 3 x 3 kernel. Each size is 2 or 4.
struct WinogradTile {
  static constexpr int64_t kTaps = 3;

  int64_t height = 2;
  int64_t width = 2;

  /// The inputs that so many results in a line take, and the products that they need.
  static int64_t pointsFor(int64_t results) { return results + kTaps - 1; }
  int64_t points() const { return pointsFor(height) * pointsFor(width); }
};

/// Weights in the order in which a CPU's register tiles read them.
///
/// The one operand is [matrices, columns, channels, taps]. The result is [matrices, panels, terms,
/// columns of a panel], with zeros past the last column. A term is a tap and then a channel, or for
/// Winograd's algorithm a point of the transformed kernel and then a channel.
struct PanelPacking {
  std::vector<OperandExpr> operands;
  std::optional<WinogradTile> winograd;
};

/// Each element is a sum of products of the first two operands, plus any bias. The products and the
/// sum are in the arithmetic type, and in any order.
struct Contraction {
  /// Which elements of the two factors make one term.
  struct Indexing {
    Exprs first;
    Exprs second;
    Expr exists;  ///< False for a term in the padding. The indices are within bounds even so.
  };

  std::variant<Matmul, ConvParams> form;
  /// In the order of an `ExternOp`'s, and of one dtype. None is empty.
  std::vector<OperandExpr> operands;
  /// Selection sets this where the user's settings allow TF32.
  Tf32 tf32 = Tf32::Never;
  /// Selection sets this where the weights come from a `PanelPacking` of this width.
  int64_t panelColumns = 0;
  /// The same for Winograd's algorithm. The weights then have its points in place of taps.
  std::optional<WinogradTile> winograd;

  /// Null for a matrix product.
  const ConvParams* conv() const { return std::get_if<ConvParams>(&form); }
  /// Null if there is none.
  const OperandExpr* bias() const;

  /// What the sum runs over.
  Exprs termExtents() const;
  /// The indexing maps: from an element of the result, and a position within `termExtents`.
  Indexing indexingAt(const Exprs& element, const Exprs& term) const;
  Expr termAt(const Exprs& element, const Exprs& term) const;
  /// An element, given the sum of its terms.
  Expr withBias(const Expr& sum, const Exprs& element) const;
};

/// Which of its kernels eager uses for attention. All but the first are blocked.
enum class AttentionKernel : uint8_t { Unfused, Flash, MemoryEfficient, Cudnn };

/// A GPU's kernel gives only the first, and products the others.
enum class AttentionResult : uint8_t {
  Values,
  /// And one more feature, the statistic: the logarithm of the sum of the scores' exponentials, or
  /// 0 for a row that is all masked.
  WithStatistics,
  /// For each head of the keys, the gradients of its heads of the query, of the key and of the
  /// value, one after another along the positions. All three have the same features.
  Gradients,
};

/// `softmax(query * key^T * scale + mask) * value`, in which a row that is all masked gives zeros.
/// The scores are in the arithmetic type.
///
/// Operands are [batch, heads, positions, features]. Consecutive heads of the query may share one
/// of the key and the value. The mask is [batch, heads, queries, keys], where any size may be the
/// constant 1. It is added, or if it is a `Bool` says which scores count.
struct Attention {
  static constexpr size_t kQuery = 0;
  static constexpr size_t kKey = 1;
  static constexpr size_t kValue = 2;
  static constexpr size_t kMask = 3;

  // The gradient always has a mask. After it come that of the forward pass's result, and for each
  // [batch, head, query] its statistic and the dot product of its result and that gradient.
  static constexpr size_t kResultsGradient = 4;
  static constexpr size_t kStatistics = 5;
  static constexpr size_t kAgreement = 6;

  // A score function takes the mask's place. After it comes, for each block of this many queries
  // and keys, whether any of its scores counts. The other blocks may be skipped.
  static constexpr size_t kScoreFunction = kMask;
  static constexpr size_t kSeenBlocks = 4;
  static constexpr int64_t kSeenQueries = 32;
  static constexpr int64_t kSeenKeys = 48;

  static constexpr int64_t kHeads = 1;
  static constexpr int64_t kPositions = 2;
  static constexpr int64_t kFeatures = 3;

  /// Eager's flash kernel for the CPU takes the keys in blocks of this many.
  static constexpr int64_t kKeyBlock = 512;

  std::vector<OperandExpr> operands;
  Expr scale;             ///< A uniform `Float64`.
  bool isCausal = false;  ///< A query sees no key at a later position. There is then no mask.
  /// In a blocked kernel, a NaN in a causally hidden score reaches no result, and nor does one in
  /// the values of a block that lies wholly after the query. Those of a GPU also take a mask's
  /// lowest finite value for -infinity.
  AttentionKernel eagers = AttentionKernel::Unfused;
  AttentionResult result = AttentionResult::Values;
  bool hasScoreFunction = false;  ///< It gives each score anew, from `givenScore`.

  static Expr givenScore(DType dtype);
  bool isBlocked() const { return eagers != AttentionKernel::Unfused; }
  Exprs scoreSizes() const;
  /// How many heads of the query share one of the key.
  Expr headsPerKey() const;
  bool hasMask() const { return operands.size() > kMask && !hasScoreFunction; }
  /// The `score` at these indices, with the mask, the causal rule or the function applied.
  Expr masked(const Expr& score, const Exprs& indices) const;
  /// What the mask adds to the score at these indices. There must be one.
  Expr maskAt(Exprs indices, DType dtype) const;
};

}  // namespace fusewire
