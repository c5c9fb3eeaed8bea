// Binary searches, written out. They probe where eager does, so they also agree with it on lines
// that are not sorted, or hold NaN.

#include <array>
#include <bit>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/indexing/index_tensor.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Enough halvings for a line of `length`. One plan serves a symbolic length over a wide range.
int stepsFor(Assumptions& assume, const Expr& length) {
  constexpr int kStepsPerPlan = 4;
  int steps = static_cast<int>(std::bit_width(static_cast<uint64_t>(assume.estimate(length))));
  if (!length.integer()) {
    steps += kStepsPerPlan - 1 - (steps + kStepsPerPlan - 1) % kStepsPerPlan;
  }
  refuseUnless(steps < 31 && assume.holds(lt(length, int64_t{1} << steps)), "the line is too long");
  return steps;
}

/// The first position below `length` at which `isPast` holds, if it does from there on.
Expr bisect(const Expr& length, int steps, const std::function<Expr(const Expr&)>& isPast) {
  Expr start = constant(DType::Int32, 0);
  Expr end = cast(DType::Int32, length);
  for (int step = 0; step < steps; ++step) {
    const Expr middle = start + apply(Op::ShiftRight, operandPair(end - start, 1));
    // A search that has ended stays where it is.
    const Expr goesLeft = isPast(clampedIndex(cast(DType::Int64, middle), length)) | eq(start, end);
    start = select(goesLeft, start, middle + 1);
    end = select(goesLeft, middle, end);
  }
  return start;
}

/// The argument `sorter`, checked.
std::optional<IndexTensor> readSorter(Call& call, const Tensor& lines) {
  if (!call.has("sorter")) {
    return std::nullopt;
  }
  const Tensor sorter = indexArgument(call, "sorter", lines);
  refuseUnless(lines.device().isCpu(), "eager checks the sorter on the host");
  refuseUnless(
      sorter.dtype() == DType::Int64 && sizesMatch(call.assume(), sorter.sizes(), lines.sizes()),
      "the sorter does not suit");
  IndexTensor order(call.assume(), sorter, lines.sizes().back(), OutOfRange::Raises);
  order.check(call.lowering());
  return order;
}

Tensor search(Call& call, const Tensor& lines, bool isRight) {
  Assumptions& assume = call.assume();
  const Tensor values = asOperand(call.get("self"));
  refuseUnless(values.device() == lines.device() || !call.get("self").is<Tensor>(),
               "the values are on another device");
  refuseUnless(lines.rank() > 0, "there is no line to search");
  const auto leading = [](const Exprs& list) { return Exprs(list.begin(), list.end() - 1); };
  refuseUnless(
      lines.rank() == 1 || (values.rank() == lines.rank() &&
                            sizesMatch(assume, leading(values.sizes()), leading(lines.sizes()))),
      "the leading sizes differ");
  const DType common =
      resultType(std::array<Value, 2>{lines, values}, call.lowering().globalState().defaultFloat);
  refuseUnless(common != DType::Bool, "it does not take bool");
  const std::optional<IndexTensor> sorter = readSorter(call, lines);

  const Expr& length = lines.sizes().back();
  const int steps = stepsFor(assume, length);
  const DType dtype = call.flag("out_int32") ? DType::Int32 : DType::Int64;
  const TensorType type{dtype, lines.device(), values.sizes(), stridesFor(assume, values.sizes())};
  return call.lowering().compute(type, [&](const Exprs& indices) {
    const Expr value = elementsAs(common, values)(indices);
    return bisect(length, steps, [&](const Expr& position) {
      Exprs probed = lines.rank() == 1 ? Exprs() : leading(indices);
      probed.push_back(position);
      if (sorter) {
        probed.back() = sorter->at(probed);
      }
      const Expr boundary = elementsAs(common, lines)(probed);
      return isRight ? gt(boundary, value) : ge(boundary, value);
    });
  });
}

Value searchSorted(Call& call) {
  bool isRight = call.flag("right");
  if (call.has("side")) {
    const std::string& side = call.text("side");
    refuseUnless(side == "right" || (side == "left" && !isRight), "the side is unknown, or both");
    isRight = side == "right";
  }
  return search(call, call.tensor("sorted_sequence"), isRight);
}

Value bucketize(Call& call) {
  const Tensor boundaries = call.tensor("boundaries");
  refuseUnless(boundaries.rank() == 1, "the boundaries are not a vector");
  return search(call, boundaries, call.flag("right"));
}

}  // namespace

Operators searchingOperators() {
  return {
      {"aten::bucketize", bucketize},
      {"aten::searchsorted", searchSorted},
  };
}

}  // namespace fusewire
