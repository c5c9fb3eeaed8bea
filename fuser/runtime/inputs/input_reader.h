#pragma once

#include <deque>
#include <vector>

#include "fuser/runtime/frame.h"
#include "fuser/runtime/inputs/metadata_collector.h"
#include "fuser/specialize/guard_sources.h"

namespace fusewire {

/// Of an instance of a class, or of a tuple. Anything else has none.
c10::ArrayRef<c10::IValue> membersOf(const c10::IValue& owner);
/// Of a list, likewise.
c10::ArrayRef<c10::IValue> itemsOf(const c10::IValue& list);
/// Whether `value` is, or is a list with, a defined tensor.
bool holdsDefinedTensor(const c10::IValue& value);

/// Evaluates the guard sources of plans on the values of a call. It keeps its memory from call to
/// call.
class InputReader {
 public:
  /// For a new segment. `frame` must not change while what was read from it is in use.
  void start(const Frame& frame, const GlobalState& globalState);

  /// Performs just these, unless that is what it did last.
  void performAll(const GuardSources& sources);

  /// Lets go of all values.
  void release();

  const c10::IValue& operator[](SourceId source) const { return *values_[source]; }
  const MetadataCollector& collector() const { return collector_; }
  const Frame& frame() const { return *frame_; }
  const GlobalState& globalState() const { return globalState_; }

 private:
  template <typename Call>
  friend auto evaluate(const GuardSource& source, Call& call);

  using Parts = c10::ArrayRef<c10::IValue>;

  const c10::IValue* none() const { return &none_; }
  const c10::IValue* hold(c10::IValue value);
  const c10::IValue* inFrame(ValueId id) const { return &(*frame_)[id]; }
  Parts membersAt(SourceId owner) const { return membersOf(*values_[owner]); }
  Parts itemsAt(SourceId list) const { return itemsOf(*values_[list]); }
  bool areSame(SourceId a, SourceId b) const { return values_[a]->is(*values_[b]); }
  static bool isGradEnabled();
  bool hasDefinedTensorAt(SourceId source) const { return holdsDefinedTensor(*values_[source]); }
  const InputMetadata& metadata() const { return collector_.metadata(); }
  void describe(const GuardSource& source) {
    collector_.add(*values_[source.subject], source.origin, source.detail);
  }

  c10::IValue none_;
  const Frame* frame_ = nullptr;
  GlobalState globalState_;
  MetadataCollector collector_;
  const GuardSources* performed_ = nullptr;
  std::vector<const c10::IValue*> values_;  ///< By `SourceId`.
  /// Copies, since another thread may assign to an attribute while kernels read the old tensor.
  std::deque<c10::IValue> kept_;
  std::deque<c10::IValue>::iterator nextKept_ = kept_.begin();
};

}  // namespace fusewire
