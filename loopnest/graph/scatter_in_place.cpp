#include <algorithm>
#include <span>
#include <unordered_map>

#include "loopnest/graph/passes.h"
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
  InPlaceScatters(Stages& stages, const BufferNames& seenByHost, const Controls& controls)
      : stages_(&stages), seenByHost_(&seenByHost), controls_(&controls) {
    for (size_t position = 0; position < stages.size(); ++position) {
      positions_.emplace(stages[position].buffer.name, position);
      // Also a stage that this path leaves unused, since ATen's repeat may take another.
      for (const std::string& buffer : buffersReadBy(stages[position])) {
        ++readerCounts_[buffer];
      }
    }
  }

  /// Whether a scatter now does the work of `copy`.
  bool tryToReplace(const Stage& copy, const InputWrite& write) {
    const Expr& written = copy.pieces.front().value;
    const Expr value = throughCopies(written);
    Stage* const stage = producerOf(value);
    if (stage == nullptr || !stage->is<Scatter>() || stage->pieces.empty() ||
        stage->sizes != copy.sizes || !copiesInOrder(copy, value, indexConstant(0)) ||
        seenByHost_->contains(stage->buffer.name) || seenByHost_->contains(write.input)) {
      return false;
    }
    // The program makes its write where the stage `written` stands. On the CPU, ATen can repeat a
    // call that fails after that.
    const size_t position = positions_.at(stage->buffer.name);
    const bool isSettled = stage->device.isCpu()
                               ? runsThrough(position, positions_.at(written->buffer.name))
                               : runsThrough(position, stages_->size()) &&
                                     std::ranges::none_of(*stages_, mayFailOnCpu);
    if (!isSettled || !mayScatterIntoInput(stage->device, stage->as<Scatter>()->kind)) {
      return false;
    }
    const Expr initial = stage->pieces.front().value;
    const auto readsInput = [&](const Expr& load) { return load->buffer.name == write.input; };
    if (!readsInput(initial) || !copiesInOrder(*stage, initial, write.offset) ||
        readerCounts_.at(write.input) > 1) {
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
  /// Whether a call that has run the stage at `first` is sure to go straight on to that at `last`.
  bool runsThrough(size_t first, size_t last) const {
    const auto liesBetween = [&](const Control& control) {
      return first < control.position && control.position <= last;
    };
    return std::ranges::none_of(*controls_, liesBetween) &&
           std::ranges::none_of(std::span(*stages_).subspan(first, last - first), mayFailOnCpu);
  }

  /// Null unless `value` is a plain load of a stage.
  Stage* producerOf(const Expr& value) const {
    const auto found = positions_.find(value->buffer.name);
    return isPlainLoad(value) && found != positions_.end() ? &(*stages_)[found->second] : nullptr;
  }

  Expr throughCopies(Expr value) const {
    for (const Stage* stage = producerOf(value); stage != nullptr && isOneFormula(*stage);
         stage = producerOf(value)) {
      value = valueAt(stage->pieces.front(), value->loadIndices());
    }
    return value;
  }

  Stages* stages_;
  const BufferNames* seenByHost_;
  const Controls* controls_;
  std::unordered_map<std::string, size_t> positions_;
  std::unordered_map<std::string, int> readerCounts_;
};

}  // namespace

Stages scatterInPlace(Stages stages, const BufferNames& seenByHost, const Controls& controls) {
  if (stages.empty() || !stages.back().is<InputWrite>()) {
    return stages;
  }
  InPlaceScatters scatters(stages, seenByHost, controls);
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
