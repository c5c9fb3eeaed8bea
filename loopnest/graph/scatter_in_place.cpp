#include <algorithm>
#include <unordered_map>

#include "loopnest/graph/passes.h"
#include "loopnest/graph/readers.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// The call then starts over in ATen.
bool mayFailOnCpu(const Stage& stage) {
  return stage.device.isCpu() && (stage.is<Assertion>() || stage.is<Extern>());
}

/// Whether the one piece of `stage` is `value`, and that loads at `offset` from its own address.
bool copiesInOrder(const Stage& stage, const Expr& value, const Expr& offset) {
  const Exprs element = indicesOf(stage.pieces.front().variables);
  return isPlainLoad(value) &&
         addressOf(value) == offset + linearIndex(element, stage.buffer.strides);
}

class InPlaceScatters {
 public:
  InPlaceScatters(Stages& stages, const BufferNames& outputs, size_t unsettled)
      : outputs_(&outputs),
        firstSettled_(stages.data() +
                      (std::ranges::any_of(stages, mayFailOnCpu) ? stages.size() : unsettled)) {
    BufferNames needed = outputs;
    for (Stage& stage : stages) {
      byName_.emplace(stage.buffer.name, &stage);
      if (stage.is<InputWrite>()) {
        needed.insert(stage.buffer.name);
      }
    }
    readers_ = findReaders(stages, needed);
  }

  /// Whether a scatter now does the work of `copy`.
  bool tryToReplace(const Stage& copy, const InputWrite& write) {
    const Expr value = throughCopies(copy.pieces.front().value);
    Stage* const stage = producerOf(value);
    if (stage == nullptr || !stage->is<Scatter>() || stage->pieces.empty() ||
        stage->sizes != copy.sizes || outputs_->contains(stage->buffer.name) ||
        !copiesInOrder(copy, value, indexConstant(0))) {
      return false;
    }
    if (!mayScatterIntoInput(stage->device, stage->as<Scatter>()->kind) ||
        (stage < firstSettled_ && !stage->device.isCpu())) {
      return false;
    }
    const Expr initial = stage->pieces.front().value;
    const auto readsInput = [&](const Expr& load) { return load->buffer.name == write.input; };
    if (!readsInput(initial) || !copiesInOrder(*stage, initial, write.offset) ||
        readers_.at(write.input).size() > 1) {
      return false;
    }
    Stage changed = *stage;
    changed.pieces.clear();
    if (std::ranges::any_of(loadsOf(changed), readsInput)) {
      return false;
    }
    std::get<Scatter>(changed.kind).target = write;
    *stage = std::move(changed);
    return true;
  }

 private:
  /// Null unless `value` is a plain load of a stage.
  Stage* producerOf(const Expr& value) const {
    const auto found = byName_.find(value->buffer.name);
    return isPlainLoad(value) && found != byName_.end() ? found->second : nullptr;
  }

  Expr throughCopies(Expr value) const {
    for (const Stage* stage = producerOf(value); stage != nullptr && isOneFormula(*stage);
         stage = producerOf(value)) {
      value = valueAt(stage->pieces.front(), value->loadIndices());
    }
    return value;
  }

  const BufferNames* outputs_;
  const Stage* firstSettled_;  ///< From it on, the call cannot start over.
  std::unordered_map<std::string, Stage*> byName_;
  Readers readers_;
};

}  // namespace

Stages scatterInPlace(Stages stages, const BufferNames& outputs, size_t unsettled) {
  if (stages.empty() || !stages.back().is<InputWrite>()) {
    return stages;
  }
  InPlaceScatters scatters(stages, outputs, unsettled);
  BufferNames replaced;
  for (const Stage& stage : stages) {
    if (stage.is<InputWrite>() && scatters.tryToReplace(stage, *stage.as<InputWrite>())) {
      replaced.insert(stage.buffer.name);
    }
  }
  std::erase_if(stages, [&](const Stage& stage) { return replaced.contains(stage.buffer.name); });
  return stages;
}

}  // namespace fusewire
