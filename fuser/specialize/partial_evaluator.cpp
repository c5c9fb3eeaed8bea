#include "fuser/specialize/partial_evaluator.h"

#include <algorithm>
#include <utility>

#include "fuser/specialize/fresh_results.h"
#include "fuser/support/process.h"
#include "tensorexpr/analysis/index_complexity.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/scalar/lists.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;

/// Of a loop over dimensions or over a list.
constexpr int64_t kMaxIterations = 64;

/// What the lists of tensors that an operator takes or gives make it compile.
struct ListedTensors {
  size_t count = 0;
  uint64_t kind = 0;

  /// Dtypes, and sizes of 0 and 1, count where items differ in them: not in a batch of one.
  void add(const Value& value, const Assumptions& assume) {
    if (!value.is<Value::List>()) {
      return;
    }
    std::optional<uint64_t> first;
    for (const Value& item : value.as<Value::List>()) {
      if (!item.is<Tensor>()) {
        continue;
      }
      auto classes = static_cast<uint64_t>(item.as<Tensor>().dtype());
      for (const Expr& size : item.as<Tensor>().sizes()) {
        classes = followedBy(classes, sizeClassOf(assume.estimate(size)));
      }
      first = first.value_or(classes);
      kind = followedBy(kind, classes - *first);
      ++count;
    }
  }
};

/// Views of views, and sizes that follow from sizes, cost more with each link of a chain. A new
/// plan takes such a tensor as an input, with plain sizes and strides. Networks stay far below both
/// limits.
bool endsLongChain(const Value& value) {
  constexpr int kMaxViewDepth = 64;
  constexpr int64_t kMaxSizeComplexity = 128;
  if (value.is<Value::List>()) {
    return std::ranges::any_of(value.as<Value::List>(), endsLongChain);
  }
  const auto isComplex = [](const Expr& size) { return complexityOf(size) > kMaxSizeComplexity; };
  return value.is<Tensor>() && (value.as<Tensor>().viewDepth() > kMaxViewDepth ||
                                std::ranges::any_of(value.as<Tensor>().sizes(), isComplex));
}

Ambient ambientOf(const CallReader& call, const Options& options) {
  Ambient ambient = call.description().signature.ambient;
  ambient.drawsInKernels = options.relaxedNumerics;
  return ambient;
}

}  // namespace

SegmentLowering::SegmentLowering(const Program& program, size_t begin, CallReader& call,
                                 History& history, Assumptions& assume, const Options& options)
    : program_(&program),
      range_{begin, begin},
      choices_(&history.choices()),
      cells_(program, SegmentInputs(program, call, history, assume, options), assume),
      lowering_(assume, ambientOf(call, options)) {
  if (choices_->hasLostBet()) {
    lowering_.refuseBets();
  }
  while (!shouldEndAt(range_.end)) {
    ensure(!isExiting(), "the process goes on");
    const Cells::Mark mark = cells_.mark();
    try {
      range_.end = lower(range_.end);
    } catch (const Refusal& refusal) {
      cells_.rollBack(mark);  // A loop may have got some way.
      if (dynamic_cast<const Cut*>(&refusal) == nullptr || range_.end == begin) {
        refusal_ = {program.instructions[range_.end].name, refusal.what()};
      }
      break;
    }
  }
  origins_.resize(lowering_.stages().size(), range_.end);
  choices_->notePath(path_);
}

bool SegmentLowering::shouldEndAt(size_t position) const {
  return position == program_->size() ||
         (program_->instructions[position].kind == Kind::Branch && position != range_.begin &&
          choices_->multipliesPaths(position));
}

size_t SegmentLowering::lower(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  switch (instruction.kind) {
    case Kind::Unknown:
      throw Refusal("the operator has no lowering");
    case Kind::Branch:
      return followBranch(position);
    case Kind::Loop:
      followLoop(position);
      break;
    case Kind::Decomposed:
      followDefinition(position);
      break;
    case Kind::Operator:
      define(instruction.outputs, lowerOperator(position));
      break;
    case Kind::ListItem:
      lowerListItem(position);
      break;
    case Kind::ListLength: {
      const CellId list = cells_.cellOf(instruction.inputs.front());
      define(instruction.outputs, cells_.isReference(list) ? Value::List(1, cells_.lengthOf(list))
                                                           : lowerOperator(position));
      break;
    }
    case Kind::GradMode:
      define(instruction.outputs, {cells_.inputs().isGradEnabled(instruction.outputs.front())});
      break;
    case Kind::ZeroGradient:
      define(instruction.outputs, {Value()});
      break;
    case Kind::AddGradients:
      addGradients(instruction);
      break;
    case Kind::MakeList:
      define(instruction.outputs, Value::List(1, Value(valuesOf(instruction.inputs))));
      break;
    case Kind::UnpackList:
      define(instruction.outputs, valuesOf(instruction.inputs).front().as<Value::List>());
      break;
    default:
      lowerOnCells(instruction);
  }
  origins_.resize(lowering_.stages().size(), position);
  return instruction.end;
}

