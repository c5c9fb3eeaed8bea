#include "tensorexpr/operators/scalar/lists.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/scalar/scalars.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A list of sizes is repeated a few times at most, and a longer one is cheaper to leave to ATen.
constexpr int64_t kMaxRepeats = 64;

const Value::List& listOf(Call& call, size_t position = 0) {
  return call.get(position).as<Value::List>();
}

int64_t positionIn(const Value::List& list, int64_t index) {
  refuseUnless(index >= -std::ssize(list) && index < std::ssize(list), "the index is out of range");
  return index < 0 ? index + std::ssize(list) : index;
}

Value itemAt(Call& call) {
  const Value::List& list = listOf(call);
  return list[positionIn(list, call.integer("idx"))];
}

Value length(Call& call) {
  if (const Value& subject = call.get(size_t{0}); subject.is<std::string>()) {
    return indexConstant(std::ssize(subject.as<std::string>()));
  }
  return indexConstant(std::ssize(listOf(call)));
}

Value copy(Call& call) {
  return listOf(call);
}

Value slice(Call& call) {
  const Value::List& list = listOf(call);
  const int64_t size = std::ssize(list);
  const int64_t step = std::clamp(call.integer("step"), -size - 1, size + 1);
  refuseUnless(step != 0, "the step is 0");
  // Going backwards, the positions run from the last item to one before the first.
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto position = [&](std::string_view name, int64_t otherwise) {
    if (!call.has(name)) {
      return otherwise;
    }
    const int64_t given = call.integer(name);
    // Older models write "none" so, and with a negative step TorchScript still reads it that way.
    if (given == std::numeric_limits<int64_t>::max()) {
      return otherwise;
    }
    return std::clamp(given < 0 ? given + size : given, lowest, highest);
  };
  const int64_t start = position("start", step > 0 ? lowest : highest);
  const int64_t end = position("end", step > 0 ? highest : lowest);
  Value::List result;
  for (int64_t index = start; step > 0 ? index < end : index > end; index += step) {
    result.push_back(list[index]);
  }
  return result;
}

Value concatenate(Call& call) {
  Value::List result = listOf(call);
  std::ranges::copy(listOf(call, 1), std::back_inserter(result));
  return result;
}

Value repeat(Call& call) {
  const Value::List& list = listOf(call);
  const int64_t count = call.integer("n");
  refuseUnless(count >= 0 && count <= kMaxRepeats, "the count is out of range");
  Value::List result;
  for (int64_t done = 0; done < count; ++done) {
    std::ranges::copy(list, std::back_inserter(result));
  }
  return result;
}

Value holdsItem(Call& call) {
  const Value& item = call.get("item");
  Expr result = boolConstant(false);
  for (const Value& candidate : listOf(call)) {
    result = result | (item.is<std::string>()
                           ? boolConstant(candidate.as<std::string>() == item.as<std::string>())
                           : eq(candidate.as<Expr>(), item.as<Expr>()));
  }
  return result;
}

/// `op` is `And` for `all`, and `Or` for `any`.
Lower truthOfItems(Op op) {
  return [op](Call& call) {
    Expr result = boolConstant(op == Op::And);
    for (const Value& item : listOf(call)) {
      result = apply(op, {result, cast(DType::Bool, item.as<Expr>())});
    }
    return result;
  };
}

Value sumOfItems(Call& call) {
  const Value::List& items = listOf(call);
  refuseUnless(!items.empty(), "an empty list does not show the type of its sum");
  const bool addsFloats = isFloat(items.front().as<Expr>().dtype());
  Expr sum = addsFloats ? constant(DType::Float64, 0.0) : indexConstant(0);
  for (const Value& item : items) {
    const Expr term = cast(sum.dtype(), item.as<Expr>());
    sum = addsFloats ? sum + term : intArithmetic(call.assume(), Op::Add, {sum, term});
  }
  return sum;
}

}  // namespace

std::optional<Value> lowerListCall(std::string_view name, Call& call) {
  if (call.arguments().empty() || !call.arguments().front().value.is<Value::List>()) {
    return std::nullopt;
  }
  if (name == "aten::add") {
    return concatenate(call);
  }
  if (name == "aten::mul") {
    return repeat(call);
  }
  if (name == "aten::slice") {
    return slice(call);
  }
  if (name == "aten::copy") {
    return copy(call);
  }
  if (name == "aten::len") {
    return length(call);
  }
  return std::nullopt;
}

bool extendsList(std::string_view name) {
  return name == "aten::extend" || name == "aten::add_";
}

bool editsList(std::string_view name) {
  return extendsList(name) || name == "aten::_set_item" || name == "aten::insert";
}

Value::List editedList(std::string_view name, const Value::List& arguments, Assumptions& assume) {
  Value::List list = arguments.front().as<Value::List>();
  if (extendsList(name)) {
    std::ranges::copy(arguments[1].as<Value::List>(), std::back_inserter(list));
    return list;
  }
  const int64_t index = assume.fix(arguments[1].as<Expr>()).bits;
  if (name == "aten::_set_item") {
    list[positionIn(list, index)] = arguments[2];
  } else {
    const int64_t size = std::ssize(list);
    const int64_t position = std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
    list.insert(list.begin() + position, arguments[2]);
  }
  return list;
}

Operators listOperators() {
  return {
      {"aten::__getitem__", itemAt, OperatorKind::Scalar},
      {"aten::__getitem__", itemAt, OperatorKind::Query},
      {"aten::list", copy, OperatorKind::Scalar},
      {"aten::list", copy, OperatorKind::Query},
      {"aten::copy", copy, OperatorKind::Scalar},
      {"aten::all", truthOfItems(Op::And), OperatorKind::Scalar},
      {"aten::any", truthOfItems(Op::Or), OperatorKind::Scalar},
      {"aten::sum", sumOfItems, OperatorKind::Scalar},
      {"aten::len", length, OperatorKind::Scalar},
      {"aten::slice", slice, OperatorKind::Scalar},
      {"aten::__contains__", holdsItem, OperatorKind::Scalar},
  };
}

}  // namespace fusewire
