#pragma once

// The table of derivative rules. ATen runs an operator that has none, under autograd.

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "fuser/program/autodiff/pullback.h"

namespace fusewire {

class Tape;

/// Gives the gradients of an operator's arguments, or throws a `Refusal`.
using Differentiate = std::function<void(Pullback&)>;
/// Lowers an operator as others, on the tape, where its gradient needs a value from between them.
/// Nothing if it leaves this call alone.
using Expand = std::function<std::optional<Value>(Call&, Tape&)>;

/// It serves all overloads and forms of an entry of the lowering table.
struct Rule {
  std::string_view name;  ///< Without "aten::".
  Differentiate differentiate;
  Expand expand;
};

using Rules = std::vector<Rule>;

/// `name` is that of an entry of the lowering table. Null if there is no rule.
const Rule* findRule(std::string_view name);

Rules arithmeticRules();
Rules activationRules();
Rules viewRules();
Rules reductionRules();
Rules indexingRules();
Rules productRules();
Rules einsumRules();
Rules convolutionRules();
Rules windowRules();
Rules attentionRules();
Rules normalisationRules();
Rules lossRules();

// Of two tensors.
void differentiateMaximum(Pullback& op);
void differentiateMinimum(Pullback& op);

/// For a function of `self` alone, whose gradient is `formula(gradient, self, result)`.
Differentiate unary(Term (*formula)(const Term& gradient, const Term& x, const Term& y));

/// For an operator whose first argument's gradient is `overload`, applied to the result's gradient
/// and to the arguments that `names` lists.
Differentiate through(std::string_view overload, std::vector<std::string_view> names = {});

/// The same for a gradient that is constant in the argument `self`, except at kinks. That gets
/// zeros, as in eager.
Differentiate stepwise(std::string_view overload, std::vector<std::string_view> names);

/// In which a vector of channels lines up with images of `sizes`.
Exprs sizesOfChannels(const Exprs& sizes);

}  // namespace fusewire
