// The operators that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference,
// made of the operators that eager's kernels call in turn.

#include <array>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/linalg/attention_call.h"
#include "tensorexpr/operators/linalg/nested_sequences.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Between [batch, positions, heads, features] and [batch, heads, positions, features].
constexpr std::array<int64_t, 4> kSwapHeads = {0, 2, 1, 3};
constexpr std::array<int64_t, 4> kSwapLast = {0, 1, 3, 2};

Tensor paddedFormOf(const Value& value) {
  return value.is<Value::Nested>() ? value.as<Value::Nested>().padded : value.as<Tensor>();
}

/// Refuses one that lacks these sizes, or the first operand's dtype and device. Only the `src` of a
/// layer may be nested.
Tensor operand(Call& call, std::string_view name, const Exprs& sizes) {
  const Tensor tensor = name == "src" ? paddedFormOf(call.get(name)) : call.tensor(name);
  const Tensor first = paddedFormOf(call.get(size_t{0}));
  refuseUnless(tensor.dtype() == first.dtype() && tensor.device() == first.device(),
               "its operands differ in dtype or device");
  refuseUnless(!call.lowering().globalState().autocasts(tensor.device()), "autocast is on");
  refuseUnless(tensor.rank() == std::ssize(sizes), "an operand has the wrong rank");
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    refuseUnless(call.assume().match(tensor.sizes()[dim], sizes[dim]) &&
                     call.assume().holds(gt(sizes[dim], 0)),
                 "an operand is empty or has the wrong sizes");
  }
  return tensor;
}

/// Of [batch, positions, `embed_dim`].
Exprs sequenceSizes(Call& call, std::string_view name) {
  Exprs sizes = paddedFormOf(call.get(name)).sizes();
  refuseUnless(sizes.size() == 3, "an operand has the wrong rank");
  sizes.back() = call.size("embed_dim");
  return sizes;
}

/// From [batch, keys] to a mask of the scores.
Tensor forAllQueries(const Tensor& ofKeys) {
  return unsqueezed(unsqueezed(ofKeys, 1), 1);
}

Tensor linear(const Composer& aten, const Tensor& input, const Tensor& weight, const Tensor& bias) {
  return aten.call("linear", {{"input", input}, {"weight", weight}, {"bias", bias}});
}

/// The argument `mask` as bools that broadcast to `scoreSizes`, and are true for the scores to
/// leave out. Eager adds no mask of floats here, but takes it as such bools too.
Tensor excludedScores(Call& call, const Exprs& scoreSizes) {
  enum MaskType : uint8_t { OfPositions, OfKeys, OfScores };
  Tensor mask = converted(call.lowering(), call.tensor("mask"), DType::Bool);
  refuseUnless(mask.device() == call.tensor("qkv_weight").device(),
               "the mask is on another device");
  const int64_t type = call.integer("mask_type");
  refuseUnless(type >= OfPositions && type <= OfScores, "the type of the mask is unknown");
  refuseUnless(type != OfKeys || mask.device().isCpu() ||
                   call.assume().holds(eq(floorMod(scoreSizes[1], 2), 0)),
               "a GPU takes it only for an even number of heads");
  const Exprs matrix = {scoreSizes[type == OfKeys ? 0 : 2], scoreSizes[3]};
  refuseUnless(sizesMatch(call.assume(), mask.sizes(), type == OfScores ? scoreSizes : matrix),
               "the mask has the wrong sizes");
  return type == OfKeys ? forAllQueries(mask) : mask;
}

struct Attended {
  Tensor output;
  std::optional<Tensor> weights;  ///< [batch, heads, positions, positions]
};

