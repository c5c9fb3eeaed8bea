#pragma once

#include "llvm_codegen/emit/ir_builder.h"
#include "tensorexpr/ir/expr.h"

namespace fusewire {

constexpr int kCacheLineBytes = 64;

enum class CacheLevel : uint8_t { First, Second };

/// Loads and stores of one buffer. Values are in memory form and indices count elements.
///
/// A lane whose mask is false touches no memory, and loads as zero.
class MemoryAccess {
 public:
  /// `ownElements` is the size of memory that only this function uses, and else 0.
  MemoryAccess(IrBuilder& builder, const Buffer& buffer, Value* base, int64_t ownElements);

  DType dtype() const { return dtype_; }
  Value* base() const { return base_; }

  /// Whether all `lanes` from `firstIndex` on may be read and written back, active or not. Masked
  /// instructions are slow on some processors, and keep memory out of registers.
  bool ownsAll(const Expr& firstIndex, int lanes) const {
    return firstIndex->bounds.min >= 0 && firstIndex->bounds.max <= ownElements_ - lanes;
  }

  Value* loadScalar(Value* index, Value* condition) const;
  void storeScalar(Value* index, Value* value) const;

  Value* loadDense(Value* firstIndex, Value* mask) const;
  void storeDense(Value* firstIndex, Value* values, Value* mask) const;

  /// From now on, whole cache lines are stored past the caches if `condition` is true. The function
  /// must then end with `fenceStreams`.
  void streamIf(Value* condition) { streams_ = condition; }

  Value* gather(Value* indices, Value* mask) const;
  void scatter(Value* indices, Value* values, Value* mask) const;

  void prefetch(Value* index, CacheLevel level) const;

 private:
  /// Gives one lane's part of a vector, for a lane number that is not constant.
  using LaneReader = std::function<Value*(Value* lane)>;

  Value* address(Value* index) const;
  llvm::Align alignment() const { return llvm::Align(byteSize(dtype_)); }
  Type* vectorType(const Value* mask) const { return shapedLike(mask, element_); }
  llvm::Instruction* tagged(llvm::Instruction* access) const;

  void storeWhole(Value* firstIndex, Value* values) const;
  void storePrefix(Value* firstIndex, Value* values, int lanes) const;

  LaneReader spill(Value* vector) const;
  LaneReader countFrom(Value* firstIndex) const;
  Value* loadEachLane(const LaneReader& indexOf, Value* mask) const;
  void storeEachLane(const LaneReader& indexOf, Value* values, Value* mask) const;

  IrBuilder& builder_;
  DType dtype_;
  Type* element_;
  Value* base_;
  int64_t ownElements_;
  llvm::MDNode* aliasTag_;
  Value* streams_ = nullptr;
};

/// Makes the stores that bypassed the caches visible to other threads.
void fenceStreams(IrBuilder& builder);

}  // namespace fusewire
