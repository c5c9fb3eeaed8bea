#include <atomic>
#include <fstream>
#include <thread>

#include "tensorexpr/support/errors.h"
#include "tests/llvm_codegen/harness.h"

namespace fusewire {
namespace {

FUSEWIRE_ISA_SUITE(Statements);

std::atomic<int> parallelRuns = 0;

void runOnTwoThreads(int64_t extent, int64_t grain, ParallelTask task, void* context) {
  EXPECT_GE(extent, 2 * grain);
  ++parallelRuns;
  const std::jthread other(task, context, 0, extent / 2);
  task(context, extent / 2, extent);
}

For parallelLoop(const Expr& variable, int64_t grain, Stmt body) {
  return {variable, variable->limit, std::move(body), LoopKind::Parallel, 0, indexConstant(grain)};
}

Case addingOne(int lanes, double one = 1) {
  const Array data = counting("data", DType::Float32, 37);
  const auto add = [&](const Expr& i) {
    return Store{data.buffer, {i}, load(data.buffer, {i}) + one};
  };
  return {elementwise(indexConstant(37), lanes, add), {data}};
}

TEST_P(Statements, StreamedStoresSuitAnyAlignment) {
  const Array in = counting("in", DType::Float32, 64);
  const Array out = counting("out", DType::Float32, 16L * 65);
  const Expr row = loopVariable("row", indexConstant(16));
  const Expr streams = symbol("streams", DType::Bool);
  const Stmt fill = elementwise(indexConstant(64), 16, [&](const Expr& i) {
    return Store{out.buffer, {row * 65 + i}, load(in.buffer, {i}) * 3};
  });
  const Case test{parallelLoop(row, 2, fill), {in, out}, {{streams, {1}}}, runOnTwoThreads};
  Kernel kernel = test.kernel();
  kernel.streams = streams;
  kernel.streamed = {"out"};
  EXPECT_NE(assemblyOf(kernel).find("movnt"), std::string::npos);
  expectSameAsInterpreter(*backend().compile(kernel), test);
}

TEST_P(Statements, ParallelLoopsSeeAllThatSurroundsThem) {
  const Expr rows = symbol("rows", DType::Index, {0, 100});
  const Expr flip = symbol("flip", DType::Bool);
  const Array out = counting("out", DType::Int32, 2L * 9 * 20);
  const Buffer shared = Buffer::flat("shared", DType::Int32);
  const Expr pass = loopVariable("pass", indexConstant(2));
  const Expr row = loopVariable("row", rows);
  const Expr zero = indexConstant(0);

  const Stmt fill = elementwise(indexConstant(20), floatLanes(), [&](const Expr& i) {
    const Expr value = load(shared, {zero}) + cast(DType::Int32, row * i);
    return Store{out.buffer, {(pass * 9 + row) * 20 + i}, select(flip, -value, value)};
  });
  const Block passBody{{Store{shared, {zero}, load(out.buffer, {zero}) + 5},
                        parallelLoop(row, 4, fill),
                        Store{out.buffer, {zero + 1}, load(out.buffer, {zero})}}};
  Case test{Allocate{shared, 1, loopOver(pass, passBody)}, {out}, {{rows, {}}, {flip, {1}}}};
  const auto compiled = backend().compile(test.kernel());

  for (const ParallelFor runner : {ParallelFor{}, runOnTwoThreads}) {
    for (const int count : {0, 7, 8, 9}) {
      test.scalars.front().second = {count};
      test.parallelFor = runner;
      expectSameAsInterpreter(*compiled, test);
      parallelRuns = 0;
      runGuarded(*compiled, test);
      EXPECT_EQ(parallelRuns, runner != nullptr && count >= 8 ? 2 : 0) << count;
    }
  }
}

TEST_P(Statements, ChecksFailOnlyInActiveLanesOfAnyThread) {
  const Expr bad = symbol("bad", DType::Index);
  const Expr row = loopVariable("row", indexConstant(4));
  for (const int lanes : {0, floatLanes()}) {
    const Stmt checks = elementwise(indexConstant(21), lanes,
                                    [&](const Expr& i) { return Check{ne(row * 100 + i, bad)}; });
    Case test{parallelLoop(row, 1, checks), {}, {{bad, {}}}, runOnTwoThreads};
    const auto compiled = backend().compile(test.kernel());
    for (const int position : {0, 20, 21, 320, 321}) {
      test.scalars.front().second = {position};
      EXPECT_EQ(runGuarded(*compiled, test).passedChecks, position % 100 > 20) << position;
    }
  }
}

TEST_P(Statements, LoadsSeeEarlierStores) {
  const Array data = counting("data", DType::Int32, 2);
  const Expr first = load(data.buffer, {indexConstant(0)});
  const Store doubling{data.buffer, {indexConstant(0)}, first * 2};
  const Block body{{doubling, Store{data.buffer, {indexConstant(1)}, first},
                    loopOver(loopVariable("i", indexConstant(3)), doubling),
                    If{gt(first, 0), doubling}, doubling}};
  EXPECT_EQ(runGuarded(*backend().compile(Case{body, {data}}.kernel()), {body, {data}})
                .arrays.front()
                .contents,
            (Scalars{{64}, {2}}));
}

TEST_P(Statements, MaskedLanesOfLocalMemoryKeepTheirValues) {
  const Expr count = symbol("count", DType::Index, {0, 4});
  const Array in = counting("in", DType::Float32, 8);
  const Array out = counting("out", DType::Float32, 8);
  const Buffer sums = Buffer::flat("sums", DType::Float32);
  const Expr all = loopVariable("all", indexConstant(8));
  const Expr some = loopVariable("some", indexConstant(4));
  const Store add{sums, {some + 2}, load(sums, {some + 2}) + load(in.buffer, {some})};
  const Block steps{{
      For{all, all->limit, Store{sums, {all}, load(in.buffer, {all})}, LoopKind::Vector, 8},
      For{some, count, add, LoopKind::Vector, 4},
      For{all, all->limit, Store{out.buffer, {all}, load(sums, {all})}, LoopKind::Vector, 8},
  }};
  for (const int value : {0, 3, 4}) {
    expectSameAsInterpreter({Allocate{sums, 8, steps}, {in, out}, {{count, {value}}}});
  }
}

TEST_P(Statements, InvariantWorkLeavesTheLoop) {
  const Array in = counting("in", DType::Float32, 1);
  const Array out = counting("out", DType::Float32, 1024);
  const Expr invariant = load(in.buffer, {indexConstant(0)});
  const Stmt body = elementwise(indexConstant(1024), floatLanes(), [&](const Expr& i) {
    const Expr scale = apply(Op::Sin, {invariant}) + apply(Op::Atan, {invariant}) / invariant;
    return Store{out.buffer, {i}, load(out.buffer, {i}) * scale};
  });
  const std::string ir = backend().listings(Case{body, {in, out}}.kernel()).front().text;
  const size_t start = ir.find("\nloop:");
  ASSERT_NE(start, std::string::npos) << ir;
  const std::string loop = ir.substr(start, ir.find("ret void", start) - start);
  EXPECT_NE(loop.find("fmul"), std::string::npos) << ir;
  for (const char* hoisted : {"@Sleef", "fdiv", "load float"}) {
    EXPECT_EQ(loop.find(hoisted), std::string::npos) << ir;
  }
}

TEST_P(Statements, ThreadsCompileAtOnce) {
  const Backend& shared = backend();
  std::vector<std::jthread> threads(4);
  for (int number = 0; number < 4; ++number) {
    threads[number] = std::jthread([&shared, number] {
      const Case test = addingOne(8, number);
      for (int round = 0; round < 3; ++round) {
        expectSameAsInterpreter(*shared.compile(test.kernel()), test);
      }
    });
  }
}

TEST_P(Statements, FaultyKernelsThrowAndLeaveTheBackEndUsable) {
  const Expr block = loopVariable("block", indexConstant(4));
  for (const Stmt& body : {Stmt(For{block, block->limit, {}, LoopKind::GpuBlock}),
                           Stmt(Check{symbol("unbound", DType::Bool)}), addingOne(0).body}) {
    EXPECT_THROW(backend().compile({.name = "faulty", .body = body}), InternalError);
  }
  expectSameAsInterpreter(addingOne(floatLanes()));
}

int64_t executableBytes() {
  std::ifstream maps("/proc/self/maps");
  int64_t total = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" r-xp ") != std::string::npos) {
      const std::string end = line.substr(line.find('-') + 1);
      total += static_cast<int64_t>(std::stoull(end, nullptr, 16) - std::stoull(line, nullptr, 16));
    }
  }
  return total;
}

TEST(LlvmKernel, OutlivesItsBackEndAndFreesItsCode) {
  const int64_t before = executableBytes();
  const Case test = addingOne(4);
  auto compiled = makeLlvmBackend(hostIsa())->compile(test.kernel());
  EXPECT_EQ(runGuarded(*compiled, test).arrays[0].contents[0].toDouble(DType::Float32), 2);
  EXPECT_GT(executableBytes(), before);
  compiled.reset();
  EXPECT_EQ(executableBytes(), before);
}

}  // namespace
}  // namespace fusewire
