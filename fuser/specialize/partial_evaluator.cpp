#include "fuser/specialize/partial_evaluator.h"

#include <algorithm>
#include <utility>

#include "fuser/program/autodiff/pullback.h"
#include "fuser/specialize/fresh_results.h"
#include "fuser/specialize/late_branches.h"
#include "fuser/specialize/rolled_loop.h"
#include "fuser/support/process.h"
#include "tensorexpr/analysis/index_complexity.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/scalar/lists.h"
#include "tensorexpr/operators/scalar/queries.h"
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

/// Whether it changes nothing that exists, and so may be lowered again by another plan.
bool onlyDescribes(const Instruction& instruction) {
  return instruction.kind == Kind::MakeList || instruction.kind == Kind::Member ||
         (instruction.kind == Kind::Operator && !instruction.isWork() &&
          instruction.op.form == OperatorForm::Form::Plain);
}

/// The host reads such a value before any step runs, and so before an effect could change it.
bool isInputByValue(const Value& value) {
  return std::ranges::any_of(tensorsIn(value), [](const Tensor& tensor) {
    const Storage& storage = tensor.storage();
    return storage.input && !storage.isConstant && storage.hostValue.defined();
  });
}

GlobalState globalStateOf(const CallReader& call, const Options& options) {
  GlobalState globalState = call.metadata().signature.globalState;
  globalState.drawsInKernels = options.relaxedNumerics;
  return globalState;
}

}  // namespace

PartialEvaluator::PartialEvaluator(const Program& program, size_t begin, CallReader& call,
                                   ShapeProfile& shapeProfile, Assumptions& assume,
                                   const Options& options, std::optional<Cut> cut)
    : program_(&program),
      range_{begin, begin},
      branchProfile_(&shapeProfile.branchProfile()),
      heap_(program, SegmentInputs(program, call, shapeProfile, assume, options), assume),
      lowering_(assume, globalStateOf(call, options)),
      cut_(std::move(cut)),
      tape_(cut_),
      unbound_(program) {
  if (!branchProfile_->allowsSpeculation()) {
    lowering_.forbidSpeculation();
  }
  // Where the latest run of views began. A graph break leaves them to the next plan, which could
  // not write to a view if it also took the whole tensor as an input.
  size_t firstView = begin;
  AbstractHeap::Mark beforeViews = heap_.mark();
  size_t afterLastEffect = begin;
  while (!shouldEndAt(range_.end)) {
    ensure(!isExiting(), "the process goes on");
    const AbstractHeap::Mark mark = heap_.mark();
    const Instruction& instruction = program.instructions[range_.end];
    const size_t stageCount = lowering_.stages().size();
    const size_t effectCount = lowering_.effectCount();
    try {
      range_.end = lower(range_.end);
    } catch (const Refusal& refusal) {
      const bool isBreak = dynamic_cast<const GraphBreak*>(&refusal) != nullptr;
      const bool splitsKernels = afterLastEffect != firstView && instruction.ownEntry == nullptr;
      if (isBreak && afterLastEffect != begin && splitsKernels) {
        branchProfile_->noteEnd(afterLastEffect);
        hasMovedItsEnd_ = true;
      }
      if (isBreak && firstView != begin) {
        heap_.rollBack(beforeViews);
        range_.end = firstView;
        break;
      }
      heap_.rollBack(mark);  // A loop may have got some way.
      if (!isBreak || range_.end == begin) {
        refusal_ = {instruction.name, refusal.what()};
      }
      break;
    }
    if (lowering_.effectCount() != effectCount) {
      afterLastEffect = range_.end;
    }
    if (!onlyDescribes(instruction) || lowering_.stages().size() != stageCount) {
      firstView = range_.end;
      beforeViews = heap_.mark();
    }
  }
  lowering_.attributeNewStagesTo(std::min(range_.end, program_->size() - 1));
  branchProfile_->notePath(path_);
}

std::optional<Cut> PartialEvaluator::neededCut() {
  std::optional<Cut> cut = unbound_.neededCut(range_.end);
  return cut || tape_.isEmpty() ? cut : tape_.neededCut(liveOuts().results);
}

