#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {

/// The loads that a back end makes before any statement of `block`.
inline Exprs earlyLoadsOf(const Block& block) {
  Exprs values;
  for (const Stmt& stmt : block.statements) {
    if (stmt.as<Store>() != nullptr || stmt.as<Check>() != nullptr) {
      std::ranges::copy(expressionsOf(stmt), std::back_inserter(values));
    }
  }
  Exprs loads = postOrder(values);
  std::erase_if(loads, [](const Expr& node) { return !node->early; });
  return loads;
}

/// For back ends: which expressions are already computed at this point of a kernel, and as what.
/// It makes shared nodes cost nothing, also from one statement to the next.
template <typename Value>
class ValueScopes {
 public:
  /// Null if `expr` has to be computed.
  const Value* find(const Expr& expr) const {
    const auto found = values_.find(expr);
    return found == values_.end() ? nullptr : &found->second;
  }

  const Value& at(const Expr& expr) const { return values_.at(expr); }

  /// Records `value` until the innermost open scope closes.
  void bind(const Expr& expr, Value value) {
    values_.insert_or_assign(expr, std::move(value));
    order_.push_back(expr);
    if (expr.op() == Op::Load) {
      loadedBuffers_.insert(expr->buffer.name);
    }
  }

  /// The nodes still to compute for `root`, operands first.
  Exprs missing(const Expr& root) const {
    return postOrder(root, [this](const Expr& node) { return values_.contains(node); });
  }

  void open() { scopeStarts_.push_back(order_.size()); }

  void close() {
    for (; order_.size() > scopeStarts_.back(); order_.pop_back()) {
      values_.erase(order_.back());
    }
    scopeStarts_.pop_back();
  }

  /// Forgets all that was computed from a buffer that `stmt` stores to. Call it after a store, and
  /// before the body of a loop.
  void forgetOverwrittenBy(const Stmt& stmt) {
    forEachStmt(stmt, [this](const Stmt& inner) {
      const auto* store = inner.as<Store>();
      if (store != nullptr && loadedBuffers_.erase(store->buffer.name) != 0) {
        forgetReadersOf(store->buffer.name);
      }
    });
  }

 private:
  void forgetReadersOf(const std::string& buffer) {
    ExprSet stale;
    for (const Expr& node : postOrder(order_)) {
      bool isStale = node.op() == Op::Load && node->buffer.name == buffer && !node->early;
      for (const Expr& operand : node->operands) {
        isStale = isStale || stale.contains(operand);
      }
      if (isStale) {
        stale.insert(node);
        values_.erase(node);
      }
    }
  }

  std::unordered_map<Expr, Value> values_;
  Exprs order_;
  std::vector<size_t> scopeStarts_;
  std::unordered_set<std::string> loadedBuffers_;
};

}  // namespace fusewire
