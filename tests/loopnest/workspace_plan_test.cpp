#include "loopnest/workspace_plan.h"

#include "tensorexpr/printer.h"
#include "tests/loopnest/stage_builder.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kLine = kWorkspaceAlignment;

Temporary bytes(int64_t count, size_t firstStep, size_t lastStep, Device device = kCpu) {
  return {Buffer::flat("t", DType::UInt8), indexConstant(count), device, firstStep, lastStep};
}

/// The offsets of the slots, and then the size of the whole.
std::vector<int64_t> layoutOf(const Workspace& workspace) {
  std::vector<int64_t> layout;
  for (const Workspace::Slot& slot : workspace.slots) {
    layout.push_back(slot.byteOffset.integer().value());
  }
  layout.push_back(workspace.bytes.integer().value());
  return layout;
}

std::vector<int64_t> layoutOf(const std::vector<Temporary>& temporaries) {
  return layoutOf(planWorkspaces(temporaries).at(0));
}

TEST(WorkspacePlan, NoTemporariesNeedNoWorkspace) {
  EXPECT_TRUE(planWorkspaces({}).empty());
}

TEST(WorkspacePlan, SlotsStartAtAlignedOffsets) {
  EXPECT_THAT(layoutOf({bytes(1, 0, 1), bytes(kLine + 1, 0, 1), bytes(kLine, 0, 1)}),
              ElementsAre(0, kLine, 3 * kLine, 4 * kLine));
}

TEST(WorkspacePlan, ReusesAPlaceOnlyAfterItsLastStep) {
  EXPECT_THAT(
      layoutOf({bytes(kLine, 0, 1), bytes(kLine, 1, 2), bytes(kLine, 2, 3), bytes(kLine, 3, 4)}),
      ElementsAre(0, kLine, 0, kLine, 2 * kLine));
}

TEST(WorkspacePlan, AReusedPlaceIsBusyAgain) {
  EXPECT_THAT(layoutOf({bytes(kLine, 0, 0), bytes(kLine, 1, 5), bytes(kLine, 3, 4)}),
              ElementsAre(0, 0, kLine, 2 * kLine));
}

TEST(WorkspacePlan, DoesNotReuseAPlaceThatIsTooSmall) {
  EXPECT_THAT(layoutOf({bytes(kLine, 0, 0), bytes(kLine, 0, 1), bytes(2 * kLine, 1, 1)}),
              ElementsAre(0, kLine, 2 * kLine, 4 * kLine));
}

TEST(WorkspacePlan, ComparesSymbolicSizesInBytes) {
  const Expr n = symbol("n", DType::Index, {.min = 2});
  const Expr m = symbol("m", DType::Index, {.min = 2});
  const Workspace workspace = planWorkspaces({{Buffer::flat("a", DType::Float32), n, kCpu, 0, 0},
                                              {Buffer::flat("b", DType::Int16), n * 2, kCpu, 1, 1},
                                              {Buffer::flat("c", DType::Float32), m, kCpu, 2, 2}})
                                  .at(0);
  ASSERT_EQ(workspace.slots.size(), 3);
  EXPECT_EQ(workspace.slots[1].buffer, "b");
  EXPECT_EQ(workspace.slots[1].elements, n * 2);
  EXPECT_EQ(workspace.slots[1].byteOffset, indexConstant(0));
  EXPECT_EQ(workspace.slots[2].byteOffset, ceilDiv(n * 4, kLine) * kLine);
}

TEST(WorkspacePlan, EachDeviceHasItsOwn) {
  const std::vector<Workspace> workspaces =
      planWorkspaces({bytes(kLine, 0, 0), bytes(kLine, 1, 2, kGpu), bytes(kLine, 2, 2, kGpu)});
  ASSERT_EQ(workspaces.size(), 2);
  EXPECT_EQ(workspaces[1].device, kGpu);
  EXPECT_THAT(layoutOf(workspaces[0]), ElementsAre(0, kLine));
  EXPECT_THAT(layoutOf(workspaces[1]), ElementsAre(0, kLine, 2 * kLine));
}

TEST(WorkspacePlan, AChainOfStoredStagesTakesTurnsInTwoPlaces) {
  constexpr int64_t kElements = 64;
  StageBuilder builder;
  Tensor result = builder.input(shape(kElements));
  for (int step = 0; step < 5; ++step) {
    result = builder.compute(result.sizes, [&](const Exprs& at) {
      Expr sum = result(at);
      for (int offset = 1; offset < 8; ++offset) {
        sum = sum + result({floorMod(at[0] + offset, kElements)});
      }
      return costly(sum);
    });
  }
  const Schedule plan = builder.scheduleFor({result});
  constexpr int64_t kPlace = kElements * sizeof(float);
  EXPECT_THAT(layoutOf(plan.workspaces.at(0)), ElementsAre(0, kPlace, 0, kPlace, 2 * kPlace));
  EXPECT_TRUE(builder.runsCorrectly(plan));
}

}  // namespace
}  // namespace fusewire
