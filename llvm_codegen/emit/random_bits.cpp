#include "llvm_codegen/emit/random_bits.h"

#include <algorithm>
#include <array>

#include "tensorexpr/ir/philox.h"

namespace fusewire {
namespace {

using philox::kWords;

constexpr int kWordBits = 32;

/// Each is the low half of a 64-bit lane, where x86 multiplies it. The high half means nothing.
using Words = std::array<Value*, kWords>;

Value* lowHalf(IrBuilder& builder, Value* value) {
  return builder.CreateAnd(value, integerLike(value, UINT32_MAX));
}

Value* highHalf(IrBuilder& builder, Value* value) {
  return builder.CreateLShr(value, kWordBits);
}

/// `number` has the most lanes of the three.
Words blocksOf(IrBuilder& builder, Value* key, Value* stream, Value* number) {
  const auto spread = [&](Value* value) { return builder.broadcast(value, lanesOf(number)); };
  const std::array keys = {key, highHalf(builder, key)};
  Words words = {number, highHalf(builder, number), spread(stream),
                 spread(highHalf(builder, stream))};
  for (uint32_t round = 0; round < philox::kRounds; ++round) {
    const auto product = [&](size_t pair) {
      return builder.CreateMul(lowHalf(builder, words.at(2 * pair)),
                               integerLike(number, philox::kMultipliers.at(pair)));
    };
    const auto mixed = [&](Value* otherProduct, size_t pair) {
      const uint32_t step = round * philox::kKeySteps.at(pair);
      Value* roundKey = spread(builder.CreateAdd(keys.at(pair), integerLike(key, step)));
      return builder.CreateXor(highHalf(builder, otherProduct),
                               builder.CreateXor(words.at((2 * pair) + 1), roundKey));
    };
    Value* first = product(0);
    Value* second = product(1);
    words = {mixed(second, 0), second, mixed(first, 1), first};
  }
  return words;
}

/// All the words of `count` blocks from `first` on, in order.
Value* wordsOfBlocks(IrBuilder& builder, Value* key, Value* stream, Value* first, int count) {
  Value* numbers = builder.CreateAdd(builder.broadcast(first, count),
                                     builder.laneNumbers(builder.getInt64Ty(), count));
  const Words words = blocksOf(builder, key, stream, numbers);
  const auto joined = [&](Value* low, Value* high) {
    return builder.CreateOr(lowHalf(builder, low), builder.CreateShl(high, kWordBits));
  };
  std::vector<int> alternating;
  for (int block = 0; block < count; ++block) {
    alternating.insert(alternating.end(), {block, count + block});
  }
  Value* front = joined(words[0], words[1]);
  Value* back = joined(words[2], words[3]);
  return builder.CreateBitCast(builder.CreateShuffleVector(front, back, alternating),
                               llvm::FixedVectorType::get(builder.getInt32Ty(), count * kWords));
}

Value* blockNumberOf(IrBuilder& builder, Value* position) {
  return builder.CreateUDiv(position, integerLike(position, kWords));
}

Value* wordNumberOf(IrBuilder& builder, Value* position) {
  return builder.CreateURem(position, integerLike(position, kWords));
}

}  // namespace

Value* emitRandomWords(IrBuilder& builder, Value* key, Value* stream, Value* position) {
  const int lanes = std::max({lanesOf(key), lanesOf(stream), lanesOf(position)});
  position = builder.broadcast(position, lanes);
  const Words words = blocksOf(builder, key, stream, blockNumberOf(builder, position));
  Value* wanted = wordNumberOf(builder, position);
  Value* result = words[0];
  for (int word = 1; word < kWords; ++word) {
    result = builder.CreateSelect(builder.CreateICmpEQ(wanted, integerLike(wanted, word)),
                                  words.at(word), result);
  }
  return builder.CreateTrunc(result, shapedLike(result, builder.getInt32Ty()));
}

Value* emitConsecutiveRandomWords(IrBuilder& builder, Value* key, Value* stream, Value* first,
                                  int lanes, bool isAligned) {
  const int count = lanes / kWords;
  Value* firstBlock = blockNumberOf(builder, first);
  Value* words = wordsOfBlocks(builder, key, stream, firstBlock, count);
  if (isAligned) {
    return words;
  }
  Value* skipped = wordNumberOf(builder, first);
  return builder.unless(builder.CreateIsNotNull(skipped), words, [&] {
    Value* nextBlock = builder.CreateAdd(firstBlock, builder.getInt64(count));
    Value* next = builder.slice(wordsOfBlocks(builder, key, stream, nextBlock, 1), 0, lanes);
    Value* both = builder.concatenate({words, next});
    Value* result = builder.slice(both, 1, lanes);
    for (int shift = 2; shift < kWords; ++shift) {
      result = builder.CreateSelect(builder.CreateICmpEQ(skipped, builder.getInt64(shift)),
                                    builder.slice(both, shift, lanes), result);
    }
    return result;
  });
}

}  // namespace fusewire
