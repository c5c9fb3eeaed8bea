#pragma once

#include <optional>
#include <span>
#include <unordered_map>

#include "fuser/specialize/guard_sources.h"

namespace fusewire {

/// All that planning may ask about a call, in plain values. It holds no tensor, so a plan can be
/// made from it on another thread, after the call has ended.
struct CallSnapshot {
  /// A position in `objects`.
  using ObjectId = uint32_t;
  static constexpr ObjectId kNone = 0;

  /// What two names give is one object here if it is one in the call.
  struct Object {
    // Its part of `everything`:
    size_t firstToken = 0;
    size_t endToken = 0;
    size_t firstNumber = 0;
    size_t endNumber = 0;

    bool isAbsent = false;   ///< `None`, or an undefined tensor.
    bool isByValue = false;  ///< Such as a number, which is the same as any that equals it.
    bool hasDefinedTensor = false;
    std::vector<ObjectId> items;    ///< Of a list.
    std::vector<ObjectId> members;  ///< Of a tuple or an instance of a class.
    std::shared_ptr<const PackedShape> packedShape;
  };

  /// The description of each object in turn.
  InputMetadata everything;
  std::vector<Object> objects;
  std::unordered_map<ValueId, ObjectId> frame;
  bool isGradEnabled = false;

  /// The GPUs that its tensors are on, or that it names.
  std::vector<Device> gpus() const;
};

/// Evaluates guard sources on a snapshot, with the results that `InputReader` would have had on the
/// call.
class SnapshotReader final : public CallReader {
 public:
  explicit SnapshotReader(const CallSnapshot& call);

  void restart() override;
  SourceId perform(const GuardSource& source) override;
  /// Performs just these.
  void performAll(const GuardSources& sources);

  const GuardSources& sources() const override { return sources_; }
  const InputMetadata& metadata() const override { return metadata_; }

 private:
  /// An object of the call, or else a number that a source gave.
  struct Result {
    CallSnapshot::ObjectId object = CallSnapshot::kNone;
    std::optional<DType> dtype;
    Scalar number;
  };

  template <typename Call>
  friend auto evaluate(const GuardSource& source, Call& call);

  using Parts = std::span<const CallSnapshot::ObjectId>;

  static Result none() { return {}; }
  static Result hold(CallSnapshot::ObjectId object) { return {object}; }
  static Result hold(int64_t number) { return {.dtype = DType::Index, .number = {number}}; }
  static Result hold(bool truth) { return {.dtype = DType::Bool, .number = {truth}}; }
  Result inFrame(ValueId id) const;
  Parts membersAt(SourceId owner) const { return objectAt(owner).members; }
  Parts itemsAt(SourceId list) const { return objectAt(list).items; }
  bool areSame(SourceId a, SourceId b) const;
  bool isGradEnabled() const { return call_->isGradEnabled; }
  bool hasDefinedTensorAt(SourceId source) const { return objectAt(source).hasDefinedTensor; }
  void describe(const GuardSource& source);

  const CallSnapshot::Object& objectAt(SourceId source) const;

  const CallSnapshot* call_;
  GuardSources sources_;
  std::vector<Result> results_;  ///< By `SourceId`.
  InputMetadata metadata_;
};

}  // namespace fusewire
