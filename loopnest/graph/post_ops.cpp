#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "loopnest/graph/passes.h"
#include "loopnest/graph/readers.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"

namespace fusewire {
namespace {

bool isPlainLoad(const Expr& value) {
  return value.op() == Op::Load && value->loadPredicate().is(1);
}

/// A pointwise stage that reads a call's result only at the address that it writes itself.
struct Epilogue {
  size_t position = 0;
  const Stage* stage = nullptr;
  Expr address;
  Expr result;  ///< The load of it.

  const Expr& value() const { return stage->pieces.front().value; }
};

/// Adds to `call` what an epilogue does.
class PostOpMatcher {
 public:
  PostOpMatcher(LibraryCall& call, const Epilogue& epilogue, bool relaxed)
      : call_(&call), epilogue_(&epilogue), relaxed_(relaxed) {}

  /// After a failure the call is of no use.
  bool match() {
    const Expr& value = epilogue_->value();
    const Expr& result = epilogue_->result;
    const ExternOp& externOp = call_->externOp;
    if (externOp.library != Library::OneDnn || result.dtype() != DType::Float32 ||
        (externOp.conv && externOp.conv->pass != Pass::Forward)) {
      return false;
    }
    if (value == hardswish(result) || (relaxed_ && value == relu(result))) {
      call_->externOp.postOps.push_back(value == relu(result) ? PostOp::Relu : PostOp::Hardswish);
      return true;
    }
    if (value.op() == Op::Fma) {  // A batch norm.
      return addBinary(PostOp::Multiply, otherOperand(value)) &&
             addBinary(PostOp::Add, value.operand(2));
    }
    return (value.op() == Op::Add && addBinary(PostOp::Add, otherOperand(value))) ||
           (value.op() == Op::Mul && addBinary(PostOp::Multiply, otherOperand(value)));
  }

 private:
  /// Of the first two, if one of them is the result.
  Expr otherOperand(const Expr& value) const {
    if (value.operand(0) == epilogue_->result) {
      return value.operand(1);
    }
    return value.operand(1) == epilogue_->result ? value.operand(0) : Expr();
  }

  bool addBinary(PostOp op, const Expr& operand) {
    if (!operand.defined() || !isPlainLoad(operand) || operand == epilogue_->result) {
      return false;
    }
    ExternOp& externOp = call_->externOp;
    const StridedView& result = call_->result;
    if (const Expr offset = addressOf(operand) - epilogue_->address; offset->uniform) {
      call_->operands.push_back({operand->buffer, offset, result.sizes, result.strides});
      externOp.postOps.push_back(op);
      return true;
    }
    // Channels are the result's densest dimension.
    const Expr& channels = result.sizes[externOp.channelDim(result.sizes.size())];
    const Expr offset = addressOf(operand) - floorMod(epilogue_->address, channels);
    if (!offset->uniform) {
      return false;
    }
    call_->operands.push_back({operand->buffer, offset, {channels}, {indexConstant(1)}});
    if (op == PostOp::Add && !externOp.hasBias && externOp.postOps.empty()) {
      externOp.hasBias = true;
    } else {
      externOp.postOps.push_back(op);
    }
    return true;
  }

  LibraryCall* call_;
  const Epilogue* epilogue_;
  bool relaxed_;
};

/// The operands of an epilogue are all alive at once, so few may be as large as the result.
constexpr int kMaxWholeOperands = 2;

bool hasTooLongEpilogue(const LibraryCall& call) {
  constexpr size_t kMaxPostOps = 16;  // oneDNN fails beyond 32.
  const auto added = call.operands | std::views::drop(ExternOp::kWeights + 1);
  return call.externOp.postOps.size() > kMaxPostOps ||
         std::ranges::count(added, call.result.sizes, &StridedView::sizes) > kMaxWholeOperands;
}

/// Of a generated call's epilogue, one of whose loads is of the call's result.
bool hasTooManyWholeLoads(const Piece& epilogue) {
  const auto isWholeLoad = [&](const Expr& node) {
    const auto isFollowed = [&](const Expr& index) { return index.is(0) || contains(node, index); };
    return node.op() == Op::Load && std::ranges::all_of(indicesOf(epilogue.variables), isFollowed);
  };
  return std::ranges::count_if(postOrder(epilogue.value), isWholeLoad) > 1 + kMaxWholeOperands;
}

class EpilogueFusion {
 public:
  EpilogueFusion(Stages stages, const BufferNames& outputs, bool relaxed)
      : stages_(std::move(stages)),
        outputs_(&outputs),
        readers_(findReaders(stages_, outputs)),
        relaxed_(relaxed) {}