DerivativeAndValues PartialEvaluator::derivativeOf(const LiveOuts& liveOuts) {
  DerivativeAndValues made = divideIntoCones(tape_, liveOuts.results, lowering_);
  lowering_.attributeNewStagesTo(std::min(range_.end, program_->size() - 1));
  return made;
}

Tape& PartialEvaluator::tape() {
  tape_.moveTo(range_.end, binder().tensorsThatNeedGradients());
  return tape_;
}

bool PartialEvaluator::shouldEndAt(size_t position) const {
  return position == program_->size() || program_->isOutsideAt(position) ||
         branchProfile_->endsAt(position) ||
         (program_->instructions[position].kind == Kind::Branch && position != range_.begin &&
          branchProfile_->multipliesPaths(position));
}

size_t PartialEvaluator::lower(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  switch (instruction.kind) {
    case Kind::Unknown:
      throw Refusal("the operator has no lowering");
    case Kind::Branch:
      return followBranch(position);
    case Kind::Loop:
      isRolledLoop(*program_, position) ? rollLoop(position) : unrollLoop(position);
      break;
    case Kind::Decomposed:
      followDefinition(position);
      break;
    case Kind::Operator:
      unbindsForLoop(*program_, position) ? unbindForLoop(position)
                                          : define(instruction.outputs, lowerOperator(position));
      break;
    case Kind::ListItem:
      lowerListItem(position);
      break;
    case Kind::ListLength:
      lowerListLength(position);
      break;
    case Kind::GradMode:
      define(instruction.outputs, {heap_.inputs().isGradEnabled(instruction.outputs.front())});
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
      lowerOnHeap(instruction);
  }
  lowering_.attributeNewStagesTo(position);
  return instruction.end;
}

void PartialEvaluator::lowerRegion(const Region& region, const char* where) {
  size_t next = region.begin;
  try {
    while (next != region.end - 1) {
      next = lower(next);
    }
  } catch (const GraphBreak&) {
    throw;
  } catch (const Refusal& refusal) {
    throw Refusal(program_->instructions[next].name + " " + where + ": " + refusal.what());
  }
}

size_t PartialEvaluator::followBranch(size_t position) {
  const Instruction& branch = program_->instructions[position];
  const Expr condition = valuesOf(branch.inputs).front().as<Expr>();
  if (isLate(condition)) {
    if (const std::optional<bool> way = onlyCompiledWay(*program_, position)) {
      lowering_.expect(*way ? condition : ~condition);
      return branch.regions[*way ? 0 : 1].begin;
    }
    if (rolledLoop_ == nullptr || !mayTakeBothWays(*program_, position)) {
      throw GraphBreak("the way that a branch takes changes while the plan runs");
    }
    takeBothWays(position, condition);
    return branch.end;
  }
  const bool holds = lowering_.assume().holds(condition);
  const size_t next = branch.regions[holds ? 0 : 1].begin;
  branchProfile_->noteBranch(position, next);
  path_ = followedBy(path_, next);
  return next;
}

void PartialEvaluator::takeBothWays(size_t position, const Expr& condition) {
  const Instruction& branch = program_->instructions[position];
  const Lowering::Enclosure enclosure(lowering_);
  const size_t firstStage = lowering_.stages().size();
  // A check of the way that eager does not take may fail, and ATen would not raise.
  takesBothWays_ = true;
  std::vector<std::vector<HeapId>> ways;
  for (const Region& region : branch.regions) {
    const RolledLoop::Way way(*rolledLoop_, ways.empty() ? condition : ~condition);
    lowerRegion(region, "in a branch");
    ways.push_back(objectsOf(program_->instructions[region.end - 1].inputs));
  }
  for (const Stage& stage : std::span(lowering_.stages()).subspan(firstStage)) {
    refuseUnless(!isRngCall(stage), "only some turns draw random numbers");
    refuseUnless(!stage.is<Assertion>() || stage.device.isCpu(),
                 "a GPU could not recover from a check that eager skips");
  }
  for (size_t output = 0; output < branch.outputs.size(); ++output) {
    const ValueId id = branch.outputs[output];
    heap_.define(id, rolledLoop_->choose(id, condition, ways[0][output], ways[1][output]));
  }
}

