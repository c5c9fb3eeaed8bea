#include "llvm_codegen/emit/sleef_call.h"

#include "llvm_codegen/jit/runtime_symbols.h"

namespace fusewire {

Value* callSleef(IrBuilder& builder, Op op, const Values& operands) {
  const DType dtype = holdsFloat32(operands.front()) ? DType::Float32 : DType::Float64;
  const std::string_view name = sleefName(op, dtype, builder.target().isa);
  return builder.inPieces(builder.target().nativeLanes(dtype), operands,
                          [&](const Values& pieces) { return builder.callPure(name, pieces); });
}

}  // namespace fusewire
