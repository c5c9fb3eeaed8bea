#include "llvm_codegen/emit/memory_access.h"

#include <bit>

#include "llvm_codegen/emit/conversions.h"

namespace fusewire {
namespace {

/// Each buffer gets a type of its own for alias analysis, which tells LLVM that none overlap.
llvm::MDNode* aliasTagOf(llvm::LLVMContext& context, const Buffer& buffer) {
  llvm::MDBuilder metadata(context);
  llvm::MDNode* type =
      metadata.createTBAAScalarTypeNode(buffer.name, metadata.createTBAARoot("all buffers"));
  return metadata.createTBAAStructTagNode(type, type, 0);
}

/// Zeros, enough for any dtype.
Value* zeroConstant(IrBuilder& builder) {
  constexpr const char* kName = "zero.constant";
  llvm::GlobalVariable* zero = builder.module().getNamedGlobal(kName);
  if (zero == nullptr) {
    zero = llvm::cast<llvm::GlobalVariable>(
        builder.module().getOrInsertGlobal(kName, builder.getInt64Ty()));
    zero->setInitializer(builder.getInt64(0));
    zero->setConstant(true);
    zero->setLinkage(llvm::GlobalValue::PrivateLinkage);
  }
  return zero;
}

/// Where the target lacks an instruction, LLVM unrolls the access. That is good for a constant
/// mask, but otherwise takes a branch for each lane and is slow to compile.
bool leaveToLlvm(bool hasInstruction, const Value* mask) {
  return hasInstruction || llvm::isa<llvm::Constant>(mask);
}

/// The active lanes of a constant mask, if they all come first, and else 0.
int constantPrefixOf(const Value* mask) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(mask);
  int prefix = 0;
  for (int lane = 0; constant != nullptr && lane < lanesOf(mask); ++lane) {
    if (!constant->getAggregateElement(lane)->isNullValue() && prefix++ != lane) {
      return 0;
    }
  }
  return prefix;
}

}  // namespace

MemoryAccess::MemoryAccess(IrBuilder& builder, const Buffer& buffer, Value* base,
                           int64_t ownElements)
    : builder_(builder),
      dtype_(buffer.dtype),
      element_(memoryType(builder, buffer.dtype)),
      base_(base),
      ownElements_(ownElements),
      aliasTag_(aliasTagOf(builder.getContext(), buffer)) {}

Value* MemoryAccess::loadScalar(Value* index, Value* condition) const {
  Value* source = address(index);
  if (!isAllTrue(condition)) {
    source = builder_.CreateSelect(condition, source, zeroConstant(builder_));
  }
  return tagged(builder_.CreateAlignedLoad(element_, source, alignment()));
}

void MemoryAccess::storeScalar(Value* index, Value* value) const {
  tagged(builder_.CreateAlignedStore(value, address(index), alignment()));
}

Value* MemoryAccess::loadDense(Value* firstIndex, Value* mask) const {
  Type* type = vectorType(mask);
  const auto loadAll = [&] {
    return tagged(builder_.CreateAlignedLoad(type, address(firstIndex), alignment()));
  };
  if (isAllTrue(mask)) {
    return loadAll();
  }
  if (leaveToLlvm(builder_.target().hasMaskedAccess(dtype_), mask)) {
    if (ownElements_ == 0) {
      // On AMD's Zen 5, a stream of masked loads from main memory takes twice as long without it.
      prefetch(firstIndex, CacheLevel::First);
    }
    return tagged(builder_.CreateMaskedLoad(type, address(firstIndex), alignment(), mask,
                                            llvm::Constant::getNullValue(type)));
  }
  Value* result = builder_.stackSlot(type);
  builder_.ifElse(
      builder_.anyLane(builder_.CreateNot(mask)),
      [&] { builder_.CreateStore(loadEachLane(countFrom(firstIndex), mask), result); },
      [&] { builder_.CreateStore(loadAll(), result); });
  return builder_.CreateLoad(type, result);
}

void MemoryAccess::storeDense(Value* firstIndex, Value* values, Value* mask) const {
  const auto storeAll = [&] { storeWhole(firstIndex, values); };
  if (isAllTrue(mask)) {
    storeAll();
  } else if (const int prefix = constantPrefixOf(mask);
             prefix > 0 && builder_.target().isa != VectorIsa::Avx512) {
    storePrefix(firstIndex, values, prefix);
  } else if (leaveToLlvm(builder_.target().hasMaskedAccess(dtype_), mask)) {
    tagged(builder_.CreateMaskedStore(values, address(firstIndex), alignment(), mask));
  } else {
    builder_.ifElse(
        builder_.anyLane(builder_.CreateNot(mask)),
        [&] { storeEachLane(countFrom(firstIndex), values, mask); }, storeAll);
  }
}

