#include "loopnest/fusion/anchors.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "loopnest/analysis/cost.h"
#include "loopnest/graph/readers.h"
#include "loopnest/library/library_call.h"
#include "loopnest/schedulers/cpu/depthwise.h"
#include "loopnest/schedulers/cpu/tiles/attention.h"
#include "loopnest/schedulers/cpu/tiles/contraction.h"
#include "loopnest/schedulers/cpu/tiles/panel_packing.h"
#include "loopnest/schedulers/gpu/attention.h"
#include "loopnest/schedulers/gpu/contraction.h"
#include "loopnest/schedulers/gpu/depthwise.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/analysis/index_complexity.h"

namespace fusewire {
namespace {

/// Each may be two of oneDNN's post-ops, of which it takes 32.
constexpr size_t kMaxEpilogueSteps = 12;
/// The operands of an epilogue are all alive at once, so few may be as large as the result.
constexpr size_t kMaxWholeOperands = 2;
/// Of an address at which a search for a prologue goes on. Two reshapes may cancel out.
constexpr int64_t kMaxAddressComplexity = 32;
constexpr size_t kMaxDequantisationSteps = 16;

/// An element of a map of one or two pieces. Both are computed, each at its nearest element.
Expr valueOfJoin(const Stage& stage, std::span<const Expr> element) {
  if (stage.pieces.size() == 1) {
    return valueAt(stage.pieces.front(), element);
  }
  const size_t dim = joinedDimension(stage);
  const Expr& border = stage.pieces.back().start[dim];
  Exprs before(element.begin(), element.end());
  Exprs after = before;
  before[dim] = minOf(element[dim], border - 1);
  after[dim] = maxOf(element[dim], border);
  return select(lt(element[dim], border), valueAt(stage.pieces.front(), before),
                valueAt(stage.pieces.back(), after));
}

/// The loads under `values` that vary with all of `variables`.
Exprs wholeLoads(const Exprs& values, const Exprs& variables) {
  Exprs nodes = postOrder(values);
  std::erase_if(nodes, [&](const Expr& node) {
    const auto isFollowed = [&](const Expr& index) { return index.is(0) || contains(node, index); };
    return node.op() != Op::Load || !std::ranges::all_of(indicesOf(variables), isFollowed);
  });
  return nodes;
}

/// Lowering has inlined all that it should.
bool isScoreFunction(const Stage& stage, size_t position) {
  const auto* attention = stage.as<Attention>();
  return attention != nullptr && attention->hasScoreFunction &&
         position == Attention::kScoreFunction;
}

/// Whether a CPU's vectors would take a costly epilogue along rows that leave them mostly empty.
bool idlesLanes(const Anchor& anchor) {
  constexpr int64_t kMaxShortRow = 4;
  constexpr int64_t kMaxCostInShortRows = 48;
  const Stage& stored = anchor.stored();
  bool hasShortRows = false;
  for (size_t dim = 0; dim < stored.sizes.size(); ++dim) {
    const Expr isShort = gt(stored.sizes[dim], 1) & le(stored.sizes[dim], kMaxShortRow);
    hasShortRows = hasShortRows || (stored.buffer.strides[dim].is(1) && isShort.is(1));
  }
  int64_t cost = 0;
  for (const EpilogueStep& step : anchor.epilogue) {
    cost += costOf(postOrder(step.value()));
  }
  return anchor.stage->is<Contraction>() && hasShortRows && cost > kMaxCostInShortRows;
}

class AnchorFusion {
 public:
  AnchorFusion(const Stages& stages, const BufferNames& outputs, const TargetOf& targetOf,
               Assumptions& assume)
      : stages_(&stages),
        outputs_(&outputs),
        targetOf_(&targetOf),
        assume_(&assume),
        readers_(findReaders(stages, outputs)) {
    for (const Stage& stage : stages) {
      byName_.emplace(stage.buffer.name, &stage);
      if (stage.is<Contraction>()) {
        ++contractionsBySource_[stage.operands().front().value];
      }
    }
  }

  /// To be called in the order of the stages. One that two anchors could take goes to the first.
  Anchor fuseInto(const Stage& stage) {
    Anchor anchor{&stage, {stage.operands().begin(), stage.operands().end()}};
    if (stage.is<Contraction>() && (*targetOf_)(stage.device).isGpu) {
      anchor.siblings = contractionsBySource_.at(stage.operands().front().value);
    }
    for (size_t position = 0; position < anchor.operands.size(); ++position) {
      if (!isScoreFunction(stage, position)) {
        addPrologue(anchor, position);
      }
    }
    if (stage.is<Contraction>() && !(*targetOf_)(stage.device).isGpu) {
      addDequantisation(anchor);
    }
    if (!isRngCall(stage)) {  // That keeps its layout and its turn.
      addEpilogue(anchor);
    }
    for (const EpilogueStep& step : anchor.epilogue) {
      inEpilogues_.insert(step.stage);
    }
    return anchor;
  }

