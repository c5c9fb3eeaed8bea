#include "fuser/planning/dumps.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "fuser/support/activity.h"
#include "tensorexpr/ir/printer.h"
#include "tensorexpr/ir/stage_printer.h"
#include "tensorexpr/lowering/host_call.h"

namespace fusewire {
namespace {

/// On one line, however many shared subexpressions each has.
std::string listOf(const Exprs& values) {
  std::string text;
  for (const Expr& value : values) {
    text += (text.empty() ? "" : ", ") + toString(value);
  }
  std::ranges::replace(text, '\n', ' ');
  return fmt::format("[{}]", text);
}

std::string describe(const StridedView& view) {
  return fmt::format("%{} {} sizes {} strides {} offset {}\n", view.buffer.name,
                     nameOf(view.buffer.dtype), listOf(view.sizes), listOf(view.strides),
                     listOf({view.offset}));
}

std::string describe(const CallStep& step) {
  std::string text =
      fmt::format("call {}\n  writes {}", nameOf(step.call.externOp), describe(step.call.result));
  for (const StridedView& operand : step.call.operands) {
    text += "  reads " + describe(operand);
  }
  return text;
}

std::string describe(const KernelStep& step) {
  std::string text;
  for (const auto& [condition, call] : step.variants) {
    text += fmt::format("launch if {} with", listOf({condition}));
    for (const std::string& buffer : call.buffers) {
      text += " %" + buffer;
    }
    text += fmt::format(" {}\n{}", listOf(call.scalars), toString(call.kernel));
  }
  return text;
}

std::string describe(const ValueRead& read) {
  return fmt::format("read {} from %{}\n", read.symbol->name, read.stage.name);
}

std::string describe(const LoopStart& start) {
  std::string text = "loop\n";
  for (const auto& [symbol, initial, next] : start.numbers) {
    text += fmt::format("  {} is {}, then {}\n", symbol->name, listOf({initial}), listOf({next}));
  }
  return text;
}

std::string describe(const LoopEnd& end) {
  std::string text;
  for (const StackedTensor& stack : end.stacks) {
    text += fmt::format("stack %{} in %{}\n", stack.part, stack.whole.name);
  }
  text += fmt::format("repeat if {}\n", listOf({end.goesOn}));
  for (const CarriedTensor& tensor : end.tensors) {
    text += fmt::format("  with %{} as %{}\n", tensor.next, tensor.current);
  }
  return text;
}

std::string describe(const HostCall& call) {
  std::string text = "call " + call.called->name + " from the host, for";
  for (const std::string& result : call.results) {
    text += " %" + result;
  }
  return text + "\n";
}

std::string describe(const Collect& collect) {
  return fmt::format("append item {}\n", collect.item);
}

}  // namespace

void dump(const Options& options, const std::string& kind, const std::string& text) {
  if (options.dumps.contains(kind)) {
    // In one piece, so that threads do not interleave.
    std::cerr << fmt::format("[fusewire {}]{}", kind,
                             text.ends_with('\n') ? "\n" + text : fmt::format(" {}\n", text));
  }
}

void dumpStages(const Options& options, const std::string& kind, const std::vector<Stage>& stages,
                const std::string& title) {
  if (!options.dumps.contains(kind) || stages.empty()) {
    return;
  }
  std::string text = title;
  for (const Stage& stage : stages) {
    text += toString(stage);
  }
  dump(options, kind, text);
}

void dumpDecision(const Options& options, const char* scheduler, const std::string& stage,
                  const char* reason) {
  if (options.dumps.contains("passes")) {
    dump(options, "passes",
         reason == nullptr ? fmt::format("{} takes {}", scheduler, stage)
                           : fmt::format("{} declines {}: {}", scheduler, stage, reason));
  }
}

void dumpMaterializations(const Options& options, const Schedule& schedule) {
  for (const StepPurpose& purpose : schedule.purposes) {
    for (const Materialization& split : purpose.materializations) {
      dump(options, "expr", split.stage + " goes through memory: " + split.reason);
    }
  }
}

void dumpSteps(const Options& options, const Schedule& schedule) {
  if (!options.dumps.contains("steps")) {
    return;
  }
  std::string text;
  for (const KeptCopy& copy : schedule.keptCopies) {
    text += fmt::format("keep %{} of %{}\n{}", copy.buffer.name, copy.weights,
                        toString(copy.call.kernel));
  }
  const auto add = [&](const auto& each) { text += describe(each); };
  auto control = schedule.controls.begin();
  for (size_t position = 0; position <= schedule.steps.size(); ++position) {
    for (; control != schedule.controls.end() && control->position == position; ++control) {
      std::visit(add, control->kind);
    }
    if (position < schedule.steps.size()) {
      std::visit(add, schedule.steps[position]);
    }
  }
  dump(options, "steps", text.empty() ? "none" : text);
}

void dumpKernel(const Options& options, const Kernel& kernel, const Backend& backend) {
  if (options.dumps.contains("loops")) {
    dump(options, "loops", toString(kernel));
  }
  if (options.dumps.contains("llvm") || options.dumps.contains("asm") ||
      options.dumps.contains("cuda")) {
    for (const Listing& listing : backend.listings(kernel)) {
      if (listing.kind != "loops") {
        dump(options, listing.kind, listing.text);
      }
    }
  }
}

void PhaseTimer::finish(const std::string& phase) {
  const std::chrono::nanoseconds elapsed = Clock::now() - start_;
  counters.compileNanoseconds.add(elapsed.count());
  dump(*options_, "time", fmt::format("{}: {} us", phase, elapsed.count() / 1000));
  start_ = Clock::now();
}

}  // namespace fusewire
