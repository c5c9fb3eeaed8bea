#include "fuser/planning/dumps.h"

#include <algorithm>
#include <iostream>
#include <ranges>

#include "fuser/support/activity.h"
#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/printer.h"

namespace fusewire {
namespace {

Stmt nestOf(const Stage& stage, const Piece& piece) {
  Nest nest;
  Exprs indices = piece.start;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    nest.loops.push_back(loopOver(piece.variables[dim], {}));
    indices[dim] = indices[dim] + piece.variables[dim];
  }
  if (stage.along) {
    nest.body = Store{stage.buffer, indices, piece.value};
  } else if (stage.reduction) {
    for (const Expr& variable : stage.reduced) {
      nest.loops.push_back(loopOver(variable, {}));
    }
    const Expr soFar = load(stage.buffer, indices);
    nest.body = Store{stage.buffer, indices, stage.reduction->combine(soFar, piece.value)};
  } else if (stage.isCheck) {
    nest.body = Check{piece.value};
  } else {
    nest.body = Store{stage.buffer, indices, piece.value};
  }
  return nest.toStmt();
}

Stmt nestOf(const Stage& stage, const Scatter& scatter) {
  Stmt nest = Store{stage.buffer, scatter.indices, scatter.value, scatter.kind};
  for (const Expr& variable : std::views::reverse(scatter.variables)) {
    nest = loopOver(variable, nest);
  }
  return nest;
}

std::string toString(const LibraryCall& call) {
  std::string operands;
  for (const StridedView& operand : call.operands) {
    operands += (operands.empty() ? "" : ", ") + operand.buffer.name;
  }
  return call.result.buffer.name + " = " + nameOf(call.externOp) + "(" + operands + ")\n";
}

/// On one line, however many shared subexpressions each has.
std::string listOf(const Exprs& values) {
  std::string text;
  for (const Expr& value : values) {
    text += (text.empty() ? "" : ", ") + toString(value);
  }
  std::ranges::replace(text, '\n', ' ');
  return "[" + text + "]";
}

std::string describe(const StridedView& view) {
  return "%" + view.buffer.name + " " + std::string(nameOf(view.buffer.dtype)) + " sizes " +
         listOf(view.sizes) + " strides " + listOf(view.strides) + " offset " +
         listOf({view.offset}) + "\n";
}

std::string describe(const CallStep& step) {
  std::string text =
      "call " + nameOf(step.call.externOp) + "\n  writes " + describe(step.call.result);
  for (const StridedView& operand : step.call.operands) {
    text += "  reads " + describe(operand);
  }
  return text;
}

std::string describe(const KernelStep& step) {
  std::string text;
  for (const auto& [condition, call] : step.variants) {
    text += "launch if " + listOf({condition}) + " with";
    for (const std::string& buffer : call.buffers) {
      text += " %" + buffer;
    }
    text += " " + listOf(call.scalars) + "\n" + toString(call.kernel);
  }
  return text;
}

}  // namespace

void dump(const Options& options, const std::string& kind, const std::string& text) {
  if (options.dumps.contains(kind)) {
    // In one piece, so that threads do not interleave.
    std::cerr << "[fusewire " + kind + "]" +
                     (text.ends_with('\n') ? "\n" + text : " " + text + "\n");
  }
}

void dumpStages(const Options& options, const std::string& kind, const std::vector<Stage>& stages,
                const std::string& title) {
  if (!options.dumps.contains(kind) || stages.empty()) {
    return;
  }
  std::string text = title;
  for (const Stage& stage : stages) {
    if (stage.call) {
      text += toString(*stage.call);
    }
    for (const Piece& piece : stage.pieces) {
      text += toString(nestOf(stage, piece));
    }
    if (stage.scatter) {
      text += toString(nestOf(stage, *stage.scatter));
    }
    if (stage.along) {
      const bool sorts = stage.reduction && stage.reduction->reducer == Reducer::Sorted;
      text += (sorts ? "sort " : "scan ") + stage.buffer.name + " along i" +
              std::to_string(*stage.along) + "\n";
    }
  }
  dump(options, kind, text);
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
  for (const Step& step : schedule.steps) {
    text += std::visit([](const auto& each) { return describe(each); }, step);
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
  dump(*options_, "time", phase + ": " + std::to_string(elapsed.count() / 1000) + " us");
  start_ = Clock::now();
}

}  // namespace fusewire
