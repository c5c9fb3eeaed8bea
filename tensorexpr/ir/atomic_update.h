#pragma once

#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// What a store of `kind` leaves in an element that held `old`. A reduced float rounds after each
/// update, and on `Bool` a sum is "or" and a product "and". An extreme is NaN if either is.
Expr updatedBy(StoreKind kind, const Expr& old, const Expr& value);

/// What any value replaces, for a `kind` that does not assign.
Expr identityOf(StoreKind kind, DType dtype);

/// Whether an atomic store of this many lanes may be marked as aligned, and so be one instruction.
bool canAddAsVector(const Store& store, int lanes);

}  // namespace fusewire
