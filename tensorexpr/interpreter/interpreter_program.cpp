#include "tensorexpr/interpreter/interpreter_program.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/value_scopes.h"
#include "tensorexpr/support/errors.h"

namespace fusewire::interpreter {
namespace {

// The widest access of each device, in bytes. A longer vector is several such accesses.
constexpr int kWidestCpuAccess = 64;
constexpr int kWidestGpuAccess = 16;

class Preparer {
 public:
  explicit Preparer(const Kernel& kernel)
      : widestAccess_(blockLoopOf(kernel) != nullptr ? kWidestGpuAccess : kWidestCpuAccess) {
    program_.narrowIndices = kernel.narrowIndices;
    program_.scalars = kernel.scalars;
    for (const Buffer& buffer : kernel.buffers) {
      addMemory({buffer});
    }
    for (const Expr& scalar : kernel.scalars) {
      registers_.bind(scalar, newRegister(false));
    }
    program_.steps = stepsOf(kernel.body);
  }

  Program takeProgram() && { return std::move(program_); }

  void operator()(const Block& block) {
    for (const Expr& load : earlyLoadsOf(block)) {
      compute(load);
    }
    for (const Stmt& stmt : block.statements) {
      stmt.visit(*this);
    }
  }

  void operator()(const For& loop) {
    LoopStep step = startLoop(loop.variable, loop.extent);
    const bool isVector = loop.kind == LoopKind::Vector;
    if (isVector) {
      step.limits.push_back(compute(indexConstant(loop.lanes)));
      vectorLoops_.push_back(&loop);
    }
    if (lanes_ == 0 && (isVector || loop.kind == LoopKind::GpuThread)) {
      step.order = Order::LockStep;
      lanes_ = isVector ? loop.lanes : loop.extent->value.bits;
      program_.threads = isVector ? program_.threads : lanes_;
    } else if (loop.kind != LoopKind::Serial) {
      step.order = Order::Backwards;  // So that a false claim of independence shows.
    }
    step.counter = newRegister(step.order == Order::LockStep);

    registers_.forgetOverwrittenBy(loop.body);
    step.body = scoped([&] {
      registers_.bind(loop.variable, step.counter);
      loop.body.visit(*this);
    });

    if (step.order == Order::LockStep) {
      lanes_ = 0;
    }
    if (isVector) {
      vectorLoops_.pop_back();
    }
    steps_.push_back({std::move(step)});
  }

  void operator()(const If& branch) {
    BranchStep step{compute(branch.condition), stepsOf(branch.then), stepsOf(branch.otherwise)};
    steps_.push_back({std::move(step)});
  }

  void operator()(const Store& store) {
    const Register index = compute(store.indices[0]);
    const Register value = compute(store.value);
    const For* vector = store.aligned ? vectorLoops_.back() : nullptr;
    steps_.push_back({StoreStep{accessTo(store.buffer, index, vector), value, store.kind}});
    registers_.forgetOverwrittenBy(store);
  }

  void operator()(const Check& check) {
    const Register condition = compute(check.condition);
    steps_.push_back({CheckStep{condition}});
  }

  void operator()(const Allocate& allocation) {
    const Memory memory{allocation.buffer, allocation.elements, allocation.perThread};
    steps_.push_back({AllocateStep{addMemory(memory)}});
    registers_.open();
    allocation.body.visit(*this);
    registers_.close();
  }

  /// A thread loop ends before the next starts, so there is nothing to wait for.
  void operator()(const Barrier& /*barrier*/) {}

  /// Reading both ends checks its bounds.
  void operator()(const Prefetch& prefetch) {
    if (prefetch.mayOvershoot) {
      return;
    }
    const Expr& first = prefetch.first;
    compute(first);
    compute(load(first->buffer, {first.operand(0) + (prefetch.elements - 1)}));
  }

 private:
  template <typename Action>
  Steps scoped(const Action& addSteps) {
    Steps outer = std::exchange(steps_, {});
    registers_.open();
    addSteps();
    registers_.close();
    return std::exchange(steps_, std::move(outer));
  }

  Steps stepsOf(const Stmt& stmt) {
    return scoped([&] { stmt.visit(*this); });
  }

