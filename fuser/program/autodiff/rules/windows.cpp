// Pooling, resizing and padding, and their gradients. ATen has operators for those, and runs the
// ones that have no lowering within the backward pass.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "fuser/program/autodiff/rules/rules.h"
#include "fuser/program/autodiff/tape.h"
#include "tensorexpr/operators/nn/interpolate.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A call that pools the last `rank` dimensions. ATen's gradients take lines as planes of one row.
class PoolingCall {
 public:
  PoolingCall(Pullback& op, int64_t rank) : op_(&op), rank_(rank) {}

  /// `pattern` has a place for the rank.
  std::string overload(std::string_view pattern) const {
    return fmt::format(fmt::runtime(pattern), std::max<int64_t>(rank_, 2));
  }

  Term planes(const Term& tensor) const { return rank_ == 1 ? unsqueeze(tensor, -2) : tensor; }

  /// The kernel's size, its stride, the padding and any dilation.
  TermList window() const {
    TermList lists = {list("kernel_size", 1), list("stride", 1), list("padding", 0)};
    if (op_->has("dilation")) {
      lists.push_back(list("dilation", 1));
    }
    lists.push_back((*op_)["ceil_mode"]);
    return lists;
  }

  /// The operator takes the result's gradient, the input, and then `rest`.
  void give(std::string_view pattern, const TermList& rest) const {
    const Term gradient =
        aten(overload(pattern), joined({planes(op_->gradient()), planes(op_->self())}, rest));
    op_->give(op_->self(), rank_ == 1 ? aten("squeeze.dim", {gradient, -2}) : gradient);
  }

 private:
  Term list(std::string_view name, int ofRow) const {
    const auto& items = op_->get(name).as<Value::List>();
    return rank_ == 1 && !items.empty() ? Term(TermList{ofRow, items.front()}) : (*op_)[name];
  }

  Pullback* op_;
  int64_t rank_;
};

/// The backward pass has the input anyway, and finds the maxima again unless they are a result. So
/// a forward pass pays nothing for their positions.
Differentiate maxPool(int64_t rank) {
  return [rank](Pullback& op) {
    const PoolingCall pooling(op, rank);
    const TermList window = pooling.window();
    const TermList input(1, pooling.planes(aten("detach", {op["self"]})));
    const Term positions =
        op.results().size() > 1
            ? pooling.planes(op.result(1))
            : aten(pooling.overload("max_pool{}d_with_indices"), joined(input, window)).item(1);
    pooling.give("max_pool{}d_with_indices_backward", joined(window, TermList(1, positions)));
  };
}

/// With gradients eager takes this kernel, whose result may have other strides.
std::optional<Value> maxPoolOfLines(Call& call, Tape& tape) {
  const Value maxima =
      tape.lower("aten::max_pool1d_with_indices", call.lowering(), call.arguments());
  return maxima.as<Value::List>().front();
}

Differentiate adaptiveMaxPool(int64_t rank) {
  return [rank](Pullback& op) {
    const PoolingCall pooling(op, rank);
    pooling.give("adaptive_max_pool{}d_backward", TermList(1, pooling.planes(op.result(1))));
  };
}

Differentiate averagePool(int64_t rank) {
  return [rank](Pullback& op) {
    const PoolingCall pooling(op, rank);
    pooling.give("avg_pool{}d_backward",
                 joined(pooling.window(), {op["count_include_pad"], op["divisor_override"]}));
  };
}

Differentiate adaptiveAveragePool(int64_t rank) {
  return [rank](Pullback& op) {
    const Exprs sizes = op.self().sizes();
    if (product(std::span(op.result().sizes()).last(rank)).is(1)) {
      op.give("self", op.expanded(op.gradient(), sizes) / product(std::span(sizes).last(rank)));
    } else {
      PoolingCall(op, rank).give("_adaptive_avg_pool{}d_backward", {});
    }
  };
}

void maxPoolGradient(Pullback& op) {
  const auto flat = [](const Term& planes) { return aten("flatten.using_ints", {planes, -2}); };
  const Term taken = aten("gather", {flat(op.gradient()), -1, flat(op["indices"])});
  op.give("grad_output", op.reshaped(taken, op.tensor("indices").sizes()));
  op.give("self", zerosLike(op.gradient()));
}

void adaptiveAveragePoolGradient(Pullback& op) {
  const Exprs sizes = op.tensor("grad_output").sizes();
  op.give("grad_output",
          aten("_adaptive_avg_pool2d", {op.gradient(), op.shape({sizes.end() - 2, sizes.end()})}));
  op.give("self", zerosLike(op.gradient()));
}

