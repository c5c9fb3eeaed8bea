#pragma once

#include "loopnest/transforms/legality.h"

namespace fusewire {

/// Joins two consecutive perfect nests in their outermost `depth` loops, whose extents must be
/// equal. No iteration of one may conflict with a different iteration of the other.
///
///     for i < n:
///       f(i)            for i < n:
///     for j < n:   ->     f(i)
///       g(j)              g(i)
Stmt fuse(const Stmt& first, const Stmt& second, size_t depth = 1);

/// Makes one loop of consecutive loops that run independently, also of one another, and have
/// uniform extents. The caller vouches that they do not conflict with one another.
///
///     for i < n:        for i_joined < n + m:
///       f(i)              if i_joined < n:
///     for j < m:   ->       f(i_joined)
///       g(j)              else:
///                           g(i_joined - n)
Stmt concatenate(const Stmts& loops);

/// Likewise, but in rounds of about `roundLength` iterations, of which each loop has its share. So
/// all the loops advance at one pace.
///
///     for i < 6:        for round < 2:
///       f(i)              for i_joined < 5:
///     for j < 4:   ->       if i_joined < 3:
///       g(j)                  f(round * 3 + i_joined)
///                           else:
///                             g(round * 2 + i_joined - 3)
Stmt interleave(const Stmts& loops, int64_t roundLength);

}  // namespace fusewire