  size_t addMemory(Memory memory) {
    const size_t position = program_.memories.size();
    memoryByName_[memory.buffer.name] = position;
    program_.memories.push_back(std::move(memory));
    return position;
  }

  Register newRegister(bool varies) {
    const size_t first = program_.slots.size();
    program_.slots.resize(first + (varies ? lanes_ : 1));
    return {static_cast<uint32_t>(first), varies};
  }

  LoopStep startLoop(const Expr& variable, const Expr& extent) {
    LoopStep step{.name = variable->name, .extent = compute(extent)};
    // A limit is no operand, so its symbols need not be parameters.
    const auto isSymbol = [](const Expr& node) { return node.op() == Op::Symbol; };
    if (std::ranges::none_of(registers_.missing(variable->limit), isSymbol)) {
      step.limits.push_back(compute(variable->limit));
    }
    return step;
  }

  Access accessTo(const Buffer& buffer, Register index, const For* alignedIn) const {
    Access access{memoryByName_.at(buffer.name), index};
    if (alignedIn != nullptr) {
      access.vectorLane = registers_.at(alignedIn->variable);
      access.alignment = std::min(alignedIn->lanes * byteSize(buffer.dtype), widestAccess_);
    }
    return access;
  }

  Register compute(const Expr& root) {
    for (const Expr& node : registers_.missing(root)) {
      registers_.bind(node, node.op() == Op::Constant ? addConstant(node) : addOperation(node));
    }
    return registers_.at(root);
  }

  Register addConstant(const Expr& node) {
    if (program_.narrowIndices && node.dtype() == DType::Index) {
      requireNarrow(node->value.bits);
    }
    const Register result = newRegister(false);
    program_.slots[result.firstSlot] = node->value;
    return result;
  }

  Register addMma(const Expr& node) {
    const Expr& lane = vectorLoops_.back()->variable;
    MmaStep step{.factorType = node.operand(0).dtype(),
                 .sum = registers_.at(node->operands.back()),
                 .lane = registers_.at(lane)};
    for (size_t factor = 0; factor < step.factors.size(); ++factor) {
      for (int term = 0; term < kMmaLanes; ++term) {
        step.factors.at(factor).at(term) =
            compute(substitute(node.operand(factor), {{lane, indexConstant(term)}}));
      }
    }
    step.result = newRegister(true);
    steps_.push_back({step});
    return step.result;
  }

  Register addOperation(const Expr& node) {
    if (node.op() == Op::Mma) {
      return addMma(node);
    }
    std::array<Register, 3> operands;
    bool varies =
        node.op() == Op::Shuffle ||
        (node.op() == Op::Load && program_.memories[memoryByName_.at(node->buffer.name)].perThread);
    for (size_t position = 0; position < node->operands.size(); ++position) {
      operands.at(position) = registers_.at(node.operand(position));
      varies = varies || operands.at(position).varies;
    }
    const Register result = newRegister(varies);
    if (node.op() == Op::Load) {
      const For* vector = node->aligned ? vectorLoops_.front() : nullptr;
      steps_.push_back(
          {LoadStep{accessTo(node->buffer, operands[0], vector), operands[1], result}});
    } else if (node.op() == Op::Shuffle) {
      steps_.push_back({ShuffleStep{operands[0], operands[1], result}});
    } else {
      steps_.push_back({ComputeStep{node.op(), node.dtype(), node->operands.back().dtype(),
                                    node->operands.size(), operands, result}});
    }
    return result;
  }

  Program program_;
  Steps steps_;  ///< Of the innermost scope.
  ValueScopes<Register> registers_;
  std::unordered_map<std::string, size_t> memoryByName_;
  /// Two in a transposing copy, which loads along the first and stores along the second.
  std::vector<const For*> vectorLoops_;
  int64_t lanes_ = 0;  ///< Of the lock-step loop, inside one.
  int widestAccess_;
};

}  // namespace

Program prepare(const Kernel& kernel) {
  return Preparer(kernel).takeProgram();
}

void requireNarrow(int64_t value) {
  if (!std::in_range<int32_t>(value)) {
    throw InternalError(fmt::format("the index {} does not fit in 32 bits", value));
  }
}

}  // namespace fusewire::interpreter
