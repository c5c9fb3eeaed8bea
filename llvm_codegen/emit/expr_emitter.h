#pragma once

#include <string>
#include <unordered_map>

#include "llvm_codegen/emit/memory_access.h"
#include "llvm_codegen/emit/windows.h"
#include "tensorexpr/ir/value_scopes.h"

namespace fusewire {

/// The vector loop that code is in, if any. Code runs only while at least one lane is active.
struct Lanes {
  Expr variable;
  Value* mask = nullptr;

  int count() const { return mask == nullptr ? 0 : lanesOf(mask); }
};

/// Emits the expressions, loads and stores of one function.
///
/// A value is a vector if it depends on the lane, and otherwise a scalar, which LLVM can hoist.
/// A vector of `Index` has 32-bit elements where its bounds allow.
class ExprEmitter {
 public:
  ExprEmitter(IrBuilder& builder, bool allowContraction);

  ValueScopes<Value*>& values() { return values_; }
  std::unordered_map<std::string, MemoryAccess>& buffers() { return buffers_; }
  const MemoryAccess& memoryOf(const Buffer& buffer) const;

  const Lanes& lanes() const { return lanes_; }
  void setLanes(Lanes lanes);

  Value* emit(const Expr& root);
  void emitStore(const Store& store);

 private:
  // expr_emitter.cpp
  bool varies(const Expr& expr);
  Expr inLane(const Expr& index, int lane) const;
  bool emitsOwnOperands(const Expr& node);
  Value* compute(const Expr& node);
  Value* computeOperation(const Expr& node);
  Value* computeCast(const Expr& node);
  Value* computePhilox(const Expr& node);
  std::optional<int64_t> slopeOfComparison(const Expr& node);
  Value* compareWithLanes(const Expr& node, int64_t slope);

  // expr_emitter_access.cpp
  Value* emitLoad(const Expr& load);
  Value* loadLanes(const MemoryAccess& memory, const Expr& index, Value* mask);
  void storeLanes(const MemoryAccess& memory, const Expr& index, Value* values);
  bool needsNoMask(const MemoryAccess& memory, const Expr& index, const Value* mask) const;
  bool isDense(const Expr& index, DType dtype, const Value* mask) const;
  std::optional<std::vector<Window>> windowsOf(const Expr& index, DType dtype, Value* mask);
  bool readsByLane(const Expr& index);

  IrBuilder& builder_;
  bool allowContraction_;
  ValueScopes<Value*> values_;
  std::unordered_map<std::string, MemoryAccess> buffers_;
  Lanes lanes_;
  std::unordered_map<Expr, bool> varies_;
};

}  // namespace fusewire
