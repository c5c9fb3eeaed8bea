#include "llvm_codegen/emit/window_access.h"

#include <algorithm>
#include <bit>
#include <set>

namespace fusewire {
namespace {

/// One lane of one of several vectors.
struct Pick {
  int source = 0;
  int lane = 0;
};
using Picks = std::vector<std::optional<Pick>>;

/// Fills the gaps with a pick that exists, since LLVM may do anything with an undefined lane.
std::vector<Pick> withoutGaps(const Picks& picks) {
  Pick last = std::ranges::find_if(picks, &Picks::value_type::has_value)->value_or(Pick{});
  std::vector<Pick> filled;
  for (const std::optional<Pick>& pick : picks) {
    last = pick.value_or(last);
    filled.push_back(last);
  }
  return filled;
}

/// `lanes` index into `first` and then `second`, which may be null. -1 stands for any.
Value* shuffle(IrBuilder& builder, Value* first, Value* second, const std::vector<int>& lanes) {
  constexpr int kBytesPerRegister = 64;
  if (!builder.target().hasVbmi || lanesOf(first) != kBytesPerRegister ||
      !first->getType()->getScalarType()->isIntegerTy(8)) {
    return second == nullptr ? builder.CreateShuffleVector(first, lanes)
                             : builder.CreateShuffleVector(first, second, lanes);
  }
  // LLVM 22 may never finish choosing the instructions for a shuffle of so many bytes.
  std::vector<uint8_t> indices(kBytesPerRegister);
  std::ranges::transform(lanes, indices.begin(), [](int lane) { return std::max(lane, 0); });
  Value* table = llvm::ConstantDataVector::get(builder.getContext(), indices);
  const llvm::ArrayRef<Type*> notOverloaded;
  Value* shuffled = second == nullptr
                        ? builder.CreateIntrinsic(llvm::Intrinsic::x86_avx512_permvar_qi_512,
                                                  notOverloaded, {first, table})
                        : builder.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpermi2var_qi_512,
                                                  notOverloaded, {first, table, second});
  return builder.slice(shuffled, 0, static_cast<int>(lanes.size()));
}

/// A chain of shuffles of two registers each, which is what the hardware has.
Value* permute(IrBuilder& builder, const Values& sources, llvm::ArrayRef<Pick> picks) {
  const int count = static_cast<int>(picks.size());
  int width = count;
  std::set<int> used;
  for (const Pick& pick : picks) {
    used.insert(pick.source);
    width = std::max(width, lanesOf(sources[pick.source]));
  }

  Value* result = nullptr;
  std::vector<int> lanes(width, -1);  // Where each pick so far lies in `result`.
  for (const int source : used) {
    Value* widened = builder.slice(sources[source], 0, width);
    for (int lane = 0; lane < count; ++lane) {
      if (picks[lane].source == source) {
        lanes[lane] = picks[lane].lane + (result == nullptr ? 0 : width);
      }
    }
    if (result == nullptr) {
      result = widened;
      continue;
    }
    result = shuffle(builder, result, widened, lanes);
    for (int lane = 0; lane < count; ++lane) {
      lanes[lane] = lanes[lane] < 0 ? -1 : lane;
    }
  }
  lanes.resize(count);
  return shuffle(builder, result, nullptr, lanes);
}

Value* constantMask(IrBuilder& builder, const Window& window, llvm::function_ref<bool(int)> holds) {
  std::vector<llvm::Constant*> mask(window.lanesAt.size());
  for (size_t element = 0; element < mask.size(); ++element) {
    mask[element] = builder.getInt1(holds(static_cast<int>(element)));
  }
  return llvm::ConstantVector::get(mask);
}

/// True for the elements that an active lane accesses: one test of the mask's bits against each
/// element's set of lanes.
Value* accessedElements(IrBuilder& builder, const Window& window, Value* laneMask) {
  int lowest = lanesOf(laneMask);
  int highest = 0;
  for (const std::vector<int>& lanes : window.lanesAt) {
    for (const int lane : lanes) {
      lowest = std::min(lowest, lane);
      highest = std::max(highest, lane);
    }
  }
  const unsigned width = std::max(32U, std::bit_ceil(static_cast<unsigned>(highest - lowest + 1)));
  std::vector<llvm::Constant*> laneSets;
  for (const std::vector<int>& lanes : window.lanesAt) {
    llvm::APInt set(width, 0);
    for (const int lane : lanes) {
      set.setBit(lane - lowest);
    }
    laneSets.push_back(builder.getInt(set));
  }
  Value* bits = builder.CreateZExtOrTrunc(builder.CreateLShr(builder.maskBits(laneMask), lowest),
                                          builder.getIntNTy(width));
  Value* active = builder.broadcast(bits, static_cast<int>(laneSets.size()));
  return builder.CreateIsNotNull(builder.CreateAnd(active, llvm::ConstantVector::get(laneSets)));
}

Value* startOf(IrBuilder& builder, const Window& window, ScalarIndexEmitter emitIndex) {
  return builder.CreateAdd(emitIndex(window.start.base), builder.getInt64(window.start.offset));
}

}  // namespace

Value* loadWindows(IrBuilder& builder, const MemoryAccess& memory,
                   const std::vector<Window>& windows, Value* mask, ScalarIndexEmitter emitIndex) {
  Values loaded;
  Picks picks(lanesOf(mask));
  for (const Window& window : windows) {
    for (size_t element = 0; element < window.lanesAt.size(); ++element) {
      const Pick pick{static_cast<int>(loaded.size()), static_cast<int>(element)};
      for (const int lane : window.lanesAt[element]) {
        picks[lane] = picks[lane].value_or(pick);
      }
    }
    Value* read = llvm::isa<llvm::Constant>(mask)
                      ? constantMask(builder, window, [&](int at) { return at < window.readable; })
                      : accessedElements(builder, window, mask);
    loaded.push_back(memory.loadDense(startOf(builder, window, emitIndex), read));
  }

  const std::vector<Pick> filled = withoutGaps(picks);
  const int width = std::min(lanesOf(mask), builder.target().shuffleLanes(memory.dtype()));
  Values pieces;
  for (int first = 0; first < lanesOf(mask); first += width) {
    pieces.push_back(permute(builder, loaded, llvm::ArrayRef<Pick>(filled).slice(first, width)));
  }
  return builder.concatenate(pieces);
}

void storeWindows(IrBuilder& builder, const MemoryAccess& memory,
                  const std::vector<Window>& windows, Value* values, Value* mask,
                  ScalarIndexEmitter emitIndex) {
  const int width = std::min(lanesOf(mask), builder.target().shuffleLanes(memory.dtype()));
  Values pieces;
  for (int first = 0; first < lanesOf(mask); first += width) {
    pieces.push_back(builder.slice(values, first, width));
  }

  for (const Window& window : windows) {
    Picks picks(window.lanesAt.size());
    for (size_t element = 0; element < picks.size(); ++element) {
      for (const int lane : window.lanesAt[element]) {
        picks[element] = Pick{lane / width, lane % width};
      }
    }
    Value* written =
        llvm::isa<llvm::Constant>(mask)
            ? constantMask(builder, window, [&](int at) { return picks[at].has_value(); })
            : accessedElements(builder, window, mask);
    Value* arranged = permute(builder, pieces, withoutGaps(picks));
    memory.storeDense(startOf(builder, window, emitIndex), arranged, written);
  }
}

}  // namespace fusewire
