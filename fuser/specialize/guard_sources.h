#pragma once

// How a plan gets at its inputs. Before anything runs, each call evaluates the sources that were
// needed to make the plan. So a plan sees a module's attributes as they are now, takes one item of
// a long list without looking at the others, and assumes nothing about what only other branches
// use.

#include <memory>
#include <optional>
#include <vector>

#include "fuser/program/program.h"
#include "fuser/specialize/input_metadata.h"
#include "tensorexpr/interpreter/host_program.h"

namespace fusewire {

/// A position among the sources of a plan.
using SourceId = uint32_t;

/// Where a value comes from that a plan's guards look at. Evaluating it has no effect and never
/// fails. Where a call has nothing of the kind, it gives `None`.
struct GuardSource {
  enum class Kind : uint8_t {
    Frame,     ///< The value `id`: an input, a constant, or what ran before the plan defined.
    Member,    ///< The attribute or tuple item `detail` of `subject`.
    Item,      ///< Of the list `subject`. A negative index counts from the back.
    Length,    ///< Of the list `subject`.
    Identity,  ///< Whether `subject` is the very value that the source `detail` gave.
    GradMode,  ///< Whether gradients are enabled.
    Defined,   ///< Whether `subject` is, or is a list with, a defined tensor.
    Describe,  ///< Adds `subject` to the metadata, with the key `detail`.
  };

  Kind kind = Kind::Frame;
  Origin origin = Origin::Argument;
  ValueId id = 0;  ///< The value that it gives or is about.
  SourceId subject = 0;
  uint32_t detail = 0;

  // Of an `Item`, from the numbers that are described before it:
  Expr index;
  std::shared_ptr<const HostProgram> computeIndex;
  size_t numbersNeeded = 0;

  /// Of an `Item`, in a list of `count`, for a call that is described this far.
  std::optional<size_t> positionAmong(int64_t count, const InputMetadata& call) const {
    if (call.numbers.size() < numbersNeeded) {
      return std::nullopt;
    }
    Scalar chosen;
    computeIndex->run(call.numbers.data(), &chosen);
    if (chosen.bits < -count || chosen.bits >= count) {
      return std::nullopt;
    }
    return chosen.bits < 0 ? chosen.bits + count : chosen.bits;
  }

  bool operator==(const GuardSource& other) const {
    return kind == other.kind && id == other.id && subject == other.subject &&
           detail == other.detail && index == other.index;
  }
};

using GuardSources = std::vector<GuardSource>;

/// The source that describes what `source`, at position `subject`, gives.
inline GuardSource describing(SourceId subject, const GuardSource& source) {
  constexpr uint32_t kKinds = static_cast<uint32_t>(GuardSource::Kind::Describe);
  return {.kind = GuardSource::Kind::Describe,
          .origin = source.origin,
          .id = source.id,
          .subject = subject,
          .detail = source.id * kKinds + static_cast<uint32_t>(source.kind)};
}

/// The meaning of each kind of source, for a live call and for a snapshot of one alike. `Call`
/// remembers the values of the earlier sources, and its `hold` makes a result of a part or a
/// number.
template <typename Call>
auto evaluate(const GuardSource& source, Call& call) {
  using Kind = GuardSource::Kind;
  const auto partAt = [&](const auto& parts, std::optional<size_t> position) {
    return position && *position < parts.size() ? call.hold(parts[*position]) : call.none();
  };
  switch (source.kind) {
    case Kind::Frame:
      return call.inFrame(source.id);
    case Kind::Member:
      return partAt(call.membersAt(source.subject), source.detail);
    case Kind::Item: {
      const auto items = call.itemsAt(source.subject);
      return partAt(items, source.positionAmong(std::ssize(items), call.metadata()));
    }
    case Kind::Length:
      return call.hold(int64_t{std::ssize(call.itemsAt(source.subject))});
    case Kind::Identity:
      return call.hold(call.areSame(source.subject, source.detail));
    case Kind::GradMode:
      return call.hold(call.isGradEnabled());
    case Kind::Defined:
      return call.hold(call.hasDefinedTensorAt(source.subject));
    default:
      call.describe(source);
      return call.none();
  }
}

/// The call for which a plan is being made.
class CallReader {
 public:
  virtual ~CallReader() = default;

  /// Forgets all sources, and what they described.
  virtual void restart() = 0;
  virtual SourceId perform(const GuardSource& source) = 0;

  virtual const GuardSources& sources() const = 0;
  /// It is always the same object.
  virtual const InputMetadata& metadata() const = 0;
};

}  // namespace fusewire
