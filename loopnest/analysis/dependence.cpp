#include "loopnest/analysis/dependence.h"

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/analysis/polynomial.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// The same variable in another iteration.
Expr otherInstance(const Expr& variable) {
  ExprNode other = *variable;
  other.name += "_other";
  return Expr::intern(std::move(other));
}

/// Whether `a` in one iteration over `variable` differs from `b` in every other. `renameInner`
/// is the `toOtherIteration` of the statement that holds `b`.
bool differAcrossIterations(const Expr& a, const Expr& b, const Expr& variable,
                            Rewriter& renameInner) {
  const Expr otherB = renameInner(b);
  const Expr difference = a - substitute(otherB, {{variable, otherInstance(variable)}});
  if (ne(difference, 0).is(1)) {
    return true;
  }

  // With a = stride * v + x and b = stride * w + y, they meet only if x - y is a multiple of the
  // stride, other than 0, and smaller than the distance that the loop covers.
  const std::optional<Expr> stride = strideIn(a, variable);
  if (!stride || !(*stride)->uniform || stride != strideIn(b, variable)) {
    return false;
  }
  const Expr step = apply(Op::Abs, {*stride});
  const Polynomial span(step * variable->limit);
  const Expr rest = takeMultiples(Polynomial(a - otherB), span).remainder.toExpr();
  return lt(rest, step).is(1) && lt(-step, rest).is(1);
}

bool mayConflict(const Access& a, const Access& b, const Expr& variable, Rewriter& renameInner) {
  if (a.buffer.name != b.buffer.name || (!a.isStore() && !b.isStore()) ||
      (a.isAtomic && b.isAtomic)) {
    return false;
  }
  if (a.buffer != b.buffer) {
    return true;
  }
  for (size_t dim = 0; dim < a.indices.size(); ++dim) {
    if (differAcrossIterations(a.indices[dim], b.indices[dim], variable, renameInner)) {
      return false;
    }
  }
  return true;
}

/// Each iteration has these to itself.
BufferNames buffersAllocatedIn(const Stmt& stmt) {
  BufferNames names;
  forEachStmt(stmt, [&](const Stmt& inner) {
    if (const auto* allocation = inner.as<Allocate>()) {
      names.insert(allocation->buffer.name);
    }
  });
  return names;
}

/// Gives other instances to the variables and the local memory that `body` declares.
Rewriter toOtherIteration(const Stmt& body) {
  ExprMap variables;
  for (const Expr& inner : variablesBoundIn(body)) {
    variables.emplace(inner, otherInstance(inner));
  }
  return Rewriter(std::move(variables), [local = buffersAllocatedIn(body)](const Expr& node) {
    if (node.op() != Op::Load || !local.contains(node->buffer.name)) {
      return node;
    }
    ExprNode other = *node;
    other.buffer.name += "_other";
    return Expr::intern(std::move(other));
  });
}

}  // namespace

std::optional<std::string> findCarriedDependence(const For& loop) {
  if (loop.kind != LoopKind::Serial) {
    return std::nullopt;
  }
  return findCarriedDependence(loop.variable, loop.body, loop.body);
}

std::optional<std::string> findCarriedDependence(const Expr& variable, const Stmt& first,
                                                 const Stmt& second) {
  if (variable->bounds.isPoint()) {
    return std::nullopt;
  }
  Rewriter renameInner = toOtherIteration(second);
  const BufferNames local = buffersAllocatedIn(first);
  const std::vector<Access> secondAccesses = accessesOf(second);
  for (const Access& a : accessesOf(first)) {
    for (const Access& b : secondAccesses) {
      if (!local.contains(a.buffer.name) && mayConflict(a, b, variable, renameInner)) {
        return a.buffer.name;
      }
    }
  }
  return std::nullopt;
}

BufferNames buffersWrittenBy(const Stmt& stmt) {
  BufferNames names;
  forEachStmt(stmt, [&](const Stmt& inner) {
    if (const auto* store = inner.as<Store>()) {
      names.insert(store->buffer.name);
    }
  });
  return names;
}

}  // namespace fusewire
