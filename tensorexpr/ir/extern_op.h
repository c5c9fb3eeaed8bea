#pragma once

// What a library is asked to compute, apart from its operands' sizes and addresses.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace fusewire {

enum class Library : uint8_t {
  OneDnn,  ///< Writes where it is told to.
  Aten,    ///< Likewise, unless the operator `allocatesResult`.
};

/// The product of [batch..., M, K] and [batch..., K, N]. Its channels are N. A batch size that is
/// broadcast is the constant 1.
struct Matmul {
  // A float32 product may run without a oneDNN primitive, and so without post-ops, if it has at
  // most this many rows or columns, or half-precision weights whose rows are not whole vectors.
  static constexpr int64_t kFewRows = 16;
  static constexpr int64_t kFewColumns = 11;
  static constexpr int64_t kLanes = 8;
};

/// The switches of `torch.backends.cudnn`, which a traced convolution carries with it.
struct CudnnSwitches {
  bool benchmark = false;
  bool deterministic = false;
  bool enabled = true;
  bool allowTf32 = true;
};

/// In a convolution's arrays, the batch and the channels come before the spatial dimensions.
constexpr int64_t kLeadingDims = 2;

/// Which of a convolution's three arrays a call computes from the other two. For a gradient, that
/// of the convolution's result takes the place of the operand whose gradient is wanted. ATen also
/// needs that operand, which then comes third.
enum class Pass : uint8_t { Forward, SourceGradient, WeightsGradient };

/// What `torch.convolution` takes besides its tensors. The lists have one entry for each spatial
/// dimension.
struct ConvParams {
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;
  std::vector<int64_t> dilation;
  std::vector<int64_t> outputPadding;
  int64_t groups = 1;
  bool isTransposed = false;
  /// Divides the input channels of a plain convolution without groups. The result then has the
  /// output channels of each part in turn, which remain to be added.
  int64_t parts = 1;
  Pass pass = Pass::Forward;
  bool isChannelsLast = false;  ///< Eager computes it in that format.
  std::optional<CudnnSwitches> cudnn;

  /// Whether each element of the images is spread over the result, and not gathered into it.
  bool spreads() const { return isTransposed != (pass == Pass::SourceGradient); }
};

/// ATen's blocked kernel for the CPU. Its one scalar is the scale.
struct FlashAttention {
  bool isCausal = false;
};

/// What oneDNN does to each element of a result before it stores it.
enum class PostOp : uint8_t {
  // With an operand that has the result's layout, or one element for each channel.
  Add,
  Multiply,

  Hardswish,
  Relu,  ///< Turns NaN into 0.
};

constexpr bool takesOperand(PostOp op) {
  return op <= PostOp::Multiply;
}

/// What ATen takes from the default generator. The names in brackets are the call's scalars.
enum class RngCall : uint8_t {
  // These fill their result, as the in-place operators do.
  Uniform,    ///< (from, to)
  Normal,     ///< (mean, deviation)
  Integers,   ///< (from, to)
  Bernoulli,  ///< (probability), or else an operand of probabilities.
  Bits,       ///< All 64 of each element.

  /// (probability, scalar type, misalignment, is dense): what CUDA's `native_dropout` keeps of a
  /// tensor of which the last three are true.
  DropoutMask,
  Rrelu,  ///< (lower, upper), of an operand.
};

/// A product or a convolution takes a source, weights, a bias of one dimension if there is one, and
/// the operands of `postOps`.
struct ExternOp {
  Library library = Library::Aten;
  /// An `RngCall` runs once and in its turn, whether or not anything reads it.
  std::variant<Matmul, ConvParams, FlashAttention, RngCall> operation;
  bool hasBias = false;
  std::vector<PostOp> postOps;

  static constexpr size_t kSource = 0;
  static constexpr size_t kWeights = 1;
  static constexpr size_t kBias = 2;

  // Null for other operations.
  const ConvParams* conv() const { return std::get_if<ConvParams>(&operation); }
  const RngCall* rng() const { return std::get_if<RngCall>(&operation); }

  bool calls(RngCall call) const { return rng() != nullptr && *rng() == call; }
  bool isMatmul() const { return std::holds_alternative<Matmul>(operation); }
  size_t channelDim(size_t rank) const { return isMatmul() ? rank - 1 : 1; }
  /// ATen has no form of these that writes to given memory without a copy.
  bool allocatesResult() const {
    return library == Library::Aten &&
           (rng() != nullptr ? *rng() >= RngCall::DropoutMask : !isMatmul());
  }
};

/// Such as "onednn_convolution+bias+add".
std::string nameOf(const ExternOp& externOp);

}  // namespace fusewire
