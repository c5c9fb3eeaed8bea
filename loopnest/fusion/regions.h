#pragma once

#include <optional>
#include <vector>

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// An iteration space, cut into boxes so that in each box every join is read from one piece.
/// That is how `cat` fuses with no test per element.
class Regions {
 public:
  /// One box: `start + variable` for variables below `extents`.
  struct Box {
    Exprs start;
    Exprs extents;
  };

  explicit Regions(Exprs variables);

  const Exprs& variables() const { return variables_; }
  size_t count() const;
  /// The variables whose ranges have cuts.
  Exprs cutVariables() const;

  /// With the further cuts that reading `join` at `indices` needs. Nothing if no cuts would do.
  std::optional<Regions> cutFor(const Stage& join, const Exprs& indices, Assumptions& assume) const;

  std::vector<Box> boxes() const;

 private:
  void addCut(size_t dim, const Expr& position, Assumptions& assume);

  Exprs variables_;
  std::vector<Exprs> bounds_;  ///< For each variable, rising from 0 to its limit.
};

}  // namespace fusewire
