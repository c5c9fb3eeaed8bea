#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "loopnest/fusion/clustering.h"

namespace fusewire {

/// For some buffers, the name of the one whose memory they use.
using Homes = std::unordered_map<std::string, std::string>;

/// `stmt`, with `target` for each load of `buffer`. Nothing unless all are unconditional, and lie
/// `offset` elements beyond the address of `target`. A null `target` allows no such load.
std::optional<Stmt> redirectLoads(const Stmt& stmt, const std::string& buffer, const Expr& offset,
                                  const Expr& target);

/// Has a pointwise kernel overwrite the temporary that it is the last to read, if it reads that
/// only where it writes. The two buffers then have one home, and the kernel knows them by one name.
///
///     for i < n:                     for i < n:
///       t1[i] = relu(t0[i])    ->      t1[i] = relu(t1[i])      with t0 at home in t1
Homes reuseInPlace(std::vector<KernelCluster>& clusters, const BufferNames& outputs);

}  // namespace fusewire
