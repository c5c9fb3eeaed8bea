#include "tensorexpr/lowering/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// In the order of `DType`. Saved models hold these numbers, so they never change.
constexpr std::array<int64_t, 10> kScalarTypes = {11, 0, 1, 2, 3, 4, 5, 15, 6, 7};

const Expr& asInt(const Value& value) {
  const Expr& scalar = value.as<Expr>();
  refuseUnless(scalar.dtype() == DType::Index, "an argument is not an int");
  return scalar;
}

}  // namespace

Call::Call(Lowering& lowering, std::vector<Argument> arguments, bool isInPlace,
           ResultUses resultUses)
    : lowering_(&lowering),
      arguments_(std::move(arguments)),
      read_(arguments_.size()),
      isInPlace_(isInPlace),
      resultUses_(resultUses) {}

bool Call::has(std::string_view name) const {
  const std::optional<size_t> position = find(name);
  return position && !arguments_[*position].value.is<Value::None>();
}

const Value& Call::get(std::string_view name) {
  return get(find(name).value_or(arguments_.size()));
}

const Value& Call::get(size_t position) {
  refuseUnless(position < arguments_.size(), "this overload has no lowering");
  read_[position] = true;
  return arguments_[position].value;
}

void Call::ignore(std::string_view name) {
  if (const std::optional<size_t> position = find(name)) {
    read_[*position] = true;
  }
}

std::vector<Tensor> Call::tensors(std::string_view name) {
  std::vector<Tensor> result;
  for (const Value& item : get(name).as<Value::List>()) {
    result.push_back(item.as<Tensor>());
  }
  return result;
}

Expr Call::size(std::string_view name) {
  return assume().asSize(asInt(get(name)));
}

Exprs Call::sizes(std::string_view name) {
  Exprs result;
  for (const Value& item : get(name).as<Value::List>()) {
    result.push_back(assume().asSize(asInt(item)));
  }
  return result;
}

bool Call::flag(std::string_view name) {
  const Expr value = scalar(name);
  refuseUnless(value.dtype() == DType::Bool, "an argument is not a bool");
  return assume().holds(value);
}

int64_t Call::integer(std::string_view name) {
  return assume().fix(asInt(get(name))).bits;
}

std::vector<int64_t> Call::integers(std::string_view name) {
  std::vector<int64_t> result;
  for (const Value& item : get(name).as<Value::List>()) {
    result.push_back(assume().fix(asInt(item)).bits);
  }
  return result;
}

int64_t Call::dim(std::string_view name, int64_t rank) {
  return wrapDim(integer(name), rank);
}

std::optional<DType> Call::dtype(std::string_view name) {
  if (!has(name)) {
    return std::nullopt;
  }
  const std::optional<DType> result = dtypeOfScalarType(integer(name));
  refuseUnless(result.has_value(), "the dtype is not supported");
  return result;
}

void Call::requireAllRead() const {
  for (size_t position = 0; position < arguments_.size(); ++position) {
    if (!read_[position] && !arguments_[position].value.is<Value::None>()) {
      throw Refusal(fmt::format("the argument `{}` is not supported", arguments_[position].name));
    }
  }
}

std::optional<size_t> Call::find(std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &Argument::name);
  return found == arguments_.end() ? std::nullopt : std::optional(found - arguments_.begin());
}

int64_t wrapDim(int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  refuseUnless(dim >= -count && dim < count, "a dimension is out of range");
  return dim < 0 ? dim + count : dim;
}

std::optional<DType> dtypeOfScalarType(int64_t scalarType) {
  const auto* found = std::ranges::find(kScalarTypes, scalarType);
  if (found == kScalarTypes.end()) {
    return std::nullopt;
  }
  return static_cast<DType>(found - kScalarTypes.begin());
}

int64_t scalarTypeOf(DType dtype) {
  return kScalarTypes.at(static_cast<size_t>(dtype));
}

}  // namespace fusewire
