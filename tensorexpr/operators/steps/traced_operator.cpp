#include "tensorexpr/operators/steps/traced_operator.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/host_call.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A formula, as `factor * core // divisor`.
struct ScaledFormula {
  int64_t factor = 1;
  std::string_view core;
  int64_t divisor = 1;
};

/// What stands between the brackets, if `formula` is a call of `function`.
std::optional<std::string_view> operandsOfCall(std::string_view formula,
                                               std::string_view function) {
  if (!formula.starts_with(std::string(function) + "(") || !formula.ends_with(')')) {
    return std::nullopt;
  }
  return formula.substr(function.size() + 1, formula.size() - function.size() - 2);
}

/// Nothing unless it is a positive integer, and small enough for a product with any size.
std::optional<int64_t> smallFactorIn(std::string_view formula) {
  constexpr int64_t kMaxFactor = 1 << 20;
  const std::string_view digits = operandsOfCall(formula, "Integer").value_or("0");
  int64_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value);
  return value > 0 && value <= kMaxFactor ? std::optional(value) : std::nullopt;
}

ScaledFormula splitFactors(std::string_view formula) {
  constexpr std::string_view kComma = ", ";
  ScaledFormula split{.core = formula};
  if (const auto quotient = operandsOfCall(split.core, "FloorDiv");
      quotient && quotient->find(kComma) != std::string_view::npos) {
    const size_t comma = quotient->rfind(kComma);
    if (const auto divisor = smallFactorIn(quotient->substr(comma + kComma.size()))) {
      split = {.core = quotient->substr(0, comma), .divisor = *divisor};
    }
  }
  if (const auto factors = operandsOfCall(split.core, "Mul");
      factors && factors->find(kComma) != std::string_view::npos) {
    const size_t comma = factors->find(kComma);
    const std::optional<int64_t> factor = smallFactorIn(factors->substr(0, comma));
    split.factor = factor.value_or(1);
    split.core = factor ? factors->substr(comma + kComma.size()) : *factors;
  }
  return split;
}

/// A size of a result: that of an argument, times `factor`, over `divisor`.
struct SizeSource {
  size_t argument = 0;
  size_t dim = 0;
  int64_t factor = 1;
  int64_t divisor = 1;
};

std::optional<SizeSource> findSizeSource(const TracedCall& traced, const std::string& formula) {
  const ScaledFormula wanted = splitFactors(formula);
  std::optional<SizeSource> found;
  for (size_t argument = 0; argument < traced.arguments.size(); ++argument) {
    const std::optional<TracedTensor>& tensor = traced.arguments[argument];
    for (size_t dim = 0; tensor && dim < tensor->sizes.size(); ++dim) {
      if (tensor->sizes[dim].formula == formula) {
        return SizeSource{argument, dim};
      }
      const ScaledFormula given = splitFactors(tensor->sizes[dim].formula);
      if (given.core == wanted.core && given.divisor == 1) {
        found = {argument, dim, wanted.factor, given.factor * wanted.divisor};
      }
    }
  }
  return found;
}

/// The dimensions that a step along `dim` passes over in a dense tensor. Nothing if its stride is
/// not the product of their sizes.
std::optional<std::vector<size_t>> dimsWithin(const TracedTensor& tensor, size_t dim) {
  std::vector<size_t> inner;
  int64_t rest = tensor.strides[dim];
  for (size_t other = 0; other < tensor.sizes.size(); ++other) {
    const int64_t size = tensor.sizes[other].example;
    if (size > 1 && tensor.strides[other] < tensor.strides[dim]) {
      inner.push_back(other);
      rest = rest % size == 0 ? rest / size : 0;
    }
  }
  return rest == 1 ? std::optional(inner) : std::nullopt;
}

bool isDenseExample(const TracedTensor& tensor) {
  std::set<int64_t> strides;
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) {
    if (tensor.sizes[dim].example > 1 &&
        (!dimsWithin(tensor, dim) || !strides.insert(tensor.strides[dim]).second)) {
      return false;
    }
  }
  return true;
}

bool isForeseeable(const TracedCall& traced, const TracedTensor& result) {
  const auto isKnown = [&](const TracedTensor::Size& size) {
    return size.formula.empty() ? size.example > 0
                                : size.example > 1 && findSizeSource(traced, size.formula);
  };
  return std::ranges::all_of(result.sizes, isKnown) && isDenseExample(result);
}

