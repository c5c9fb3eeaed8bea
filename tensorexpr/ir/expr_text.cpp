#include "tensorexpr/ir/expr_text.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

namespace fusewire {
namespace {

template <typename... Arguments>
std::string charsOf(Arguments... arguments) {
  std::array<char, 32> chars{};  // A double takes at most 24.
  const auto result = std::to_chars(chars.data(), chars.data() + chars.size(), arguments...);
  return {chars.data(), result.ptr};
}

const char* suffixOf(DType dtype) {
  switch (dtype) {
    case DType::UInt8:
      return "u8";
    case DType::Int8:
      return "i8";
    case DType::Int16:
      return "i16";
    case DType::Int32:
      return "i32";
    case DType::Int64:
      return "i64";
    case DType::Float16:
      return "f16";
    case DType::BFloat16:
      return "bf16";
    case DType::Float32:
      return "f";
    default:
      return "";
  }
}

std::string floatText(DType dtype, Scalar scalar) {
  const double value = scalar.toDouble(dtype);
  if (std::isnan(value)) {
    return fmt::format("{}(nan:{})", nameOf(dtype), hexadecimal(scalar.bits));
  }
  if (std::isinf(value)) {
    return std::string(nameOf(dtype)) + (value < 0 ? "(-inf)" : "(+inf)");
  }
  // These are the fewest digits that read back as the same value.
  std::string digits =
      dtype == DType::Float64 ? charsOf(value) : charsOf(static_cast<float>(value));
  if (digits.find_first_of(".e") == std::string::npos) {
    digits += ".0";
  }
  return digits + suffixOf(dtype);
}

ExprText spellConstant(DType dtype, Scalar value) {
  if (dtype == DType::Bool) {
    return {value.bits != 0 ? "true" : "false"};
  }
  const std::string text =
      isFloat(dtype) ? floatText(dtype, value) : std::to_string(value.bits) + suffixOf(dtype);
  return {text, text.front() == '-' ? Precedence::Prefix : Precedence::Atom};
}

struct Infix {
  const char* sign;
  Precedence precedence;
};

std::optional<Infix> infixOf(Op op, DType dtype) {
  const bool logical = dtype == DType::Bool;
  const bool index = dtype == DType::Index;
  if (op == (index ? Op::FloorDiv : Op::Div)) {
    return Infix{" / ", Precedence::Product};
  }
  if (op == (index ? Op::FloorMod : Op::Rem)) {
    return Infix{" % ", Precedence::Product};
  }
  switch (op) {
    case Op::Add:
      return Infix{" + ", Precedence::Sum};
    case Op::Sub:
      return Infix{" - ", Precedence::Sum};
    case Op::Mul:
      return Infix{" * ", Precedence::Product};
    case Op::Eq:
      return Infix{" == ", Precedence::Comparison};
    case Op::Ne:
      return Infix{" != ", Precedence::Comparison};
    case Op::Lt:
      return Infix{" < ", Precedence::Comparison};
    case Op::Le:
      return Infix{" <= ", Precedence::Comparison};
    case Op::And:
      return logical ? Infix{" && ", Precedence::LogicalAnd} : Infix{" & ", Precedence::BitwiseAnd};
    case Op::Or:
      return logical ? Infix{" || ", Precedence::LogicalOr} : Infix{" | ", Precedence::BitwiseOr};
    case Op::Xor:
      return Infix{" ^ ", Precedence::BitwiseXor};
    case Op::ShiftLeft:
      return Infix{" << ", Precedence::Shift};
    case Op::ShiftRight:
      return Infix{" >> ", Precedence::Shift};
    default:
      return std::nullopt;
  }
}

std::string bindingTighterThan(Precedence context, const ExprText& operand) {
  return operand.precedence > context ? operand.text : fmt::format("({})", operand.text);
}

ExprText spellInfix(Infix infix, const ExprText& left, const ExprText& right) {
  const auto [sign, precedence] = infix;
  const bool chains = left.precedence == precedence && precedence != Precedence::Comparison;
  return {(chains ? left.text : bindingTighterThan(precedence, left)) + sign +
              bindingTighterThan(precedence, right),
          precedence};
}

ExprText spellPrefix(const char* sign, const ExprText& operand) {
  return {sign + bindingTighterThan(Precedence::Prefix, operand), Precedence::Prefix};
}

std::string listOf(std::span<const ExprText> operands) {
  std::vector<std::string> texts;
  texts.reserve(operands.size());
  for (const ExprText& operand : operands) {
    texts.push_back(operand.text);
  }
  return commaSeparated(texts);
}

ExprText spellCall(std::string_view function, std::span<const ExprText> operands) {
  return {fmt::format("{}({})", function, listOf(operands))};
}

ExprText spellLoad(const Expr& load, std::span<const ExprText> operands) {
  std::string text = load->buffer.name;
  if (load->early) {
    text += ".early";
  }
  text += (load->aligned ? ".aligned[" : "[") + listOf(operands.first(operands.size() - 1));
  if (!load->loadPredicate().is(1)) {
    text += " if " + operands.back().text;
  }
  return {text + "]"};
}

}  // namespace

ExprText spell(const Expr& node, std::span<const ExprText> operands) {
  if (const std::optional<Infix> infix = infixOf(node.op(), node.dtype())) {
    return spellInfix(*infix, operands[0], operands[1]);
  }
  switch (node.op()) {
    case Op::Constant:
      return spellConstant(node.dtype(), node->value);
    case Op::Symbol:
    case Op::Variable:
      return {node->name};
    case Op::Load:
      return spellLoad(node, operands);
    case Op::Cast:
      return spellCall(nameOf(node.dtype()), operands);
    case Op::Bitcast:
      return spellCall(fmt::format("bitcast<{}>", nameOf(node.dtype())), operands);
    case Op::Neg:
      return spellPrefix("-", operands[0]);
    case Op::Not:
      return spellPrefix(node.dtype() == DType::Bool ? "!" : "~", operands[0]);
    case Op::Select:
      return {fmt::format("{} ? {} : {}", bindingTighterThan(Precedence::Select, operands[0]),
                          bindingTighterThan(Precedence::Select, operands[1]), operands[2].text),
              Precedence::Select};
    default:
      return spellCall(nameOf(node.op()), operands);
  }
}

std::string commaSeparated(std::span<const std::string> items) {
  std::string list;
  for (const std::string& item : items) {
    list += list.empty() ? item : ", " + item;
  }
  return list;
}

std::string hexadecimal(uint64_t bits) {
  return "0x" + charsOf(bits, 16);
}

}  // namespace fusewire
