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
  void start(const Frame& frame, const Ambient& ambient);

  /// Performs just these, unless that is what it did last.
  void performAll(const Reads& reads);

  /// Lets go of all values.
  void release();

  const c10::IValue& operator[](ReadId read) const { return *values_[read]; }
  const Describer& describer() const { return describer_; }
  const Frame& frame() const { return *frame_; }
  const Ambient& ambient() const { return ambient_; }

 private:
  void perform(const Read& read);
  const c10::IValue& keep(c10::IValue value);
  c10::IValue itemFor(const Read& read) const;

  const Frame* frame_ = nullptr;
  Ambient ambient_;
  Describer describer_;
  const Reads* performed_ = nullptr;
  std::vector<const c10::IValue*> values_;  ///< By `ReadId`.
  /// Copies, since another thread may assign to an attribute while kernels read the old tensor.
  std::deque<c10::IValue> kept_;
  std::deque<c10::IValue>::iterator nextKept_ = kept_.begin();
};

}  // namespace fusewire
