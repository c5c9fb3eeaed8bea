#include "tensorexpr/ir/stage_verifier.h"

#include <gmock/gmock.h>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class StageVerifier : public ::testing::Test {
 protected:
  static Stage copyOf(const std::string& source, const std::string& name) {
    const Exprs sizes = {indexConstant(8)};
    const Exprs variables = variablesFor(sizes);
    const Expr value = load(Buffer::flat(source, DType::Float32), variables);
    return {.buffer = Buffer::flat(name, DType::Float32),
            .sizes = sizes,
            .pieces = {{.start = {indexConstant(0)}, .variables = variables, .value = value}}};
  }

  void expectBroken(const char* rule) const {
    EXPECT_THAT([&] { verify(stages); }, ThrowsMessage<InternalError>(HasSubstr(rule)));
  }

  std::vector<Stage> stages = {copyOf("in0", "t0"), copyOf("t0", "t1")};
};

TEST_F(StageVerifier, AcceptsAChain) {
  EXPECT_NO_THROW(verify(stages));
}

TEST_F(StageVerifier, RejectsAReadOfALaterStage) {
  std::swap(stages[0], stages[1]);
  expectBroken("stage t1 breaks a rule: it reads only earlier stages");
}

TEST_F(StageVerifier, RejectsALoadWithOutdatedStrides) {
  stages[0].buffer.strides = {indexConstant(2)};
  expectBroken("a load has the strides of the stage that it reads");
}

TEST_F(StageVerifier, RejectsAForeignVariable) {
  stages[1].pieces[0].variables = {loopVariable("other", indexConstant(8))};
  expectBroken("it uses only its own variables");
}

TEST_F(StageVerifier, RejectsTwoStagesOfOneName) {
  stages[1].buffer.name = "t0";
  expectBroken("its name is its own");
}

}  // namespace
}  // namespace fusewire
