#pragma once

// What a library is asked to compute, apart from its operands' sizes and addresses.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fusewire {

enum class Library : uint8_t {
  OneDnn,     ///< Writes where it is told to.
  Aten,       ///< Likewise, unless the operator `allocatesResult`.
  Generated,  ///< A kernel of our own, from a scheduler that knows the routine.
};

/// Which of a convolution's three arrays a call computes from the other two. For a gradient, that
/// of the convolution's result takes the place of the operand whose gradient is wanted. ATen also
/// needs that operand, which then comes third.
enum class Pass : uint8_t { Forward, SourceGradient, WeightsGradient };

/// How a convolution's kernel moves. The lists have one entry for each spatial dimension.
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
};

/// The switches of `torch.backends.cudnn`, which a traced convolution carries with it.
struct CudnnSwitches {
  bool benchmark = false;
  bool deterministic = false;
  bool enabled = true;
  bool allowTf32 = true;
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

/// The operands are a source, weights, a bias if there is one, and those of `postOps`.
///
/// A matrix product takes [batch..., M, K] and [batch..., K, N], in which a batch size may be 1,
/// and its channels are N. A convolution takes what `torch.convolution` does. A bias has one
/// dimension.
struct ExternOp {
  Library library = Library::Aten;
  std::optional<ConvParams> conv;  ///< Makes it a convolution.
  std::optional<CudnnSwitches> cudnn;
  bool hasBias = false;
  std::vector<PostOp> postOps;
  /// Makes it a draw, which runs once and in its turn, whether or not anything reads it.
  std::optional<RngCall> rng;

  static constexpr size_t kSource = 0;
  static constexpr size_t kWeights = 1;
  static constexpr size_t kBias = 2;

  size_t channelDim(size_t rank) const { return conv ? 1 : rank - 1; }
  /// ATen has no form of these that writes to given memory without a copy.
  bool allocatesResult() const {
    return library == Library::Aten && (rng ? *rng >= RngCall::DropoutMask : conv.has_value());
  }
};

/// Such as "onednn_convolution+bias+add".
std::string nameOf(const ExternOp& externOp);

}  // namespace fusewire