/// For both overloads of the operator `name`.
Rule resizingRule(std::string_view name) {
  const auto differentiate = [name](Pullback& op) {
    constexpr std::array kScales = {"scales_d", "scales_h", "scales_w"};
    const Exprs sizes = op.result().sizes();
    const size_t rank = sizes.size() - 2;
    TermList arguments = {op.gradient(), op.shape({sizes.begin() + 2, sizes.end()}),
                          op.shape(op.self().sizes())};
    if (op.has("align_corners")) {
      arguments.push_back(op["align_corners"]);
    }
    for (size_t axis = 0; axis < rank; ++axis) {
      const char* scale = rank == 1 ? "scales" : kScales.at(kScales.size() - rank + axis);
      arguments.push_back(op.has("scale_factors")
                              ? Term(op.get("scale_factors").as<Value::List>().at(axis))
                              : op[scale]);
    }
    op.give(op.self(), aten(fmt::format("{}_backward", name), arguments));
  };
  return {name, differentiate};
}

std::optional<Value> interpolateByMode(Call& call, Tape& tape) {
  ResizingCall chosen = resizingCallOf(call);
  return tape.lower(chosen.op, call.lowering(), std::move(chosen.arguments));
}

void padWithNumber(Pullback& op) {
  TermList crop;
  for (const Expr& width : op.sizes("pad")) {
    crop.emplace_back(-width);
  }
  op.give("self", aten("constant_pad_nd", {op.gradient(), crop}));
}

/// `kind` is "reflection" or "replication", and `margins` names the argument.
void giveFromEdges(Pullback& op, std::string_view kind, std::string_view margins) {
  const size_t rank = op.get(margins).as<Value::List>().size() / 2;
  op.give("self", aten(fmt::format("{}_pad{}d_backward", kind, rank),
                       {op.gradient(), op["self"], op[margins]}));
}

void padByMode(Pullback& op) {
  const std::string& mode = op.text("mode");
  refuseUnless(mode != "circular", "it has no derivative rule for that mode");
  if (mode == "constant") {
    padWithNumber(op);
  } else {
    giveFromEdges(op, mode == "reflect" ? "reflection" : "replication", "pad");
  }
}

Differentiate padFromEdges(std::string_view kind) {
  return [kind](Pullback& op) { giveFromEdges(op, kind, "padding"); };
}

}  // namespace

Rules windowRules() {
  Rules rules = {
      {"max_pool1d", nullptr, maxPoolOfLines},
      {"max_pool2d", maxPool(2)},
      {"max_pool3d", maxPool(3)},
      {"max_pool1d_with_indices", maxPool(1)},
      {"max_pool2d_with_indices", maxPool(2)},
      {"max_pool3d_with_indices", maxPool(3)},
      {"adaptive_max_pool1d", adaptiveMaxPool(1)},
      {"adaptive_max_pool2d", adaptiveMaxPool(2)},
      {"adaptive_max_pool3d", adaptiveMaxPool(3)},
      {"avg_pool1d", averagePool(1)},
      {"avg_pool2d", averagePool(2)},
      {"avg_pool3d", averagePool(3)},
      {"adaptive_avg_pool1d", adaptiveAveragePool(1)},
      {"adaptive_avg_pool2d", adaptiveAveragePool(2)},
      {"adaptive_avg_pool3d", adaptiveAveragePool(3)},
      {"_adaptive_avg_pool2d", adaptiveAveragePool(2)},
      {"_adaptive_avg_pool3d", adaptiveAveragePool(3)},
      {"__interpolate", nullptr, interpolateByMode},
      {"constant_pad_nd", padWithNumber},
      {"pad", padByMode},
      {"reflection_pad1d", padFromEdges("reflection")},
      {"reflection_pad2d", padFromEdges("reflection")},
      {"reflection_pad3d", padFromEdges("reflection")},
      {"replication_pad1d", padFromEdges("replication")},
      {"replication_pad2d", padFromEdges("replication")},
      {"replication_pad3d", padFromEdges("replication")},
      {"max_pool2d_with_indices_backward", maxPoolGradient},
      {"avg_pool2d_backward",
       stepwise("avg_pool2d", {"kernel_size", "stride", "padding", "ceil_mode", "count_include_pad",
                               "divisor_override"})},
      {"_adaptive_avg_pool2d_backward", adaptiveAveragePoolGradient},
      {"reflection_pad2d_backward", stepwise("reflection_pad2d", {"padding"})},
      {"upsample_nearest2d_backward",
       through("upsample_nearest2d", {"output_size", "scales_h", "scales_w"})},
  };
  for (const std::string_view name :
       {"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d",
        "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d",
        "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"}) {
    rules.push_back(resizingRule(name));
  }
  return rules;
}

}  // namespace fusewire
