#include "tensorexpr/operators/foreach.h"

#include <algorithm>
#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Where a `_foreach_` operator differs from its namesake.
struct Spelling {
  std::string_view name;
  std::string_view appliedName;
  /// What the applied operator calls an operand that is named `scalar`, `scalars` or `other`.
  std::string_view operand = "other";
};

constexpr std::array<Spelling, 7> kSpellings = {{
    {"addcdiv", "addcdiv", "value"},
    {"addcmul", "addcmul", "value"},
    {"clamp_max", "clamp_max", "max"},
    {"clamp_min", "clamp_min", "min"},
    {"maximum", "clamp_min", "min"},
    {"minimum", "clamp_max", "max"},
    {"norm", "linalg_vector_norm"},
}};

Spelling spellingOf(std::string_view name) {
  const auto* found = std::ranges::find(kSpellings, name, &Spelling::name);
  return found == kSpellings.end() ? Spelling{name, name} : *found;
}

std::string parameterFor(const Spelling& spelling, const std::string& name) {
  if (name == "scalar" || name == "scalars" || name == "other") {
    return std::string(spelling.operand);
  }
  if (name == "tensors1") {
    return "end";
  }
  return name == "weights" ? "weight" : name;
}

/// The length of all lists among the arguments.
size_t itemCount(Call& call) {
  std::optional<size_t> count;
  for (const Argument& argument : call.arguments()) {
    call.ignore(argument.name);  // The applied operator must read it.
    const Value& value = argument.value;
    if (value.is<Value::List>()) {
      const size_t length = value.as<Value::List>().size();
      refuseUnless(length == count.value_or(length), "the lists differ in length");
      count = length;
    } else if (value.is<Tensor>()) {
      refuseUnless(argument.name == "other" && value.as<Tensor>().rank() == 0,
                   "a tensor that all items share is not a 0-dim operand");
    }
  }
  refuseUnless(count > 0, "the lists are empty");
  return count.value_or(0);
}

std::vector<Argument> argumentsOf(const Call& call, const Spelling& spelling, size_t item) {
  std::vector<Argument> arguments;
  for (const auto& [name, value] : call.arguments()) {
    const Value& own = value.is<Value::List>() ? value.as<Value::List>()[item] : value;
    own.requireSupported();
    arguments.push_back({parameterFor(spelling, name), own});
  }
  if ((spelling.name == "add" || spelling.name == "sub") && !call.has("alpha")) {
    arguments.push_back({"alpha", indexConstant(1)});
  }
  return arguments;
}

/// Whether a GPU takes all items in one kernel, which needs them dense and alike.
bool sharesOneKernel(Call& call, const Value::List& firsts) {
  const auto& model = firsts.front().as<Tensor>();
  const auto suits = [&](const Tensor& operand, const Tensor& first) {
    const auto isStridedAlike = [&](int64_t dim) {
      return operand.sizes()[dim].is(1) || operand.strides()[dim] == first.strides()[dim];
    };
    return operand.dtype() == model.dtype() && operand.sizes() == first.sizes() &&
           std::ranges::all_of(dimsByFallingStride(call.assume(), first.layout()),
                               isStridedAlike) &&
           isNonOverlappingAndDense(call.assume(), operand.layout());
  };
  const auto listSuits = [&](const Argument& argument) {
    if (!argument.value.is<Value::List>()) {
      return true;
    }
    return std::ranges::equal(
        argument.value.as<Value::List>(), firsts, [&](const Value& operand, const Value& first) {
          return !operand.is<Tensor>() || suits(operand.as<Tensor>(), first.as<Tensor>());
        });
  };
  return !model.device().isCpu() && std::ranges::all_of(call.arguments(), listSuits);
}

/// That kernel gives each result the very strides of its first operand, even where a size is 1.
void layOutAsOneKernelDoes(Call& call, Value::List& results) {
  const Value& self = call.get("self");
  if (!self.is<Value::List>() || !sharesOneKernel(call, self.as<Value::List>())) {
    return;
  }
  for (size_t item = 0; item < results.size(); ++item) {
    const auto& first = self.as<Value::List>()[item].as<Tensor>();
    const Tensor result = results[item].as<Tensor>();
    if (result.sizes() == first.sizes() && result.dtype() == first.dtype() &&
        result.strides() != first.strides()) {
      results[item] = laidOut(call.lowering(), result, result.dtype(), first.strides());
    }
  }
}

Value::List computeEach(Call& call, const Spelling& spelling, size_t count) {
  const Composer aten(call.lowering());
  Value::List results;
  for (size_t item = 0; item < count; ++item) {
    results.emplace_back(aten.call(spelling.appliedName, argumentsOf(call, spelling, item)));
  }
  if (!call.has("memory_format")) {
    layOutAsOneKernelDoes(call, results);
  }
  return results;
}

/// A refusal of any item takes back the writes to those before it.
void writeEach(Call& call, const Spelling& spelling, size_t count) {
  const Composer aten(call.lowering());
  const std::string name = std::string(spelling.appliedName) + "_";
  const std::vector<Tensor> targets = call.tensors("self");
  std::vector<Storage> before;
  before.reserve(count);
  for (const Tensor& target : targets) {
    before.push_back(target.storage());
  }
  try {
    for (size_t item = 0; item < count; ++item) {
      aten.call(name, argumentsOf(call, spelling, item));
    }
  } catch (const Refusal&) {
    for (size_t item = 0; item < count; ++item) {
      targets[item].storage() = before[item];
    }
    throw;
  }
}

}  // namespace

Lower forEachItem(std::string_view name) {
  return [spelling = spellingOf(name)](Call& call) {
    const GlobalState& globalState = call.lowering().globalState();
    refuseUnless(!globalState.cpuAutocast && !globalState.cudaAutocast,
                 "autocast may change its dtype");
    const size_t count = itemCount(call);
    if (!call.isInPlace()) {
      return computeEach(call, spelling, count);
    }
    writeEach(call, spelling, count);
    return Value::List();
  };
}

}  // namespace fusewire
