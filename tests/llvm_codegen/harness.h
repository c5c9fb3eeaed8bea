#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "llvm_codegen/llvm_backend.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

using Scalars = std::vector<Scalar>;

struct Array {
  Buffer buffer;
  Scalars contents;
};

/// 1, 2, 3 and so on, wrapping within what every dtype holds. A `Bool` is true for two in three.
Array counting(const std::string& name, DType dtype, int64_t elements);

/// A kernel's body with its arguments.
struct Case {
  Stmt body;
  std::vector<Array> arrays;
  std::vector<std::pair<Expr, Scalar>> scalars;
  ParallelFor parallelFor = nullptr;

  Kernel kernel() const;
};

struct Outcome {
  bool passedChecks = false;
  std::vector<Array> arrays;
};

/// Which end of each array touches a page that faults on any access.
enum class Guard : uint8_t { Before, After };

Outcome runGuarded(const CompiledKernel& kernel, const Case& arguments, Guard guard = Guard::After);

For vectorLoop(const Expr& lane, const Expr& extent, int lanes, Stmt body);

/// Runs `bodyAt(i)` for i in [0, extent): in masked vectors, or in scalars if `lanes` is 0.
Stmt elementwise(const Expr& extent, int lanes, const std::function<Stmt(const Expr&)>& bodyAt);

/// The error of `actual` in units in the last place of `expected`. It is infinite for a NaN or a
/// sign that is wrong.
double ulpError(double actual, double expected, DType dtype);

/// Runs each test on each `VectorIsa` that the host has.
class IsaTest : public testing::TestWithParam<VectorIsa> {
 protected:
  void SetUp() override;

  static const Backend& backend();
  static int floatLanes() { return vectorBytes(GetParam()) / 4; }
  static std::string assemblyOf(const Kernel& kernel);

  /// With guards at either end. Any NaN matches any other.
  static void expectSameAsInterpreter(const Case& arguments, double allowedUlps = 0);
  static void expectSameAsInterpreter(const CompiledKernel& compiled, const Case& arguments,
                                      double allowedUlps = 0);
};

std::ostream& operator<<(std::ostream& stream, VectorIsa isa);

#define FUSEWIRE_ISA_SUITE(Suite)                                                                \
  struct Suite : IsaTest {};                                                                     \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                              \
                           testing::Values(VectorIsa::Sse2, VectorIsa::Avx2, VectorIsa::Avx512), \
                           testing::PrintToStringParamName())

}  // namespace fusewire
