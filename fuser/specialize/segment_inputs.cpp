#include "fuser/specialize/segment_inputs.h"

#include <algorithm>

#include "tensorexpr/ir/traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

SegmentInputs::SegmentInputs(const Program& program, CallReader& call, ShapeProfile& shapeProfile,
                             Assumptions& assume, const Options& options)
    : program_(&program), call_(&call), binder_(call.metadata(), shapeProfile, assume, options) {
  call.restart();
}

SourceId SegmentInputs::frameValue(ValueId id) {
  const Origin origin = program_->isConstant(id) ? Origin::Constant : Origin::Argument;
  return performOnce({.kind = GuardSource::Kind::Frame, .origin = origin, .id = id, .detail = id});
}

SourceId SegmentInputs::member(ValueId id, SourceId owner, uint32_t slot) {
  return performOnce({.kind = GuardSource::Kind::Member,
                      .origin = Origin::Attribute,
                      .id = id,
                      .subject = owner,
                      .detail = slot});
}

SourceId SegmentInputs::item(ValueId id, SourceId list, const Expr& index) {
  Exprs numbers;
  while (!index.integer() && numbers.size() < binder_.numberCount()) {
    numbers.push_back(numberSymbol(numbers.size()));
  }
  // An earlier attempt may have found the index equal to a size that is described only later.
  const auto isKnown = [&](const Expr& node) {
    const auto hasItsName = [&](const Expr& number) { return number->name == node->name; };
    return node.op() != Op::Symbol || std::ranges::any_of(numbers, hasItsName);
  };
  refuseUnless(std::ranges::all_of(postOrder(index), isKnown),
               "the plan itself computes the index into a list from outside it");

  // Even from a constant list, another call may take another item.
  const Origin origin = sourceAt(list).origin;
  return call_->perform(
      {.kind = GuardSource::Kind::Item,
       .origin = origin == Origin::Constant && !index.integer() ? Origin::Attribute : origin,
       .id = id,
       .subject = list,
       .index = index,
       .computeIndex = std::make_shared<HostProgram>(numbers, Exprs{}, Exprs{index}),
       .numbersNeeded = numbers.size()});
}

Expr SegmentInputs::length(SourceId list) {
  const GuardSource source{
      .kind = GuardSource::Kind::Length, .id = sourceAt(list).id, .subject = list};
  return bind(performOnce(source)).as<Expr>();
}

Expr SegmentInputs::areSame(SourceId a, SourceId b) {
  const GuardSource source{
      .kind = GuardSource::Kind::Identity, .id = sourceAt(a).id, .subject = a, .detail = b};
  return bind(performOnce(source)).as<Expr>();
}

Expr SegmentInputs::isGradEnabled(ValueId id) {
  return bind(performOnce({.kind = GuardSource::Kind::GradMode, .id = id})).as<Expr>();
}

Expr SegmentInputs::isDefined(SourceId gradient) {
  const GuardSource source{
      .kind = GuardSource::Kind::Defined, .id = sourceAt(gradient).id, .subject = gradient};
  return bind(performOnce(source)).as<Expr>();
}

const Value& SegmentInputs::bind(SourceId source) {
  if (!bound_.contains(source)) {
    call_->perform(describing(source, sourceAt(source)));
    bound_.emplace(source, binder_.bindNext());
  }
  return bound_.at(source);
}

void SegmentInputs::catchUpWith(const GuardSources& earlier) {
  while (call_->sources().size() < earlier.size()) {
    const GuardSource& source = earlier[call_->sources().size()];
    call_->perform(source);
    if (source.kind == GuardSource::Kind::Describe) {
      binder_.bindNext();
    }
  }
}

SourceId SegmentInputs::performOnce(const GuardSource& source) {
  const auto [known, isNew] = performed_.try_emplace({source.kind, source.subject, source.detail});
  if (isNew) {
    known->second = call_->perform(source);
  }
  return known->second;
}

}  // namespace fusewire