/// `inputs` are the query, the key and the value, of equal sizes.
Attended attend(Call& call, const std::vector<Tensor>& inputs, const Expr& heads,
                bool needsWeights) {
  Lowering& lowering = call.lowering();
  const Composer aten(lowering);
  const Exprs& sizes = inputs.front().sizes();
  const Expr& width = sizes.back();
  refuseUnless(
      call.assume().holds(gt(heads, 0)) && call.assume().holds(eq(floorMod(width, heads), 0)),
      "the heads do not divide the features");
  const Expr features = floorDiv(width, heads);
  const Tensor weight = operand(call, "qkv_weight", {width * 3, width});
  const Tensor bias = operand(call, "qkv_bias", {width * 3});

  std::optional<Tensor> allThree;
  if (inputs[0].isSameObject(inputs[1]) && inputs[0].isSameObject(inputs[2])) {
    allThree = linear(aten, inputs[0], weight, bias);
  }
  const auto project = [&](int64_t which) {
    const Expr start = width * which;
    const Tensor projected = allThree
                                 ? narrowed(*allThree, 2, start, width)
                                 : linear(aten, inputs[which], narrowed(weight, 0, start, width),
                                          narrowed(bias, 0, start, width));
    return permuted(reshaped(lowering, projected, {sizes[0], sizes[1], heads, features}),
                    kSwapHeads);
  };
  const auto outputOf = [&](const Tensor& sums) {
    return linear(aten, reshaped(lowering, permuted(sums, kSwapHeads), sizes),
                  operand(call, "proj_weight", {width, width}),
                  operand(call, "proj_bias", {width}));
  };
  const auto attendInBlocks = [&](const Value& mask) {
    return outputOf(
        aten.call("scaled_dot_product_attention", {{"query", project(0)},
                                                   {"key", project(1)},
                                                   {"value", project(2)},
                                                   {"attn_mask", mask},
                                                   {"dropout_p", constant(DType::Float64, 0)},
                                                   {"is_causal", boolConstant(false)},
                                                   {"enable_gqa", boolConstant(false)}}));
  };
  if (!call.has("mask")) {
    call.ignore("mask_type");
  }
  const bool isBlocked = allThree && !needsWeights && !call.has("mask") &&
                         !weight.device().isCpu() &&
                         call.assume().holds(eq(floorMod(features, kGpuFeatureAlignment), 0));
  refuseUnless(isBlocked || weight.dtype() == DType::Float32,
               "eager rounds its own steps to that dtype");
  if (const Value& first = call.get(size_t{0}); first.is<Value::Nested>()) {
    return {attendInBlocks(forAllQueries(first.as<Value::Nested>().isPresent))};
  }
  if (isBlocked) {
    return {attendInBlocks({})};
  }
  const Expr scale = 1 / apply(Op::Sqrt, {cast(DType::Float64, features)});
  const Tensor queries = aten("mul", project(0), scale);
  Tensor scores = aten("matmul", queries, permuted(project(1), kSwapLast));
  if (call.has("mask")) {
    scores = aten.call("masked_fill", {{"self", scores},
                                       {"mask", excludedScores(call, scores.sizes())},
                                       {"value", floatNumber(-kInfinity)}});
  }
  const Tensor weights = aten.call("softmax", {{"self", scores}, {"dim", indexConstant(-1)}});
  return {outputOf(aten("matmul", weights, project(2))), weights};
}

Value multiHeadAttention(Call& call) {
  const Exprs sizes = sequenceSizes(call, "query");
  const bool needsWeights = call.flag("need_weights");
  const Attended attended = attend(
      call,
      {operand(call, "query", sizes), operand(call, "key", sizes), operand(call, "value", sizes)},
      call.size("num_head"), needsWeights);
  if (!needsWeights) {
    call.ignore("average_attn_weights");
    return Value::List{attended.output, Value()};
  }
  if (!call.flag("average_attn_weights")) {
    return Value::List{attended.output, attended.weights.value()};
  }
  const Tensor average = Composer(call.lowering())
                             .call("mean", {{"self", attended.weights.value()},
                                            {"dim", Value::List{indexConstant(1)}},
                                            {"keepdim", boolConstant(false)}});
  return Value::List{attended.output, average};
}

Tensor encodePadded(Call& call) {
  const Composer aten(call.lowering());
  const Tensor source = operand(call, "src", sequenceSizes(call, "src"));
  const Expr& width = source.sizes().back();
  const auto normalise = [&](const Tensor& x, const std::string& which) {
    return aten.call("layer_norm", {{"input", x},
                                    {"normalized_shape", Value::List{width}},
                                    {"weight", operand(call, "norm_weight_" + which, {width})},
                                    {"bias", operand(call, "norm_bias_" + which, {width})},
                                    {"eps", call.scalar("eps")}});
  };
  const auto attendToItself = [&](const Tensor& x) {
    return attend(call, {x, x, x}, call.size("num_heads"), /*needsWeights=*/false).output;
  };
  const auto feedForward = [&](const Tensor& x) {
    const Expr inner = call.tensor("ffn_bias_1").numel();
    const Tensor hidden = linear(aten, x, operand(call, "ffn_weight_1", {inner, width}),
                                 operand(call, "ffn_bias_1", {inner}));
    // On a GPU, eager has cuBLASLt apply it.
    const std::string approximation = source.device().isCpu() ? "none" : "tanh";
    const Tensor active =
        call.flag("use_gelu")
            ? aten.call("gelu", {{"self", hidden}, {"approximate", approximation}})
            : aten("relu", hidden);
    return linear(aten, active, operand(call, "ffn_weight_2", {width, inner}),
                  operand(call, "ffn_bias_2", {width}));
  };

  // Eager adds in place, so the sums are laid out as their first terms are.
  if (call.flag("norm_first")) {
    const Tensor x = aten("add_", attendToItself(normalise(source, "1")), source);
    return aten("add_", feedForward(normalise(x, "2")), x);
  }
  const Tensor x = normalise(aten("add_", attendToItself(source), source), "1");
  return normalise(aten("add_", feedForward(x), x), "2");
}

Value encoderLayer(Call& call) {
  const Tensor encoded = encodePadded(call);
  const Value& source = call.get("src");
  if (!source.is<Value::Nested>()) {
    return encoded;
  }
  return nestedOf(call.lowering(), encoded, source.as<Value::Nested>().isPresent);
}

}  // namespace

Operators transformerLayerOperators() {
  return {
      {"aten::_native_multi_head_attention", multiHeadAttention},
      {"aten::_transformer_encoder_layer_fwd", encoderLayer},
  };
}

}  // namespace fusewire
