#include "loopnest/schedulers/common/row_passes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "loopnest/analysis/cost.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// The reductions and statements of `nest`, unchanged, each in its pass.
std::vector<RowPass> sortIntoPasses(const ReductionNest& nest) {
  std::vector<RowPass> passes;
  std::unordered_map<Expr, size_t> firstPassWith;
  const auto passFor = [&](const Exprs& roots) {
    size_t pass = 0;
    for (const Expr& node : postOrder(roots)) {
      if (const auto result = firstPassWith.find(node); result != firstPassWith.end()) {
        pass = std::max(pass, result->second);
      }
    }
    passes.resize(std::max(passes.size(), pass + 1));
    return pass;
  };
  for (const RowReduction& rowReduction : nest.reductions) {
    const size_t pass = passFor(rowReduction.reduction.operands);
    passes[pass].reductions.push_back(rowReduction);
    firstPassWith[rowReduction.result] = pass + 1;
  }
  for (const Stmt& statement : nest.perElement) {
    const size_t pass = passFor(allExpressionsOf(statement));
    passes[pass].perElement.push_back(statement);
  }
  for (const Stmt& statement : nest.perRow) {
    const size_t pass = passFor(allExpressionsOf(statement));
    passes[pass].before.push_back(statement);
  }
  return passes;
}

/// What `pass` evaluates for each column.
Exprs rootsOf(const RowPass& pass) {
  Exprs roots = allExpressionsOf(Block{pass.perElement});
  for (const RowReduction& rowReduction : pass.reductions) {
    roots.push_back(rowReduction.reduction.operands.front());
  }
  return roots;
}

void rewriteAll(Stmts& statements, Rewriter& rewriter) {
  for (Stmt& statement : statements) {
    statement = rewriteExprs(statement, rewriter);
  }
}

void rewriteLoop(RowPass& pass, Rewriter& rewriter) {
  rewriteAll(pass.perElement, rewriter);
  for (RowReduction& rowReduction : pass.reductions) {
    rowReduction.reduction.operands = rewriter(rowReduction.reduction.operands);
  }
}

class PassSplitter {
 public:
  PassSplitter(const ReductionNest& nest, const CachePolicy& policy, std::string name)
      : nest_(&nest), policy_(policy), name_(std::move(name)) {
    constexpr int64_t kMaxSlots = 1 << 20;
    result_.rowSlot = loopVariable("row_slot", indexConstant(kMaxSlots));
    result_.elementSlot = loopVariable("element_slot", indexConstant(kMaxSlots));
    result_.passes = sortIntoPasses(nest);
  }

  RowPasses split() && {
    for (RowPass& pass : result_.passes) {
      for (RowReduction& rowReduction : pass.reductions) {
        // From here on it is the term that counts, which a later pass may share.
        rowReduction.reduction = {combinerOf(rowReduction.reduction.reducer),
                                  {rowReduction.reduction.term()}};
      }
    }
    hoistRowValues();
    addCaches();
    return std::move(result_);
  }

 private:
  Expr addLocal(std::vector<Buffer>& buffers, DType dtype, const Expr& slot) {
    const size_t count = result_.rowValues.size() + result_.caches.size();
    buffers.push_back(Buffer::flat(fmt::format("{}local{}", name_, count), dtype));
    return load(buffers.back(), {slot});
  }

  bool isSharedInteger(const Expr& value) const {
    if (!policy_.acrossLanes.defined() || !isInteger(value.dtype())) {
      return false;
    }
    Exprs varying = nest_->results();
    varying.push_back(policy_.acrossLanes);
    return !dependentsOf(varying, Exprs{value}).contains(value);
  }

  void hoistRowValues() {
    ExprMap locals;
    for (RowPass& pass : result_.passes) {
      Rewriter useEarlier(locals);
      rewriteAll(pass.before, useEarlier);
      for (const Expr& value : rowValuesIn(*nest_, rootsOf(pass))) {
        if (!locals.contains(value) && !isSharedInteger(value)) {
          locals[value] = addLocal(result_.rowValues, value.dtype(), result_.rowSlot);
          pass.before.emplace_back(assign(locals[value], useEarlier(value)));
        }
      }
      Rewriter useAll(locals);
      rewriteLoop(pass, useAll);
      for (RowReduction& rowReduction : pass.reductions) {
        const Expr local =
            addLocal(result_.rowValues, rowReduction.result.dtype(), result_.rowSlot);
        locals.emplace(std::exchange(rowReduction.result, local), local);
      }
    }
  }

  /// Goes forwards, so that what a pass no longer computes is not offered to later ones.
  void addCaches() {
    std::unordered_map<Expr, size_t> computedIn;
    ExprMap cached;
    ExprMap rewritten;  // Each value that was computed, as its own pass computes it.
    for (size_t number = 0; number < result_.passes.size(); ++number) {
      RowPass& pass = result_.passes[number];
      const Exprs roots = rootsOf(pass);
      const ExprSet varying = dependentsOf(variablesOf(nest_->columns), roots);
      const auto isFree = [&](const Expr& node) {
        return cached.contains(node) || !varying.contains(node);
      };
      const auto isWorthKeeping = [&](const Expr& node) {
        return computedIn.contains(node) && node.dtype() != DType::Index &&
               costOf(postOrder(node, isFree)) >= policy_.minCost;
      };
      for (const Expr& value : largestNodes(roots, isWorthKeeping, isFree)) {
        if (byteSize(value.dtype()) <= policy_.bytesPerElement) {
          policy_.bytesPerElement -= byteSize(value.dtype());
          cached[value] = addLocal(result_.caches, value.dtype(), result_.elementSlot);
          result_.passes[computedIn.at(value)].perElement.emplace_back(
              assign(cached[value], rewritten.at(value)));
        }
      }
      Rewriter useCaches(cached);
      rewriteLoop(pass, useCaches);
      for (const Expr& node : postOrder(roots, isFree)) {
        computedIn.emplace(node, number);
        rewritten.emplace(node, useCaches(node));
      }
    }
  }

  const ReductionNest* nest_;
  CachePolicy policy_;
  std::string name_;
  RowPasses result_;
};

}  // namespace

Stmt RowPass::workPerElement() const {
  Block work{perElement};
  for (const RowReduction& rowReduction : reductions) {
    work.statements.emplace_back(assign(rowReduction.result, rowReduction.reduction.term()));
  }
  return work;
}

void RowPass::rewrite(Rewriter& rewriter) {
  rewriteAll(before, rewriter);
  rewriteLoop(*this, rewriter);
  for (RowReduction& rowReduction : reductions) {
    rowReduction.result = rewriter(rowReduction.result);
  }
}

RowPasses splitIntoPasses(const ReductionNest& nest, const CachePolicy& policy,
                          const std::string& name) {
  return PassSplitter(nest, policy, name).split();
}

size_t countPasses(const ReductionNest& nest) {
  return std::ranges::count_if(sortIntoPasses(nest), &RowPass::hasLoop);
}

Store assign(const Expr& target, const Expr& value) {
  return {target->buffer, {target.operand(0)}, value};
}

}  // namespace fusewire
