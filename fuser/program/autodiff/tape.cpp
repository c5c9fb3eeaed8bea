#include "fuser/program/autodiff/tape.h"

#include <algorithm>
#include <utility>

#include "fuser/program/autodiff/rules/rules.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool isAmong(const Tensor& tensor, std::span<const Tensor> others) {
  return std::ranges::any_of(others, [&](const Tensor& each) { return each.isSameObject(tensor); });
}

const Tensor* findSharer(const Tensor& tensor, std::span<const Tensor> others) {
  const auto found =
      std::ranges::find_if(others, [&](const Tensor& each) { return each.sharesStorage(tensor); });
  return found == others.end() ? nullptr : &*found;
}

/// Whether the caller of a plan that gives `results` can reach its memory in no other way.
bool ownsItsMemory(const Tensor& tensor, std::span<const Tensor> results) {
  return !tensor.storage().input && std::ranges::all_of(results, [&](const Tensor& other) {
    return other.isSameObject(tensor) || !other.sharesStorage(tensor);
  });
}

/// It changes with each write to the tensor's storage.
std::string contentsOf(const Tensor& tensor) {
  const Storage& storage = tensor.storage();
  return storage.written ? storage.written->contents.name : storage.contents.name;
}

/// Whether the tape can see all tensors in it.
bool isTransparent(const Value& value) {
  if (value.is<Value::List>()) {
    return std::ranges::all_of(value.as<Value::List>(), isTransparent);
  }
  return value.is<Tensor>() || value.is<Expr>() || value.is<Value::None>() ||
         value.is<std::string>() || value.is<Device>();
}

/// Whether `result` has a tensor that could need a gradient, and that is none of `arguments`.
bool hasNewFloats(const Value& result, std::span<const Tensor> arguments) {
  return std::ranges::any_of(tensorsIn(result), [&](const Tensor& tensor) {
    return isFloat(tensor.dtype()) && !isAmong(tensor, arguments);
  });
}

}  // namespace

void Tape::moveTo(size_t position, std::span<const Tensor> inputs) {
  position_ = position;
  for (; inputCount_ < inputs.size(); ++inputCount_) {
    addVariable({inputs[inputCount_]});
  }
}

Value Tape::lower(const OperatorForm& op, Lowering& lowering, std::vector<Argument> arguments,
                  ResultUses resultUses) {
  const std::vector<Tensor> tensors = tensorsIn(arguments);
  Value result;
  if (std::ranges::none_of(tensors, [&](const Tensor& each) { return find(each).has_value(); })) {
    result = lowerCall(op, lowering, std::move(arguments), resultUses);
  } else if (cut_ && cut_->position == position_) {
    throw Refusal(cut_->reason);
  } else if (op.entry->name == "prim::requires_grad") {
    result = boolConstant(true);
  } else {
    result = lowerAndRecord(op, lowering, std::move(arguments));
  }
  noteViews(tensors, result);
  return result;
}

Value Tape::lower(std::string_view name, Lowering& lowering, std::vector<Argument> arguments) {
  return lower(findOperator(name, /*involvesTensors=*/true).value(), lowering,
               std::move(arguments));
}

bool Tape::needsGradient(const Value& value) const {
  return std::ranges::any_of(tensorsIn(value),
                             [&](const Tensor& tensor) { return find(tensor).has_value(); });
}

std::optional<Cut> Tape::neededCut(const Value::List& results) const {
  std::optional<Cut> cut = failure_;
  // Eager may have saved a copy, or nothing. So ATen runs the operator, and knows whether to raise.
  for (const Saved& saved : saved_) {
    const bool isIntact =
        saved.tensor.layout() == saved.layout && contentsOf(saved.tensor) == saved.contents;
    if (!isIntact && (!cut || saved.position < cut->position)) {
      cut = {saved.position, "a later operator writes to what its gradient needs"};
    }
  }
  const std::vector<Tensor> tensors = tensorsIn(results);
  for (const Tensor& tensor : tensors) {
    const std::optional<size_t> variable = find(tensor);
    const std::optional<size_t> view = variable ? variables_[*variable].firstView : std::nullopt;
    if (view && (!cut || *view < cut->position) && !ownsItsMemory(tensor, tensors)) {
      cut = {*view, "it makes a view that needs a gradient and outlives the plan"};
    }
  }
  return cut;
}

std::optional<size_t> Tape::find(const Tensor& tensor) const {
  const auto found = current_.find(identityOf(tensor));
  return found == current_.end() ? std::nullopt : std::optional(found->second);
}