 private:
  void addEpilogue(Anchor& anchor) const {
    size_t wholeOperands = 0;
    while (const std::optional<EpilogueStep> step = stepAfter(anchor.stored())) {
      wholeOperands += wholeLoads(step->otherLoads(), step->stage->pieces.front().variables).size();
      if (anchor.epilogue.size() == kMaxEpilogueSteps || wholeOperands > kMaxWholeOperands ||
          waitsForSibling(anchor, *step)) {
        return;
      }
      anchor.epilogue.push_back(*step);
      if (!takesEpilogue(anchor)) {
        anchor.epilogue.pop_back();
        if (!step->isCopy()) {  // Its kernel does the arithmetic before it at no further cost.
          anchor.epilogue.erase(std::ranges::find_if_not(anchor.epilogue, &EpilogueStep::isCopy),
                                anchor.epilogue.end());
        }
        return;
      }
    }
  }

  /// Inlines producers into an operand, as far as the implementation takes the result.
  void addPrologue(Anchor& anchor, size_t position) const {
    OperandExpr candidate = anchor.operands[position];
    std::vector<const Stage*> computed;
    bool isReadOnlyHere = true;
    for (Expr last = candidate.value; complexityOf(addressOf(last)) <= kMaxAddressComplexity;) {
      const Stage* producer = find(last->buffer.name);
      if (isWorthStoring(producer, candidate) && takesOperand(anchor, position, candidate)) {
        anchor.operands[position] = candidate;
        anchor.prologue.insert(anchor.prologue.end(), computed.begin(), computed.end());
        computed.clear();
      }
      if (producer == nullptr || !isOneFormula(*producer) || isInEpilogue(*producer)) {
        return;
      }
      isReadOnlyHere = isReadOnlyHere && onlyReaderOf(*producer) != nullptr;
      const Expr inlined = valueAt(producer->pieces.front(), last->loadIndices());
      Exprs next = {inlined};
      if (!isPlainLoad(inlined)) {
        next = wholeLoads(next, variablesFor(candidate.sizes));
        if (anchor.stage->is<Extern>() || !isReadOnlyHere || next.size() != 1 ||
            !isPlainLoad(next.front())) {
          return;
        }
        computed.push_back(producer);
      }
      candidate.value = substitute(candidate.value, {{last, inlined}});
      last = next.front();
    }
  }

  /// Goes on where weights follow from several arrays, as from integers and the scales of their
  /// groups, or from the two halves of each byte. It stores what the kernel cannot take, such as
  /// scales that are gathered from among zero points.
  void addDequantisation(Anchor& anchor) const {
    OperandExpr candidate = anchor.operands[ExternOp::kWeights];
    std::vector<OperandExpr> candidates;  // One after each of `inlined`.
    std::vector<const Stage*> inlined;
    const auto mayInline = [&](const Expr& node) {
      const Stage* producer = isPlainLoad(node) ? find(node->buffer.name) : nullptr;
      return producer != nullptr && producer->is<Map>() && producer->pieces.size() <= 2 &&
             !isInEpilogue(*producer) && onlyReaderOf(*producer) != nullptr &&
             complexityOf(addressOf(node)) <= kMaxAddressComplexity;
    };
    while (inlined.size() < kMaxDequantisationSteps) {
      const Exprs nodes = postOrder(candidate.value);
      const auto next = std::ranges::find_if(nodes, mayInline);
      if (next == nodes.end()) {
        break;
      }
      inlined.push_back(find((*next)->buffer.name));
      const Expr value = valueOfJoin(*inlined.back(), (*next)->loadIndices());
      candidate.value = substitute(candidate.value, {{*next, value}});
      candidates.push_back(candidate);
    }
    const auto readsIntegers = [](const Expr& node) {
      return node.op() == Op::Load && byteSize(node.dtype()) == 1;
    };
    for (; !inlined.empty(); inlined.pop_back()) {
      const OperandExpr& weights = candidates[inlined.size() - 1];
      if (std::ranges::any_of(postOrder(weights.value), readsIntegers) &&
          takesOperand(anchor, ExternOp::kWeights, weights)) {
        anchor.operands[ExternOp::kWeights] = weights;
        anchor.prologue.insert(anchor.prologue.end(), inlined.begin(), inlined.end());
        return;
      }
    }
  }

  /// Null for an input.
  const Stage* find(const std::string& buffer) const {
    const auto found = byName_.find(buffer);
    return found == byName_.end() ? nullptr : found->second;
  }

  bool isInEpilogue(const Stage& stage) const { return inEpilogues_.contains(&stage); }

  size_t readerCount(const Stage& stage) const {
    const auto readers = readers_.find(stage.buffer.name);
    return readers == readers_.end() ? 0 : readers->second.size();
  }

