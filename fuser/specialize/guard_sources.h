#pragma once

// How a plan gets at its inputs. Before anything runs, each call repeats the reads that were needed
// to make the plan. So a plan sees a module's attributes as they are now, takes one item of a long
// list without looking at the others, and assumes nothing about what only other branches use.

#include <memory>
#include <optional>
#include <vector>

#include "fuser/program/program.h"
#include "fuser/specialize/input_metadata.h"
#include "tensorexpr/interpreter/host_program.h"

namespace fusewire {

/// A position among the reads of a plan.
using SourceId = uint32_t;

/// It has no effect and never fails. Where a call has nothing of the kind, it gives `None`.
struct GuardSource {
  enum class Kind : uint8_t {
    Frame,     ///< The value `id`: an input, a constant, or what ran before the plan defined.
    Member,    ///< The attribute or tuple item `detail` of `subject`.
    Item,      ///< Of the list `subject`. A negative index counts from the back.
    Length,    ///< Of the list `subject`.
    Identity,  ///< Whether `subject` is the very value that the read `detail` gave.
    GradMode,  ///< Whether gradients are enabled.
    Defined,   ///< Whether `subject` is, or is a list with, a defined tensor.
    Describe,  ///< Adds `subject` to the description, with the key `detail`.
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

/// The read that describes what `source`, at position `subject`, gives.
inline GuardSource describing(SourceId subject, const GuardSource& source) {
  constexpr uint32_t kKinds = static_cast<uint32_t>(GuardSource::Kind::Describe);
  return {.kind = GuardSource::Kind::Describe,
          .origin = source.origin,
          .id = source.id,
          .subject = subject,
          .detail = source.id * kKinds + static_cast<uint32_t>(source.kind)};
}

/// The call for which a plan is being made.
class CallReader {
 public:
  virtual ~CallReader() = default;

  /// Forgets all reads, and what they described.
  virtual void restart() = 0;
  virtual SourceId perform(const GuardSource& source) = 0;

  virtual const GuardSources& sources() const = 0;
  /// It is always the same object.
  virtual const InputMetadata& metadata() const = 0;
};

}  // namespace fusewire
