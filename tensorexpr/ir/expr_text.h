#pragma once

// How the printer spells one expression node.

#include <cstdint>
#include <span>
#include <string>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// C's, from the loosest to the tightest.
enum class Precedence : uint8_t {
  Select,
  LogicalOr,
  LogicalAnd,
  BitwiseOr,
  BitwiseXor,
  BitwiseAnd,
  Comparison,
  Shift,
  Sum,
  Product,
  Prefix,
  Atom,
};

struct ExprText {
  std::string text;
  Precedence precedence = Precedence::Atom;  ///< Of the outermost operator.
};

/// The text of `node`, given that of its operands.
///
/// A constant shows its dtype and every bit: `3` is an `Index` and `0.1` a `Float64`, and the rest
/// look like `3i32`, `3u8`, `0.1f`, `0.5bf16`, `float32(-inf)` and `float32(nan:0x7fc00000)`.
ExprText spell(const Expr& node, std::span<const ExprText> operands);

std::string commaSeparated(std::span<const std::string> items);

/// "0x" and the digits of `bits`.
std::string hexadecimal(uint64_t bits);

}  // namespace fusewire
