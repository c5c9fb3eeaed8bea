#include "llvm_codegen/emit/stmt_emitter.h"

#include <algorithm>
#include <map>

#include "llvm_codegen/emit/conversions.h"
#include "llvm_codegen/emit/expr_emitter.h"
#include "llvm_codegen/emit/transpose.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr uint64_t kAllocationAlignment = 64;
/// Elements past the end of local memory, so that a last, partial vector needs no mask.
constexpr int64_t kAllocationPadding = 128;

/// What a parallel loop's task takes from the function around it, in the order of its context.
struct Captures {
  std::vector<Buffer> buffers;
  Exprs scalars;
};

/// The store of a transposing copy that has as many rows as columns, or else null.
const Store* squareCopyIn(const For& outer) {
  const auto* inner = outer.body.as<For>();
  const auto* store = inner == nullptr ? nullptr : inner->body.as<Store>();
  const bool isSquareCopy = store != nullptr && store->value.op() == Op::Load &&
                            store->value->loadPredicate().is(1) && inner->lanes == outer.lanes &&
                            outer.extent.is(outer.lanes) && inner->extent.is(inner->lanes);
  return isSquareCopy ? store : nullptr;
}

/// Emits the body of one function: a kernel's entry or a parallel loop's task.
class StmtEmitter {
 public:
  StmtEmitter(const Kernel& kernel, const VectorTarget& target, llvm::Function* function)
      : kernel_(kernel),
        function_(function),
        builder_(function, target),
        exprs_(builder_, kernel.allowContraction),
        failed_(builder_.stackSlot(builder_.getInt1Ty())) {
    builder_.CreateStore(builder_.getFalse(), failed_);
  }

  void emitEntry() {
    const auto argument = [this](int array, Type* type, size_t position) {
      Value* address =
          builder_.CreateConstGEP1_64(builder_.getInt64Ty(), function_->getArg(array), position);
      return builder_.CreateLoad(type, address);
    };
    for (size_t position = 0; position < kernel_.buffers.size(); ++position) {
      declare(kernel_.buffers[position], argument(0, builder_.pointerType(), position));
    }
    for (size_t position = 0; position < kernel_.scalars.size(); ++position) {
      const Expr& symbol = kernel_.scalars[position];
      Value* stored = argument(1, memoryType(builder_, symbol.dtype()), position);
      exprs_.values().bind(symbol, fromMemoryForm(builder_, stored, symbol.dtype()));
    }
    parallelFor_ = function_->getArg(2);
    failureFlag_ = function_->getArg(3);
    startStreams();
    emit(kernel_.body);
    finish();
  }

 private:
  void emitTask(const For& loop, const Captures& captures, llvm::StructType* layout) {
    unsigned field = 0;
    const auto next = [&] {
      Value* address = builder_.CreateStructGEP(layout, function_->getArg(0), field);
      return builder_.CreateLoad(layout->getElementType(field++), address);
    };
    failureFlag_ = next();
    for (const Buffer& buffer : captures.buffers) {
      declare(buffer, next());
    }
    for (const Expr& scalar : captures.scalars) {
      exprs_.values().bind(scalar, next());
    }
    startStreams();
    emitSerial(loop, function_->getArg(1), function_->getArg(2));
    finish();
  }

  void startStreams() {
    for (auto& [name, memory] : exprs_.buffers()) {
      if (std::ranges::count(kernel_.streamed, name) > 0) {
        memory.streamIf(exprs_.emit(kernel_.streams));
      }
    }
  }

  void endStreams() {
    if (!kernel_.streamed.empty()) {
      fenceStreams(builder_);
    }
  }

  void finish() {
    endStreams();
    builder_.ifElse(builder_.CreateLoad(builder_.getInt1Ty(), failed_), [this] {
      builder_.CreateStore(builder_.getInt8(1), failureFlag_)
          ->setAtomic(llvm::AtomicOrdering::Monotonic);
    });
    builder_.CreateRetVoid();
  }

  void declare(const Buffer& buffer, Value* base, int64_t ownElements = 0) {
    exprs_.buffers().emplace(buffer.name, MemoryAccess(builder_, buffer, base, ownElements));
  }

  /// What `body` computes is forgotten after it.
  void inScope(IrBuilder::Body body) {
    exprs_.values().open();
    body();
    exprs_.values().close();
  }

  void emit(const Stmt& stmt) {
    stmt.visit([this](const auto& kind) { this->emitKind(kind); });
  }

  void emitKind(const Block& block) {
    for (const Expr& load : earlyLoadsOf(block)) {
      exprs_.emit(load);
    }
    for (const Stmt& stmt : block.statements) {
      emit(stmt);
    }
  }