size_t SegmentLowering::followBranch(size_t position) {
  const Instruction& branch = program_->instructions[position];
  const bool holds = lowering_.assume().holds(valuesOf(branch.inputs).front().as<Expr>());
  const size_t next = holds ? position + 1 : branch.otherwise;
  choices_->noteBranch(position, next);
  path_ = followedBy(path_, next);
  return next;
}

/// A loop's inputs and its body's parameters start with a count or a counter, and its inputs and
/// its body's results then have a condition. The carried values follow.
void SegmentLowering::followLoop(size_t position) {
  const Instruction& loop = program_->instructions[position];
  const size_t bodyEnd = loop.end - 1;
  Assumptions& assume = lowering_.assume();

  refuseUnless(!choices_->operands().keepsChanging(position),
               "its count of iterations keeps changing");
  std::vector<CellId> state = cellsOf(loop.inputs);
  const int64_t count = assume.fix(cells_.valueOf(state.front()).as<Expr>()).bits;
  // TorchScript unrolls a loop into two, whose counts change together.
  choices_->operands().note(position, followedBy(std::exchange(lastLoopCount_, count), count),
                            std::clamp<int64_t>(count, 0, kMaxIterations));
  refuseUnless(count <= kMaxIterations, "it has too many iterations");
  state.erase(state.begin());
  const auto goesOn = [&] { return assume.holds(cells_.valueOf(state.front()).as<Expr>()); };
  for (int64_t done = 0; done < count && goesOn(); ++done) {
    state.front() = cells_.make(loop.parameters.front(), indexConstant(done));
    nameCells(loop.parameters, state);
    for (size_t next = position + 1; next != bodyEnd;) {
      next = lower(next);
    }
    state = cellsOf(program_->instructions[bodyEnd].inputs);
  }
  nameCells(loop.outputs, std::span(state).subspan(1));
}

/// If any of the definition is refused, the operator is.
void SegmentLowering::followDefinition(size_t position) {
  const Instruction& call = program_->instructions[position];
  const size_t bodyEnd = call.end - 1;
  refuseUnless(!lowering_.ambient().cpuAutocast && !lowering_.ambient().cudaAutocast,
               "the operator may have an autocast rule of its own");
  // Even an argument that the definition leaves alone may need a gradient.
  const Value::List arguments = valuesOf(call.inputs);
  nameCells(call.parameters, cellsOf(call.inputs));

  const size_t stagesBefore = lowering_.stages().size();
  size_t next = position + 1;
  try {
    while (next != bodyEnd) {
      next = lower(next);
    }
    const Value::List results = valuesOf(program_->instructions[bodyEnd].inputs);
    define(call.outputs, withoutAliases(lowering_, results, arguments));
  } catch (const Refusal& refusal) {
    lowering_.truncate(stagesBefore);  // Its checks and draws would run though nothing reads them.
    if (dynamic_cast<const Cut*>(&refusal) != nullptr || next == bodyEnd) {
      throw;
    }
    throw Refusal(program_->instructions[next].name + " in its definition: " + refusal.what());
  }
}

Value::List SegmentLowering::lowerOperator(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  refuseUnless(!choices_->operands().keepsChanging(position), "an index or a list keeps changing");
  if (pendingWrites_.holdTooMuch()) {
    throw Cut("its writes to inputs would keep too much memory alive");
  }

  Value::List arguments = valuesOf(instruction.inputs);
  if (std::ranges::any_of(arguments, endsLongChain)) {
    throw Cut("it continues a long chain of views or of sizes");
  }
  std::vector<Argument> named;
  ListedTensors listed;
  for (size_t input = 0; input < arguments.size(); ++input) {
    listed.add(arguments[input], lowering_.assume());
    named.push_back({instruction.inputNames[input], std::move(arguments[input])});
  }
  named.insert(named.end(), instruction.attributes.begin(), instruction.attributes.end());
  const Value result = lowerCall(instruction.op, lowering_, std::move(named));

  pendingWrites_.update(lowering_, binder().tensors());
  listed.add(result, lowering_.assume());
  if (listed.count > 0 && instruction.kind == Kind::Operator) {
    choices_->operands().note(position, listed.kind, listed.count);
  }
  return instruction.unpacksResult ? result.as<Value::List>() : Value::List(1, result);
}

