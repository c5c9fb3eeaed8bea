// Views, joins and rearrangements.

#include "tensorexpr/operators/view/views.h"

#include <limits>

#include "fuser/program/autodiff/rules/rules.h"
#include "fuser/program/autodiff/tape.h"
#include "tensorexpr/operators/table.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Term narrowed(const Term& tensor, int64_t dim, const Expr& start, const Expr& end) {
  return aten("slice.Tensor", {tensor, dim, start, end});
}

void reshape(Pullback& op) {
  refuseUnless(!op.has("dtype"), "it reinterprets bits");
  refuseUnless(op.results().size() == 1, "it takes a list");
  op.give(op.self(), op.reshaped(op.gradient(), op.self().sizes()));
  op.giveNothing("other");
}

void expand(Pullback& op) {
  op.giveSummed("self", op.gradient());
  op.giveNothing("other");
}

void sumToSize(Pullback& op) {
  op.give("self", op.expanded(op.gradient(), op.self().sizes()));
}

void swapLastTwo(Pullback& op) {
  const bool isMatrix = op.self().rank() >= 2;
  op.give("self", isMatrix ? aten("transpose.int", {op.gradient(), -2, -1}) : op.gradient());
}

void permute(Pullback& op) {
  const std::vector<int64_t> dims = distinctDims(op, "dims", op.self().rank());
  std::vector<int64_t> inverse(dims.size());
  for (int64_t dim = 0; dim < std::ssize(dims); ++dim) {
    inverse[dims[dim]] = dim;
  }
  op.give("self", aten("permute", {op.gradient(), inverse}));
}

void moveDims(Pullback& op) {
  const bool takesLists = op.get("source").is<Value::List>();
  op.give("self", aten(takesLists ? "movedim.intlist" : "movedim.int",
                       {op.gradient(), op["destination"], op["source"]}));
}

void giveSlice(Pullback& op, const Term& start, const Term& end, const Term& step) {
  op.give("self", aten("slice_backward",
                       {op.gradient(), op.shape(op.self().sizes()), op["dim"], start, end, step}));
}

void slice(Pullback& op) {
  const Term end = op.has("end") ? op["end"] : std::numeric_limits<int64_t>::max();
  giveSlice(op, op.has("start") ? op["start"] : 0, end, op["step"]);
}

void narrow(Pullback& op) {
  const Expr given = op.size("start");
  const Expr size = op.self().sizes()[op.dim("dim", op.self().rank())];
  const Expr start = op.assume().holds(lt(given, 0)) ? given + size : given;
  giveSlice(op, start, start + op.size("length"), 1);
}

void selectOne(Pullback& op) {
  op.give("self", aten("select_backward",
                       {op.gradient(), op.shape(op.self().sizes()), op["dim"], op["index"]}));
}

void diagonal(Pullback& op) {
  op.give("self", aten("diagonal_backward", {op.gradient(), op.shape(op.self().sizes()),
                                             op["offset"], op["dim1"], op["dim2"]}));
}

/// For an operator that divides `self` into parts, which `join` puts together again.
Differentiate joinedBy(std::string_view join) {
  return [join](Pullback& op) { op.give("self", aten(join, {op.gradients(), op["dim"]})); };
}

void concatenate(Pullback& op) {
  const int64_t dim = op.dim("dim", op.result().rank());
  Expr start = indexConstant(0);
  for (const Tensor& part : op.tensors("tensors")) {
    if (part.rank() != op.result().rank()) {  // An empty vector joins anything.
      op.give(part, op.zeros(part.sizes()));
      continue;
    }
    const Expr end = start + part.sizes()[dim];
    op.give(part, narrowed(op.gradient(), dim, start, end));
    start = end;
  }
}

void stack(Pullback& op) {
  int64_t position = 0;
  for (const Tensor& part : op.tensors("tensors")) {
    op.give(part, aten("select.int", {op.gradient(), op["dim"], position++}));
  }
}

void roll(Pullback& op) {
  TermList back;
  for (const Expr& shift : op.sizes("shifts")) {
    back.emplace_back(-shift);
  }
  op.give("self", aten("roll", {op.gradient(), back, op["dims"]}));
}

