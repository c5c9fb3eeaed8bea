// The part of `ExprEmitter` that chooses how a vector reaches memory. From the cheapest up: a
// broadcast, a dense access, windows with shuffles, and a gather or a scatter.

#include <algorithm>

#include "llvm_codegen/emit/conversions.h"
#include "llvm_codegen/emit/expr_emitter.h"
#include "llvm_codegen/emit/window_access.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool mayBeActive(const Value* mask, int lane) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(mask);
  return constant == nullptr || !constant->getAggregateElement(lane)->isNullValue();
}

Value* allLanes(const Value* mask) {
  return llvm::Constant::getAllOnesValue(mask->getType());
}

}  // namespace

Value* ExprEmitter::emitLoad(const Expr& load) {
  const MemoryAccess& memory = memoryOf(load->buffer);
  const Expr& index = load.operand(0);
  Value* predicate = emit(load->loadPredicate());

  Value* loaded = nullptr;
  if (varies(index)) {
    loaded = loadLanes(memory, index, builder_.both(lanes_.mask, predicate));
  } else if (lanesOf(predicate) == 0) {
    loaded = memory.loadScalar(emit(index), predicate);
  } else {
    Value* isNeeded = builder_.anyLane(builder_.both(lanes_.mask, predicate));
    Value* value = builder_.broadcast(memory.loadScalar(emit(index), isNeeded), lanes_.count());
    loaded =
        builder_.CreateSelect(predicate, value, llvm::Constant::getNullValue(value->getType()));
  }
  return fromMemoryForm(builder_, loaded, load.dtype());
}

void ExprEmitter::emitStore(const Store& store) {
  ensure(store.kind == StoreKind::Assign, "the CPU back end has no atomic stores");
  const MemoryAccess& memory = memoryOf(store.buffer);
  const Expr& index = store.indices.front();
  Value* value = toMemoryForm(builder_, emit(store.value), store.buffer.dtype);
  if (store.buffer.dtype == DType::Index) {
    value = builder_.CreateSExt(value, shapedLike(value, builder_.getInt64Ty()));
  }
  value = builder_.broadcast(value, lanes_.count());

  if (lanes_.count() == 0) {
    memory.storeScalar(emit(index), value);
  } else {
    storeLanes(memory, index, value);
  }
}

/// Gives zeros where `mask` is narrower than the loop's own.
Value* ExprEmitter::loadLanes(const MemoryAccess& memory, const Expr& index, Value* mask) {
  if (needsNoMask(memory, index, mask)) {
    Value* all = memory.loadDense(emit(inLane(index, 0)), allLanes(mask));
    return builder_.CreateSelect(mask, all, llvm::Constant::getNullValue(all->getType()));
  }
  if (isDense(index, memory.dtype(), mask)) {
    return memory.loadDense(emit(inLane(index, 0)), mask);
  }
  const auto windows = windowsOf(index, memory.dtype(), mask);
  if (!windows) {
    return memory.gather(emit(index), mask);
  }
  Value* loaded =
      loadWindows(builder_, memory, *windows, mask, [this](const Expr& at) { return emit(at); });
  if (mask == lanes_.mask) {
    return loaded;
  }
  return builder_.CreateSelect(mask, loaded, llvm::Constant::getNullValue(loaded->getType()));
}

void ExprEmitter::storeLanes(const MemoryAccess& memory, const Expr& index, Value* values) {
  if (needsNoMask(memory, index, lanes_.mask)) {
    Value* first = emit(inLane(index, 0));
    Value* all = allLanes(lanes_.mask);
    memory.storeDense(
        first, builder_.CreateSelect(lanes_.mask, values, memory.loadDense(first, all)), all);
    return;
  }
  if (isDense(index, memory.dtype(), lanes_.mask)) {
    memory.storeDense(emit(inLane(index, 0)), values, lanes_.mask);
    return;
  }
  const auto windows = windowsOf(index, memory.dtype(), lanes_.mask);
  if (windows && !sharesElements(*windows)) {
    storeWindows(builder_, memory, *windows, values, lanes_.mask,
                 [this](const Expr& at) { return emit(at); });
  } else {
    memory.scatter(builder_.broadcast(emit(index), lanes_.count()), values, lanes_.mask);
  }
}

bool ExprEmitter::needsNoMask(const MemoryAccess& memory, const Expr& index,
                              const Value* mask) const {
  return !isAllTrue(mask) && strideIn(index, lanes_.variable) == indexConstant(1) &&
         memory.ownsAll(inLane(index, 0), lanes_.count());
}

bool ExprEmitter::isDense(const Expr& index, DType dtype, const Value* mask) const {
  // Windows can keep to a constant mask without masked instructions.
  const bool isPartial = llvm::isa<llvm::Constant>(mask) && !isAllTrue(mask);
  if (isPartial && !builder_.target().hasMaskedAccess(dtype)) {
    return false;
  }
  const std::optional<Expr> stride = strideIn(index, lanes_.variable);
  return stride && stride->is(1);
}

std::optional<std::vector<Window>> ExprEmitter::windowsOf(const Expr& index, DType dtype,
                                                          Value* mask) {
  const std::optional<Expr> stride = strideIn(index, lanes_.variable);
  const std::optional<int64_t> step = stride ? stride->integer() : std::nullopt;
  if (stride ? !step : readsByLane(index)) {
    return std::nullopt;
  }
  const OffsetIndex first = splitOffset(inLane(index, 0));
  std::vector<LaneIndex> accesses;
  for (int lane = 0; lane < lanes_.count(); ++lane) {
    if (mayBeActive(mask, lane)) {
      accesses.push_back({lane, step ? OffsetIndex{first.base, first.offset + (*step * lane)}
                                     : splitOffset(inLane(index, lane))});
    }
  }
  return coverWithWindows(accesses, dtype, builder_.target());
}

/// Computing such an index for one lane would read memory even if that lane is masked off.
bool ExprEmitter::readsByLane(const Expr& index) {
  return std::ranges::any_of(
      postOrder(index), [this](const Expr& node) { return node.op() == Op::Load && varies(node); });
}

}  // namespace fusewire