/// The tape records each operator once, and knows nothing of what a loop carries.
void PartialEvaluator::requireNoGradients() const {
  if (!binder().tensorsThatNeedGradients().empty()) {
    throw GraphBreak("a tensor that needs a gradient");
  }
}

void PartialEvaluator::rollLoop(size_t position) {
  const Instruction& loop = program_->instructions[position];
  const Value::List limits = valuesOf({loop.inputs[0], loop.inputs[1]});
  const Expr runs = gt(limits[0].as<Expr>(), 0) & limits[1].as<Expr>();
  if (!holdsOrIsExpected(lowering_, runs)) {
    const std::vector<HeapId> inputs = objectsOf(loop.inputs);
    refuseUnless(inputs.size() == limits.size() + loop.outputs.size(), "it stacks no rows");
    nameObjects(loop.outputs, std::span(inputs).subspan(limits.size()));
    return;
  }
  const Lowering::Mark before = lowering_.mark();
  RolledLoop* const outer = rolledLoop_;
  RolledLoop rolled(*program_, position, heap_, lowering_);
  try {
    rolled.start(outer);
    lowering_.attributeNewStagesTo(position);
    rolledLoop_ = &rolled;
    lowerRegion(loop.regions.front(), "in its body");
    rolled.finish();
    requireNoGradients();
    rolledLoop_ = outer;
  } catch (const Refusal&) {
    rolledLoop_ = outer;
    rolled.undoWrites();
    lowering_.rollBack(before);
    throw;
  }
}

void PartialEvaluator::unrollLoop(size_t position) {
  const Instruction& loop = program_->instructions[position];
  const Region& body = loop.regions.front();
  const size_t bodyEnd = body.end - 1;
  Assumptions& assume = lowering_.assume();

  refuseUnless(!branchProfile_->operands().keepsChanging(position),
               "its count of iterations keeps changing");
  std::vector<HeapId> state = objectsOf(loop.inputs);
  const int64_t count = assume.fix(heap_.valueOf(state.front()).as<Expr>()).bits;
  // TorchScript unrolls a loop into two, whose counts change together.
  branchProfile_->operands().note(position, followedBy(std::exchange(lastLoopCount_, count), count),
                                  std::clamp<int64_t>(count, 0, kMaxIterations));
  refuseUnless(count <= kMaxIterations, "it has too many iterations");
  state.erase(state.begin());
  const auto goesOn = [&] { return assume.holds(heap_.valueOf(state.front()).as<Expr>()); };
  for (int64_t done = 0; done < count && goesOn(); ++done) {
    state.front() = heap_.make(body.parameters.front(), indexConstant(done));
    nameObjects(body.parameters, state);
    for (size_t next = body.begin; next != bodyEnd;) {
      next = lower(next);
    }
    state = objectsOf(program_->instructions[bodyEnd].inputs);
  }
  nameObjects(loop.outputs, std::span(state).subspan(1));
}

/// If any of the definition is refused, the operator is.
void PartialEvaluator::followDefinition(size_t position) {
  const Instruction& call = program_->instructions[position];
  const Region& body = call.regions.front();
  const size_t bodyEnd = body.end - 1;
  refuseUnless(!lowering_.globalState().cpuAutocast && !lowering_.globalState().cudaAutocast,
               "the operator may have an autocast rule of its own");
  // Even an argument that the definition leaves alone may need a gradient.
  const Value::List arguments = valuesOf(call.inputs);
  refuseUnless(!tape().needsGradient(arguments), "a tensor that needs a gradient");
  nameObjects(body.parameters, objectsOf(call.inputs));

  const Lowering::Mark before = lowering_.mark();
  try {
    lowerRegion(body, "in its definition");
    const Value::List results = valuesOf(program_->instructions[bodyEnd].inputs);
    define(call.outputs, withoutAliases(lowering_, results, arguments));
  } catch (const Refusal&) {
    lowering_.rollBack(before);  // Its checks and draws would run though nothing reads them.
    throw;
  }
}

