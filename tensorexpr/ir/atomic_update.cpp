#include "tensorexpr/ir/atomic_update.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/reduction.h"

namespace fusewire {
namespace {

Reduction reductionOf(StoreKind kind, const Expr& value) {
  const bool isBool = value.dtype() == DType::Bool;
  Reducer reducer = kind == StoreKind::AtomicMax ? Reducer::Max : Reducer::Min;
  if (kind == StoreKind::AtomicAdd) {
    reducer = isBool ? Reducer::Max : Reducer::Sum;
  } else if (kind == StoreKind::AtomicMultiply) {
    reducer = isBool ? Reducer::Min : Reducer::Product;
  }
  return {reducer, {cast(arithmeticType(value.dtype()), value)}};
}

}  // namespace

Expr updatedBy(StoreKind kind, const Expr& old, const Expr& value) {
  if (kind == StoreKind::Assign || kind == StoreKind::AtomicAssign) {
    return value;
  }
  const Reduction reduction = reductionOf(kind, value);
  return cast(old.dtype(), reduction.combine(cast(reduction.dtype(), old), reduction.term()));
}

Expr identityOf(StoreKind kind, DType dtype) {
  return cast(dtype, reductionOf(kind, constant(dtype, 0)).identity());
}

bool canAddAsVector(const Store& store, int lanes) {
  const DType dtype = store.buffer.dtype;
  return store.kind == StoreKind::AtomicAdd && arithmeticType(dtype) == DType::Float32 &&
         lanes * byteSize(dtype) == 16;
}

}  // namespace fusewire
