#pragma once

#include <optional>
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
  };

  /// The description of each object in turn.
  InputMetadata everything;
  std::vector<Object> objects;
  std::unordered_map<ValueId, ObjectId> frame;
  bool isGradEnabled = false;

  /// Those that its tensors are on, or that it names.
  std::vector<Device> gpus() const;
};

/// Performs reads on a snapshot, with the results that `InputReader` would have had on the call.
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
  /// An object of the call, or else a number that a read made.
  struct Result {
    CallSnapshot::ObjectId object = CallSnapshot::kNone;
    std::optional<DType> dtype;
    Scalar number;
  };

  Result resultOf(const GuardSource& source) const;
  const CallSnapshot::Object& objectAt(SourceId source) const;
  CallSnapshot::ObjectId itemFor(const GuardSource& source) const;
  bool areSame(SourceId a, SourceId b) const;
  void describe(const GuardSource& source);

  const CallSnapshot* call_;
  GuardSources sources_;
  std::vector<Result> results_;  ///< By `SourceId`.
  InputMetadata metadata_;
};

}  // namespace fusewire