void MemoryAccess::prefetch(Value* index, CacheLevel level) const {
  Value* forReading = builder_.getInt32(0);
  Value* locality = builder_.getInt32(level == CacheLevel::First ? 3 : 2);
  Value* asData = builder_.getInt32(1);
  builder_.CreateIntrinsic(llvm::Intrinsic::prefetch, {builder_.pointerType()},
                           {address(index), forReading, locality, asData});
}

void MemoryAccess::storeWhole(Value* firstIndex, Value* values) const {
  Value* target = address(firstIndex);
  const auto throughCaches = [&] {
    tagged(builder_.CreateAlignedStore(values, target, alignment()));
  };
  if (streams_ == nullptr || lanesOf(values) * byteSize(dtype_) < kCacheLineBytes) {
    throughCaches();
    return;
  }
  const auto pastCaches = [&] {
    llvm::Metadata* yes = llvm::ConstantAsMetadata::get(builder_.getInt32(1));
    tagged(builder_.CreateAlignedStore(values, target, llvm::Align(kCacheLineBytes)))
        ->setMetadata(llvm::LLVMContext::MD_nontemporal,
                      llvm::MDNode::get(builder_.getContext(), yes));
  };
  Value* withinLine = builder_.CreateAnd(builder_.CreatePtrToInt(target, builder_.getInt64Ty()),
                                         kCacheLineBytes - 1);
  builder_.ifElse(builder_.CreateAnd(streams_, builder_.CreateIsNull(withinLine)), pastCaches,
                  throughCaches);
}

/// In pieces of whole powers of two. AMD's masked stores before AVX-512 take several times as long.
void MemoryAccess::storePrefix(Value* firstIndex, Value* values, int lanes) const {
  for (int done = 0; done < lanes;) {
    const auto count = static_cast<int>(std::bit_floor(static_cast<unsigned>(lanes - done)));
    Value* index = builder_.CreateAdd(firstIndex, integerLike(firstIndex, done));
    tagged(builder_.CreateAlignedStore(builder_.slice(values, done, count), address(index),
                                       alignment()));
    done += count;
  }
}

Value* MemoryAccess::gather(Value* indices, Value* mask) const {
  if (!leaveToLlvm(builder_.target().hasGather(dtype_), mask)) {
    return loadEachLane(spill(indices), mask);
  }
  Type* type = vectorType(mask);
  return tagged(builder_.CreateMaskedGather(type, address(indices), alignment(), mask,
                                            llvm::Constant::getNullValue(type)));
}

void MemoryAccess::scatter(Value* indices, Value* values, Value* mask) const {
  if (leaveToLlvm(builder_.target().hasScatter(dtype_), mask)) {
    tagged(builder_.CreateMaskedScatter(values, address(indices), alignment(), mask));
  } else {
    storeEachLane(spill(indices), values, mask);
  }
}

Value* MemoryAccess::address(Value* index) const {
  // Not `inbounds`: the first lane of a masked access may lie outside the buffer.
  return builder_.CreateGEP(element_, base_, index);
}

llvm::Instruction* MemoryAccess::tagged(llvm::Instruction* access) const {
  access->setMetadata(llvm::LLVMContext::MD_tbaa, aliasTag_);
  return access;
}

MemoryAccess::LaneReader MemoryAccess::spill(Value* vector) const {
  llvm::AllocaInst* slot = builder_.stackSlot(vector->getType());
  builder_.CreateAlignedStore(vector, slot, slot->getAlign());
  return [this, slot, type = vector->getType()->getScalarType()](Value* lane) {
    return builder_.CreateLoad(type, builder_.CreateGEP(type, slot, lane));
  };
}

MemoryAccess::LaneReader MemoryAccess::countFrom(Value* firstIndex) const {
  return [this, firstIndex](Value* lane) { return builder_.CreateAdd(firstIndex, lane); };
}

Value* MemoryAccess::loadEachLane(const LaneReader& indexOf, Value* mask) const {
  Type* type = vectorType(mask);
  llvm::AllocaInst* slot = builder_.stackSlot(type);
  builder_.CreateAlignedStore(llvm::Constant::getNullValue(type), slot, slot->getAlign());
  builder_.forEachLane(mask, [&](Value* lane) {
    Value* value = loadScalar(indexOf(lane), builder_.getTrue());
    builder_.CreateStore(value, builder_.CreateGEP(element_, slot, lane));
  });
  return builder_.CreateAlignedLoad(type, slot, slot->getAlign());
}

void MemoryAccess::storeEachLane(const LaneReader& indexOf, Value* values, Value* mask) const {
  const LaneReader valueOf = spill(values);
  builder_.forEachLane(mask, [&](Value* lane) { storeScalar(indexOf(lane), valueOf(lane)); });
}

void fenceStreams(IrBuilder& builder) {
  builder.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, llvm::ArrayRef<Type*>(), {});
}

}  // namespace fusewire
