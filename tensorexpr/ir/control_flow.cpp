#include "tensorexpr/ir/control_flow.h"

#include <algorithm>
#include <string_view>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {
namespace {

constexpr std::string_view kLatePrefix = "late";

}  // namespace

Expr lateSymbol(size_t number, DType dtype, Interval bounds) {
  return symbol(std::string(kLatePrefix) + std::to_string(number), dtype, bounds);
}

bool isLateSymbol(const Expr& node) {
  return node.op() == Op::Symbol && node->name.starts_with(kLatePrefix);
}

bool isLate(const Expr& value) {
  return value->operands.empty() ? isLateSymbol(value)
                                 : std::ranges::any_of(postOrder(value), isLateSymbol);
}

Exprs symbolsOf(const Control& control) {
  Exprs symbols;
  if (const auto* read = control.as<ValueRead>()) {
    symbols.push_back(read->symbol);
  } else if (const auto* start = control.as<LoopStart>()) {
    std::ranges::transform(start->numbers, std::back_inserter(symbols), &CarriedNumber::symbol);
  }
  return symbols;
}

std::vector<std::string> stagesOf(const Control& control) {
  std::vector<std::string> names;
  if (const auto* read = control.as<ValueRead>()) {
    names.push_back(read->stage.name);
  } else if (const auto* end = control.as<LoopEnd>()) {
    std::ranges::transform(end->tensors, std::back_inserter(names), &CarriedTensor::current);
    std::ranges::transform(end->tensors, std::back_inserter(names), &CarriedTensor::next);
    for (const StackedTensor& stack : end->stacks) {
      names.insert(names.end(), {stack.part, stack.whole.name});
    }
  }
  return names;
}

std::vector<LoopSpan> loopsOf(const Controls& controls) {
  std::vector<LoopSpan> loops;
  std::vector<size_t> open;
  for (size_t index = 0; index < controls.size(); ++index) {
    if (controls[index].as<LoopStart>() != nullptr) {
      open.push_back(index);
    } else if (controls[index].as<LoopEnd>() != nullptr) {
      loops.push_back({open.back(), index});
      open.pop_back();
    }
  }
  return loops;
}

}  // namespace fusewire
