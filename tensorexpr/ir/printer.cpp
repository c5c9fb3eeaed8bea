// A kernel prints like this:
//
//   kernel scale(float32* x, float32* out, index n in [2, ...]) narrow_indices {
//     for (i < n / 16) parallel(64) {
//       for (j < 16) vector(16) {
//         $0 = exp(x.aligned[i * 16 + j] * 0.5f);
//         out[i * 16 + j] = $0 / ($0 + 1.0f);
//       }
//     }
//   }
//
// `x.early[i if p]` is an early load of `x` under the predicate `p`. `for (j < e of 16)` shows a
// variable's limit where that is not the extent. On an `Index`, `/` and `%` round down.

#include "tensorexpr/ir/printer.h"

#include <fmt/format.h>

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorexpr/ir/expr_text.h"
#include "tensorexpr/ir/value_scopes.h"

namespace fusewire {
namespace {

// Text up to this long reads better repeated than named, as `i * 16 + j` does.
constexpr size_t kLongestRepeatedText = 20;
// Longer text gets a name even if it is used once, which keeps lines short and printing linear.
constexpr size_t kLongestUnnamedText = 72;

using UseCounts = std::unordered_map<Expr, int>;

UseCounts countUses(const Exprs& roots) {
  UseCounts uses;
  for (const Expr& root : roots) {
    ++uses[root];
  }
  for (const Expr& node : postOrder(roots)) {
    for (const Expr& operand : node->operands) {
      ++uses[operand];
    }
  }
  return uses;
}

std::string typedName(DType dtype, const std::string& name) {
  return std::string(nameOf(dtype)) + " " + name;
}

std::string symbolDeclaration(const Expr& symbol) {
  constexpr Interval kUnbounded;
  const Interval& bounds = symbol->bounds;
  std::string declaration = typedName(symbol.dtype(), symbol->name);
  if (bounds != kUnbounded) {
    declaration += " in [" + (bounds.min == kUnbounded.min ? "..." : std::to_string(bounds.min));
    declaration +=
        fmt::format(", {}]", bounds.max == kUnbounded.max ? "..." : std::to_string(bounds.max));
  }
  return declaration;
}

std::string signatureOf(const Kernel& kernel) {
  std::vector<std::string> parameters;
  parameters.reserve(kernel.buffers.size() + kernel.scalars.size());
  for (const Buffer& buffer : kernel.buffers) {
    parameters.push_back(std::string(nameOf(buffer.dtype)) + "* " + buffer.name);
  }
  for (const Expr& symbol : kernel.scalars) {
    parameters.push_back(symbolDeclaration(symbol));
  }
  const std::string streaming =
      kernel.streamed.empty() ? ""
                              : fmt::format(" streams({}) if {}", commaSeparated(kernel.streamed),
                                            toString(kernel.streams));
  return fmt::format("kernel {}({}){}{}{}{}", kernel.name, commaSeparated(parameters),
                     kernel.narrowIndices ? " narrow_indices" : "",
                     kernel.allowContraction ? " allow_contraction" : "",
                     kernel.startsEarly ? " starts_early" : "", streaming);
}

class Printer {
 public:
  std::string printExpr(const Expr& expr) && {
    open({expr});
    const std::string result = text(expr);
    return output_ + result;
  }

  std::string printStmt(const Stmt& stmt) && {
    open(allExpressionsOf(stmt));
    print(stmt);
    return std::move(output_);
  }

  std::string printKernel(const Kernel& kernel) && {
    line(signatureOf(kernel) + " {");
    printIndented(kernel.body);
    line("}");
    return std::move(output_);
  }

  void operator()(const Block& block) {
    for (const Stmt& stmt : block.statements) {
      print(stmt);
    }
  }

  void operator()(const For& loop) {
    const std::string range = rangeText(loop.variable, loop.extent);
    line(fmt::format("for ({}) {}{{", range, kindText(loop)));
    texts_.forgetOverwrittenBy(loop.body);
    printIndented(loop.body);
    line("}");
  }

  void operator()(const If& branch) {
    line(fmt::format("if ({}) {{", text(branch.condition)));
    printIndented(branch.then);
    if (!branch.otherwise.empty()) {
      line("} else {");
      printIndented(branch.otherwise);
    }
    line("}");
  }

