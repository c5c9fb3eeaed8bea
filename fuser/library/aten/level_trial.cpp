#include "fuser/library/aten/level_trial.h"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "fuser/runtime/conversions.h"
#include "fuser/runtime/inputs/quantized_inputs.h"
#include "fuser/runtime/ivalues.h"

namespace fusewire {
namespace {

/// So few that ATen starts no threads for them.
constexpr size_t kLevelsAtOnce = 16384;

/// Gives the part of the table from `first` on. With a `spacing` above 1, eager uses no vectors.
at::Tensor runOnLevels(const LevelQuestion& question, size_t first, size_t count, int64_t spacing) {
  torch::jit::Stack stack;
  size_t period = 1;
  for (const auto& [scale, zeroPoint] : question.operands) {
    const at::TensorOptions options = at::dtype(c10::toQIntType(toTorch(question.dtype)));
    const at::Tensor spaced = at::_empty_affine_quantized({static_cast<int64_t>(count), spacing},
                                                          options, scale, zeroPoint);
    auto* const bytes = static_cast<uint8_t*>(spaced.mutable_data_ptr());
    for (size_t position = 0; position < count; ++position) {
      bytes[position * spacing] = (first + position) / period % kLevelCount;
    }
    stack.emplace_back(spaced.select(1, 0));
    period *= kLevelCount;
  }
  for (const auto& [dtype, value] : question.numbers) {
    stack.push_back(toNumber(dtype, value));
  }
  c10::Dispatcher::singleton().findSchemaOrThrow(question.name.c_str(), "").callBoxed(stack);
  return stack.front().toTensor().contiguous();
}

std::span<const uint8_t> bytesOfLevels(const at::Tensor& levels) {
  return {static_cast<const uint8_t*>(levels.const_data_ptr()), levels.nbytes()};
}

std::vector<uint8_t> tabulateLevels(const LevelQuestion& question) {
  const size_t total = question.operands.size() == 1 ? kLevelCount : kLevelCount * kLevelCount;
  const size_t count = std::min(total, kLevelsAtOnce);
  std::vector<uint8_t> bytes;
  for (size_t first = 0; first < total; first += count) {
    const at::Tensor inVectors = runOnLevels(question, first, count, /*spacing=*/1);
    const at::Tensor oneByOne = runOnLevels(question, first, count, /*spacing=*/2);
    if (!std::ranges::equal(bytesOfLevels(inVectors), bytesOfLevels(oneByOne))) {
      return {};
    }
    std::ranges::copy(bytesOfLevels(inVectors), std::back_inserter(bytes));
  }
  return bytes;
}

}  // namespace

std::optional<LevelTable> tryAllLevels(const LevelQuestion& question) {
  static_assert(GlobalState::kQnnpack == static_cast<int>(at::QEngine::QNNPACK));
  try {
    const auto parameters = findQuantization(runOnLevels(question, 0, 1, /*spacing=*/1));
    if (!parameters) {
      return std::nullopt;
    }
    LevelTable table{*parameters};
    // Which other calls QNNPACK takes, and what it gives, depends on their sizes and layouts.
    if (question.engine != GlobalState::kQnnpack || question.name == "aten::relu") {
      table.bytes = tabulateLevels(question);
    }
    const bool isSameEngine = static_cast<int>(at::globalContext().qEngine()) == question.engine;
    return isSameEngine ? std::optional(std::move(table)) : std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace fusewire
