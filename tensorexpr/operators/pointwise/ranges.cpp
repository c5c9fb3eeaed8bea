// `arange` and `linspace`. Eager's kernels for both are compiled with fused multiply-adds.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/common/torch_version.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/scalar/queries.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Up to here a double holds every int, so it does not matter in which of the two eager counts.
constexpr int64_t kMaxExactInt = int64_t{1} << 52;

struct Range {
  Expr start;
  Expr end;
  Expr step;

  bool hasWholeValues() const { return !isFloat(start.dtype()) && !isFloat(step.dtype()); }
  bool isWhole() const { return hasWholeValues() && !isFloat(end.dtype()); }
};

Expr boundOf(Call& call, std::string_view name, int64_t otherwise) {
  if (!call.has(name)) {
    return indexConstant(otherwise);
  }
  const Expr number = call.scalar(name);
  Expr bound = isFloat(number.dtype()) ? number : call.assume().asSize(cast(DType::Index, number));
  refuseUnless(call.assume().holds(gt(bound, -kMaxExactInt) & lt(bound, kMaxExactInt)),
               "a bound or the step is too large");
  return bound;
}

Expr countOf(Assumptions& assume, const Range& range) {
  const DType dtype = range.isWhole() ? DType::Index : DType::Float64;
  const Expr distance = cast(dtype, range.end) - cast(dtype, range.start);
  const Expr step = cast(dtype, range.step);
  const bool ascends = assume.holds(gt(step, 0));
  refuseUnless(assume.holds(ascends ? ge(distance, 0) : lt(step, 0) & le(distance, 0)),
               "the step does not lead to the end");
  if (range.isWhole()) {
    return ascends ? ceilDiv(distance, step) : ceilDiv(-distance, -step);
  }
  const Expr count = apply(Op::Ceil, {distance / step});
  refuseUnless(assume.holds(lt(count, kMaxExactInt)), "there are too many elements");
  return cast(DType::Index, count);
}

/// On the CPU, eager rounds the first value of each SIMD vector to the dtype and counts on from
/// there. With so few digits that shows, unless the dtype holds every value exactly.
void requireExactValues(Assumptions& assume, const Range& range, DType dtype) {
  const double limit = dtype == DType::Float16 ? 2048 : 256;
  const auto isSmall = [&](const Expr& bound) {
    return le(apply(Op::Abs, {cast(DType::Float64, bound)}), limit);
  };
  refuseUnless(range.hasWholeValues() && assume.holds(isSmall(range.start) & isSmall(range.end)),
               "eager's rounding depends on its vector width");
}

Value arange(Call& call) {
  Assumptions& assume = call.assume();
  const Range range{boundOf(call, "start", 0), boundOf(call, "end", 0), boundOf(call, "step", 1)};
  const DType inferred =
      range.isWhole() ? DType::Int64 : call.lowering().globalState().defaultFloat;
  const TensorType type =
      withSizes(assume, requestedType(call, inferred), {countOf(assume, range)});
  refuseUnless(type.dtype != DType::Bool, "a range of bools does not exist");
  const bool isCpu = type.device.isCpu();
  refuseUnless(type.dtype != DType::Int64 || range.isWhole(),
               "whether the bounds are cut to integers depends on the version of PyTorch");
  if (isCpu && isReducedFloat(type.dtype)) {
    requireExactValues(assume, range, type.dtype);
  }
  if (!isFloat(type.dtype) || (isCpu && range.hasWholeValues())) {
    const Expr start = cast(DType::Index, range.start);
    const Expr step = cast(DType::Index, range.step);
    refuseUnless(assume.holds(ne(step, 0)), "the step is 0 as an integer");
    return call.lowering().compute(type, [&](const Exprs& at) { return start + step * at[0]; });
  }
  const DType wide = isCpu ? DType::Float64 : arithmeticType(type.dtype);
  return call.lowering().compute(type, [&](const Exprs& at) {
    return apply(Op::Fma, {cast(wide, range.step), cast(wide, at[0]), cast(wide, range.start)});
  });
}

/// `origin + step * count`, where `origin` and `step` are in the arithmetic type of `dtype`.
Expr stepFrom(const Expr& origin, const Expr& step, const Expr& count, DType dtype) {
  const auto rounded = [&](const Expr& value) { return cast(step.dtype(), cast(dtype, value)); };
  if (isReducedFloat(dtype)) {
    return origin + rounded(step * rounded(count));
  }
  return apply(Op::Fma, {step, rounded(count), origin});
}

/// The first half counts up from the start and the second down from the end, so both are exact.
Value linspace(Call& call) {
  Assumptions& assume = call.assume();
  const Expr steps = call.size("steps");
  const TensorType type =
      withSizes(assume, requestedType(call, call.lowering().globalState().defaultFloat), {steps});
  refuseUnless(type.dtype != DType::Bool, "a range of bools does not exist");
  refuseUnless(!isReducedFloat(type.dtype) || !isTorchAtLeast(2, 15),
               "from PyTorch 2.15 on, half precision rounds in another way");
  const DType forIntegers = type.device.isCpu() ? DType::Float64 : DType::Float32;
  const DType stepType = isFloat(type.dtype) ? type.dtype : forIntegers;
  const DType wide = arithmeticType(stepType);
  const auto rounded = [&](const Expr& value) { return cast(wide, cast(stepType, value)); };

  const Expr first = checkedCast(assume, type.dtype, numberArgument(call, "start"));
  const Expr start = cast(wide, first);
  const Expr end = cast(wide, checkedCast(assume, type.dtype, numberArgument(call, "end")));
  if (assume.holds(eq(steps, 1))) {
    return call.lowering().compute(type, [&](const Exprs&) { return first; });
  }
  const Expr step = rounded(rounded(end - start) / rounded(steps - 1));
  return call.lowering().compute(type, [&](const Exprs& at) {
    return select(lt(at[0], floorDiv(steps, 2)), stepFrom(start, step, at[0], stepType),
                  stepFrom(end, -step, steps - 1 - at[0], stepType));
  });
}

}  // namespace

Operators rangeOperators() {
  return {{"aten::arange", arange}, {"aten::linspace", linspace}};
}

}  // namespace fusewire
