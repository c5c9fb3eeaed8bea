#include "fuser/specialize/rolled_loop.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;

/// A loop's count and its condition come before the values that it carries.
constexpr size_t kFirstCarried = 2;

bool isLeaf(const Type& type) {
  return type.is(Type::Kind::Tensor) || type.is(Type::Kind::Int) || type.is(Type::Kind::Float) ||
         type.is(Type::Kind::Bool);
}

bool isTupleOfLeaves(const Type& type) {
  return type.is(Type::Kind::Tuple) && std::ranges::all_of(type.items, isLeaf);
}

/// The lists from before `body` that it may append to, and those that it passes to inner loops.
std::vector<ValueId> listsChangedBy(const Program& program, const Region& body) {
  std::unordered_set<ValueId> inner;
  std::vector<ValueId> lists;
  for (size_t position = body.begin; position < body.end; ++position) {
    const Instruction& instruction = program.instructions[position];
    const bool edits = instruction.kind == Kind::Append || instruction.kind == Kind::EditList;
    const size_t count = instruction.kind == Kind::Loop ? instruction.inputs.size() : edits ? 1 : 0;
    for (const ValueId id : std::span(instruction.inputs).first(count)) {
      if (program.types[id].is(Type::Kind::List) && !inner.contains(id)) {
        lists.push_back(id);
      }
    }
    inner.insert(instruction.outputs.begin(), instruction.outputs.end());
    for (const Region& region : instruction.regions) {
      inner.insert(region.parameters.begin(), region.parameters.end());
    }
  }
  return lists;
}

/// The parameters of a loop's body, and the tensors from before it, that in-place operators take.
struct WrittenValues {
  std::vector<ValueId> whole;
  std::vector<ValueId> inParts;  ///< By way of a subscript. None is a parameter.
};

WrittenValues tensorsWrittenBy(const Program& program, const Region& body) {
  struct Origin {
    std::optional<ValueId> id;
    bool isPart = false;
  };
  // Of the values that the body defines: the one from outside that each is or is a part of, if any.
  std::unordered_map<ValueId, Origin> origins;
  const auto originOf = [&](ValueId id) {
    return origins.contains(id) ? origins.at(id) : Origin{id};
  };
  WrittenValues written;
  for (size_t position = body.begin; position < body.end; ++position) {
    const Instruction& instruction = program.instructions[position];
    Origin target;
    if (instruction.isWork() && instruction.op.form == OperatorForm::Form::InPlace &&
        program.types[instruction.inputs.front()].is(Type::Kind::Tensor)) {
      target = originOf(instruction.inputs.front());
      if (target.id && (!target.isPart || std::ranges::count(body.parameters, *target.id) == 0)) {
        (target.isPart ? written.inParts : written.whole).push_back(*target.id);
      }
    } else if (instruction.kind == Kind::Operator &&
               (instruction.name == "aten::select" || instruction.name == "aten::slice")) {
      target = {originOf(instruction.inputs.front()).id, /*isPart=*/true};
    }
    for (const ValueId output : instruction.outputs) {
      origins[output] = target;
    }
    for (const Region& region : instruction.regions) {
      for (size_t index = 0; index < region.parameters.size(); ++index) {
        const bool isCarried = instruction.kind == Kind::Loop && index > 0;
        origins[region.parameters[index]] =
            isCarried ? originOf(instruction.inputs[index + 1]) : Origin();
      }
    }
  }
  return written;
}

}  // namespace

bool hasWork(const Program& program, const Region& region) {
  const auto within =
      std::span(program.instructions).subspan(region.begin, region.end - region.begin);
  return std::ranges::any_of(within, &Instruction::isWork);
}

bool hasWorkWithin(const Program& program, size_t position) {
  return std::ranges::any_of(program.instructions[position].regions,
                             [&](const Region& region) { return hasWork(program, region); });
}

bool isRolledLoop(const Program& program, size_t position) {
  return program.instructions[position].kind == Kind::Loop && hasWorkWithin(program, position);
}

RolledLoop::Way::Way(RolledLoop& loop, const Expr& condition)
    : loop_(&loop),
      outerCondition_(std::exchange(loop.condition_, loop.condition_ & condition)),
      outerFirstOwned_(std::exchange(loop.firstOwned_, loop.heap_->nextObject())) {}

RolledLoop::Way::~Way() {
  loop_->condition_ = outerCondition_;
  loop_->firstOwned_ = outerFirstOwned_;
}

RolledLoop::RolledLoop(const Program& program, size_t position, AbstractHeap& heap,
                       Lowering& lowering)
    : program_(&program),
      loop_(&program.instructions[position]),
      heap_(&heap),
      lowering_(&lowering),
      builder_(lowering),
      count_(heap.valueOf(heap.objectOf(loop_->inputs.front())).as<Expr>()),
      condition_(boolConstant(true)),
      chosen_(lowering) {}

