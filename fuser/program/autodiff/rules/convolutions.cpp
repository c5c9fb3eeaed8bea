// Convolutions, and their gradients. Each of the three is linear in both its factors.

#include "fuser/program/autodiff/rules/rules.h"
#include "fuser/program/autodiff/tape.h"
#include "tensorexpr/operators/gradients/output_mask.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// An argument with one integer for each of the kernel's dimensions, or one for all.
std::vector<int64_t> perDimension(Pullback& op, std::string_view name) {
  std::vector<int64_t> values = op.has(name) ? op.integers(name) : std::vector<int64_t>{0};
  refuseUnless(!values.empty(), "a list is empty");
  values.resize(op.tensor("weight").rank() - 2, values.front());
  return values;
}

std::vector<int64_t> paddingOf(Pullback& op) {
  if (op.get("padding").is<Value::List>()) {
    return perDimension(op, "padding");
  }
  const bool keepsSizes = op.text("padding") == "same";
  const Exprs sizes = op.tensor("weight").sizes();
  std::vector<int64_t> padding;
  for (const int64_t dilation : perDimension(op, "dilation")) {
    const int64_t taps = keepsSizes ? op.assume().fix(sizes[2 + padding.size()]).bits : 1;
    refuseUnless(dilation * (taps - 1) % 2 == 0, "its padding is uneven");
    padding.push_back(dilation * (taps - 1) / 2);
  }
  return padding;
}

/// The operators with the settings of one call, on any operands.
class ConvolutionTerms {
 public:
  explicit ConvolutionTerms(Pullback& op) {
    refuseUnless(op.tensor("input").rank() == op.tensor("weight").rank(), "its input has no batch");
    const bool isTransposed =
        op.has("transposed") ? op.flag("transposed") : op.has("output_padding");
    settings_ = {perDimension(op, "stride"),         paddingOf(op),
                 perDimension(op, "dilation"),       isTransposed,
                 perDimension(op, "output_padding"), op["groups"]};
  }

  Term apply(const Term& input, const Term& weight) const {
    return aten("convolution", joined({input, weight, Term::none()}, settings_));
  }

  /// `position` is 0 for the input, 1 for the weight and 2 for the bias.
  Term gradientOf(uint32_t position, const Term& gradient, const Term& input, const Term& weight,
                  const Term& biasSizes = Term::none()) const {
    TermList arguments = joined({gradient, input, weight, biasSizes}, settings_);
    arguments.emplace_back(TermList{position == 0, position == 1, position == 2});
    return aten("convolution_backward", arguments).item(position);
  }

 private:
  TermList settings_;
};

void convolution(Pullback& op) {
  const ConvolutionTerms terms(op);
  const Term biasSizes = op.has("bias") ? op.shape(op.tensor("bias").sizes()) : Term::none();
  uint32_t position = 0;
  for (const char* name : {"input", "weight", "bias"}) {
    op.give(name,
            terms.gradientOf(position++, op.gradient(), op["input"], op["weight"], biasSizes));
  }
}

/// For one gradient, which is what the rule above asks of each call.
void convolutionGradient(Pullback& op) {
  refuseUnless(op.results().size() == 1, "it has no derivative rule for several results");
  const ConvolutionTerms terms(op);
  const OutputMask wants(op);
  const Term g = op.gradient();
  const Term outer = op["grad_output"];
  if (wants.input) {
    op.give("grad_output", terms.apply(g, op["weight"]));
    op.give("weight", terms.gradientOf(1, outer, g, op["weight"]));
    op.giveNothing("input");
  } else if (wants.weight) {
    op.give("grad_output", terms.apply(op["input"], g));
    op.give("input", terms.gradientOf(0, outer, op["input"], g));
    op.giveNothing("weight");
  } else {
    const Exprs sizes = op.tensor("grad_output").sizes();
    op.give("grad_output", op.expanded(op.reshaped(g, sizesOfChannels(sizes)), sizes));
    op.giveNothing("input");
    op.giveNothing("weight");
  }
}

/// Eager's result needs a gradient if any operand does, even one whose values it does not read.
std::optional<Value> refuseIdleHistory(Call& call, Tape& tape) {
  const OutputMask wants(call);
  const auto needsGradient = [&](const char* name) { return tape.needsGradient(call.get(name)); };
  refuseUnless(needsGradient("grad_output") || (wants.input && needsGradient("weight")) ||
                   (wants.weight && needsGradient("input")),
               "its result depends on nothing that needs a gradient");
  return std::nullopt;
}

}  // namespace

Rules convolutionRules() {
  Rules rules = {{"convolution_backward", convolutionGradient, refuseIdleHistory}};
  for (const std::string_view name :
       {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
        "convolution", "_convolution", "_convolution_mode"}) {
    rules.push_back({name, convolution});
  }
  return rules;
}

}  // namespace fusewire
