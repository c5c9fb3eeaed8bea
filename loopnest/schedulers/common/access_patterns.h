#pragma once

// What the schedulers look for in a canonical nest.

#include <optional>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Each takes a tile of cache or of shared memory.
constexpr size_t kMaxTransposedLoads = 4;

/// Whether vectors along `loop` would gather it, or scatter it.
bool isFarApartIn(const Access& access, const For& loop);

/// Neither predicated nor gathered, so that a tile of it is a plain copy.
bool isPlainLoad(const Access& access);

/// The loads that are nearly dense in the loop at `depth` and far apart in the innermost one, up to
/// that many.
Exprs transposedLoads(const Nest& nest, size_t depth);

/// Of one element of each of those loads, with the gap after it.
int transposedBytes(const Nest& nest, size_t depth);

/// The depth of the loop with the most transposed loads, if tiling it is worthwhile.
std::optional<size_t> findTransposedLoop(const Nest& nest, const Assumptions& assume);

/// Tiles the loop at `depth` with the innermost one, by `rows` and `columns`. A tile's own
/// two loops end up innermost, below as many loops as the nest had.
Stmt tileTransposedLoop(const Stmt& stmt, size_t depth, int64_t rows, int64_t columns);

/// Moves a loop over a few interleaved channels, as in an RGB image, innermost and unrolls it, so
/// that each cache line is read once. Any other nest is returned as it is.
Stmt unrollInterleavedChannels(const Stmt& stmt);

/// The work for one element that varies in the innermost loop, but not in the one around that.
int64_t costRepeatedInEachRow(const Nest& nest);

/// Whether both access any one buffer.
bool shareBuffer(const Stmt& a, const Stmt& b);

/// The bytes of the widest element that `body` stores, or loads at an address that depends on any
/// of `variables`.
int widestAccess(const Stmt& body, const Exprs& variables);

}  // namespace fusewire
