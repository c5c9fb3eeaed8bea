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
  SegmentInputs(const Program& program, CallReader& call, ShapeProfile& shapeProfile,
                Assumptions& assume, const Options& options);

  // `id` is the value that the read gives.
  SourceId frameValue(ValueId id);
  SourceId member(ValueId id, SourceId owner, uint32_t slot);
  SourceId item(ValueId id, SourceId list, const Expr& index);

  Expr length(SourceId list);
  Expr areSame(SourceId a, SourceId b);
  Expr isGradEnabled(ValueId id);
  Expr isDefined(SourceId gradient);
  const Value& bind(SourceId source);

  /// Does what is left of `earlier`, with which the reads so far agree.
  void catchUpWith(const GuardSources& earlier);

  const Binder& binder() const { return binder_; }

 private:
  const GuardSource& sourceAt(SourceId source) const { return call_->sources()[source]; }
  SourceId performOnce(const GuardSource& source);

  const Program* program_;
  CallReader* call_;
  Binder binder_;
  std::map<std::tuple<GuardSource::Kind, SourceId, uint32_t>, SourceId> performed_;
  std::unordered_map<SourceId, Value> bound_;
};

}  // namespace fusewire
