#pragma once

// Where the windows of a pooling lie along one dimension. A *tap* is one element of a window.

#include <functional>

#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// The arguments of a pooling that slides, for one dimension.
struct SlidingWindow {
  Expr kernel;
  Expr stride;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool roundsUp = false;
};

/// Each window holds at least one element. `window` is an index below `windows()`, and `tap` is one
/// below `taps()`.
class WindowAxis {
 public:
  /// Refuses arguments that eager rejects, and windows that may hold only padding.
  static WindowAxis sliding(Assumptions& assume, const Expr& size, const SlidingWindow& sliding);

  /// `windows` windows, as even as can be, that cover a dimension. Both numbers are positive.
  static WindowAxis adaptive(Assumptions& assume, const Expr& size, const Expr& windows);

  const Expr& size() const { return size_; }
  const Expr& windows() const { return windows_; }
  /// Of the longest window, padding included.
  const Expr& taps() const { return taps_; }

  /// Whether there is one window, which is the dimension.
  bool isWhole() const { return windows_.is(1) && taps_ == size_ && padding_ == 0; }

  /// Whether a tap is an element of its window, and neither padding nor past the end.
  Expr holds(const Expr& window, const Expr& tap) const;

  /// The index of a tap, or else of the nearest one that its window holds.
  Expr position(const Expr& window, const Expr& tap) const;

  /// The number of elements in a window without dilation.
  Expr elementsIn(const Expr& window) const;
  /// Likewise, with the padding but without what lies beyond it.
  Expr paddedElementsIn(const Expr& window) const;

 private:
  using OfWindow = std::function<Expr(const Expr& window)>;

  static WindowAxis evenlySpaced(const Expr& size, const Expr& windows, const Expr& taps,
                                 const Expr& stride);

  bool mayPassEnd(const Expr& tap) const;

  Expr size_;
  Expr windows_;
  Expr taps_;
  Expr safeTaps_;  ///< This many taps are before the end in every window.
  OfWindow start_;
  OfWindow end_;  ///< A window holds nothing from here on.
  int64_t padding_ = 0;
  int64_t dilation_ = 1;
  bool roundsUp_ = false;
};

}  // namespace fusewire
