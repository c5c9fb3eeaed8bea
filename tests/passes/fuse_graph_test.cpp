#include "passes/fuse_graph.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/ir/irparser.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/jit.h>

#include <set>
#include <string>

#include "passes/nodes.h"

namespace fusewire {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Stack;

Stack run(const std::shared_ptr<Graph>& graph, Stack stack) {
  torch::jit::InterpreterState(torch::jit::Code(graph, "test")).run(stack);
  return stack;
}

torch::jit::Operation interpretGroup(const Node* group) {
  return [code = torch::jit::Code(group->g(c10::attr::Subgraph), "group")](Stack& stack) {
    torch::jit::InterpreterState(code).run(stack);
  };
}

const torch::jit::RegisterOperators kGroupOperators({
    torch::jit::Operator(pureGroupKind(), interpretGroup, c10::AliasAnalysisKind::PURE_FUNCTION),
    torch::jit::Operator(conservativeGroupKind(), interpretGroup,
                         c10::AliasAnalysisKind::CONSERVATIVE),
});

NodeRole roleOf(const Node* node) {
  static const std::set<std::string> kWork = {"add", "add_", "cat",       "mul",
                                              "neg", "relu", "rand_like", "relu_"};
  static const std::set<std::string> kFree = {"ListConstruct", "__getitem__", "size", "t", "view"};
  const std::string name = node->kind().toUnqualString();
  if (kWork.contains(name)) {
    return NodeRole::Work;
  }
  return kFree.contains(name) ? NodeRole::Free : NodeRole::Unfusible;
}

FusionPolicy policy() {
  return {.roleOf = roleOf, .minGroupSize = 2, .maxGroupSize = 100};
}

FusionPolicy policyWithFusibleIf() {
  FusionPolicy result = policy();
  result.roleOf = [](const Node* node) {
    return node->kind() == c10::prim::If ? NodeRole::Free : roleOf(node);
  };
  return result;
}

/// The operators of a block, such as "mm pure[add relu] If{neg}{}", without the constants.
std::string outlineOf(const torch::jit::Block* block) {
  std::string text;
  for (const Node* node : block->nodes()) {
    if (node->kind() == c10::prim::Constant) {
      continue;
    }
    text += text.empty() ? "" : " ";
    if (node->hasAttribute(c10::attr::Subgraph)) {
      text += node->kind() == pureGroupKind() ? "pure[" : "conservative[";
      text += outlineOf(node->g(c10::attr::Subgraph)->block()) + "]";
    } else {
      text += node->kind().toUnqualString();
    }
    for (const torch::jit::Block* inner : node->blocks()) {
      text += "{" + outlineOf(inner) + "}";
    }
  }
  return text;
}

/// The graph of a TorchScript function of `x` and `y` whose statements are `body`.
std::shared_ptr<Graph> script(const std::vector<std::string>& body) {
  std::string source = "def f(x, y):\n";
  for (const std::string& line : body) {
    source += "    " + line + "\n";
  }
  const auto unit = torch::jit::compile(source);
  return torch::jit::toGraphFunction(unit->get_function("f")).graph()->copy();
}

std::shared_ptr<Graph> parse(const std::string& text) {
  auto graph = std::make_shared<Graph>();
  torch::jit::parseIR(text, graph.get());
  return graph;
}

/// The result of a graph of two matrices, followed by the matrices as it leaves them.
at::Tensor behaviourOf(const std::shared_ptr<Graph>& graph) {
  at::manual_seed(0);
  const at::Tensor x = at::randn({3, 3});
  const at::Tensor y = at::randn({3, 3});
  const at::Tensor result = run(graph, {x, y}).at(0).toTensor();
  return at::cat({result.flatten(), x.flatten(), y.flatten()});
}

/// The outline of the function after fusion, which must not have changed what it does.
std::string fused(const std::vector<std::string>& body, const FusionPolicy& chosen = policy()) {
  std::shared_ptr<Graph> graph = script(body);
  const at::Tensor expected = behaviourOf(graph);
  fuseGraph(graph, chosen);
  torch::jit::EliminateDeadCode(graph);
  graph->lint();
  EXPECT_TRUE(behaviourOf(graph).equal(expected)) << *graph;
  return outlineOf(graph->block());
}

TEST(Runs, AreMaximal) {
  EXPECT_EQ(fused({"return (x * y + x).relu()"}), "pure[mul add relu]");
  EXPECT_EQ(fused({"return ((x * y + x).mm(y) * 2).relu()"}), "pure[mul add] mm pure[mul relu]");
}

TEST(Runs, NeedEnoughWork) {
  EXPECT_EQ(fused({"return (x.t() * y).t()"}), "t mul t");
  EXPECT_EQ(fused({"return x * y"}, {roleOf, 1, 100}), "pure[mul]");
  EXPECT_EQ(fused({"return x.t()"}, {roleOf, 0, 100}), "t");
}

TEST(Runs, StopAtTheLargestSize) {
  EXPECT_EQ(fused({"return (-(x.t() * y + x)).relu()"}, {roleOf, 2, 3}),
            "pure[t mul add] pure[neg relu]");
}

TEST(Runs, AreFoundInBranchesAndLoops) {
  EXPECT_EQ(fused({"for i in range(x.dim()):", "    if i > 0:", "        x = x * y + x",
                   "    else:", "        x = (-x).relu()", "return x"}),
            "dim Loop{gt If{pure[mul add]}{pure[neg relu]}}");
}

TEST(Runs, TakeAFusibleIfWhole) {
  EXPECT_EQ(fused({"flip = x.dim() > 1", "a = x * y", "if flip:", "    a = -a * y", "return a + x"},
                  policyWithFusibleIf()),
            "dim gt pure[mul If{neg mul}{} add]");
}

TEST(Runs, AreFoundInTheUnfusibleBlockOfAFusibleIf) {
  EXPECT_EQ(fused({"flip = x.dim() > 1", "a = x * y", "if flip:", "    a = (-a * y).mm(y)",
                   "else:", "    a = -a * x", "return a + x"},
                  policyWithFusibleIf()),
            "dim gt pure[mul If{pure[neg mul] mm}{neg mul} add]");
}

TEST(Runs, AreNotBrokenByTuples) {
  EXPECT_EQ(fused({"pair = (x * y, x + y)", "a, b = pair", "return a * b"}), "pure[mul add mul]");
}

TEST(Runs, LeaveGroupsAlone) {
  std::shared_ptr<Graph> graph = script({"return (x * y + x).relu()"});
  EXPECT_EQ(fuseGraph(graph, policy()), 1);
  EXPECT_EQ(fuseGraph(graph, policy()), 0);
  EXPECT_EQ(outlineOf(graph->block()), "pure[mul add relu]");
}

TEST(Runs, MayBeThousandsOfNodesLong) {
  std::vector<std::string> body(1000, "x = (x * y).relu_()");
  body.emplace_back("return x");
  std::shared_ptr<Graph> graph = script(body);
  EXPECT_EQ(fuseGraph(graph, policy()), 20);
}

TEST(GoingAhead, IsForIndependentOperators) {
  EXPECT_EQ(fused({"return x.relu() * x.mm(y)"}), "mm pure[relu mul]");
  EXPECT_EQ(fused({"return x.mm(x).relu_() * x.mm(y)"}), "mm mm conservative[relu_ mul]");
}

TEST(GoingAhead, TakesAlongTheViewsThatAreNeeded) {
  EXPECT_EQ(fused({"return x.t().relu() * x.mm(y.t())"}), "t mm pure[t relu mul]");
  EXPECT_EQ(fused({"v = y.t()", "return v.relu() * x.mm(v)"}), "t mm pure[relu mul]");
}

TEST(GoingAhead, IsNotForReadersOfWhatTheRunWrites) {
  EXPECT_EQ(fused({"x.add_(y * 2)", "return (y.mm(y) * 2).relu()"}),
            "conservative[mul add_] mm pure[mul relu]");
  EXPECT_EQ(
      fused({"a = x.mm(y)", "both = [a, a]", "a.add_(y * 2)", "return a * torch.stack(both)"}),
      "mm ListConstruct conservative[mul add_] stack mul");
}

TEST(GoingAhead, DistrustsSchemasThatHideAnAlias) {
  EXPECT_EQ(fused({"a = x.mm(y)", "b = a.type_as(x)", "b.add_(y * 2)", "return a.mm(y) * b"}),
            "mm type_as conservative[mul add_] mm mul");
}

TEST(GoingAhead, IsNotForWritersOrRandomDraws) {
  EXPECT_EQ(fused({"a = x * y", "x.sub_(y)", "return a + x"}), "mul sub_ add");
  EXPECT_EQ(fused({"return torch.rand_like(x) * torch.randn_like(x)"}), "rand_like randn_like mul");
}

TEST(GoingAhead, DoesNotPassACheck) {
  EXPECT_EQ(fused({"bad = x.dim() != 2", "a = x * y + x", "if bad:", "    assert False",
                   "return a * x.mm(y)"},
                  policyWithFusibleIf()),
            "dim ne conservative[mul add If{RaiseException}{}] mm mul");
}

TEST(GoingAhead, IsForAttributesEvenAfterAWrite) {
  torch::jit::Module module("M");
  module.register_buffer("weight", at::ones({3}));
  module.define("def forward(self, x):\n    return x.relu_() * self.weight\n");
  std::shared_ptr<Graph> graph = module.get_method("forward").graph()->copy();
  fuseGraph(graph, policy());
  EXPECT_EQ(outlineOf(graph->block()), "GetAttr conservative[relu_ mul]");
}

TEST(FreeNodes, StayOutsideIfTheRunHasNoUseForThem) {
  EXPECT_EQ(fused({"v = y.t()", "return (x * y + x).mm(v)"}), "t pure[mul add] mm");
}

TEST(FreeNodes, FollowWhatTheyAreMadeFrom) {
  EXPECT_EQ(fused({"s = x.size()", "n = s[0]", "m = s[1]", "return (x * n + y).roll(m)"}),
            "pure[size __getitem__ __getitem__ mul add] ListConstruct roll");
}

TEST(Kind, IsPureForWritesToIntermediates) {
  EXPECT_EQ(fused({"return (x * y).relu_().t()"}), "pure[mul relu_ t]");
}

TEST(Kind, IsConservativeForWritesToInputs) {
  EXPECT_EQ(fused({"x.t().add_(y * 2)", "return y"}), "conservative[t mul add_]");
}

TEST(Kind, IsConservativeForAliasedOutputs) {
  EXPECT_EQ(fused({"a = x * y + x", "return a.t().mm(a)"}), "conservative[mul add t] mm");
  EXPECT_EQ(fused({"v = x.t()", "return (v * y + x).mm(v)"}), "conservative[t mul add] mm");
}

TEST(Kind, IsConservativeForRandomDraws) {
  EXPECT_EQ(fused({"return torch.rand_like(x) * y"}), "conservative[rand_like mul]");
}

TEST(Group, HoldsItsConstantsAndHasASourceRange) {
  std::shared_ptr<Graph> graph = script({"return x * 2 + 3"});
  fuseGraph(graph, policy());
  const Node* group = *graph->nodes().begin();
  ASSERT_EQ(group->kind(), pureGroupKind());
  EXPECT_EQ(group->inputs().size(), 1);
  EXPECT_THAT(group->sourceRange().str(), HasSubstr("x * 2 + 3"));
}

TEST(Group, TakesAWrittenConstantAsAnInput) {
  auto graph = std::make_shared<Graph>();
  torch::jit::Value* state = graph->insertConstant(at::zeros({3}));
  torch::jit::Value* negated = graph->insert(c10::aten::neg, {graph->addInput()});
  graph->registerOutput(graph->insert(c10::aten::add_, {state, negated}));
  fuseGraph(graph, policy());
  EXPECT_EQ(outlineOf(graph->block()), "conservative[neg add_]");
  EXPECT_THAT(graph->outputs()[0]->node()->inputs().vec(), testing::Contains(state));
}

TEST(Group, KeepsNoProfileOrTracedType) {
  std::shared_ptr<Graph> graph = parse(R"(
    graph(%x : Float(3, strides=[1], device=cpu)):
      %a : Float(3, strides=[1], device=cpu) = aten::neg(%x)
      %seen : Tensor = prim::profile[profiled_type=Float(3, strides=[1], device=cpu)](%a)
      %b : Float(3, strides=[1], device=cpu) = aten::relu(%seen)
      return (%b))");
  fuseGraph(graph, policy());
  EXPECT_EQ(outlineOf(graph->block()), "pure[neg relu]");
  EXPECT_THAT(graph->toString(), testing::Not(HasSubstr("Float")));
}

/// The outline, after fusion, of a function that computes `expression` under `strict_fusion`.
std::string fusedStrictly(const std::string& expression) {
  static const auto kUnit = std::make_shared<torch::jit::CompilationUnit>();
  std::shared_ptr<Graph> graph = script({"return " + expression});
  const auto type = c10::ClassType::create("__torch__.torch.jit.strict_fusion", kUnit);
  torch::jit::Value* context = graph->prependNode(graph->createObject(type))->output();
  graph->create(c10::prim::Enter, {context})->insertAfter(context->node());
  graph->appendNode(graph->create(c10::prim::Exit, {context}));
  fuseGraph(graph, policy());
  return outlineOf(graph->block());
}

TEST(StrictFusion, VanishesAroundOneGroup) {
  EXPECT_EQ(fusedStrictly("x * y + x"), "CreateObject pure[mul add]");
}

TEST(StrictFusion, NamesUnfusedOperators) {
  EXPECT_THAT([] { fusedStrictly("x.mm(y) * y + x"); },
              ThrowsMessage<torch::jit::ErrorReport>(
                  HasSubstr("Found unfused operators: \n\taten::mm(Tensor self")));
}

TEST(StrictFusion, RefusesSeveralGroups) {
  EXPECT_THAT([] { fusedStrictly("(x * y + x).mm(y) * y + x"); },
              ThrowsMessage<torch::jit::ErrorReport>(HasSubstr("Found multiple fusions")));
}

}  // namespace
}  // namespace fusewire