Value::List PartialEvaluator::lowerOperator(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  refuseUnless(!branchProfile_->operands().keepsChanging(position),
               "an index or a list keeps changing");
  refuseUnless(!branchProfile_->operands().wasMisforeseen(position),
               "its results were not those that a plan foresaw");
  if (pendingWrites_.holdTooMuch()) {
    throw GraphBreak("its writes to inputs would keep too much memory alive");
  }

  Value::List arguments = valuesOf(instruction.inputs);
  if (std::ranges::any_of(arguments, endsLongChain)) {
    throw GraphBreak("it continues a long chain of views or of sizes");
  }
  if (rolledLoop_ != nullptr) {
    requireNoGradients();
  }
  if (instruction.ownEntry != nullptr) {
    refuseUnless(program_->outputsOfAnyLayout.empty(),
                 "a plan with such a step could not choose its outputs' layouts");
    refuseUnless(!tape().needsGradient(arguments), "a tensor that needs a gradient");
  } else if (lowering_.effectCount() > 0 && std::ranges::any_of(arguments, isInputByValue)) {
    throw GraphBreak("an effect may have changed an input of one element");
  }
  std::vector<Argument> named;
  ListedTensors listed;
  for (size_t input = 0; input < arguments.size(); ++input) {
    listed.add(arguments[input], lowering_.assume());
    named.push_back({instruction.inputNames[input], std::move(arguments[input])});
  }
  named.insert(named.end(), instruction.attributes.begin(), instruction.attributes.end());
  if (rolledLoop_ != nullptr && rolledLoop_->writesRow(instruction.op, named)) {
    return Value::List(1, rolledLoop_->writeRow(instruction.op, std::move(named)));
  }
  const Value result = tape().lower(instruction.op, lowering_, std::move(named),
                                    program_->resultUsesOf(instruction));

  pendingWrites_.update(lowering_, binder().tensors());
  listed.add(result, lowering_.assume());
  if (listed.count > 0 && instruction.kind == Kind::Operator) {
    branchProfile_->operands().note(position, listed.kind, listed.count);
  }
  return instruction.unpacksResult ? result.as<Value::List>() : Value::List(1, result);
}

void PartialEvaluator::unbindForLoop(size_t position) {
  const Instruction& unbind = program_->instructions[position];
  const Value::List arguments = valuesOf(unbind.inputs);
  refuseUnless(!tape().needsGradient(arguments), "a tensor that needs a gradient");
  if (cut_ && cut_->position == position) {
    throw GraphBreak(cut_->reason);
  }
  const auto whole = tape().lower("aten::alias", lowering_, {{"self", arguments[0]}}).as<Tensor>();
  refuseUnless(whole.rank() > 0, "the tensor has no dimensions");
  const int64_t dim = wrapDim(lowering_.assume().fix(arguments[1].as<Expr>()).bits, whole.rank());
  unbound_.add(unbind.outputs.front(), {whole, dim, position});
}

void PartialEvaluator::lowerListLength(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  if (const UnboundLists::List* unbound = unbound_.find(instruction.inputs.front())) {
    define(instruction.outputs, Value::List(1, unbound->whole.sizes()[unbound->dim]));
    return;
  }
  const HeapId list = heap_.objectOf(instruction.inputs.front());
  define(instruction.outputs, heap_.defersAppends(list) ? Value::List(1, heap_.lengthOf(list))
                                                        : lowerOperator(position));
}

void PartialEvaluator::lowerListItem(size_t position) {
  const Instruction& instruction = program_->instructions[position];
  const ValueId index = instruction.inputs.back();
  const ValueId item = instruction.outputs.front();
  if (const UnboundLists::List* unbound = unbound_.find(instruction.inputs.front())) {
    std::vector<Argument> named = {{"self", unbound->whole},
                                   {"dim", indexConstant(unbound->dim)},
                                   {"index", valuesOf({index}).front()}};
    define(instruction.outputs, Value::List(1, tape().lower("aten::select", lowering_, named)));
    return;
  }
  const HeapId list = heap_.objectOf(instruction.inputs.front());
  if (heap_.isReference(list)) {
    heap_.define(item, heap_.itemOf(item, list, index));
    return;
  }
  define(instruction.outputs, lowerOperator(position));
  if (const Expr chosen = valuesOf({index}).front().as<Expr>(); !chosen.integer()) {
    branchProfile_->operands().note(position, lowering_.assume().fix(chosen).bits, 1);
  }
}

