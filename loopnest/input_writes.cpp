#include "loopnest/input_writes.h"

#include <algorithm>
#include <ranges>

#include "loopnest/in_place.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/stmt_traversal.h"

namespace fusewire {
namespace {

bool loads(const Stmt& stmt, const std::string& buffer) {
  return std::ranges::any_of(allNodesOf(stmt),
                             [&](const Expr& node) { return node->buffer.name == buffer; });
}

/// `statements`, in an order in which none loads a buffer that an earlier one stored to.
std::optional<Stmts> withLoadsFirst(Stmts statements) {
  Stmts ordered;
  while (!statements.empty()) {
    const auto next = std::ranges::find_if(statements, [&](const Stmt& candidate) {
      const auto* store = candidate.as<Store>();
      return store == nullptr || std::ranges::none_of(statements, [&](const Stmt& other) {
               return &other != &candidate && loads(other, store->buffer.name);
             });
    });
    if (next == statements.end()) {
      return std::nullopt;
    }
    ordered.push_back(*next);
    statements.erase(next);
  }
  return ordered;
}

/// Has `nest` load from the buffer of `stage` what it loads from the input that this is part of.
/// Fails unless that is only the element that it stores.
bool readThroughTarget(Stmt& nest, const Stage& stage, const InputWrite& write) {
  Nest parts = Nest::of(nest);
  Expr target;
  for (const Access& access : accessesOf(parts.body)) {
    if (access.isStore() && access.buffer == stage.buffer) {
      target = load(stage.buffer, access.indices);
    }
  }
  const std::optional<Stmt> body = redirectLoads(parts.body, write.input, write.offset, target);
  const std::optional<Stmts> ordered = body ? withLoadsFirst(statementsOf(*body)) : std::nullopt;
  if (ordered) {
    parts.body = Block{*ordered};
    nest = parts.toStmt();
  }
  return ordered.has_value();
}

/// Returns false if some kernel would read an element after it is overwritten.
bool keepReadsBeforeWrites(std::vector<KernelGroup>& groups) {
  std::unordered_set<std::string> readLater;
  for (KernelGroup& group : std::views::reverse(groups)) {
    const std::vector<std::string> read = buffersReadBy(group);
    for (const Stage* stage : group.stored) {
      if (!stage->write) {
        continue;
      }
      const InputWrite& write = *stage->write;
      const auto readsInPlace = [&](Stmt& nest) { return readThroughTarget(nest, *stage, write); };
      const bool isRead = std::ranges::count(read, write.input) > 0;
      if (readLater.contains(write.input) || (isRead && !group.reductions.empty()) ||
          !std::ranges::all_of(group.nests, readsInPlace)) {
        return false;
      }
    }
    readLater.insert(read.begin(), read.end());
  }
  return true;
}

}  // namespace

std::vector<KernelGroup> groupAroundWrites(std::vector<Stage>& stages,
                                           const std::unordered_set<std::string>& outputs,
                                           const TargetOf& targetOf, Assumptions& assume) {
  std::vector<KernelGroup> groups = groupStages(stages, outputs, targetOf, assume);
  if (stages.empty() || !stages.back().write || keepReadsBeforeWrites(groups)) {
    return groups;
  }
  for (Stage& stage : stages) {
    if (stage.write) {
      stage.write->standsAlone = true;
    }
  }
  return groupStages(stages, outputs, targetOf, assume);
}

}  // namespace fusewire
