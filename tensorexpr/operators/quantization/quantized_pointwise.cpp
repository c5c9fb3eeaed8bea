// Pointwise operators from quantised tensors to another.
//
// How eager rounds depends on the engine, on the processor, and on whether an element falls into a
// whole vector. But an element is one byte. So eager is tried on all of them, for the call's
// scales, and a formula is compiled only if it gives the same. Otherwise the host calls eager.

#include <algorithm>
#include <array>

#include "tensorexpr/interpreter/host_program.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/lowering/level_trial.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/overwrite.h"
#include "tensorexpr/operators/quantization/levels.h"
#include "tensorexpr/operators/quantization/quantized_calls.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// One element of each operand, with all that a formula needs to make one of the result.
struct QuantizedElements {
  using Quantization = ForeseenTensor::Quantization;

  Exprs levels;
  std::vector<Quantization> operands;
  Exprs numbers;  ///< The arguments after the tensors.
  Quantization result;

  Expr real(size_t operand) const {
    return dequantizedOnCpu(levels[operand], operands[operand].scale, operands[operand].zeroPoint);
  }
  Expr steps(size_t operand) const {
    return cast(DType::Int32, levels[operand]) - cast(DType::Int32, operands[operand].zeroPoint);
  }
  Expr levelOf(const Expr& x) const {
    return quantizedOnCpu(cast(DType::Float32, x), result.scale, result.zeroPoint,
                          levels.front().dtype());
  }
  Expr clamped(const Expr& level, const Expr& least, const Expr& greatest) const {
    return minOf(maxOf(level, levelOf(least)), levelOf(greatest));
  }
  Expr rectified(const Expr& level) const { return maxOf(level, levelOf(floatNumber(0))); }
};

/// It uses only operations that the host and all kernels round alike.
using LevelFormula = Expr (*)(const QuantizedElements&);

Expr sumOfLevels(const QuantizedElements& x) {
  return x.levelOf(x.real(0) + x.real(1));
}

Expr productOfLevels(const QuantizedElements& x) {
  const auto single = [](const Expr& scale) { return cast(DType::Float32, scale); };
  const Expr factor =
      single(x.operands[0].scale) * single(x.operands[1].scale) * (1 / single(x.result.scale));
  return quantizedOnCpu(cast(DType::Float32, x.steps(0) * x.steps(1)) * factor, floatNumber(1),
                        x.result.zeroPoint, x.levels.front().dtype());
}

/// Mostly eager changes only the scale or the zero point.
Expr sameLevel(const QuantizedElements& x) {
  return x.levels.front();
}

struct QuantizedPointwise {
  std::string_view name;
  size_t operandCount = 1;
  LevelFormula formula = nullptr;
};

using Elements = const QuantizedElements&;

constexpr auto kQuantizedActivations = std::to_array<QuantizedPointwise>({
    {"aten::relu", 1, [](Elements x) { return x.rectified(x.levels[0]); }},
    {"aten::relu6", 1,
     [](Elements x) { return x.clamped(x.levels[0], floatNumber(0), floatNumber(6)); }},
    {"aten::hardtanh", 1,
     [](Elements x) { return x.clamped(x.levels[0], x.numbers[0], x.numbers[1]); }},
    {"aten::hardsigmoid", 1, [](Elements x) { return x.levelOf(hardsigmoid(x.real(0))); }},
    {"aten::sigmoid"},
    {"aten::tanh"},
});

constexpr auto kQuantizedPointwise = std::to_array<QuantizedPointwise>({
    {"quantized::add", 2, sumOfLevels},
    {"quantized::add_relu", 2, [](Elements x) { return x.rectified(sumOfLevels(x)); }},
    {"quantized::add_scalar", 1, sameLevel},
    {"quantized::hardswish", 1, [](Elements x) { return x.levelOf(hardswish(x.real(0))); }},
    {"quantized::mul", 2, productOfLevels},
    {"quantized::mul_relu", 2, [](Elements x) { return x.rectified(productOfLevels(x)); }},
    {"quantized::mul_scalar", 1, sameLevel},
    {"quantized::relu6", 1,
     [](Elements x) { return x.clamped(x.levels[0], floatNumber(0), floatNumber(6)); }},
});

class QuantizedPointwiseCall {
 public:
  QuantizedPointwiseCall(const QuantizedPointwise& op, Call& call)
      : op_(&op),
        call_(&call),
        writes_(call.isInPlace() || (call.has("inplace") && call.flag("inplace"))),
        question_{.name = std::string(op.name),
                  .engine = call.lowering().globalState().quantizedEngine} {
    for (size_t position = 0; position < call.arguments().size(); ++position) {
      position < op.operandCount ? addOperand(call.get(position)) : addNumber(call.get(position));
    }
  }

