// Scaled dot-product attention. It is lowered as the operators that eager would call, so it saves
// what those do, and has a second derivative where they have one.

#include "fuser/program/autodiff/rules/rules.h"
#include "fuser/program/autodiff/tape.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/linalg/attention_call.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// What is added to the scores: 0 where they count, and -infinity elsewhere.
Tensor maskAddends(Call& call, const Exprs& sizes, const Formula& counts) {
  const Tensor query = call.tensor("query");
  return call.lowering().compute(
      {query.dtype(), query.device(), sizes, stridesFor(call.assume(), sizes)},
      [&](const Exprs& at) { return select(counts(at), 0, constant(query.dtype(), -kInfinity)); });
}

/// `None` if the call has no mask.
Value additiveMask(Call& call, const AttentionCall& arguments) {
  if (!arguments.hasBoolMask()) {
    return call.get("attn_mask");
  }
  const Tensor mask = call.tensor("attn_mask");
  return maskAddends(call, mask.sizes(), [&](const Exprs& at) { return mask.at(at); });
}

Value attendByFlashKernel(Call& call, Tape& tape, const AttentionCall& arguments) {
  std::vector<Argument> named = {{"attn_mask", additiveMask(call, arguments)}};
  for (const char* name : {"scale", "is_causal", "dropout_p", "value", "key", "query"}) {
    named.insert(named.begin(), {name, call.get(name)});
  }
  const Value results = tape.lower("aten::_scaled_dot_product_flash_attention_for_cpu",
                                   call.lowering(), std::move(named));
  return results.as<Value::List>().front();
}

/// With all scores in memory. Each factor of the scores takes the root of the scale.
Value attendByProducts(Call& call, Tape& tape, const AttentionCall& arguments) {
  const std::vector<Tensor> operands = arguments.operands();  // This checks the mask's sizes.
  const Tensor& query = operands[Attention::kQuery];
  const Tensor& key = operands[Attention::kKey];
  refuseUnless(
      !isReducedFloat(query.dtype()) && call.assume().holds(gt(arguments.scale(), 0)) &&
          call.assume().holds(eq(query.sizes()[Attention::kHeads], key.sizes()[Attention::kHeads])),
      "it has no derivative rule for that dtype, that scale, or groups of heads");
  const auto lower = [&](std::string_view name, std::vector<Argument> named) {
    return tape.lower(name, call.lowering(), std::move(named));
  };
  const Expr root = apply(Op::Sqrt, {arguments.scale()});
  const Value rows = lower("aten::mul", {{"self", query}, {"other", root}});
  const Value columns =
      lower("aten::mul", {{"self", lower("aten::mT", {{"self", key}})}, {"other", root}});
  Value scores = lower("aten::matmul", {{"self", rows}, {"other", columns}});

  Value mask = additiveMask(call, arguments);
  if (arguments.isCausal()) {
    const Exprs sizes = {query.sizes()[Attention::kPositions], key.sizes()[Attention::kPositions]};
    mask = maskAddends(call, sizes, [](const Exprs& at) { return le(at[1], at[0]); });
  }
  if (mask.is<Tensor>()) {
    scores = lower("aten::add", {{"self", scores}, {"other", mask}, {"alpha", indexConstant(1)}});
  }
  const Value weights =
      lower("aten::_safe_softmax", {{"self", scores}, {"dim", indexConstant(-1)}});
  const Value kept =
      lower("aten::dropout",
            {{"input", weights}, {"p", arguments.dropout()}, {"train", boolConstant(true)}});
  return lower("aten::matmul", {{"self", kept}, {"other", operands[Attention::kValue]}});
}

std::optional<Value> attentionByKernel(Call& call, Tape& tape) {
  const GlobalState& state = call.lowering().globalState();
  refuseUnless(!state.autocasts(call.tensor("query").device()),
               "it has no derivative rule under autocast");
  const AttentionCall arguments(call, call.flag("enable_gqa"));
  refuseUnless(arguments.isOnCpu(), "it has no derivative rule for a GPU's kernels");
  const bool isFlash = state.usesFlashAttention && arguments.suitsFlash() &&
                       !tape.needsGradient(call.get("attn_mask")) &&
                       call.assume().holds(eq(arguments.dropout(), 0));
  return isFlash ? attendByFlashKernel(call, tape, arguments)
                 : attendByProducts(call, tape, arguments);
}

void flashKernel(Pullback& op) {
  const Term gradients =
      aten("_scaled_dot_product_flash_attention_for_cpu_backward",
           {op.gradient(), op["query"], op["key"], op["value"], op.result(0), op.result(1),
            op["dropout_p"], op["is_causal"], op["attn_mask"], op["scale"]});
  uint32_t position = 0;
  for (const char* name : {"query", "key", "value"}) {
    op.give(name, gradients.item(position++));
  }
}

}  // namespace

Rules attentionRules() {
  return {
      {"scaled_dot_product_attention", nullptr, attentionByKernel},
      {"_scaled_dot_product_flash_attention_for_cpu", flashKernel},
  };
}

}  // namespace fusewire
