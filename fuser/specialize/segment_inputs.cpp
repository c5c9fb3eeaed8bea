#include "fuser/specialize/segment_inputs.h"

#include <algorithm>

#include "tensorexpr/ir/traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

SegmentInputs::SegmentInputs(const Program& program, CallReader& call, History& history,
                             Assumptions& assume, const Options& options)
    : program_(&program), call_(&call), binder_(call.description(), history, assume, options) {
  call.restart();
}

ReadId SegmentInputs::frameValue(ValueId id) {
  const Origin origin = program_->isConstant(id) ? Origin::Constant : Origin::Argument;
  return performOnce({.kind = Read::Kind::Frame, .origin = origin, .id = id, .detail = id});
}

ReadId SegmentInputs::member(ValueId id, ReadId owner, uint32_t slot) {
  return performOnce({.kind = Read::Kind::Member,
                      .origin = Origin::Attribute,
                      .id = id,
                      .subject = owner,
                      .detail = slot});
}

ReadId SegmentInputs::item(ValueId id, ReadId list, const Expr& index) {
  Exprs numbers;
  while (!index.integer() && numbers.size() < binder_.numberCount()) {
    numbers.push_back(numberSymbol(numbers.size()));
  }
  // An earlier attempt may have found the index equal to a size that is described only later.
  const auto isKnown = [&](const Expr& node) {
    const auto hasItsName = [&](const Expr& number) { return number->name == node->name; };
    return node.op() != Op::Symbol || std::ranges::any_of(numbers, hasItsName);
  };
  refuseUnless(std::ranges::all_of(postOrder(index), isKnown), "the index is not known in time");

  // Even from a constant list, another call may take another item.
  const Origin origin = readAt(list).origin;
  return call_->perform(
      {.kind = Read::Kind::Item,
       .origin = origin == Origin::Constant && !index.integer() ? Origin::Attribute : origin,
       .id = id,
       .subject = list,
       .index = index,
       .computeIndex = std::make_shared<HostProgram>(numbers, Exprs{}, Exprs{index}),
       .numbersNeeded = numbers.size()});
}

Expr SegmentInputs::length(ReadId list) {
  const Read read{.kind = Read::Kind::Length, .id = readAt(list).id, .subject = list};
  return bind(performOnce(read)).as<Expr>();
}

Expr SegmentInputs::areSame(ReadId a, ReadId b) {
  const Read read{.kind = Read::Kind::Identity, .id = readAt(a).id, .subject = a, .detail = b};
  return bind(performOnce(read)).as<Expr>();
}

Expr SegmentInputs::isGradEnabled(ValueId id) {
  return bind(performOnce({.kind = Read::Kind::GradMode, .id = id})).as<Expr>();
}

Expr SegmentInputs::isDefined(ReadId gradient) {
  const Read read{.kind = Read::Kind::Defined, .id = readAt(gradient).id, .subject = gradient};
  return bind(performOnce(read)).as<Expr>();
}

const Value& SegmentInputs::bind(ReadId read) {
  if (!bound_.contains(read)) {
    call_->perform(describing(read, readAt(read)));
    bound_.emplace(read, binder_.bindNext());
  }
  return bound_.at(read);
}

void SegmentInputs::catchUpWith(const Reads& earlier) {
  while (call_->reads().size() < earlier.size()) {
    const Read& read = earlier[call_->reads().size()];
    call_->perform(read);
    if (read.kind == Read::Kind::Describe) {
      binder_.bindNext();
    }
  }
}

ReadId SegmentInputs::performOnce(const Read& read) {
  const auto [known, isNew] = performed_.try_emplace({read.kind, read.subject, read.detail});
  if (isNew) {
    known->second = call_->perform(read);
  }
  return known->second;
}

}  // namespace fusewire
