#pragma once

// The lowering table: the one place that says which operators are supported, and how.

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// Eager raises for more dimensions in most operators that take a list of them, so all refuse.
constexpr int64_t kMaxRank = 64;

enum class OperatorKind : uint8_t {
  /// Passes over tensor data, unless its arguments make it a no-op. Has an in-place form.
  Compute,
  /// Returns views of its first argument, where it can. Has a `_copy` form, and an in-place form
  /// that changes the argument's layout.
  View,
  /// Takes or returns a tensor, but only its metadata or a value that the host knows.
  Query,
  /// Neither takes nor returns a tensor. It may share its name with an operator that does.
  Scalar,
};

/// Returns what eager returns, or throws a `Refusal`: always where eager raises. Several results
/// are a list.
using Lower = std::function<Value(Call&)>;

struct Operator {
  std::string_view name;  ///< Such as "aten::add".
  Lower lower;
  OperatorKind kind = OperatorKind::Compute;
};

using Operators = std::vector<Operator>;

/// An entry of the table, in one of its forms.
struct OperatorForm {
  enum class Form : uint8_t { Plain, InPlace, Copy };

  const Operator* entry = nullptr;
  Form form = Form::Plain;

  bool touchesData() const { return entry->kind == OperatorKind::Compute || form == Form::Copy; }
};

/// `involvesTensors`: whether the overload takes or returns a tensor, or a list of them.
std::optional<OperatorForm> findOperator(std::string_view name, bool involvesTensors);

/// Lowers one call. After a `Refusal`, the stages and all tensors are as they were.
Value lowerCall(const OperatorForm& op, Lowering& lowering, std::vector<Argument> arguments,
                ResultUses resultUses = {});

}  // namespace fusewire