void PartialEvaluator::addGradients(const Instruction& instruction) {
  std::vector<HeapId> terms = objectsOf(instruction.inputs);
  std::erase_if(terms, [&](HeapId term) { return !heap_.isDefined(term); });
  if (terms.empty()) {
    define(instruction.outputs, {Value()});
  } else if (terms.size() == 1) {
    nameObjects(instruction.outputs, terms);
  } else {
    const Value::List values = valuesOf(instruction.inputs);
    std::vector<Argument> named = {
        {"self", values[0]}, {"other", values[1]}, {"alpha", indexConstant(1)}};
    define(instruction.outputs, Value::List(1, tape().lower("aten::add", lowering_, named)));
  }
}

void PartialEvaluator::editList(const Instruction& instruction, const std::vector<HeapId>& inputs) {
  const HeapId list = inputs[0];
  const bool isAppend = instruction.kind == Kind::Append;
  const bool outlivesTurn = rolledLoop_ != nullptr && !rolledLoop_->owns(list);
  if (outlivesTurn) {
    refuseUnless(isAppend || extendsList(instruction.name),
                 "it changes a list other than at its end");
    const Value added = heap_.valueOf(inputs[1]);
    for (const Value& item : isAppend ? Value::List(1, added) : added.as<Value::List>()) {
      rolledLoop_->append(list, item);
    }
  } else if (isAppend) {
    heap_.append(list, inputs[1]);
  } else {
    refuseUnless(!heap_.isReference(list), "it changes a list from outside the plan");
    heap_.replaceItems(
        list, editedList(instruction.name, valuesOf(instruction.inputs), lowering_.assume()));
  }
}

/// The instructions for which it matters which object a value is.
void PartialEvaluator::lowerOnHeap(const Instruction& instruction) {
  const std::vector<HeapId> inputs = objectsOf(instruction.inputs);
  const std::vector<ValueId>& outputs = instruction.outputs;
  switch (instruction.kind) {
    case Kind::Append:
    case Kind::EditList:
      editList(instruction, inputs);
      nameObjects(outputs, inputs);
      break;
    case Kind::MakeTuple:
      heap_.define(outputs[0], heap_.makeTuple(outputs[0], inputs));
      break;
    case Kind::UnpackTuple:
      for (uint32_t slot = 0; slot < outputs.size(); ++slot) {
        heap_.define(outputs[slot], heap_.member(outputs[slot], inputs[0], slot));
      }
      break;
    case Kind::Member:
      heap_.define(outputs[0], heap_.member(outputs[0], inputs[0], instruction.slot));
      break;
    case Kind::Is:
      define(outputs, {heap_.areSame(inputs[0], inputs[1])});
      break;
    case Kind::IsNot:
      define(outputs, {~heap_.areSame(inputs[0], inputs[1])});
      break;
    case Kind::AnyGradient: {
      const auto isDefined = [&](HeapId gradient) { return heap_.isDefined(gradient); };
      define(outputs, {boolConstant(std::ranges::any_of(inputs, isDefined))});
      break;
    }
    default:
      nameObjects(outputs, inputs);
  }
}

std::vector<HeapId> PartialEvaluator::objectsOf(const std::vector<ValueId>& ids) {
  std::vector<HeapId> objects;
  for (const ValueId id : ids) {
    objects.push_back(heap_.objectOf(id));
  }
  return objects;
}

/// All are bound before any is refused, so that the signature shows what the instruction was given.
Value::List PartialEvaluator::valuesOf(const std::vector<ValueId>& ids) {
  Value::List values;
  for (const HeapId object : objectsOf(ids)) {
    values.push_back(heap_.valueOf(object));
  }
  for (const Value& value : values) {
    value.requireSupported();
  }
  return values;
}

/// There may be more objects than names.
void PartialEvaluator::nameObjects(const std::vector<ValueId>& ids,
                                   std::span<const HeapId> objects) {
  for (size_t position = 0; position < ids.size(); ++position) {
    heap_.define(ids[position], objects[position]);
  }
}

void PartialEvaluator::define(const std::vector<ValueId>& ids, Value::List values) {
  refuseUnless(values.size() == ids.size(), "the count of results is wrong");
  for (size_t position = 0; position < ids.size(); ++position) {
    heap_.define(ids[position], heap_.make(ids[position], std::move(values[position])));
  }
}

}  // namespace fusewire