Value Tape::lowerAndRecord(const OperatorForm& op, Lowering& lowering,
                           std::vector<Argument> arguments) {
  const bool writes = op.form == OperatorForm::Form::InPlace;
  const Rule* rule = findRule(op.entry->name);
  refuseUnless(!writes || (rule != nullptr && op.entry->kind == OperatorKind::Compute),
               "it has no derivative rule");
  // Lowering may change tensors, so after a later refusal only a new attempt can end the plan here.
  try {
    if (rule != nullptr && rule->expand) {
      Call call(lowering, arguments, writes);
      if (const std::optional<Value> result = rule->expand(call, *this)) {
        return *result;
      }
    }
    std::vector<Argument> operands = writes ? beforeWrite(lowering, arguments) : arguments;
    Value result = lowerCall(op, lowering, std::move(arguments), {.areDifferentiated = true});
    refuseUnless(isTransparent(result), "it has no derivative rule");
    if (hasNewFloats(result, tensorsIn(operands))) {
      const auto isSeen = [](const Argument& operand) { return isTransparent(operand.value); };
      refuseUnless(std::ranges::all_of(operands, isSeen), "it has no derivative rule");
      Pullback pullback(lowering, std::move(operands), result);
      record(op, pullback);
    }
    return result;
  } catch (const Refusal& refusal) {
    failure_ = {position_, refusal.what()};
    throw;
  }
}

std::vector<Argument> Tape::beforeWrite(Lowering& lowering, std::vector<Argument> arguments) {
  const Tensor target = arguments.front().value.as<Tensor>();
  refuseUnless(!target.storage().input && !viewed_.contains(&target.storage()),
               "it writes with gradients to an input, or to a tensor that has views");
  const Tensor old = copyOf(lowering, target, MemoryFormat::Preserve);
  if (const std::optional<size_t> variable = find(target)) {
    current_.erase(identityOf(target));
    current_.emplace(identityOf(old), *variable);
    variables_[*variable].tensor = old;
  }
  for (Argument& argument : arguments) {
    if (argument.value.is<Tensor>() && argument.value.as<Tensor>().isSameObject(target)) {
      argument.value = old;
    }
  }
  return arguments;
}

void Tape::record(const OperatorForm& op, Pullback& pullback) {
  const Rule* rule = findRule(op.entry->name);
  refuseUnless(rule != nullptr && rule->differentiate != nullptr, "it has no derivative rule");
  rule->differentiate(pullback);
  Entry entry;
  addShares(pullback, entry);
  if (entry.shares.empty()) {
    return;
  }
  const std::vector<Tensor> arguments = tensorsIn(pullback.arguments());
  for (size_t position = 0; position < pullback.differentiableCount(); ++position) {
    Variable variable{pullback.result(position)};
    refuseUnless(!isAmong(variable.tensor, arguments), "it returns an argument among others");
    if (const Tensor* base = findSharer(variable.tensor, arguments)) {
      const std::optional<size_t> parent = find(*base);
      variable.firstView = parent ? variables_[*parent].firstView.value_or(position_) : position_;
    }
    entry.results.push_back(addVariable(std::move(variable)));
  }
  entries_.push_back(std::move(entry));
}

void Tape::addShares(const Pullback& pullback, Entry& entry) {
  LeafRewriter noteSaved([&](const Term& leaf) {
    for (const Tensor& tensor : tensorsIn(leaf->value)) {
      saved_.push_back({tensor, tensor.layout(), contentsOf(tensor), position_});
    }
    return leaf;
  });
  std::unordered_map<Identity, int> unexplained;
  for (const Tensor& argument : tensorsIn(pullback.arguments())) {
    unexplained[identityOf(argument)] += find(argument) ? 1 : 0;
  }
  for (const auto& [argument, gradient] : pullback.shares()) {
    const std::optional<size_t> variable = find(argument);
    unexplained[identityOf(argument)] -= 1;
    if (variable && gradient) {
      // Autograd's engine moves such a gradient between two nodes.
      refuseUnless(argument.device() == pullback.result().device(), "it mixes devices");
      entry.shares.emplace_back(*variable, noteSaved(*gradient));
    }
  }
  refuseUnless(std::ranges::all_of(unexplained, [](const auto& each) { return each.second <= 0; }),
               "it has no derivative rule for an argument");
}

size_t Tape::addVariable(Variable variable) {
  current_[identityOf(variable.tensor)] = variables_.size();
  variables_.push_back(std::move(variable));
  return variables_.size() - 1;
}

void Tape::noteViews(std::span<const Tensor> arguments, const Value& result) {
  for (const Tensor& tensor : tensorsIn(result)) {
    if (!tensor.isBase() && findSharer(tensor, arguments) != nullptr &&
        !isAmong(tensor, arguments)) {
      viewed_.emplace(&tensor.storage(), tensor);
    }
  }
}

}  // namespace fusewire