  void emitKind(const For& loop) {
    switch (loop.kind) {
      case LoopKind::Serial:
      case LoopKind::Unordered:
        emitSerial(loop, builder_.getInt64(0), exprs_.emit(loop.extent));
        return;
      case LoopKind::Parallel:
        emitParallel(loop);
        return;
      case LoopKind::Vector:
        emitVector(loop);
        return;
      default:
        throw InternalError("the CPU back end cannot run a GPU schedule");
    }
  }

  void emitSerial(const For& loop, Value* begin, Value* end) {
    ensure(exprs_.lanes().count() == 0, "a vector loop holds no other loop");
    exprs_.values().forgetOverwrittenBy(loop.body);
    builder_.loop(begin, end, [&](Value* counter) {
      inScope([&] {
        exprs_.values().bind(loop.variable, counter);
        emit(loop.body);
      });
    });
  }

  Captures capturesOf(const Stmt& body) {
    std::map<std::string, Buffer> buffers;
    Captures captures;
    for (const Expr& node : allNodesOf(body)) {
      if (node.op() == Op::Load) {
        buffers.emplace(node->buffer.name, node->buffer);
      }
      const bool isNamed = node.op() == Op::Symbol || node.op() == Op::Variable;
      if (isNamed && exprs_.values().find(node) != nullptr) {
        captures.scalars.push_back(node);
      }
    }
    if (!kernel_.streamed.empty()) {
      captures.scalars.push_back(kernel_.streams);
    }
    forEachStmt(body, [&](const Stmt& stmt) {
      if (const auto* store = stmt.as<Store>()) {
        buffers.emplace(store->buffer.name, store->buffer);
      }
    });
    for (const auto& [name, buffer] : buffers) {
      if (exprs_.buffers().contains(name)) {
        captures.buffers.push_back(buffer);
      }
    }
    return captures;
  }

  llvm::AllocaInst* storeContext(const Captures& captures) {
    Values fields = {failureFlag_};
    for (const Buffer& buffer : captures.buffers) {
      fields.push_back(exprs_.memoryOf(buffer).base());
    }
    for (const Expr& scalar : captures.scalars) {
      fields.push_back(exprs_.emit(scalar));
    }
    std::vector<Type*> types;
    for (const Value* field : fields) {
      types.push_back(field->getType());
    }
    auto* layout = llvm::StructType::get(builder_.getContext(), types);
    llvm::AllocaInst* context = builder_.stackSlot(layout);
    for (unsigned field = 0; field < fields.size(); ++field) {
      builder_.CreateStore(fields[field], builder_.CreateStructGEP(layout, context, field));
    }
    return context;
  }

  void emitParallel(const For& loop) {
    ensure(parallelFor_ != nullptr, "parallel loops do not nest");
    const Captures captures = capturesOf(loop.body);
    llvm::AllocaInst* context = storeContext(captures);

    Type* nothing = builder_.getVoidTy();
    Type* pointer = builder_.pointerType();
    Type* index = builder_.getInt64Ty();
    llvm::Function* task = llvm::Function::Create(
        llvm::FunctionType::get(nothing, {pointer, index, index}, false),
        llvm::Function::InternalLinkage, kernel_.name + ".task", builder_.module());
    StmtEmitter(kernel_, builder_.target(), task)
        .emitTask(loop, captures, llvm::cast<llvm::StructType>(context->getAllocatedType()));

    endStreams();
    Value* extent = exprs_.emit(loop.extent);
    Value* grain = exprs_.emit(loop.grain);
    Value* isLarge = builder_.CreateICmpSGE(builder_.CreateAShr(extent, 1), grain);
    auto* runnerType = llvm::FunctionType::get(nothing, {index, index, pointer, pointer}, false);
    builder_.ifElse(
        builder_.CreateAnd(isLarge, builder_.CreateIsNotNull(parallelFor_)),
        [&] { builder_.CreateCall(runnerType, parallelFor_, {extent, grain, task, context}); },
        [&] { builder_.CreateCall(task, {context, builder_.getInt64(0), extent}); });
    exprs_.values().forgetOverwrittenBy(loop.body);
  }

  void emitVector(const For& loop) {
    if (const Store* copy = squareCopyIn(loop)) {
      emitTransposingCopy(loop, *copy);
      return;
    }
    Value* extent = exprs_.emit(loop.extent);
    if (loop.body.as<For>() != nullptr) {
      emitSerial(loop, builder_.getInt64(0), extent);
      return;
    }
    ensure(exprs_.lanes().count() == 0, "a vector loop holds no other loop");
    Value* isActive = loop.extent->bounds.min > 0
                          ? builder_.getTrue()
                          : builder_.CreateICmpSGT(extent, builder_.getInt64(0));
    Value* numbers = builder_.laneNumbers(builder_.getInt32Ty(), loop.lanes);
    Value* narrowExtent = builder_.CreateTrunc(extent, builder_.getInt32Ty());
    builder_.ifElse(isActive, [&] {
      inScope([&] {
        exprs_.values().bind(loop.variable, numbers);
        Value* mask = builder_.CreateICmpSLT(numbers, builder_.broadcast(narrowExtent, loop.lanes));
        emitInLanes({loop.variable, mask}, loop.body);
      });
    });
  }

