#include "fuser/frontend/export/recomposition/patterns.h"

#include <algorithm>

#include "fuser/frontend/export/aliases.h"

namespace fusewire::pt2 {

Matcher::Matcher(const Graph& graph, std::span<const Node> nodes)
    : graph_(&graph), nodes_(nodes), producers_(graph.values.size()) {
  size_t earliest = 0;
  for (size_t position = 0; position < nodes.size(); ++position) {
    const Node& node = nodes[position];
    for (const Id id : node.outputs) {
      producers_[id] = position;
    }
    afterLastWrite_.push_back(earliest);
    if (node.kind == Node::Kind::Flow || !inputsWrittenBy(node, graph).empty()) {
      earliest = position + 1;
    }
  }
}

bool Matcher::matches(Id id, const Pattern& pattern) {
  const bool isMatch = attempt(id, pattern);
  for (const auto& [place, value] : std::exchange(captures_, {})) {
    *place = value;
  }
  return isMatch;
}

const Node* Matcher::producerOf(Id id) const {
  const std::optional<size_t> position = producers_[id];
  return position && *position >= earliest_ ? &nodes_[*position] : nullptr;
}

bool Matcher::capture(Id& place, Id id) {
  const auto known = std::ranges::find(captures_, &place, &std::pair<Id*, Id>::first);
  if (known != captures_.end()) {
    return known->second == id;
  }
  captures_.emplace_back(&place, id);
  return true;
}

bool Matcher::attempt(Id id, const Pattern& pattern) {
  const size_t count = captures_.size();
  const bool isMatch = pattern(*this, id);
  if (!isMatch) {
    captures_.resize(count);
  }
  return isMatch;
}

Pattern anything() {
  return [](Matcher&, Id) { return true; };
}

Pattern into(Id& place, Pattern inner) {
  return [&place, inner = std::move(inner)](Matcher& matcher, Id id) {
    return inner(matcher, id) && matcher.capture(place, id);
  };
}

Pattern call(std::string_view name, std::vector<Pattern> operands) {
  return [name, operands = std::move(operands)](Matcher& matcher, Id id) {
    const Node* node = matcher.producerOf(id);
    if (node == nullptr || !node->calls(name)) {
      return false;
    }
    for (size_t position = 0; position < operands.size(); ++position) {
      if (!operands[position](matcher, node->inputs.at(position))) {
        return false;
      }
    }
    return true;
  };
}

Pattern perhaps(std::string_view name, const Pattern& inner) {
  return [outer = call(name, {inner}), inner](Matcher& matcher, Id id) {
    return matcher.attempt(id, outer) || inner(matcher, id);
  };
}

Pattern none() {
  return
      [](Matcher& matcher, Id id) { return matcher.graph().values[id].type.is(Type::Kind::None); };
}

Pattern number(double value) {
  return [value](Matcher& matcher, Id id) {
    const c10::IValue* constant = matcher.graph().constantAt(id);
    return constant != nullptr && constant->isScalar() && !constant->isComplexDouble() &&
           constant->toScalar().toDouble() == value;
  };
}

Pattern integers(std::vector<int64_t> values) {
  return [values = std::move(values)](Matcher& matcher, Id id) {
    const c10::IValue* constant = matcher.graph().constantAt(id);
    return constant != nullptr && constant->isIntList() && constant->toIntVector() == values;
  };
}

Pattern positions() {
  return [range = call("arange.start_step", {number(0), anything(), number(1)})](Matcher& matcher,
                                                                                 Id id) {
    return range(matcher, id) && matcher.graph().values[id].example.dtype == c10::kLong;
  };
}

}  // namespace fusewire::pt2