void RolledLoop::start(const RolledLoop* outer) {
  refuseUnless(!program_->comparesIdentities, "the program asks whether two tensors are one");
  const Region& body = loop_->regions.front();
  outer_ = outer;
  const WrittenValues written = tensorsWrittenBy(*program_, body);
  heap_->define(body.parameters.front(), heap_->make(body.parameters.front(), builder_.turn()));
  for (size_t index = 0; index + kFirstCarried < loop_->inputs.size(); ++index) {
    const ValueId parameter = body.parameters[index + 1];
    const HeapId initial = heap_->objectOf(loop_->inputs[index + kFirstCarried]);
    initial_.push_back(initial);
    current_.push_back(
        std::ranges::count(written.whole, parameter) > 0 ? initial : carry(parameter, initial));
    heap_->define(parameter, current_.back());
  }
  for (const ValueId id : written.whole) {
    builder_.carryInPlace(heap_->valueOf(heap_->objectOf(id)).as<Tensor>());
  }
  for (const ValueId id : written.inParts) {
    if (const Value value = heap_->valueOf(heap_->objectOf(id)); value.is<Tensor>()) {
      builder_.openRowsOf(value.as<Tensor>());
    }
  }
  for (const ValueId list : listsChangedBy(*program_, body)) {
    openCollection(heap_->objectOf(list));
  }
  firstObject_ = firstOwned_ = heap_->nextObject();
  firstStage_ = lowering_->stages().size();
  builder_.start();
}

HeapId RolledLoop::carry(ValueId parameter, HeapId initial) {
  Value::List leaves = leavesOf(parameter, initial);
  for (Value& leaf : leaves) {
    leaf = carry(leaf);
  }
  return leaves.empty() ? initial : objectOf(parameter, leaves);
}

Value RolledLoop::carry(const Value& initial) {
  if (initial.is<Expr>()) {
    return builder_.carry(initial.as<Expr>());
  }
  return builder_.carry(initial.as<Tensor>());
}

void RolledLoop::openCollection(HeapId list) {
  if (collectionOf(list) != nullptr) {
    return;
  }
  const OpenCollection* open = outer_ != nullptr ? outer_->collectionOf(list) : nullptr;
  refuseUnless(outer_ == nullptr || open != nullptr, "it fills a list of the loop around it");
  const uint32_t collection = open != nullptr ? open->collection : heap_->addCollection(list);
  Expr& count = heap_->countOf(collection);
  count = builder_.carry(count);
  collections_.push_back({list, collection, count});
}

const RolledLoop::OpenCollection* RolledLoop::collectionOf(HeapId list) const {
  const auto found = std::ranges::find_if(collections_, [&](const OpenCollection& open) {
    return heap_->areSameList(open.list, list);
  });
  return found == collections_.end() ? nullptr : &*found;
}

void RolledLoop::append(HeapId list, const Value& item) {
  const OpenCollection* open = collectionOf(list);
  refuseUnless(open != nullptr, "it appends to a list that it finds anew in each turn");
  const Tensor* tensor = item.is<Expr>() ? nullptr : &item.as<Tensor>();
  refuseUnless(tensor == nullptr || tensor->isBase() || !heap_->holdsBefore(firstObject_, *tensor),
               "it appends one view again and again");
  for (const RolledLoop* loop = this; loop != nullptr && tensor != nullptr; loop = loop->outer_) {
    refuseUnless(!loop->chosen_.involves(*tensor), "it appends a tensor that a branch chose");
  }
  builder_.collect(heap_->collect({open->collection, item, condition_}), tensor);
}

bool RolledLoop::writesRow(const OperatorForm& op, const std::vector<Argument>& arguments) const {
  return op.form == OperatorForm::Form::InPlace && op.touchesData() &&
         arguments.front().value.is<Tensor>() &&
         builder_.hasOpenRows(arguments.front().value.as<Tensor>());
}

Value RolledLoop::writeRow(const OperatorForm& op, std::vector<Argument> arguments) {
  const Tensor row = arguments.front().value.as<Tensor>();
  const Tensor copy = copyOf(*lowering_, row, MemoryFormat::Preserve);
  for (Argument& argument : arguments) {
    if (argument.value.is<Tensor>() && argument.value.as<Tensor>().sharesStorage(row)) {
      const auto& operand = argument.value.as<Tensor>();
      refuseUnless(operand.layout() == row.layout() && operand.dtype() == row.dtype(),
                   "an operand overlaps the target");
      argument.value = copy;
    }
  }
  const size_t firstStage = lowering_->stages().size();
  lowerCall(op, *lowering_, std::move(arguments));
  refuseUnless(std::ranges::none_of(std::span(lowering_->stages()).subspan(firstStage), isRngCall),
               "the numbers that it draws depend on where its target lies");
  const TensorType type{copy.dtype(), copy.device(), copy.sizes(), copy.strides()};
  builder_.writeRow(row, lowering_->compute(type, [&](const Exprs& at) {
    return select(condition_, copy.at(at), row.at(at));
  }));
  return row;
}