  void emitInLanes(Lanes lanes, const Stmt& body) {
    const Lanes outer = exprs_.lanes();
    exprs_.setLanes(std::move(lanes));
    inScope([&] { emit(body); });
    exprs_.setLanes(outer);
  }

  void emitTransposingCopy(const For& outer, const Store& copy) {
    const Expr& innerVariable = outer.body.as<For>()->variable;
    const auto indexAt = [&](const Expr& index, int outerLane, int innerLane) {
      return exprs_.emit(substitute(index, {{outer.variable, indexConstant(outerLane)},
                                            {innerVariable, indexConstant(innerLane)}}));
    };
    Value* all = builder_.broadcast(builder_.getTrue(), outer.lanes);
    Values rows(outer.lanes);
    for (int row = 0; row < outer.lanes; ++row) {
      rows[row] = exprs_.memoryOf(copy.value->buffer)
                      .loadDense(indexAt(copy.value.operand(0), 0, row), all);
      if (copy.buffer.dtype == DType::Bool) {
        rows[row] = toMemoryForm(builder_, builder_.CreateIsNotNull(rows[row]), DType::Bool);
      }
    }
    const Values columns = transposeInRegisters(builder_, rows);
    for (int column = 0; column < outer.lanes; ++column) {
      exprs_.memoryOf(copy.buffer)
          .storeDense(indexAt(copy.indices.front(), column, 0), columns[column], all);
    }
    exprs_.values().forgetOverwrittenBy(copy);
  }

  void emitKind(const If& branch) {
    Value* condition = exprs_.emit(branch.condition);
    if (lanesOf(condition) != 0) {
      emitWhere(condition, branch.then);
      emitWhere(builder_.CreateNot(condition), branch.otherwise);
      return;
    }
    builder_.ifElse(
        condition, [&] { inScope([&] { emit(branch.then); }); },
        [&] { inScope([&] { emit(branch.otherwise); }); });
  }

  void emitWhere(Value* condition, const Stmt& body) {
    if (body.empty()) {
      return;
    }
    Value* mask = builder_.both(exprs_.lanes().mask, condition);
    builder_.ifElse(builder_.anyLane(mask),
                    [&] { emitInLanes({exprs_.lanes().variable, mask}, body); });
  }

  void emitKind(const Store& store) {
    exprs_.emitStore(store);
    exprs_.values().forgetOverwrittenBy(store);
  }

  void emitKind(const Check& check) {
    Value* fails = builder_.CreateNot(exprs_.emit(check.condition));
    if (lanesOf(fails) != 0) {
      fails = builder_.anyLane(builder_.both(exprs_.lanes().mask, fails));
    }
    Value* before = builder_.CreateLoad(builder_.getInt1Ty(), failed_);
    builder_.CreateStore(builder_.CreateOr(before, fails), failed_);
  }

  void emitKind(const Allocate& allocation) {
    const int64_t elements = allocation.elements + kAllocationPadding;
    llvm::AllocaInst* memory = builder_.stackSlot(
        llvm::ArrayType::get(memoryType(builder_, allocation.buffer.dtype), elements));
    memory->setAlignment(llvm::Align(kAllocationAlignment));
    declare(allocation.buffer, memory, elements);
    inScope([&] { emit(allocation.body); });
    exprs_.buffers().erase(allocation.buffer.name);
  }

  void emitKind(const Prefetch& prefetch) {
    const MemoryAccess& memory = exprs_.memoryOf(prefetch.first->buffer);
    Value* first = exprs_.emit(prefetch.first.operand(0));
    const int64_t perLine = kCacheLineBytes / byteSize(memory.dtype());
    for (int64_t offset = 0; offset < prefetch.elements; offset += perLine) {
      memory.prefetch(builder_.CreateAdd(first, builder_.getInt64(offset)), CacheLevel::Second);
    }
  }

  static void emitKind(const Barrier& /*barrier*/) {
    throw InternalError("the CPU back end has no barriers");
  }

  const Kernel& kernel_;
  llvm::Function* function_;
  IrBuilder builder_;
  ExprEmitter exprs_;
  Value* failed_;                 ///< This function's own flag, which ends up in a register.
  Value* failureFlag_ = nullptr;  ///< The flag that all threads share.
  Value* parallelFor_ = nullptr;  ///< Null in a task.
};

}  // namespace

void emitKernel(const Kernel& kernel, const VectorTarget& target, llvm::Module& module) {
  Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  auto* type = llvm::FunctionType::get(Type::getVoidTy(module.getContext()),
                                       {pointer, pointer, pointer, pointer}, false);
  llvm::Function* entry =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, kEntryName, module);
  StmtEmitter(kernel, target, entry).emitEntry();
}

}  // namespace fusewire