  Stages run() && {
    for (size_t position = 0; position < stages_.size(); ++position) {
      const std::optional<LibraryCall>& call = stages_[position].call;
      if (call && call->externOp.library == Library::Generated) {
        inlineIntoEpilogue(position);
      } else if (call && !call->externOp.rng) {  // A draw keeps its layout and its turn.
        fuseInto(position);
      }
    }
    return std::move(stages_);
  }

 private:
  /// The only reader of `producer`, if that is an epilogue.
  std::optional<Epilogue> findEpilogue(const Stage& producer) const {
    const auto readers = readers_.find(producer.buffer.name);
    if (outputs_->contains(producer.buffer.name) || readers == readers_.end() ||
        readers->second.size() != 1) {
      return std::nullopt;
    }
    const size_t position = readers->second.front();
    const Stage& reader = stages_[position];
    if (!isOneFormula(reader) || reader.write || product(reader.sizes) != product(producer.sizes)) {
      return std::nullopt;
    }
    Exprs loads = loadsOf(reader);
    std::erase_if(loads, [&](const Expr& each) { return each->buffer.name != readers->first; });
    const Expr address = linearIndex(indicesOf(reader.pieces[0].variables), reader.buffer.strides);
    if (loads.size() != 1 || !isPlainLoad(loads[0]) || addressOf(loads[0]) != address) {
      return std::nullopt;
    }
    return Epilogue{position, &reader, address, loads[0]};
  }

  void fuseInto(size_t position) {
    LibraryCall call = stages_[position].call.value();
    std::vector<size_t> chain = {position};
    while (const std::optional<Epilogue> epilogue = findEpilogue(stages_[chain.back()])) {
      const bool isCopy = epilogue->value() == epilogue->result;
      LibraryCall extended = call;
      if (!isCopy && !PostOpMatcher(extended, *epilogue, relaxed_).match()) {
        return;  // The kernel for this one does the arithmetic before it at no further cost.
      }
      if (hasTooLongEpilogue(extended)) {
        break;
      }
      call = std::move(extended);
      chain.push_back(epilogue->position);
      if (isCopy && chain.size() == 2) {
        replace(chain, call);
        chain = {epilogue->position};
      }
    }
    replace(chain, call);
  }

  /// One step: the stage that it moves to is visited in its turn.
  void inlineIntoEpilogue(size_t position) {
    Stage& stage = stages_[position];
    const std::optional<Epilogue> epilogue = findEpilogue(stage);
    if (!epilogue || epilogue->stage->sizes != stage.sizes) {
      return;
    }
    Stage& reader = stages_[epilogue->position];
    Piece piece = reader.pieces.front();
    if (!stage.pieces.empty()) {
      const Expr inlined = valueAt(stage.pieces.front(), epilogue->result->loadIndices());
      piece.value = substitute(piece.value, {{epilogue->result, inlined}});
    }
    if (hasTooManyWholeLoads(piece)) {
      return;
    }
    reader.pieces = {std::move(piece)};
    stage.pieces.clear();
    reader.call = std::exchange(stage.call, std::nullopt);
    noteMove(position, epilogue->position);
  }

  /// Makes `call` the last stage of `chain`, and empties the others.
  void replace(const std::vector<size_t>& chain, LibraryCall call) {
    for (const size_t position : chain) {
      stages_[position].call.reset();
      stages_[position].pieces.clear();
    }
    Stage& last = stages_[chain.back()];
    call.result.buffer = last.buffer;
    last.call = std::move(call);
    for (const size_t position : chain) {
      noteMove(position, chain.back());
    }
  }

  void noteMove(size_t from, size_t to) {
    for (const std::string& operand : buffersReadBy(stages_[to])) {
      std::ranges::replace_if(readers_[operand], [&](size_t reader) { return reader == from; }, to);
    }
  }

  Stages stages_;
  const BufferNames* outputs_;
  Readers readers_;
  bool relaxed_;
};

}  // namespace

Stages fuseEpilogues(Stages stages, const BufferNames& outputs, bool relaxed) {
  return EpilogueFusion(std::move(stages), outputs, relaxed).run();
}

}  // namespace fusewire
