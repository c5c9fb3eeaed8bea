#pragma once

// Descriptions of how a value is computed, as trees of calls.

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "fuser/frontend/export/graph.h"

namespace fusewire::pt2 {

class Matcher;

/// Says whether a value has some form.
using Pattern = std::function<bool(Matcher&, Id)>;

class Matcher {
 public:
  /// `nodes` are those of `graph`, which must stay as they are.
  Matcher(const Graph& graph, std::span<const Node> nodes);

  const Graph& graph() const { return *graph_; }
  /// For matches on behalf of the node at `position`. They see no node before the last write, so
  /// that what they capture still has the contents that were read.
  void moveTo(size_t position) { earliest_ = afterLastWrite_[position]; }
  /// It sets the pattern's captures only if all of it matches.
  bool matches(Id id, const Pattern& pattern);

  // For patterns:
  const Node* producerOf(Id id) const;
  /// False if this match has captured another value there.
  bool capture(Id& place, Id id);
  /// It captures nothing if it fails.
  bool attempt(Id id, const Pattern& pattern);

 private:
  const Graph* graph_;
  std::span<const Node> nodes_;
  std::vector<std::optional<size_t>> producers_;  ///< By value.
  std::vector<size_t> afterLastWrite_;            ///< By node.
  size_t earliest_ = 0;
  std::vector<std::pair<Id*, Id>> captures_;
};

Pattern anything();
/// Captures the value, which must also match `inner`.
Pattern into(Id& place, Pattern inner = anything());
/// The result of an operator, named as for `Node::calls`, whose first arguments match `operands`.
Pattern call(std::string_view name, std::vector<Pattern> operands = {});
/// `inner`, or the result of that operator on it.
Pattern perhaps(std::string_view name, const Pattern& inner);
Pattern none();
/// A constant number or bool.
Pattern number(double value);
Pattern integers(std::vector<int64_t> values);
/// 0, 1, 2 and so on.
Pattern positions();

}  // namespace fusewire::pt2
