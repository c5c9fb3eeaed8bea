#pragma once

// An exported program between reading and compiling: calls in order, with each operator found and
// each argument in its place.

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fuser/frontend/common/loop_actions.h"
#include "fuser/program/type.h"
#include "tensorexpr/operators/steps/traced_operator.h"

namespace fusewire::pt2 {

/// A position in a graph's `values`.
using Id = uint32_t;
using Ids = std::vector<Id>;

struct Graph;

struct Node {
  enum class Kind : uint8_t {
    Call,
    MakeList,
    UnpackList,
    Arithmetic,  ///< Plans know it by `name`, and `action` runs it elsewhere.
    Action,      ///< Only `action` runs it. It has no effects, and returns no alias.
    Flow,        ///< It runs its `bodies`.
  };

  Kind kind = Kind::Call;
  std::string name;
  Ids inputs;
  Ids outputs;
  std::shared_ptr<const std::string> source;  ///< Python's traceback, or null.

  std::optional<c10::OperatorHandle> op;  ///< Of a `Call`.
  Action action;

  // Of a `Flow`:
  std::vector<Graph> bodies;
  /// So many of its last inputs are also the last inputs of each body, in every run of that.
  size_t captures = 0;
  bool autocasts = false;
  /// The action takes whatever captures the stack has, so that constant ones can move into the
  /// bodies.
  std::function<Action(Bodies)> makeAction;
  std::optional<LoopForm> loop;  ///< Set in place of that.

  /// The input for the schema's argument of that name, of a `Call`.
  std::optional<Id> argument(std::string_view name) const;
  /// Takes the name of an ATen operator, such as "add.Tensor" or "view.default".
  bool calls(std::string_view operatorName) const;
};

/// Each is a number or a formula, as text. Sizes with the same text are equal in every call.
using Sizes = std::vector<std::string>;

/// A tensor as tracing saw it.
struct Example {
  bool operator==(const Example&) const = default;

  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Sizes sizes;
  Sizes strides;  ///< Empty text where the size is 1. None at all if nothing can see them.
};

struct Graph {
  struct Value {
    Type type;
    std::optional<c10::IValue> constant;
    std::string name;  ///< Of an input.
    // Of a tensor, as far as the file says:
    Example example;
    std::optional<double> bytes;
    std::optional<TracedTensor> traced;
  };

  Id addValue(Type type);
  Id addConstant(c10::IValue constant);
  /// Null unless the value is constant.
  const c10::IValue* constantAt(std::optional<Id> id) const;
  const Sizes& sizesOf(Id id) const { return values[id].example.sizes; }
  /// By value, how many inputs of nodes and outputs of the graph it is.
  std::vector<size_t> countUses() const;
  /// Takes a flag for each node.
  void removeNodes(const std::vector<bool>& isRemoved);

  std::vector<Value> values;
  Ids inputs;
  std::vector<Node> nodes;
  Ids outputs;
};

/// A decomposed program returns the new contents of each input or weight that it writes.
struct Write {
  Id target = 0;
  Id value = 0;
};

}  // namespace fusewire::pt2