  void operator()(const Store& store) {
    std::vector<std::string> indices;
    indices.reserve(store.indices.size());
    for (const Expr& index : store.indices) {
      indices.push_back(text(index));
    }
    const std::string element = fmt::format(
        "{}{}{}]", store.buffer.name, store.aligned ? ".aligned[" : "[", commaSeparated(indices));
    const std::string value = text(store.value);
    constexpr std::array kSigns = {" = ", " = ", " += ", " *= ", " max= ", " min= "};
    line(fmt::format("{}{}{}{};", store.kind == StoreKind::Assign ? "" : "atomic ", element,
                     kSigns.at(static_cast<size_t>(store.kind)), value));
    texts_.forgetOverwrittenBy(store);
  }

  void operator()(const Check& check) { line(fmt::format("check({});", text(check.condition))); }

  void operator()(const Allocate& allocation) {
    line(fmt::format("{}{}[{}] {{", allocation.perThread ? "allocate per thread " : "allocate ",
                     typedName(allocation.buffer.dtype, allocation.buffer.name),
                     allocation.elements));
    printIndented(allocation.body);
    line("}");
  }

  void operator()(const Barrier& barrier) {
    line(barrier.awaitsEarlierKernels ? "barrier awaits_earlier_kernels;" : "barrier;");
  }

  void operator()(const Prefetch& prefetch) {
    line(fmt::format("prefetch({}, {});", text(prefetch.first), prefetch.elements));
  }

 private:
  void print(const Stmt& stmt) { stmt.visit(*this); }

  void printIndented(const Stmt& body) {
    ++depth_;
    open(allExpressionsOf(body));
    print(body);
    close();
    --depth_;
  }

  void open(const Exprs& roots) {
    texts_.open();
    uses_.push_back(countUses(roots));
  }

  void close() {
    uses_.pop_back();
    texts_.close();
  }

  void line(const std::string& contents) {
    output_.append(2 * depth_, ' ');
    output_ += contents + "\n";
  }

  /// First prints the named steps that `root` needs.
  std::string text(const Expr& root) {
    for (const Expr& node : texts_.missing(root)) {
      std::vector<ExprText> operands;
      operands.reserve(node->operands.size());
      for (const Expr& operand : node->operands) {
        operands.push_back(texts_.at(operand));
      }
      ExprText spelling = spell(node, operands);
      if (deservesName(node, spelling.text)) {
        const std::string name = "$" + std::to_string(nameCount_++);
        line(fmt::format("{} = {};", name, spelling.text));
        spelling = {name};
      }
      texts_.bind(node, std::move(spelling));
    }
    return texts_.at(root).text;
  }

  bool deservesName(const Expr& node, const std::string& spelling) {
    const bool shared = uses_.back()[node] > 1;
    return !node->operands.empty() &&
           spelling.size() > (shared ? kLongestRepeatedText : kLongestUnnamedText);
  }

  std::string rangeText(const Expr& variable, const Expr& extent) {
    std::string range = variable->name + " < " + text(extent);
    if (variable->limit.defined() && variable->limit != extent) {
      range += " of " + text(variable->limit);
    }
    return range;
  }

  std::string kindText(const For& loop) {
    switch (loop.kind) {
      case LoopKind::Serial:
        break;
      case LoopKind::Unordered:
        return "unordered ";
      case LoopKind::Parallel:
        return fmt::format("parallel({}) ", loop.grain.defined() ? text(loop.grain) : "");
      case LoopKind::Vector:
        return fmt::format("vector({}) ", loop.lanes);
      case LoopKind::GpuBlock:
        return "gpu_block ";
      case LoopKind::GpuThread:
        return "gpu_thread ";
    }
    return "";
  }

  std::string output_;
  size_t depth_ = 0;
  int nameCount_ = 0;
  ValueScopes<ExprText> texts_;
  std::vector<UseCounts> uses_;  ///< For each open scope.
};

}  // namespace

std::string toString(const Expr& expr) {
  return expr.defined() ? Printer().printExpr(expr) : "<absent>";
}

std::string toString(const Stmt& stmt) {
  return Printer().printStmt(stmt);
}

std::string toString(const Kernel& kernel) {
  return Printer().printKernel(kernel);
}

std::ostream& operator<<(std::ostream& stream, const Expr& expr) {
  return stream << toString(expr);
}

std::ostream& operator<<(std::ostream& stream, const Stmt& stmt) {
  return stream << toString(stmt);
}

}  // namespace fusewire
