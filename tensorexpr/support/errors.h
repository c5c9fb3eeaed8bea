#pragma once

#include <stdexcept>
#include <string>

namespace fusewire {

/// A fault of Fusewire or of its surroundings. The caller warns once and falls back to ATen.
class InternalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An operator call that is not compiled, because it is unsupported or because eager would raise.
/// That one node runs in ATen, silently.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A refusal of an operator that can be compiled, but only in a plan that starts with it.
class GraphBreak : public Refusal {
 public:
  using Refusal::Refusal;
};

/// Throws an `InternalError` that states the broken `invariant`.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) {
    throw InternalError(std::string("broken invariant: ") + invariant);
  }
}

inline void refuseUnless(bool supported, const char* reason) {
  if (!supported) {
    throw Refusal(reason);
  }
}

}  // namespace fusewire
