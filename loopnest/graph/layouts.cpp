#include <algorithm>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "loopnest/analysis/nest.h"
#include "loopnest/graph/passes.h"
#include "loopnest/graph/readers.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/layout.h"

namespace fusewire {
namespace {

/// How far `load` moves, on average, for a step along each dimension of `piece`. Nothing if it is a
/// gather, or a broadcast along any of them.
std::optional<std::vector<double>> stepsOf(const Expr& load, const Stage& stage, const Piece& piece,
                                           const Assumptions& assume) {
  if (holdsLoad(load->loadIndices())) {
    return std::nullopt;
  }
  ExprMap origin;
  for (const std::span<const Expr> variables : {std::span(piece.variables), stage.reduced()}) {
    for (const Expr& variable : variables) {
      origin.emplace(variable, indexConstant(0));
    }
  }
  const Expr address = addressOf(load);
  const auto addressAt = [&](const Expr& variable, int64_t position) {
    ExprMap point = origin;
    point[variable] = indexConstant(position);
    return static_cast<double>(assume.estimate(substitute(address, std::move(point))));
  };

  std::vector<double> steps;
  for (const Expr& variable : piece.variables) {
    const int64_t last = assume.estimate(variable->limit) - 1;
    const double distance = std::abs(addressAt(variable, last) - addressAt(variable, 0));
    if (last > 0 && distance == 0) {
      return std::nullopt;
    }
    steps.push_back(last > 0 ? distance / static_cast<double>(last) : 0);
  }
  return steps;
}

/// Dense strides that order the dimensions as `steps` do. One whose step is 0 keeps its place.
Exprs stridesInOrderOf(const std::vector<double>& steps, const Stage& stage,
                       const Assumptions& assume) {
  std::vector<int64_t> order(steps.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int64_t dim) { return assume.estimate(stage.buffer.strides[dim]); });
  const auto moves = [&](int64_t dim) { return steps[dim] > 0; };
  std::vector<int64_t> moving;
  std::ranges::copy_if(order, std::back_inserter(moving), moves);
  const auto stepOf = [&](int64_t dim) { return steps[dim]; };
  if (std::ranges::is_sorted(moving, {}, stepOf)) {
    return stage.buffer.strides;
  }
  std::ranges::stable_sort(moving, {}, stepOf);
  auto next = moving.begin();
  for (int64_t& dim : order) {
    dim = moves(dim) ? *next++ : dim;
  }
  return denseStrides(stage.sizes, order);
}

/// Strides in the order of the first buffer that `leads`, and that `stage` reads along all its
/// dimensions.
Exprs followingStrides(const Stage& stage, const std::function<bool(const std::string&)>& leads,
                       const Assumptions& assume) {
  for (const Piece& piece : stage.pieces) {
    for (const Expr& node : postOrder(piece.value)) {
      if (node.op() != Op::Load || !leads(node->buffer.name)) {
        continue;
      }
      if (const auto steps = stepsOf(node, stage, piece, assume)) {
        return stridesInOrderOf(*steps, stage, assume);
      }
    }
  }
  return stage.buffer.strides;
}

bool isConvolution(const Stage& stage) {
  return (stage.is<Contraction>() && stage.as<Contraction>()->conv() != nullptr) ||
         (stage.is<Extern>() && stage.as<Extern>()->op.conv() != nullptr);
}

bool copiesImages(const Stage& stage) {
  return stage.sizes.size() == kLeadingDims + 2 && isOneFormula(stage) &&
         isPlainLoad(stage.pieces.front().value);
}

BufferNames findPinned(const Stages& stages, BufferNames outputs, const ScheduleOptions& options) {
  std::erase_if(outputs,
                [&](const std::string& name) { return options.outputsOfAnyLayout.contains(name); });
  for (const Stage& stage : stages) {
    for (const OperandExpr& operand : stage.operands()) {
      outputs.insert(operand.value->buffer.name);
    }
    // A scan cannot transpose, so the stage before it does.
    if (stage.is<ScanOrSort>()) {
      outputs.insert(stage.buffer.name);
      std::ranges::copy(buffersReadBy(stage), std::inserter(outputs, outputs.end()));
    }
  }
  return outputs;
}

}  // namespace

Stages followLayouts(Stages stages, const BufferNames& outputs, const ScheduleOptions& options,
                     const Assumptions& assume) {
  if (options.outputsOfAnyLayout.empty() && std::ranges::none_of(stages, isConvolution)) {
    return stages;
  }
  const BufferNames pinned = findPinned(stages, outputs, options);
  BufferNames computed;
  std::unordered_map<std::string, Buffer> leaders;
  Rewriter toNewStrides([&](const Expr& node) {
    const auto moved = leaders.find(node->buffer.name);
    if (moved == leaders.end() || moved->second == node->buffer) {
      return node;
    }
    const std::span<const Expr> indices = node->loadIndices();
    return load(moved->second, {indices.begin(), indices.end()}, node->loadPredicate());
  });
  for (Stage& stage : stages) {
    computed.insert(stage.buffer.name);
    if (isConvolution(stage)) {
      leaders.emplace(stage.buffer.name, stage.buffer);
    }
    rewriteValues(stage, toNewStrides);
    if (stage.is<Assertion>() || pinned.contains(stage.buffer.name)) {
      continue;
    }
    const auto leads = [&](const std::string& name) {
      return leaders.contains(name) || (copiesImages(stage) && !computed.contains(name));
    };
    Exprs strides = followingStrides(stage, leads, assume);
    if (strides != stage.buffer.strides) {
      stage.buffer.strides = std::move(strides);
      leaders.emplace(stage.buffer.name, stage.buffer);
    }
  }
  return stages;
}

}  // namespace fusewire
