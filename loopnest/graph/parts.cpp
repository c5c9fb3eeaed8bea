#include "loopnest/graph/parts.h"

#include <algorithm>
#include <ranges>

#include "loopnest/graph/readers.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// A copy, a cast or a constant costs its reader nothing, and would cost memory if it were stored.
bool isFree(const Stage& stage) {
  if (!stage.is<Map>() || !isOneFormula(stage)) {
    return false;
  }
  const Expr& value = stage.pieces.front().value;
  return value->uniform || isPlainLoad(value.op() == Op::Cast ? value.operand(0) : value);
}

template <class PartType>
std::span<PartType> bodyOf(std::span<PartType> parts, const LoopSpan& loop) {
  return parts.subspan(loop.start + 1, loop.end - loop.start);
}

/// What differs between the turns of a loop. `pinned` stages count as such.
class Variation {
 public:
  Variation(const std::vector<Part>& parts, const Controls& controls, const LoopSpan& loop,
            const BufferNames& pinned) {
    for (const Control& control :
         std::span(controls).subspan(loop.start, loop.end + 1 - loop.start)) {
      std::ranges::copy(symbolsOf(control), std::inserter(symbols_, symbols_.end()));
      if (const auto* end = control.as<LoopEnd>()) {
        for (const CarriedTensor& tensor : end->tensors) {
          buffers_.insert(tensor.current);
        }
        for (const StackedTensor& stack : end->stacks) {
          buffers_.insert(stack.whole.name);
        }
      }
    }
    for (const Part& part : bodyOf(std::span(parts), loop)) {
      for (const Stage& stage : part.stages) {
        if (pinned.contains(stage.buffer.name) || followsFromIt(stage)) {
          buffers_.insert(stage.buffer.name);
        }
      }
    }
  }

  bool affects(const Stage& stage) const { return buffers_.contains(stage.buffer.name); }
  bool affects(const Expr& value) const {
    return std::ranges::any_of(postOrder(value), [this](const Expr& node) { return isPart(node); });
  }

 private:
  bool isPart(const Expr& node) const {
    return symbols_.contains(node) || buffers_.contains(node->buffer.name);
  }

  bool followsFromIt(Stage stage) const {
    const auto isAffected = [this](const Expr& value) { return affects(value); };
    // A GPU cannot recover from a check, so that stays behind whatever guards it.
    bool found = isRngCall(stage) || (stage.is<Assertion>() && !stage.device.isCpu());
    if (const auto* call = stage.as<Extern>()) {
      found = found || std::ranges::any_of(call->scalars, isAffected);
    } else if (const auto* attention = stage.as<Attention>()) {
      found = affects(attention->scale);
    }
    Rewriter search([&](const Expr& node) {
      found = found || isPart(node);
      return node;
    });
    rewriteValues(stage, search);
    return found;
  }

  ExprSet symbols_;
  BufferNames buffers_;
};

/// The invariant stages that are not free, with all that they read.
BufferNames chooseHoisted(std::span<const Part> body, const Variation& variation) {
  BufferNames hoisted;
  for (const Part& part : std::views::reverse(body)) {
    for (const Stage& stage : std::views::reverse(part.stages)) {
      const std::string& name = stage.buffer.name;
      if (!variation.affects(stage) && (hoisted.contains(name) || !isFree(stage))) {
        hoisted.insert(name);
        std::ranges::copy(buffersReadBy(stage), std::inserter(hoisted, hoisted.end()));
      }
    }
  }
  return hoisted;
}

void flattenOtherBuffers(Stages& stages) {
  BufferNames kept;
  for (const Stage& stage : stages) {
    kept.insert(stage.buffer.name);
    // Its kernel finds the panels by their buffer's strides.
    if (stage.is<Contraction>() && stage.as<Contraction>()->panelColumns != 0) {
      kept.insert(stage.operands()[ExternOp::kWeights].value->buffer.name);
    }
  }
  Rewriter flatten([&](const Expr& node) {
    return kept.contains(node->buffer.name) ? node : flattenLoad(node);
  });
  for (Stage& stage : stages) {
    rewriteValues(stage, flatten);
  }
}

}  // namespace

std::vector<Part> divideIntoParts(Stages stages, const Controls& controls) {
  std::vector<Part> parts(controls.size() + 1);
  size_t next = 0;
  for (size_t position = 0; position < stages.size(); ++position) {
    while (next < controls.size() && controls[next].position <= position) {
      ++next;
    }
    parts[next].stages.push_back(std::move(stages[position]));
  }
  return parts;
}

BufferNames findSteadyWeights(const std::vector<Part>& parts, const Controls& controls,
                              const Assumptions& assume) {
  constexpr int64_t kMaxBytes = 16 << 20;
  BufferNames steady;
  int64_t bytes = 0;
  for (const LoopSpan& loop : loopsOf(controls)) {
    const Variation variation(parts, controls, loop, {});
    for (const Part& part : bodyOf(std::span(parts), loop)) {
      for (const Stage& stage : part.stages) {
        if (!stage.is<Contraction>()) {
          continue;
        }
        const OperandExpr& weights = stage.operands()[ExternOp::kWeights];
        const int64_t more = assume.estimate(product(weights.sizes)) * byteSize(weights.dtype());
        if (isPlainLoad(weights.value) && !variation.affects(weights.value) &&
            bytes + more <= kMaxBytes) {
          bytes += more;
          steady.insert(weights.value->buffer.name);
        }
      }
    }
  }
  return steady;
}

void hoistInvariants(std::vector<Part>& parts, const Controls& controls,
                     const BufferNames& outputs) {
  const BufferNames pinned = withStagesOf(controls, outputs);
  for (const LoopSpan& loop : loopsOf(controls)) {
    const std::span<Part> body = bodyOf(std::span(parts), loop);
    const BufferNames hoisted = chooseHoisted(body, Variation(parts, controls, loop, pinned));
    const auto isHoisted = [&](const Stage& stage) { return hoisted.contains(stage.buffer.name); };
    for (Part& part : body) {
      std::ranges::copy_if(part.stages, std::back_inserter(parts[loop.start].stages), isHoisted);
      std::erase_if(part.stages, isHoisted);
    }
  }
}

void connectParts(std::vector<Part>& parts, const Controls& controls, const BufferNames& outputs) {
  if (controls.empty()) {
    parts.front().outputs = outputs;
    return;
  }
  BufferNames needed = withStagesOf(controls, outputs);
  for (Part& part : std::views::reverse(parts)) {
    flattenOtherBuffers(part.stages);
    for (const Stage& stage : part.stages) {
      if (needed.contains(stage.buffer.name)) {
        part.outputs.insert(stage.buffer.name);
      }
    }
    for (const auto& [name, readers] : findReaders(part.stages, part.outputs)) {
      needed.insert(name);
    }
  }
}

BufferNames withStagesOf(const Controls& controls, BufferNames outputs) {
  for (const Control& control : controls) {
    std::ranges::move(stagesOf(control), std::inserter(outputs, outputs.end()));
  }
  return outputs;
}

}  // namespace fusewire
