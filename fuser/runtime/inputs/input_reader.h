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

/// Performs the reads of plans on the values of a call. It keeps its memory from call to call.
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
  void perform(const GuardSource& source);
  const c10::IValue& keep(c10::IValue value);
  c10::IValue itemFor(const GuardSource& source) const;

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
