#pragma once

#include <string_view>
#include <vector>

#include "fuser/program/autodiff/term.h"
#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// One use of an operator, as its derivative rule sees it. The operator has been lowered, so its
/// arguments are valid.
///
/// A rule gives a gradient for each argument that can have one. Those that nothing needs are
/// dropped, and the forward pass saves the tensors that the others mention. So a rule should
/// mention no tensor that eager would not save: a later write to it would raise only here.
class Pullback : public Call {
 public:
  struct Share {
    Tensor argument;
    std::optional<Term> gradient;  ///< Nothing if the results do not depend on its values.
  };

  Pullback(Lowering& lowering, std::vector<Argument> arguments, const Value& results);

  /// The argument, or `None` if the overload lacks it.
  Term operator[](std::string_view name);
  Tensor self() { return get(size_t{0}).as<Tensor>(); }

  /// Without those that are `None`.
  const Value::List& results() const { return results_; }
  Tensor result(size_t position = 0) const { return results_.at(position).as<Tensor>(); }
  /// Of the first result, which is then the only one to have any.
  Term gradient() { return seeds_.front(); }
  /// Of all results. Zeros stand for those that are missing.
  TermList gradients();
  /// How many of the first results are differentiable.
  size_t differentiableCount() const { return seeds_.size(); }

  /// A size that is also the result's is asked of its gradient, so that the plan of the backward
  /// pass knows them to be equal.
  Term extent(const Expr& size);
  Term shape(const Exprs& sizes);
  /// Zeros in the dtype of the gradient.
  Term zeros(const Exprs& sizes) { return aten("new_zeros", {gradient(), shape(sizes)}); }
  Term reshaped(const Term& tensor, const Exprs& sizes);
  Term expanded(const Term& tensor, const Exprs& sizes);
  /// Undoes a broadcast from the sizes `to` to the sizes `from`.
  Term summed(const Term& tensor, const Exprs& from, const Exprs& to);

  // These do nothing for an argument that is missing or no tensor.
  void give(const Value& argument, const Term& gradient);
  void give(const char* name, const Term& gradient);
  /// For an argument that was broadcast to the sizes of the result, which `gradient` has.
  void giveSummed(const char* name, const Term& gradient);
  /// For an argument of which only the sizes, the dtype or the device matter.
  void giveNothing(const char* name);

  const std::vector<Share>& shares() const { return shares_; }

 private:
  Value::List results_;
  TermList seeds_;
  bool mixesFloats_ = false;
  std::vector<Share> shares_;
};

/// Those that `value` is, or holds in a list.
void appendTensors(const Value& value, std::vector<Tensor>& tensors);
std::vector<Tensor> tensorsIn(const Value& value);
std::vector<Tensor> tensorsIn(const std::vector<Argument>& arguments);

}  // namespace fusewire
