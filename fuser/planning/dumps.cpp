#include "fuser/planning/dumps.h"

#include <iostream>
#include <ranges>

#include "fuser/activity.h"
#include "loopnest/nest.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/printer.h"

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
  return call.result.buffer.name + " = " + nameOf(call.routine) + "(" + operands + ")\n";
}

}  // namespace

void dump(const Options& options, const std::string& kind, const std::string& text) {
  if (options.dumps.contains(kind)) {
    // In one piece, so that threads do not interleave.
    std::cerr << "[fusewire " + kind + "]" +
                     (text.ends_with('\n') ? "\n" + text : " " + text + "\n");
  }
}

void dumpStages(const Options& options, const std::vector<Stage>& stages) {
  if (!options.dumps.contains("expr") || stages.empty()) {
    return;
  }
  std::string text;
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
  dump(options, "expr", text);
}

void dumpSplits(const Options& options, const Schedule& schedule) {
  for (const StepPurpose& purpose : schedule.purposes) {
    for (const Split& split : purpose.splits) {
      dump(options, "expr", split.stage + " goes through memory: " + split.reason);
    }
  }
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
