#include "tensorexpr/operators/table.h"

#include <deque>
#include <map>
#include <string>
#include <utility>

#include "tensorexpr/operators/common/overwrite.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/encoded/encoded_calls.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/foreach.h"
#include "tensorexpr/operators/linalg/nested_sequences.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/quantization/quantized_calls.h"
#include "tensorexpr/operators/scalar/lists.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Form = OperatorForm::Form;

constexpr std::string_view kForeachPrefix = "aten::_foreach_";

/// By name, and by whether the operator involves tensors.
using Table = std::map<std::pair<std::string_view, bool>, Operator>;

/// ATen has only some of these, and the others are never looked up.
void addForeachForms(Table& table) {
  constexpr std::string_view kNamespace = "aten::";
  static auto& names = *new std::deque<std::string>;
  Table forms;
  for (const auto& [key, entry] : table) {
    if (entry.kind == OperatorKind::Compute && entry.name.starts_with(kNamespace)) {
      const std::string_view plain = entry.name.substr(kNamespace.size());
      const std::string_view name = names.emplace_back(std::string(kForeachPrefix).append(plain));
      forms.emplace(std::pair(name, true), Operator{name, forEachItem(plain)});
    }
  }
  table.merge(forms);
}

Table makeTable() {
  Table table;
  for (const Family& family : families()) {
    for (const Operator& entry : family.operators) {
      const bool isNew =
          table.emplace(std::pair(entry.name, entry.kind != OperatorKind::Scalar), entry).second;
      ensure(isNew, "an operator has one entry");
    }
  }
  for (const Alias& alias : aliases()) {
    Operator entry = table.at({alias.original, true});
    entry.name = alias.name;
    table.emplace(std::pair(alias.name, true), std::move(entry));
  }
  addForeachForms(table);
  return table;
}

const Operator* findEntry(std::string_view name, bool involvesTensors) {
  // Never destroyed, since a thread may be compiling while the process exits.
  static const Table& table = *new Table(makeTable());
  const auto found = table.find({name, involvesTensors});
  return found == table.end() ? nullptr : &found->second;
}

/// "aten::add" for "aten::add_", and "aten::__and__" for "aten::__iand__".
std::optional<std::string> withoutInPlaceMark(std::string_view name) {
  constexpr std::string_view kAugmented = "aten::__i";
  if (name.starts_with(kAugmented) && name.ends_with("__")) {
    return "aten::__" + std::string(name.substr(kAugmented.size()));
  }
  if (name.ends_with('_') && !name.ends_with("__")) {
    return std::string(name.substr(0, name.size() - 1));
  }
  return std::nullopt;
}

/// Eager raises for some overlaps of an operand with the target, and for others its result depends
/// on the order of its loops.
void refuseOverlap(const Call& call, const Tensor& target) {
  for (const Argument& argument : call.arguments()) {
    if (argument.value.is<Tensor>()) {
      const auto& operand = argument.value.as<Tensor>();
      const bool isTarget =
          operand.layout() == target.layout() && operand.dtype() == target.dtype();
      refuseUnless(isTarget || !operand.sharesStorage(target), "an operand overlaps the target");
    }
  }
}

void refuseExtremeRanks(const Call& call) {
  for (const Argument& argument : call.arguments()) {
    refuseUnless(!argument.value.is<Tensor>() || argument.value.as<Tensor>().rank() <= kMaxRank,
                 "a tensor has too many dimensions");
  }
}

Tensor applyInPlace(Call& call, OperatorKind kind, const Tensor& result) {
  Tensor target = call.get(size_t{0}).as<Tensor>();
  if (result.isSameObject(target)) {
    return target;
  }
  if (kind == OperatorKind::View) {
    refuseUnless(!target.storage().input, "it changes the layout of an input of the group");
    refuseUnless(!call.lowering().isEnclosed(), "it changes a tensor's layout within a loop");
    call.lowering().requireWritable(target);
    target.become(result);
    return target;
  }
  refuseUnless(canCast(result.dtype(), target.dtype()), "the result does not fit the dtype");
  refuseUnless(target.device().isCpu() || isFloat(target.dtype()) ||
                   byteSize(result.dtype()) <= byteSize(target.dtype()),
               "some of eager's GPU kernels narrow the operands, and others the result");
  refuseUnless(result.device() == target.device(), "the result is on another device");
  refuseUnless(result.rank() == target.rank(), "the result does not fit the sizes");
  for (int64_t dim = 0; dim < target.rank(); ++dim) {
    refuseUnless(call.assume().match(result.sizes()[dim], target.sizes()[dim]),
                 "the result does not fit the sizes");
  }
  refuseOverlap(call, target);
  overwrite(call.lowering(), target, result);
  return target;
}

/// The result of a `_copy` form, given that of its view operator: one view, or a list of them.
Value materialised(Lowering& lowering, const Value& views) {
  if (views.is<Tensor>()) {
    return copyOf(lowering, views.as<Tensor>(), MemoryFormat::Contiguous);
  }
  Value::List copies;
  for (const Value& view : views.as<Value::List>()) {
    copies.emplace_back(copyOf(lowering, view.as<Tensor>(), MemoryFormat::Contiguous));
  }
  return copies;
}

/// An entry's own lowering is for plain tensors and numbers.
Value lowerByArguments(const Operator& entry, Call& call) {
  std::optional<Value> result = lowerListCall(entry.name, call);
  if (!result) {
    result = lowerEncodedCall(entry, call);
  }
  if (!result) {
    result = lowerNestedQuery(entry, call);
  }
  if (!result) {
    result = lowerQuantizedCall(entry, call);
  }
  return result ? std::move(*result) : entry.lower(call);
}

}  // namespace

std::optional<OperatorForm> findOperator(std::string_view name, bool involvesTensors) {
  if (const Operator* entry = findEntry(name, involvesTensors)) {
    return OperatorForm{entry, Form::Plain};
  }
  if (!involvesTensors) {
    return std::nullopt;
  }
  if (const std::optional<std::string> plain = withoutInPlaceMark(name)) {
    const Operator* entry = findEntry(*plain, true);
    if (entry != nullptr && entry->kind != OperatorKind::Query) {
      return OperatorForm{entry, Form::InPlace};
    }
  }
  constexpr std::string_view kCopy = "_copy";
  if (name.ends_with(kCopy)) {
    const Operator* entry = findEntry(name.substr(0, name.size() - kCopy.size()), true);
    if (entry != nullptr && entry->kind == OperatorKind::View) {
      return OperatorForm{entry, Form::Copy};
    }
  }
  return std::nullopt;
}

Value lowerCall(const OperatorForm& op, Lowering& lowering, std::vector<Argument> arguments,
                ResultUses resultUses) {
  const Lowering::Mark before = lowering.mark();
  try {
    Call call(lowering, std::move(arguments), op.form == Form::InPlace, resultUses);
    refuseExtremeRanks(call);
    Value result = lowerByArguments(*op.entry, call);
    call.requireAllRead();
    if (op.form == Form::Copy) {
      return materialised(lowering, result);
    }
    // A `_foreach_` operator has written each item by the in-place form of its own operator,
    // and a quantised one its integers.
    const bool isWritten =
        op.entry->name.starts_with(kForeachPrefix) || result.is<Value::Quantized>();
    if (op.form == Form::InPlace && !isWritten) {
      return applyInPlace(call, op.entry->kind, result.as<Tensor>());
    }
    return result;
  } catch (const Refusal&) {
    lowering.rollBack(before);
    throw;
  }
}

}  // namespace fusewire
