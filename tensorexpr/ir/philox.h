#pragma once

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
//
// `Op::Philox` is word `position % 4` of the block whose counter has `position / 4` in its low half
// and `stream` in its high half. So it depends on no order of evaluation, and a back end can
// compute one block for four neighbours.

#include <array>
#include <cstdint>

namespace fusewire::philox {

constexpr int kWords = 4;
constexpr int kRounds = 10;
/// Of words 0 and 2.
constexpr std::array<uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
/// What each round adds to the halves of the key.
constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

std::array<uint32_t, kWords> block(uint64_t key, uint64_t stream, uint64_t number);

}  // namespace fusewire::philox