  Value lower() {
    Lowering& lowering = call_->lowering();
    const bool clamps = op_->name.ends_with("relu6") || op_->name.ends_with("hardtanh");
    refuseUnless(!clamps || question_.engine != GlobalState::kQnnpack,
                 "QNNPACK's clamp misplaces the elements of some layouts");
    const auto tryLevels = lowering.globalState().tryLevels;
    const std::optional<LevelTable> table =
        tryLevels == nullptr ? std::nullopt : tryLevels(question_);
    refuseUnless(table.has_value(), "eager raises for these values");
    const auto [scale, zeroPoint] = table->parameters;
    elements_.result = {floatNumber(scale), indexConstant(zeroPoint)};
    const TensorType type = resultType();
    const bool isExact = op_->formula != nullptr && gives(table->bytes);
    if (writes_) {
      const QuantizationParameters& before = question_.operands.front();
      refuseUnless(isExact && scale == before.scale && zeroPoint == before.zeroPoint,
                   "it writes to a quantised tensor");
      overwrite(lowering, tensors_.front(), compute(type));
      return call_->get(size_t{0});
    }
    if (!isExact) {
      return callQuantized(*call_, op_->name, "", {type, elements_.result});
    }
    return Value::Quantized{compute(type), elements_.result.scale, elements_.result.zeroPoint};
  }

 private:
  void addOperand(const Value& value) {
    Assumptions& assume = call_->assume();
    const auto& [integers, scale, zeroPoint] = quantizedOperand(assume, value);
    const Tensor& first = tensors_.empty() ? integers : tensors_.front();
    refuseUnless(integers.dtype() == first.dtype() && integers.rank() == first.rank(),
                 "the operands' dtypes or ranks differ");
    tensors_.push_back(integers);
    question_.dtype = integers.dtype();
    const QuantizationParameters fixed{assume.fix(scale).toDouble(DType::Float64),
                                       assume.fix(zeroPoint).bits};
    question_.operands.push_back(fixed);
    elements_.operands.push_back({floatNumber(fixed.scale), indexConstant(fixed.zeroPoint)});
  }

  void addNumber(const Value& value) {
    const DType dtype = value.as<Expr>().dtype();
    const Scalar fixed = call_->assume().fix(value.as<Expr>());
    // The only flag asks for a write, which the trial must not do.
    question_.numbers.push_back({dtype, dtype == DType::Bool && writes_ ? Scalar() : fixed});
    elements_.numbers.push_back(constant(dtype, fixed));
  }

  TensorType resultType() const {
    Assumptions& assume = call_->assume();
    const Tensor& first = tensors_.front();
    const Exprs sizes = broadcastSizes(assume, tensors_);
    refuseUnless(
        op_->name.starts_with("quantized::mul") || sizesMatch(assume, sizes, first.sizes()),
        "it broadcasts its first operand");
    return {first.dtype(),
            {},
            sizes,
            stridesFor(assume, sizes, suggestedFormat(assume, first.layout()))};
  }

  Expr formulaAt(Exprs levels) const {
    QuantizedElements elements = elements_;
    elements.levels = std::move(levels);
    return op_->formula(elements);
  }

  bool gives(const std::vector<uint8_t>& bytes) const {
    const DType dtype = question_.dtype;
    Exprs symbols = {symbol("first", dtype), symbol("second", dtype)};
    symbols.resize(tensors_.size());
    const HostProgram program(symbols, {}, Exprs{formulaAt(symbols)});
    for (size_t position = 0; position < bytes.size(); ++position) {
      const std::array levels = {
          Scalar::ofInteger(dtype, static_cast<int64_t>(position % kLevelCount)),
          Scalar::ofInteger(dtype, static_cast<int64_t>(position / kLevelCount))};
      Scalar level;
      program.run(levels.data(), &level);
      if (static_cast<uint8_t>(level.bits) != bytes[position]) {
        return false;
      }
    }
    return !bytes.empty();
  }

  Tensor compute(const TensorType& type) const {
    return call_->lowering().compute(type, [&](const Exprs& indices) {
      Exprs levels;
      for (const Tensor& tensor : tensors_) {
        levels.push_back(readBroadcast(call_->assume(), tensor, type.sizes, indices));
      }
      return formulaAt(std::move(levels));
    });
  }

  const QuantizedPointwise* op_;
  Call* call_;
  bool writes_;
  LevelQuestion question_;
  std::vector<Tensor> tensors_;
  QuantizedElements elements_;
};

}  // namespace

std::optional<Value> lowerQuantizedActivation(std::string_view name, Call& call) {
  const auto* op = std::ranges::find(kQuantizedActivations, name, &QuantizedPointwise::name);
  if (op == kQuantizedActivations.end()) {
    return std::nullopt;
  }
  return QuantizedPointwiseCall(*op, call).lower();
}

Operators quantizedPointwiseOperators() {
  Operators operators;
  for (const QuantizedPointwise& op : kQuantizedPointwise) {
    operators.push_back(
        {op.name, [&op](Call& call) { return QuantizedPointwiseCall(op, call).lower(); }});
  }
  return operators;
}

}  // namespace fusewire
