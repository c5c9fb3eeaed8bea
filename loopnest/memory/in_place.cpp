#include "loopnest/memory/in_place.h"

#include <algorithm>
#include <ranges>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// `nest`, with its loads of `buffer` made loads of the element that it stores, if they all have
/// that address.
std::optional<Stmt> readingItsTarget(const Stmt& nest, const std::string& buffer) {
  const Stmt body = Nest::of(nest).body;
  const auto* store = body.as<Store>();
  if (store == nullptr) {
    return std::nullopt;
  }
  return redirectLoads(nest, buffer, indexConstant(0), load(store->buffer, store->indices));
}

/// As the pieces around a write through a view do.
bool copiesOntoItself(const Stmt& nest) {
  const Stmt body = Nest::of(nest).body;
  const Store& store = *body.as<Store>();
  return store.value == load(store.buffer, store.indices);
}

bool tryToOverwrite(KernelCluster& cluster, const Stage& dying) {
  const Stage& stored = *cluster.stored.front();
  if (dying.buffer.dtype != stored.buffer.dtype || dying.device != stored.device ||
      product(dying.sizes) != product(stored.sizes)) {
    return false;
  }
  Stmts nests;
  for (const Stmt& nest : cluster.nests) {
    const std::optional<Stmt> changed = readingItsTarget(nest, dying.buffer.name);
    if (!changed) {
      return false;
    }
    if (!copiesOntoItself(*changed)) {
      nests.push_back(*changed);
    }
  }
  cluster.nests = std::move(nests);
  return true;
}

}  // namespace

std::optional<Stmt> redirectLoads(const Stmt& stmt, const std::string& buffer, const Expr& offset,
                                  const Expr& target) {
  ExprMap replacements;
  for (const Expr& node : allNodesOf(stmt)) {
    if (node->buffer.name != buffer) {
      continue;
    }
    if (!target.defined() || !node->loadPredicate().is(1) ||
        addressOf(node) != offset + addressOf(target)) {
      return std::nullopt;
    }
    replacements.emplace(node, target);
  }
  return substitute(stmt, std::move(replacements));
}

Homes reuseInPlace(std::vector<KernelCluster>& clusters, const BufferNames& outputs) {
  std::unordered_map<std::string, const Stage*> unread;  // The temporaries that no later one needs.
  for (const KernelCluster& cluster : clusters) {
    for (const Stage* stage : cluster.stored) {
      if (!outputs.contains(stage->buffer.name)) {
        unread.emplace(stage->buffer.name, stage);
      }
    }
  }

  Homes homes;
  for (KernelCluster& cluster : std::views::reverse(clusters)) {
    bool mayOverwrite = cluster.stored.size() == 1 && !cluster.stored.front()->is<InputWrite>() &&
                        !cluster.nests.empty() && cluster.reductionNests.empty();
    for (const std::string& name : buffersReadBy(cluster)) {
      const auto dying = unread.extract(name);
      if (dying && mayOverwrite && tryToOverwrite(cluster, *dying.mapped())) {
        const std::string& target = cluster.stored.front()->buffer.name;
        homes.emplace(name, homes.contains(target) ? homes.at(target) : target);
        mayOverwrite = false;
      }
    }
  }
  return homes;
}

}  // namespace fusewire
