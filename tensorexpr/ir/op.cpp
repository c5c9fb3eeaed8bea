#include "tensorexpr/ir/op.h"

#include <array>
#include <cstddef>

namespace fusewire {
namespace {

struct OpTraits {
  Op op;
  std::string_view name;
  int arity;
  int cost;
};

constexpr std::array kTraits = {
    OpTraits{Op::Constant, "constant", 0, 0},
    OpTraits{Op::Symbol, "symbol", 0, 0},
    OpTraits{Op::Variable, "variable", 0, 0},
    OpTraits{Op::Load, "load", 1, 1},
    OpTraits{Op::Shuffle, "shuffle", 2, 2},
    OpTraits{Op::Mma, "mma", 4, 2},
    OpTraits{Op::Cast, "cast", 1, 1},
    OpTraits{Op::Bitcast, "bitcast", 1, 0},
    OpTraits{Op::Add, "add", 2, 1},
    OpTraits{Op::Sub, "sub", 2, 1},
    OpTraits{Op::Mul, "mul", 2, 1},
    OpTraits{Op::Div, "div", 2, 12},
    OpTraits{Op::Rem, "rem", 2, 60},
    OpTraits{Op::FloorDiv, "floor_div", 2, 20},
    OpTraits{Op::FloorMod, "floor_mod", 2, 20},
    OpTraits{Op::Neg, "neg", 1, 1},
    OpTraits{Op::Abs, "abs", 1, 1},
    OpTraits{Op::Min, "min", 2, 1},
    OpTraits{Op::Max, "max", 2, 1},
    OpTraits{Op::Eq, "eq", 2, 1},
    OpTraits{Op::Ne, "ne", 2, 1},
    OpTraits{Op::Lt, "lt", 2, 1},
    OpTraits{Op::Le, "le", 2, 1},
    OpTraits{Op::And, "and", 2, 1},
    OpTraits{Op::Or, "or", 2, 1},
    OpTraits{Op::Xor, "xor", 2, 1},
    OpTraits{Op::Not, "not", 1, 1},
    OpTraits{Op::ShiftLeft, "shift_left", 2, 1},
    OpTraits{Op::ShiftRight, "shift_right", 2, 1},
    OpTraits{Op::Select, "select", 3, 1},
    OpTraits{Op::Philox, "philox", 3, 40},
    OpTraits{Op::Fma, "fma", 3, 1},
    OpTraits{Op::Sqrt, "sqrt", 1, 20},
    OpTraits{Op::Floor, "floor", 1, 2},
    OpTraits{Op::Ceil, "ceil", 1, 2},
    OpTraits{Op::Trunc, "trunc", 1, 2},
    OpTraits{Op::Round, "rint", 1, 2},
    OpTraits{Op::CopySign, "copysign", 2, 1},
    OpTraits{Op::NextAfter, "nextafter", 2, 20},
    OpTraits{Op::Rsqrt, "rsqrt", 1, 32},
    OpTraits{Op::Exp, "exp", 1, 14},
    OpTraits{Op::Exp2, "exp2", 1, 12},
    OpTraits{Op::Expm1, "expm1", 1, 18},
    OpTraits{Op::Log, "log", 1, 18},
    OpTraits{Op::Log2, "log2", 1, 18},
    OpTraits{Op::Log10, "log10", 1, 18},
    OpTraits{Op::Log1p, "log1p", 1, 22},
    OpTraits{Op::Sin, "sin", 1, 22},
    OpTraits{Op::Cos, "cos", 1, 22},
    OpTraits{Op::Tan, "tan", 1, 80},
    OpTraits{Op::Asin, "asin", 1, 60},
    OpTraits{Op::Acos, "acos", 1, 60},
    OpTraits{Op::Atan, "atan", 1, 80},
    OpTraits{Op::Sinh, "sinh", 1, 100},
    OpTraits{Op::Cosh, "cosh", 1, 100},
    OpTraits{Op::Tanh, "tanh", 1, 20},
    OpTraits{Op::Asinh, "asinh", 1, 150},
    OpTraits{Op::Acosh, "acosh", 1, 150},
    OpTraits{Op::Atanh, "atanh", 1, 150},
    OpTraits{Op::Erf, "erf", 1, 20},
    OpTraits{Op::Erfc, "erfc", 1, 150},
    OpTraits{Op::Lgamma, "lgamma", 1, 150},
    OpTraits{Op::Pow, "pow", 2, 150},
    OpTraits{Op::Atan2, "atan2", 2, 100},
    OpTraits{Op::Hypot, "hypot", 2, 80},
};

constexpr bool tableFollowsEnum() {
  for (size_t position = 0; position < kTraits.size(); ++position) {
    if (kTraits[position].op != static_cast<Op>(position)) {
      return false;
    }
  }
  return kTraits.back().op == Op::Hypot;
}
static_assert(tableFollowsEnum());

const OpTraits& traitsOf(Op op) {
  return kTraits[static_cast<size_t>(op)];
}

}  // namespace

std::string_view nameOf(Op op) {
  return traitsOf(op).name;
}

int arityOf(Op op) {
  return traitsOf(op).arity;
}

int costOf(Op op) {
  return traitsOf(op).cost;
}

}  // namespace fusewire