HeapId RolledLoop::choose(ValueId id, const Expr& condition, HeapId ifTrue, HeapId ifFalse) {
  if (ifTrue == ifFalse || heap_->isUninitialised(ifFalse)) {
    return ifTrue;
  }
  if (heap_->isUninitialised(ifTrue)) {
    return ifFalse;
  }
  Value::List leaves = leavesOf(id, ifTrue);
  const Value::List others = leavesOf(id, ifFalse);
  refuseUnless(!leaves.empty(), "a branch chooses something other than tensors and numbers");
  for (size_t index = 0; index < leaves.size(); ++index) {
    const Value& leaf = leaves[index];
    const Value& other = others[index];
    leaves[index] = leaf.is<Expr>() ? Value(select(condition, leaf.as<Expr>(), other.as<Expr>()))
                                    : chosen_.choose(condition, leaf.as<Tensor>(),
                                                     other.as<Tensor>(), firstStage_);
  }
  return objectOf(id, leaves);
}

Value::List RolledLoop::leavesOf(ValueId parameter, HeapId object) {
  const Type& type = program_->types[parameter];
  Value::List leaves;
  if (isLeaf(type)) {
    leaves.push_back(heap_->valueOf(object));
  } else if (isTupleOfLeaves(type)) {
    for (uint32_t slot = 0; slot < type.items.size(); ++slot) {
      leaves.push_back(heap_->valueOf(heap_->member(parameter, object, slot)));
    }
  }
  return leaves;
}

HeapId RolledLoop::objectOf(ValueId id, const Value::List& leaves) {
  std::vector<HeapId> items;
  for (const Value& leaf : leaves) {
    items.push_back(heap_->make(id, leaf));
  }
  return isLeaf(program_->types[id]) ? items.front() : heap_->makeTuple(id, std::move(items));
}

HeapId RolledLoop::passOn(size_t index, HeapId next) {
  const ValueId parameter = loop_->regions.front().parameters[index + 1];
  const Value::List currentLeaves = leavesOf(parameter, current_[index]);
  const Value::List nextLeaves = leavesOf(parameter, next);
  if (current_[index] == initial_[index] && !nextLeaves.empty()) {
    refuseUnless(nextLeaves.front().as<Tensor>().isSameObject(currentLeaves.front().as<Tensor>()),
                 "it writes to a tensor and then carries another");
    return initial_[index];
  }
  const bool stays = next == current_[index];
  refuseUnless(stays || !nextLeaves.empty(), "it carries something other than tensors and numbers");
  const bool isUsed = program_->lastUse[loop_->outputs[index]] != 0;
  for (size_t leaf = 0; leaf < nextLeaves.size(); ++leaf) {
    if (currentLeaves[leaf].is<Expr>()) {
      builder_.setNext(currentLeaves[leaf].as<Expr>(), nextLeaves[leaf].as<Expr>());
      continue;
    }
    const auto& tensor = nextLeaves[leaf].as<Tensor>();
    refuseUnless(stays || !isUsed || !builder_.isCurrent(tensor),
                 "it gives a tensor of the turn before the last");
    builder_.setNext(currentLeaves[leaf].as<Tensor>(), tensor);
    if (isUsed) {
      given_.push_back({currentLeaves[leaf].as<Tensor>(), tensor});
    }
  }
  return stays ? initial_[index] : next;
}

void RolledLoop::finish() {
  const std::vector<ValueId>& yielded =
      program_->instructions[loop_->regions.front().end - 1].inputs;
  const auto valueAt = [&](size_t index) {
    return heap_->valueOf(heap_->objectOf(yielded[index]));
  };
  std::vector<HeapId> results;
  for (size_t index = 0; index < current_.size(); ++index) {
    results.push_back(passOn(index, heap_->objectOf(yielded[index + 1])));
  }
  chosen_.finish(given_, eq(builder_.turn(), 0));
  std::vector<Tensor> stacks;
  for (size_t index = current_.size() + 1; index < yielded.size(); ++index) {
    stacks.push_back(builder_.stack(valueAt(index).as<Tensor>(), builder_.turn(), count_));
  }
  for (const OpenCollection& open : collections_) {
    builder_.setNext(open.count, heap_->countOf(open.collection));
  }
  builder_.finish(valueAt(0).as<Expr>() & lt(builder_.turn() + 1, count_));

  for (const Tensor& stack : stacks) {
    const Tensor copy = copyOf(*lowering_, stack, MemoryFormat::Contiguous);
    results.push_back(heap_->make(loop_->outputs[results.size()], copy));
  }
  for (size_t index = 0; index < results.size(); ++index) {
    heap_->define(loop_->outputs[index], results[index]);
  }
}

}  // namespace fusewire
