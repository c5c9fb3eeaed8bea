#include "cuda_codegen/emit/atomics.h"

#include <fmt/format.h>

#include <unordered_map>
#include <vector>

#include "tensorexpr/ir/atomic_update.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/expr_text.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire::cuda {
namespace {

// An element of fewer than four bytes is swapped with the rest of its word.
constexpr std::string_view kAtomicUpdate = R"(template <typename Word, typename T, typename Update>
__device__ __forceinline__ void atomicUpdate(T* address, Update update) {
  const int offset = (unsigned long long)address % sizeof(Word);
  Word* word = (Word*)((char*)address - offset);
  for (Word seen = *(volatile Word*)word;;) {
    const Word before = seen >> offset * 8;
    T element;
    memcpy(&element, &before, sizeof(T));
    element = update(element);
    Word after = before;
    memcpy(&after, &element, sizeof(T));
    const Word expected = seen;
    if (after == before ||
        (seen = atomicCAS(word, expected, expected ^ (after ^ before) << offset * 8)) == expected) {
      return;
    }
  }
}
)";

/// A lambda from an element to what `store` makes of it.
std::string updateFunction(Speller& speller, const Store& store, const std::string& value) {
  const DType dtype = store.buffer.dtype;
  const Expr old = placeholder("old", dtype);
  const Expr operand = placeholder("operand", dtype);
  const Expr updated = updatedBy(store.kind, old, operand);

  std::unordered_map<Expr, std::string> names = {{old, "old"}, {operand, value}};
  std::string body;
  for (const Expr& node : postOrder(updated, [&](const Expr& e) { return names.contains(e); })) {
    std::vector<std::string> operands;
    for (const Expr& each : node->operands) {
      operands.push_back(names.at(each));
    }
    const std::string name = "step" + std::to_string(names.size());
    body += fmt::format("{} {} = {}", speller.type(node.dtype()), name,
                        speller.operation(node, operands));
    body += "; ";
    names.emplace(node, name);
  }
  return fmt::format("[&]({} old) {{ {}return {}; }}", speller.type(dtype), body,
                     names.at(updated));
}

/// The PTX name of a reduced float.
std::string halfName(DType dtype) {
  return dtype == DType::Float16 ? "f16" : "bf16";
}

std::string inlineAssembly(const std::string& instruction, const std::string& address,
                           const std::string& operands) {
  return fmt::format(R"(asm volatile("{};" :: "l"({}), {});)", instruction, address, operands);
}

}  // namespace

std::string atomicStore(Speller& speller, const Store& store, const std::string& address,
                        const std::string& value) {
  const DType dtype = store.buffer.dtype;
  const bool isWide = byteSize(dtype) == 8;
  if (store.kind == StoreKind::AtomicAdd && byteSize(dtype) >= 4) {
    const char* unsignedPointer = isInteger(dtype) && isWide ? "(unsigned long long*)" : "";
    return fmt::format("atomicAdd({}{}, {});", unsignedPointer, address, value);
  }
  const bool findsExtreme =
      store.kind == StoreKind::AtomicMax || store.kind == StoreKind::AtomicMin;
  if (findsExtreme && isInteger(dtype) && byteSize(dtype) >= 4) {
    const std::string function = store.kind == StoreKind::AtomicMax ? "atomicMax(" : "atomicMin(";
    return fmt::format("{}{}, {});", function, address, value);
  }

  speller.require(kAtomicUpdate);
  const std::string word = isWide ? "unsigned long long" : "unsigned";
  std::string swap = fmt::format("atomicUpdate<{}>({}, {});", word, address,
                                 updateFunction(speller, store, value));
  if (store.kind != StoreKind::AtomicAdd || !isReducedFloat(dtype)) {
    return swap;
  }
  const std::string add =
      inlineAssembly(fmt::format("red.global.add.noftz.{} [%0], %1", halfName(dtype)), address,
                     fmt::format(R"("h"((unsigned short){}))", value));
  const std::string firstArchitecture = dtype == DType::Float16 ? "700" : "900";
  return fmt::format("{{\n#if __CUDA_ARCH__ >= {}\n{}\n#else\n{}\n#endif\n}}", firstArchitecture,
                     add, swap);
}

std::string atomicVectorAdd(DType dtype, const std::string& address,
                            std::span<const std::string> lanes) {
  const bool isSingle = dtype == DType::Float32;
  std::vector<std::string> registers;
  for (size_t lane = 0; lane < lanes.size(); lane += isSingle ? 1 : 2) {
    registers.push_back(
        isSingle ? fmt::format(R"("f"({}))", lanes[lane])
                 : fmt::format(R"("r"((unsigned){} << 16 | {}))", lanes[lane + 1], lanes[lane]));
  }
  const std::string type = isSingle ? "v4.f32" : fmt::format("noftz.v4.{}x2", halfName(dtype));
  return inlineAssembly(fmt::format("red.global.add.{} [%0], {{%1, %2, %3, %4}}", type), address,
                        commaSeparated(registers));
}

}  // namespace fusewire::cuda
