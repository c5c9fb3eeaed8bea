#include "tensorexpr/ir/philox.h"

#include <gmock/gmock.h>

#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;

// The vectors that the algorithm's authors publish.
TEST(Philox, GivesTheKnownAnswers) {
  EXPECT_THAT(philox::block(0, 0, 0), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox::block(UINT64_MAX, UINT64_MAX, UINT64_MAX),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox::block(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Philox, FourPositionsShareABlock) {
  constexpr int64_t kBlock = int64_t{5} << 40;
  const auto words = philox::block(3, 7, kBlock);
  for (int word = 0; word < philox::kWords; ++word) {
    const Expr value = apply(Op::Philox, {constant(DType::Int64, 3), constant(DType::Int64, 7),
                                          indexConstant((kBlock * philox::kWords) + word)});
    EXPECT_EQ(value, constant(DType::Int32, words.at(word)));
  }
}

}  // namespace
}  // namespace fusewire
