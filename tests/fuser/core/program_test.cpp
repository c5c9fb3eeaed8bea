#include <gmock/gmock.h>

#include "fuser/program/builder.h"
#include "fuser/program/printer.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class ProgramTest : public ::testing::Test {
 protected:
  ValueId makeTensor() { return builder.makeValue({Type::Kind::Tensor}); }

  ValueId negate(ValueId operand) {
    const ValueId result = makeTensor();
    builder.add({.kind = Kind::Operator,
                 .name = "aten::neg",
                 .inputs = {operand},
                 .outputs = {result},
                 .op = findOperator("aten::neg", /*involvesTensors=*/true).value_or(OperatorForm()),
                 .inputNames = {"self"}});
    return result;
  }

  size_t beginBranch(ValueId result) {
    const ValueId condition = builder.addInput({Type::Kind::Bool}, "c");
    const size_t branch = builder.add(
        {.kind = Kind::Branch, .name = "prim::If", .inputs = {condition}, .outputs = {result}});
    builder.beginRegion(branch);
    return branch;
  }

  void expectBroken(ValueId output, const char* rule) {
    EXPECT_THAT([&] { builder.finish({output}); }, ThrowsMessage<InternalError>(HasSubstr(rule)));
  }

  ProgramBuilder builder;
  ValueId x = builder.addInput({Type::Kind::Tensor}, "x");
};

TEST_F(ProgramTest, PrintsRegionsOverloadsAndLiterals) {
  const ValueId result = makeTensor();
  const size_t branch = beginBranch(result);
  builder.endRegion({negate(x)});
  builder.beginRegion(branch);
  const ValueId shift = builder.addConstant({Type::Kind::Int}, indexConstant(3));
  const ValueId rolled = makeTensor();
  builder.add({.name = "my::roll", .overload = "int", .inputs = {x, shift}, .outputs = {rolled}});
  builder.endRegion({rolled});

  EXPECT_EQ(toString(builder.finish({result})), R"(program(%0: Tensor, %1: bool):
  %3: Tensor = prim::If(%1)
    region():
      %4: Tensor = aten::neg(%0)
      yield %4
    region():
      %5: Tensor = my::roll.int(%0, 3)  # unknown
      yield %5
  return %3
)");
}

TEST_F(ProgramTest, RejectsAUseOutsideTheRegionOfItsValue) {
  const size_t branch = beginBranch(makeTensor());
  const ValueId inner = negate(x);
  builder.endRegion({inner});
  builder.beginRegion(branch);
  builder.endRegion({x});
  expectBroken(negate(inner), "instruction 4 breaks a rule: its operands are in scope");
}

TEST_F(ProgramTest, RejectsABranchWithOneRegion) {
  const ValueId result = makeTensor();
  beginBranch(result);
  builder.endRegion({x});
  expectBroken(result, "it has the regions of its kind");
}

TEST_F(ProgramTest, RejectsASecondDefinition) {
  builder.add({.name = "my::again", .outputs = {negate(x)}});
  expectBroken(x, "a value is defined once");
}

TEST_F(ProgramTest, FreesTheLayoutOfAnOutputOnlyAfterItsLastRead) {
  const ValueId saved = negate(x);
  const ValueId result = negate(saved);
  builder.allowAnyLayout(saved);
  const Program program = builder.finish({result, saved});
  EXPECT_FALSE(program.hasAnyLayoutAt(builder.finalId(saved), 1));
  EXPECT_TRUE(program.hasAnyLayoutAt(builder.finalId(saved), 2));
  EXPECT_FALSE(program.hasAnyLayoutAt(builder.finalId(result), 2));
}

}  // namespace
}  // namespace fusewire
