#include "tensorexpr/ir/philox.h"

namespace fusewire::philox {
namespace {

uint32_t lowHalf(uint64_t value) {
  return static_cast<uint32_t>(value);
}

uint32_t highHalf(uint64_t value) {
  return static_cast<uint32_t>(value >> 32U);
}

}  // namespace

std::array<uint32_t, kWords> block(uint64_t key, uint64_t stream, uint64_t number) {
  std::array words = {lowHalf(number), highHalf(number), lowHalf(stream), highHalf(stream)};
  for (uint32_t round = 0; round < kRounds; ++round) {
    const uint64_t first = uint64_t{words[0]} * kMultipliers[0];
    const uint64_t second = uint64_t{words[2]} * kMultipliers[1];
    words = {highHalf(second) ^ words[1] ^ (lowHalf(key) + round * kKeySteps[0]), lowHalf(second),
             highHalf(first) ^ words[3] ^ (highHalf(key) + round * kKeySteps[1]), lowHalf(first)};
  }
  return words;
}

}  // namespace fusewire::philox
