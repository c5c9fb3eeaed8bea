#pragma once

// What the tests of hand-written loops share.

#include <gmock/gmock.h>

#include <sstream>
#include <string>

#include "loopnest/transforms/legality.h"
#include "tensorexpr/ir/printer.h"
#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {

/// `text`, with one space for each run of white space.
inline std::string onOneLine(const std::string& text) {
  std::istringstream words(text);
  std::string line;
  for (std::string word; words >> word;) {
    line += (line.empty() ? "" : " ") + word;
  }
  return line;
}

/// Compares printed IR, however `expected` is laid out.
#define EXPECT_PRINTS(ir, expected) EXPECT_EQ(onOneLine(toString(ir)), onOneLine(expected))

/// The reason for which `transform` throws an `IllegalTransform`.
inline std::string refusalOf(const std::function<void()>& transform) {
  try {
    transform();
    return "not refused";
  } catch (const IllegalTransform& refusal) {
    return refusal.what();
  }
}

#define EXPECT_REFUSED(call, reason) \
  EXPECT_THAT(refusalOf([&] { call; }), ::testing::HasSubstr(reason))

class LoopTest : public ::testing::Test {
 protected:
  Expr xAt(const Expr& index) const { return load(x, {index}); }
  Expr yAt(const Expr& index) const { return load(y, {index}); }
  Store put(const Expr& index, const Expr& value) const { return {y, {index}, value}; }

  /// y[index] = x[index]
  Store copy(const Expr& index) const { return put(index, xAt(index)); }
  For copyLoop(const Expr& variable) const { return loopOver(variable, copy(variable)); }

  /// A running sum, whose iterations must stay in order.
  For scanLoop(const Expr& variable) const {
    return loopOver(variable, put(variable + 1, yAt(variable) + xAt(variable)));
  }

  /// b[row, column] = a[row, column], for all rows and columns.
  For copyNest(const Expr& row, const Expr& column) const {
    return loopOver(row, loopOver(column, Store{b, {row, column}, load(a, {row, column})}));
  }

  const Expr n = symbol("n", DType::Index, {.min = 2});
  const Expr m = symbol("m", DType::Index, {.min = 2});
  const Expr i = loopVariable("i", n);
  const Expr j = loopVariable("j", m);
  const Expr zero = indexConstant(0);
  const Expr one = indexConstant(1);
  const Buffer x = Buffer::flat("x", DType::Float32);
  const Buffer y = Buffer::flat("y", DType::Float32);
  const Buffer z = Buffer::flat("z", DType::Float32);
  const Buffer table = Buffer::flat("table", DType::Index);
  const Buffer a{"a", DType::Float32, {m, one}};
  const Buffer b{"b", DType::Float32, {m, one}};
};

}  // namespace fusewire