/// The copies of each dimension get one of their own, which is summed.
void repeat(Pullback& op) {
  const Exprs counts = op.sizes("repeats");
  Exprs sizes = op.self().sizes();
  sizes.insert(sizes.begin(), counts.size() - sizes.size(), indexConstant(1));
  Exprs apart;
  Exprs once;
  for (size_t dim = 0; dim < counts.size(); ++dim) {
    apart.insert(apart.end(), {counts[dim], sizes[dim]});
    once.insert(once.end(), {indexConstant(1), sizes[dim]});
  }
  refuseUnless(std::ssize(apart) <= kMaxRank, "it has too many dimensions");
  const Term sums = op.summed(op.reshaped(op.gradient(), apart), apart, once);
  op.give("self", aten("contiguous", {op.reshaped(sums, op.self().sizes())}));
}

/// The results of the operator `name`, each of which expands one of its `tensors`, as operators of
/// their own. So each depends on that tensor alone. `aligned` gives it its place in the result.
Value expandEach(std::string_view name, Call& call, Tape& tape,
                 const std::function<Value(const Tensor&, size_t)>& aligned) {
  const std::vector<Tensor> tensors = call.tensors("tensors");
  const OperatorForm op = findOperator(name, /*involvesTensors=*/true).value();
  Value::List results = lowerCall(op, call.lowering(), call.arguments()).as<Value::List>();
  for (size_t position = 0; position < tensors.size(); ++position) {
    Value& result = results[position];
    if (!result.as<Tensor>().isSameObject(tensors[position])) {
      result = tape.lower("aten::expand_as", call.lowering(),
                          {{"self", aligned(tensors[position], position)}, {"other", result}});
    }
  }
  return results;
}

std::optional<Value> broadcastEach(Call& call, Tape& tape) {
  return expandEach("aten::broadcast_tensors", call, tape,
                    [](const Tensor& tensor, size_t /*position*/) { return tensor; });
}

std::optional<Value> gridOfAxes(Call& call, Tape& tape) {
  const size_t rank = call.tensors("tensors").size();
  return expandEach("aten::meshgrid", call, tape, [&](const Tensor& axis, size_t position) {
    const bool isSwapped = call.text("indexing") == "xy" && rank > 1 && position < 2;
    Value::List sizes(rank, indexConstant(1));
    sizes[isSwapped ? 1 - position : position] = axis.numel();
    return tape.lower("aten::view", call.lowering(), {{"self", axis}, {"size", sizes}});
  });
}

}  // namespace

Rules viewRules() {
  Rules rules = {
      {"unsqueeze", through("squeeze.dim", {"dim"})},
      {"expand", expand},
      {"expand_as", expand},
      {"broadcast_to", expand},
      {"sum_to_size", sumToSize},
      {"_grad_sum_to_size", sumToSize},
      {"t", swapLastTwo},
      {"mT", swapLastTwo},
      {"transpose", through("transpose.int", {"dim0", "dim1"})},
      {"swapdims", through("transpose.int", {"dim0", "dim1"})},
      {"swapaxes", through("transpose.int", {"axis0", "axis1"})},
      {"numpy_T", through("numpy_T")},
      {"permute", permute},
      {"movedim", moveDims},
      {"moveaxis", moveDims},
      {"slice", slice},
      {"narrow", narrow},
      {"select", selectOne},
      {"diagonal", diagonal},
      {"slice_backward", through("slice.Tensor", {"dim", "start", "end", "step"})},
      {"select_backward", through("select.int", {"dim", "index"})},
      {"diagonal_backward", through("diagonal", {"offset", "dim1", "dim2"})},
      {"unbind", joinedBy("stack")},
      {"cat", concatenate},
      {"concat", concatenate},
      {"concatenate", concatenate},
      {"stack", stack},
      {"flip", through("flip", {"dims"})},
      {"tril", through("tril", {"diagonal"})},
      {"triu", through("triu", {"diagonal"})},
      {"pixel_shuffle", through("pixel_unshuffle", {"upscale_factor"})},
      {"pixel_unshuffle", through("pixel_shuffle", {"downscale_factor"})},
      {"roll", roll},
      {"repeat", repeat},
      {"broadcast_tensors", nullptr, broadcastEach},
      {"meshgrid", nullptr, gridOfAxes},
  };
  for (const std::string_view name : {"alias", "flatten", "ravel", "reshape", "reshape_as",
                                      "squeeze", "unflatten", "_unsafe_view", "view", "view_as"}) {
    rules.push_back({name, reshape});
  }
  for (const std::string_view name : {"chunk", "prim::ConstantChunk", "split", "split_with_sizes",
                                      "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"}) {
    rules.push_back({name, joinedBy("cat")});
  }
  return rules;
}

}  // namespace fusewire
