// Planning and compiling from many threads, in the background, across a fork and at exit.

#include "fuser/planning/plan_cache.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "fuser/program/builder.h"
#include "fuser/support/activity.h"
#include "fuser/support/process.h"

namespace fusewire {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ExitedWithCode;
using ::testing::SizeIs;

/// Negates a vector `count` times.
std::shared_ptr<PlanCache> cacheOfNegations(ValueId count) {
  const Type tensor{Type::Kind::Tensor};
  ProgramBuilder builder;
  ValueId last = builder.addInput(tensor, "x");
  for (ValueId done = 0; done < count; ++done) {
    const ValueId operand = std::exchange(last, builder.makeValue(tensor));
    builder.add({.kind = Instruction::Kind::Operator,
                 .name = "aten::neg",
                 .inputs = {operand},
                 .outputs = {last},
                 .op = findOperator("aten::neg", true).value(),
                 .inputNames = {"self"}});
  }
  return std::make_shared<PlanCache>(std::make_shared<Program>(builder.finish({last})), 0,
                                     Options(), std::make_shared<OperandVariety>());
}

CallSnapshot callWithVector(int64_t size) {
  const Token vector{.kind = Token::Kind::Tensor, .dtype = DType::Float32, .rank = 1};
  const std::vector<Scalar> threadsAndLayout = {{1}, {size}, {1}, {0}, {0}, {0}};
  return {.everything = {.signature = {.tokens = {vector}}, .numbers = threadsAndLayout},
          .objects = {{.isAbsent = true}, {.endToken = 1, .firstNumber = 1, .endNumber = 6}},
          .frame = {{0, 1}}};
}

/// What the one kernel of an entry makes of `size` ones. Empty if no entry serves them.
std::vector<float> runOnOnes(const PlanCache& cache, int64_t size) {
  const CallSnapshot call = callWithVector(size);
  SnapshotReader reader(call);
  std::vector<Scalar> host;
  const CacheEntry* entry = cache.find([&](const CacheEntry& candidate) {
    reader.performAll(*candidate.sources);
    host.resize(candidate.plan.host.resultCount());
    return candidate.plan.host.run(reader.metadata().numbers.data(), host.data());
  });
  if (entry == nullptr || entry->failure) {
    return {};
  }
  std::array<std::vector<float>, 2> memory = {std::vector<float>(size, 1),
                                              std::vector<float>(size)};
  for (const auto& variant : std::get<PlannedLaunch>(entry->plan.steps.at(0).work).variants) {
    if (host[variant.condition].bits != 0) {
      const std::array<void*, 2> buffers = {memory.at(variant.buffers.at(0)).data(),
                                            memory.at(variant.buffers.at(1)).data()};
      variant.kernel->compiled->run(
          {.buffers = buffers.data(), .scalars = host.data() + variant.scalars});
      break;
    }
  }
  return memory[1];
}

void onSixteenThreads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 16; ++thread) {
    threads.emplace_back(work, thread);
  }
}

TEST(PlanCache, SixteenThreadsWithMixedSizesShareFewPlans) {
  const std::shared_ptr<PlanCache> cache = cacheOfNegations(3);
  onSixteenThreads([&](int thread) {
    for (int64_t size = 2 + thread; size < 200; size += 7) {
      cache->add(callWithVector(size));
      EXPECT_THAT(runOnOnes(*cache, size), AllOf(SizeIs(size), Each(-1)));
    }
  });
  EXPECT_THAT(cache->all(), SizeIs(2));
}

TEST(PlanCache, ThreadsWithProgramsOfTheirOwnCompileEachKernelOnce) {
  const int64_t before = counters.kernelsCompiled.value();
  onSixteenThreads([](int thread) {
    const std::shared_ptr<PlanCache> cache = cacheOfNegations(1);
    const int64_t size = 1000 + thread % 4;
    cache->add(callWithVector(size));
    EXPECT_THAT(runOnOnes(*cache, size), AllOf(SizeIs(size), Each(-1)));
  });
  EXPECT_EQ(counters.kernelsCompiled.value() - before, 4);
}

TEST(PlanCache, ThreadsFindWhatTheBackgroundAdds) {
  const std::shared_ptr<PlanCache> cache = cacheOfNegations(5);
  onSixteenThreads([&](int thread) {
    const int64_t size = 300 + thread;
    while (runOnOnes(*cache, size).empty()) {
      cache->addLater(callWithVector(size));
      std::this_thread::yield();
    }
    EXPECT_THAT(runOnOnes(*cache, size), Each(-1));
  });
  finishBackgroundJobs();
  EXPECT_THAT(cache->all(), SizeIs(2));
}

TEST(PlanCache, MayBeDroppedWhileTheBackgroundPlans) {
  for (int64_t size = 400; size < 440; ++size) {
    const std::shared_ptr<PlanCache> cache = cacheOfNegations(1);
    cache->addLater(callWithVector(size));
    std::this_thread::sleep_for(std::chrono::microseconds(size % 4 * 300));
  }
  const std::shared_ptr<PlanCache> kept = cacheOfNegations(1);
  kept->addLater(callWithVector(440));
  finishBackgroundJobs();
  EXPECT_THAT(runOnOnes(*kept, 440), SizeIs(440));
}

TEST(PlanCache, TheChildOfAForkFinishesWhatWasQueued) {
  std::vector<std::shared_ptr<PlanCache>> all;
  for (int64_t size = 500; size < 510; ++size) {
    all.push_back(cacheOfNegations(1));
    all.back()->addLater(callWithVector(size));
  }
  const pid_t child = fork();
  finishBackgroundJobs();
  const bool allAreDone =
      std::ranges::all_of(all, [](const auto& cache) { return cache->all().size() == 1; });
  if (child == 0) {
    _exit(allAreDone ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(allAreDone);
}

void exitWhileCompiling() {
  std::vector<std::shared_ptr<PlanCache>> all;
  for (int64_t size = 600; size < 700; ++size) {
    all.push_back(cacheOfNegations(1));
    all.back()->addLater(callWithVector(size));
  }
  while (all[1]->all().empty()) {
    std::this_thread::yield();
  }
  std::exit(7);
}

TEST(PlanCache, TheProcessExitsWhileTheBackgroundCompiles) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exitWhileCompiling(), ExitedWithCode(7), "^$");
}

}  // namespace
}  // namespace fusewire
