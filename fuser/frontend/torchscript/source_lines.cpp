#include "fuser/frontend/torchscript/source_lines.h"

#include <torch/csrc/jit/runtime/interpreter.h>

#include <ranges>

namespace fusewire {
namespace {

void addSourceLine(const torch::jit::SourceRange& given, std::vector<SourceLine>& lines) {
  if (given.source() == nullptr) {
    return;
  }
  // A loaded model's own source is generated, and leads back to the user's.
  const torch::jit::SourceRange range = given.findSourceRangeThatGenerated().value_or(given);
  const std::shared_ptr<torch::jit::Source>& source = range.source();
  if (source == nullptr || range.start() >= source->size()) {
    return;
  }
  const size_t line = source->lineno_for_offset(range.start());
  const bool isStack = range.start() == 0 && range.end() == source->size();
  lines.push_back({.file = source->filename().value_or(""),
                   .line = source->lineno_to_source_lineno(line),
                   .text = isStack ? source->text_str().str() : source->get_line(line).str(),
                   .begin = given.start(),
                   .end = given.end()});
}

}  // namespace

std::vector<SourceLine> sourceLinesOf(const torch::jit::Node* node) {
  std::vector<SourceLine> lines;
  addSourceLine(node->sourceRange(), lines);
  if (const auto stack = node->callstack()) {
    const std::vector<torch::jit::InlinedCallStackEntry> calls = (*stack)->vec();
    for (const torch::jit::InlinedCallStackEntry& call : std::views::reverse(calls)) {
      addSourceLine(std::get<torch::jit::SourceRange>(call), lines);
    }
  }
  return lines;
}

std::optional<std::vector<SourceLine>> sourceLinesOfRunningNode() {
  const std::vector<torch::jit::StackEntry> calls = torch::jit::currentCallstack();
  if (calls.empty()) {
    return std::nullopt;
  }
  std::vector<SourceLine> lines;
  for (const torch::jit::StackEntry& call : calls) {
    addSourceLine(call.range, lines);
  }
  return lines;
}

}  // namespace fusewire
