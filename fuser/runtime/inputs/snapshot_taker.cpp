#include "fuser/runtime/inputs/snapshot_taker.h"

#include <c10/core/GradMode.h>

#include <unordered_map>

#include "fuser/runtime/inputs/input_reader.h"
#include "fuser/runtime/inputs/quantized_inputs.h"
#include "fuser/runtime/memory/private_weights.h"

namespace fusewire {
namespace {

class SnapshotTaker {
 public:
  using ObjectId = CallSnapshot::ObjectId;

  SnapshotTaker(const Module& module, const GlobalState& globalState)
      : program_(module.program.get()), packedShapes_(module.packedShapes.get()) {
    collector_.restart(globalState);
    add(c10::IValue());
  }

  void addFrameValue(ValueId id, const c10::IValue& value) {
    snapshot_.frame.emplace(id, objectFor(value));
  }

  CallSnapshot finish() && {
    // Without recursion, since objects may form long chains. Each may add more.
    for (ObjectId object = 0; object < values_.size(); ++object) {
      addPartsOf(object);
    }
    snapshot_.everything = collector_.metadata();
    for (ObjectId object = 0; object < values_.size(); ++object) {
      Token& token = snapshot_.everything.signature.tokens[snapshot_.objects[object].firstToken];
      token.isPrivate.holds =
          token.kind == Token::Kind::Tensor && isPrivate(values_[object].toTensor());
    }
    snapshot_.isGradEnabled = c10::GradMode::is_enabled();
    return std::move(snapshot_);
  }

 private:
  ObjectId objectFor(const c10::IValue& value) {
    if (value.isNone()) {
      return CallSnapshot::kNone;
    }
    if (!value.isPtrType()) {
      return add(value);
    }
    const auto [known, isNew] = byAddress_.try_emplace(value.internalToPointer());
    if (isNew) {
      known->second = add(value);
    }
    return known->second;
  }

  ObjectId add(const c10::IValue& value) {
    const InputMetadata& soFar = collector_.metadata();
    CallSnapshot::Object object{
        .firstToken = soFar.signature.tokens.size(),
        .firstNumber = soFar.numbers.size(),
        .isAbsent = value.isNone() || (value.isTensor() && !value.toTensor().defined()),
        .isByValue = !value.isPtrType(),
        .hasDefinedTensor = holdsDefinedTensor(value),
        .packedShape = value.isObject() ? packedShapes_->find(value) : nullptr};
    collector_.add(values_.emplace_back(value), Origin::Argument, /*key=*/0);
    object.endToken = soFar.signature.tokens.size();
    object.endNumber = soFar.numbers.size();
    snapshot_.objects.push_back(std::move(object));
    return snapshot_.objects.size() - 1;
  }

  void addPartsOf(ObjectId owner) {
    const c10::IValue& value = values_[owner];
    for (const c10::IValue& item : itemsOf(value)) {
      const ObjectId object = objectFor(item);
      snapshot_.objects[owner].items.push_back(object);
    }
    const c10::ArrayRef<c10::IValue> members = membersOf(value);
    for (size_t slot = 0; slot < members.size(); ++slot) {
      const ObjectId object =
          mayBeRead(value, slot) ? objectFor(members[slot]) : CallSnapshot::kNone;
      snapshot_.objects[owner].members.push_back(object);
    }
  }

  bool mayBeRead(const c10::IValue& owner, size_t slot) const {
    if (!owner.isObject()) {
      return true;
    }
    const c10::ClassTypePtr type = owner.toObjectRef().type();
    return slot < type->numAttributes() &&
           program_->attributeNames.contains(type->getAttributeName(slot));
  }

  const Program* program_;
  PackedShapes* packedShapes_;
  MetadataCollector collector_;
  CallSnapshot snapshot_;
  std::deque<c10::IValue> values_;  ///< By `ObjectId`.
  std::unordered_map<const void*, ObjectId> byAddress_;
};

}  // namespace

CallSnapshot takeSnapshot(const Module& module, size_t begin, const Frame& frame,
                          const GlobalState& globalState) {
  const Program& program = *module.program;
  SnapshotTaker taker(module, globalState);
  for (ValueId id = 0; id < frame.size(); ++id) {
    // Each plan of a long program would otherwise pay for all of its literals.
    const bool mayBeRead = program.literal(id) == nullptr || program.comparesIdentities;
    if (mayBeRead && program.isLiveAt(id, begin) && !frame[id].isNone()) {
      taker.addFrameValue(id, frame[id]);
    }
  }
  return std::move(taker).finish();
}

}  // namespace fusewire