void SegmentLowering::lowerListItem(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  const CellId list = cells_.cellOf(instruction.inputs.front());
  const ValueId index = instruction.inputs.back();
  const ValueId item = instruction.outputs.front();
  if (cells_.isReference(list)) {
    cells_.define(item, cells_.itemOf(item, list, index));
    return;
  }
  define(instruction.outputs, lowerOperator(position));
  if (const Expr chosen = valuesOf({index}).front().as<Expr>(); !chosen.integer()) {
    choices_->operands().note(position, lowering_.assume().fix(chosen).bits, 1);
  }
}

void SegmentLowering::addGradients(const Instruction& instruction) {
  std::vector<CellId> terms = cellsOf(instruction.inputs);
  std::erase_if(terms, [&](CellId term) { return !cells_.isDefined(term); });
  if (terms.empty()) {
    define(instruction.outputs, {Value()});
  } else if (terms.size() == 1) {
    nameCells(instruction.outputs, terms);
  } else {
    const Value::List values = valuesOf(instruction.inputs);
    define(instruction.outputs, {Composer(lowering_)("add", values[0].as<Tensor>(), values[1])});
  }
}

/// The instructions for which it matters which object a value is.
void SegmentLowering::lowerOnCells(const Instruction& instruction) {
  const std::vector<CellId> inputs = cellsOf(instruction.inputs);
  const std::vector<ValueId>& outputs = instruction.outputs;
  switch (instruction.kind) {
    case Kind::Append:
      cells_.append(inputs[0], inputs[1]);
      nameCells(outputs, inputs);
      break;
    case Kind::EditList:
      refuseUnless(!cells_.isReference(inputs[0]), "it changes a list from outside the plan");
      cells_.replaceItems(inputs[0], editedList(instruction.name, valuesOf(instruction.inputs),
                                                lowering_.assume()));
      nameCells(outputs, inputs);
      break;
    case Kind::MakeTuple:
      cells_.define(outputs[0], cells_.makeTuple(outputs[0], inputs));
      break;
    case Kind::UnpackTuple:
      for (uint32_t slot = 0; slot < outputs.size(); ++slot) {
        cells_.define(outputs[slot], cells_.member(outputs[slot], inputs[0], slot));
      }
      break;
    case Kind::Member:
      cells_.define(outputs[0], cells_.member(outputs[0], inputs[0], instruction.slot));
      break;
    case Kind::Is:
      define(outputs, {cells_.areSame(inputs[0], inputs[1])});
      break;
    case Kind::IsNot:
      define(outputs, {~cells_.areSame(inputs[0], inputs[1])});
      break;
    case Kind::AnyGradient: {
      const auto isDefined = [&](CellId gradient) { return cells_.isDefined(gradient); };
      define(outputs, {boolConstant(std::ranges::any_of(inputs, isDefined))});
      break;
    }
    default:
      nameCells(outputs, inputs);
  }
}

std::vector<CellId> SegmentLowering::cellsOf(const std::vector<ValueId>& ids) {
  std::vector<CellId> cells;
  for (const ValueId id : ids) {
    cells.push_back(cells_.cellOf(id));
  }
  return cells;
}

/// All are bound before any is refused, so that the signature shows what the instruction was given.
Value::List SegmentLowering::valuesOf(const std::vector<ValueId>& ids) {
  Value::List values;
  for (const CellId cell : cellsOf(ids)) {
    values.push_back(cells_.valueOf(cell));
  }
  for (const Value& value : values) {
    value.requireSupported();
  }
  return values;
}

/// There may be more cells than names.
void SegmentLowering::nameCells(const std::vector<ValueId>& ids, std::span<const CellId> cells) {
  for (size_t position = 0; position < ids.size(); ++position) {
    cells_.define(ids[position], cells[position]);
  }
}

void SegmentLowering::define(const std::vector<ValueId>& ids, Value::List values) {
  refuseUnless(values.size() == ids.size(), "the count of results is wrong");
  for (size_t position = 0; position < ids.size(); ++position) {
    cells_.define(ids[position], cells_.make(ids[position], std::move(values[position])));
  }
}

}  // namespace fusewire
