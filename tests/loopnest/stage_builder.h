#pragma once

// Hand-made stages, and a check of their schedules against the plainest loops that compute them.

#include <gmock/gmock.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "loopnest/schedule.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

constexpr Device kCpu;
constexpr Device kGpu{.kind = Device::Kind::Cuda, .index = 0};

struct Tensor {
  Buffer buffer;
  Exprs sizes;

  Expr operator()(Exprs indices) const { return load(buffer, std::move(indices)); }
  /// Broadcast along its sizes of 1.
  Expr near(Exprs indices) const;
  const std::string& name() const { return buffer.name; }
};

/// From numbers and expressions: `shape(4, n)`.
template <Operand... Sizes>
Exprs shape(const Sizes&... sizes) {
  return {(indexConstant(0) + sizes)...};
}

/// Too much work to repeat, whatever the tuning. It holds the only `Op::Sin`s of a test.
Expr costly(const Expr& value);
Expr cheap(const Expr& value);

/// Dimensions from the largest stride to the smallest. Empty means row-major.
using DimOrder = std::vector<size_t>;

/// By a symbol's name.
using SymbolValues = std::map<std::string, int64_t>;

class StageBuilder {
 public:
  /// A symbolic size, which is at least 2, with its value while scheduling.
  Expr size(const std::string& name, int64_t value);

  Tensor input(const Exprs& sizes, const DimOrder& layout = {}, DType dtype = DType::Float32);
  Tensor compute(const Exprs& sizes, const Formula& formula, const DimOrder& layout = {});
  Tensor map(const Tensor& tensor, const std::function<Expr(const Expr&)>& function);
  Tensor cat(const std::vector<Tensor>& parts, size_t dim);
  /// Of each row of `terms` along `dims`, which the result keeps with size 1. `more` gives the
  /// further operands at a term's indices.
  Tensor reduce(Reducer reducer, const Tensor& terms, const std::vector<size_t>& dims,
                const std::vector<Formula>& more = {});
  /// `function` of the elements of `a` and of `b`, which is broadcast along its sizes of 1.
  Tensor zip(const Tensor& a, const Tensor& b,
             const std::function<Expr(const Expr&, const Expr&)>& function);
  void check(const Exprs& sizes, const Formula& condition);

  /// Puts an input `bytes` past an aligned address.
  void misalign(const Tensor& tensor, const Expr& bytes);

  TargetOf targets() const;
  Schedule scheduleFor(const std::vector<Tensor>& outputs);

  /// Runs `schedule`, the last that was made, in the interpreter with `changes` to its symbols.
  /// The outputs' bits and the verdict of the checks must be those of unscheduled loops.
  ::testing::AssertionResult runsCorrectly(const Schedule& schedule,
                                           const SymbolValues& changes = {}) const;

  /// The value of a uniform expression, with `changes` to its symbols.
  int64_t valueOf(const Expr& uniform, const SymbolValues& changes = {}) const;

  Device device = kCpu;  ///< Of the stages that are made next.
  int cpuVectorBytes = 64;
  /// The relative error that `runsCorrectly` allows in floats, for sums that round.
  double tolerance = 0;
  ScheduleOptions options;
  Assumptions assume;
  std::vector<Stage> stages;

 private:
  Tensor addStage(const Exprs& sizes, std::vector<Piece> pieces, const DimOrder& layout);

  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

class StageTest : public ::testing::Test, public StageBuilder {};

std::unordered_set<std::string> namesOf(const std::vector<Tensor>& tensors);

/// The call of a schedule that has just one step, with one variant. Throws for any other.
KernelCall onlyCall(const Schedule& schedule);

std::vector<For> loopsIn(const Stmt& root, LoopKind kind);

/// The statements in `root` for which `matches` holds.
size_t countStmts(const Stmt& root, const std::function<bool(const Stmt&)>& matches);

template <typename Kind>
size_t countOf(const Stmt& root) {
  return countStmts(root, [](const Stmt& stmt) { return stmt.as<Kind>() != nullptr; });
}

/// The distinct nodes in `root` that apply `op`.
size_t countOf(const Stmt& root, Op op);

/// Whether each store in `root` is in a loop of `kind`, along which its address has stride 1.
bool storesAreDenseIn(const Stmt& root, LoopKind kind);

/// Of a schedule without library calls.
inline std::vector<KernelStep> kernelStepsOf(const Schedule& schedule) {
  std::vector<KernelStep> steps;
  for (const Step& step : schedule.steps) {
    steps.push_back(std::get<KernelStep>(step));
  }
  return steps;
}

}  // namespace fusewire