/// An exported model takes any strides, and may have been traced under autocast.
void requireAsTraced(Assumptions& assume, const Tensor& tensor, const TracedTensor& traced) {
  bool isAlike = tensor.dtype() == traced.dtype && tensor.sizes().size() == traced.sizes.size();
  for (size_t dim = 0; isAlike && dim < traced.sizes.size(); ++dim) {
    const auto& [example, formula] = traced.sizes[dim];
    isAlike = assume.holds(formula.empty() ? eq(tensor.sizes()[dim], example)
                                           : gt(tensor.sizes()[dim], 0));
    for (size_t other = 0; isAlike && other < traced.sizes.size(); ++other) {
      if (example > 1 && traced.sizes[other].example > 1 &&
          traced.strides[other] < traced.strides[dim]) {
        isAlike = assume.holds(le(tensor.strides()[other], tensor.strides()[dim]));
      }
    }
  }
  refuseUnless(isAlike, "an argument differs from the one that was traced");
}

TensorType foresee(const TracedCall& traced, const TracedTensor& result,
                   const std::vector<Tensor>& arguments) {
  TensorType type{result.dtype};
  for (const auto& [example, formula] : result.sizes) {
    if (formula.empty()) {
      type.sizes.push_back(indexConstant(example));
    } else {
      const auto [argument, dim, factor, divisor] = findSizeSource(traced, formula).value();
      type.sizes.push_back(floorDiv(arguments[argument].sizes()[dim] * factor, divisor));
    }
  }
  for (size_t dim = 0; dim < result.sizes.size(); ++dim) {
    const std::optional<std::vector<size_t>> inner = dimsWithin(result, dim);
    Expr& stride = type.strides.emplace_back(indexConstant(inner ? 1 : result.strides[dim]));
    for (const size_t other : inner.value_or(std::vector<size_t>())) {
      stride = stride * type.sizes[other];
    }
  }
  return type;
}

void appendListedTensors(const Value& value, std::vector<Tensor>& tensors) {
  if (value.is<Value::List>()) {
    for (const Value& item : value.as<Value::List>()) {
      appendListedTensors(item, tensors);
    }
  } else if (value.is<Tensor>()) {
    tensors.push_back(value.as<Tensor>());
  }
}

/// `tensors`, as the schema groups them.
Value asSchemaResults(const TracedCall& traced, const Value::List& tensors) {
  Value::List results;
  auto next = tensors.begin();
  for (const std::optional<size_t> length : traced.listLengths) {
    const auto end = next + static_cast<ptrdiff_t>(length.value_or(1));
    results.push_back(length ? Value(Value::List(next, end)) : *next);
    next = end;
  }
  return results.size() == 1 ? results.front() : Value(results);
}

Value lowerTracedCall(Call& call, CalledOperator called, const TracedCall& traced) {
  for (size_t position = 0; position < call.arguments().size(); ++position) {
    called.arguments.push_back(call.get(position));
  }
  // Such a result is often `None` or empty, whatever the fake kernel gave.
  refuseUnless(traced.listLengths.size() < 2 || call.resultUses().isUnused.none(),
               "one of its results is unused");
  std::vector<Tensor> tensors;
  appendListedTensors(called.arguments, tensors);
  refuseUnless(tensors.size() == traced.arguments.size(), "an argument is no plain tensor");
  for (size_t position = 0; position < tensors.size(); ++position) {
    if (const std::optional<TracedTensor>& example = traced.arguments[position]) {
      requireAsTraced(call.assume(), tensors[position], *example);
    }
  }
  for (const TracedTensor& result : traced.results) {
    called.results.push_back({foresee(traced, result, tensors)});
    refuseUnless(!hasNoElements(call.assume(), called.results.back().type.sizes),
                 "a result is empty");
  }
  return asSchemaResults(traced, callFromHost(call.lowering(), std::move(called)));
}

}  // namespace

std::shared_ptr<const Operator> tracedOperator(std::string name, std::string overload,
                                               TracedCall traced) {
  const auto isKnown = [&](const TracedTensor& result) { return isForeseeable(traced, result); };
  if (!std::ranges::all_of(traced.results, isKnown)) {
    return nullptr;
  }
  const CalledOperator called{
      .name = std::move(name), .overload = std::move(overload), .hasEffects = true};
  auto lower = [called, traced = std::move(traced)](Call& call) {
    return lowerTracedCall(call, called, traced);
  };
  return std::make_shared<const Operator>(Operator{"fusewire::traced_operator", std::move(lower)});
}

}  // namespace fusewire
