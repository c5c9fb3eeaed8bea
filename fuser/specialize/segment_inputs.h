#pragma once

#include <map>
#include <tuple>
#include <unordered_map>

#include "fuser/specialize/binder.h"
#include "fuser/specialize/guard_sources.h"

namespace fusewire {

/// Reads the inputs of a plan as lowering asks for them, each once, and binds those that it needs
/// to look into.
class SegmentInputs {
 public:
  /// Restarts `call`.
  SegmentInputs(const Program& program, CallReader& call, History& history, Assumptions& assume,
                const Options& options);

  // `id` is the value that the read gives.
  ReadId frameValue(ValueId id);
  ReadId member(ValueId id, ReadId owner, uint32_t slot);
  ReadId item(ValueId id, ReadId list, const Expr& index);

  Expr length(ReadId list);
  Expr areSame(ReadId a, ReadId b);
  Expr isGradEnabled(ValueId id);
  Expr isDefined(ReadId gradient);
  const Value& bind(ReadId read);

  /// Does what is left of `earlier`, with which the reads so far agree.
  void catchUpWith(const Reads& earlier);

  const Binder& binder() const { return binder_; }

 private:
  const Read& readAt(ReadId read) const { return call_->reads()[read]; }
  ReadId performOnce(const Read& read);

  const Program* program_;
  CallReader* call_;
  Binder binder_;
  std::map<std::tuple<Read::Kind, ReadId, uint32_t>, ReadId> performed_;
  std::unordered_map<ReadId, Value> bound_;
};

}  // namespace fusewire