  /// Null if there are several, or if `stage` is an output.
  const Stage* onlyReaderOf(const Stage& stage) const {
    if (outputs_->contains(stage.buffer.name) || readerCount(stage) != 1) {
      return nullptr;
    }
    return &(*stages_)[readers_.at(stage.buffer.name).front()];
  }

  std::optional<EpilogueStep> stepAfter(const Stage& producer) const {
    const Stage* reader = onlyReaderOf(producer);
    if (reader == nullptr || !isOneFormula(*reader) || isInEpilogue(*reader) ||
        product(reader->sizes) != product(producer.sizes)) {
      return std::nullopt;
    }
    Exprs loads = loadsOf(*reader);
    std::erase_if(loads,
                  [&](const Expr& each) { return each->buffer.name != producer.buffer.name; });
    const Exprs element = indicesOf(reader->pieces.front().variables);
    if (loads.size() != 1 || !isPlainLoad(loads.front()) ||
        addressOf(loads.front()) != linearIndex(element, reader->buffer.strides)) {
      return std::nullopt;
    }
    return EpilogueStep{reader, loads.front()};
  }

  bool takesOperand(const Anchor& anchor, size_t position, const OperandExpr& operand) const {
    if (const auto* call = anchor.stage->as<Extern>()) {
      return libraryTakes(*call, position, operand, *assume_);
    }
    if (anchor.stage->is<PanelPacking>()) {
      return panelPackingTakes(operand);
    }
    const auto* contraction = anchor.stage->as<Contraction>();
    const Target target = (*targetOf_)(anchor.stage->device);
    if (contraction == nullptr) {
      return (target.isGpu ? gpuAttentionTakes : cpuAttentionTakes)(position, operand);
    }
    if (!target.isGpu) {
      return isDepthwise(*anchor.stage, target)
                 ? depthwiseTakes(position, operand)
                 : cpuContractionTakes(*anchor.stage, position, operand);
    }
    return whyNotGpuDepthwise(*contraction, target) == nullptr
               ? gpuDepthwiseTakes(position, operand)
               : gpuContractionTakes(*contraction, position, operand);
  }

  bool takesEpilogue(const Anchor& anchor) const {
    if (anchor.stage->is<Extern>()) {
      return toLibraryCall(anchor).has_value();
    }
    const Target target = (*targetOf_)(anchor.stage->device);
    return !anchor.stage->is<PanelPacking>() && (target.isGpu || !idlesLanes(anchor)) &&
           (!isDepthwise(*anchor.stage, target) || depthwiseTakesEpilogue(anchor));
  }

  /// Whether `step` reads what follows from another product of the same source, as a gate does. The
  /// two could then not share a launch.
  bool waitsForSibling(const Anchor& anchor, const EpilogueStep& step) const {
    const auto followsSibling = [&](const Expr& load) {
      const Stage* stage = find(load->buffer.name);
      while (stage != nullptr && isOneFormula(*stage) && loadsOf(*stage).size() == 1) {
        stage = find(loadsOf(*stage).front()->buffer.name);
      }
      return stage != nullptr && stage->is<Contraction>() &&
             stage->operands().front().value == anchor.stage->operands().front().value;
    };
    return anchor.siblings > 1 && std::ranges::any_of(step.otherLoads(), followsSibling);
  }

  /// A copy of a small part of a stage computes only that part.
  bool isWorthStoring(const Stage* stage, const OperandExpr& part) const {
    if (stage == nullptr || !stage->operands().empty() || isInEpilogue(*stage) ||
        outputs_->contains(stage->buffer.name)) {
      return true;
    }
    const auto readers = static_cast<int64_t>(std::max<size_t>(readerCount(*stage), 1));
    return assume_->estimate(product(part.sizes)) * readers >=
           assume_->estimate(product(stage->sizes));
  }

  const Stages* stages_;
  const BufferNames* outputs_;
  const TargetOf* targetOf_;
  Assumptions* assume_;
  Readers readers_;
  StagesByBuffer byName_;
  std::unordered_set<const Stage*> inEpilogues_;
  std::unordered_map<Expr, int64_t> contractionsBySource_;
};

}  // namespace

Anchors::Anchors(const std::vector<Stage>& stages, const BufferNames& outputs,
                 const TargetOf& targetOf, Assumptions& assume) {
  if (std::ranges::none_of(stages, isAnchor)) {
    return;
  }
  AnchorFusion fusion(stages, outputs, targetOf, assume);
  for (const Stage& stage : stages | std::views::filter(isAnchor)) {
    const Anchor anchor = fusion.fuseInto(stage);
    byStored_.emplace(&anchor.stored(), anchor);
  }
}

const Anchor* Anchors::storing(const Stage& stage) const {
  const auto found = byStored_.find(&stage);
  return found == byStored_.end() ? nullptr : &found->second;
}

std::vector<std::string> Anchors::buffersReadFor(const Stage& stage) const {
  const Anchor* anchor = storing(stage);
  return anchor != nullptr ? anchor->buffersRead() : buffersReadBy(stage);
}

}  // namespace fusewire
