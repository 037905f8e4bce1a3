#include "rewrite/patch.h"

#include <gtest/gtest.h>

#include "graph_text.h"
#include "ir/verify.h"
#include "rewrite/pattern.h"

namespace cellfuse::testing {
namespace {

constexpr std::string_view kSource = R"(graph(%x: f32[2], %c: bool[]) {
    %a = Neg(%x)
    %b = Tanh(%a)
    %inner = If(%c) do () { yield %b } do () { yield %x }
    %late = Abs(%x)
    return %b, %inner, %late })";

TEST(Patch, RedirectsOutputsAndCapturesAndErasesWhatIsDead) {
  const auto graph = graphOf(kSource);
  Node& root = *graph->body().nodes()[1];
  Patch patch(root);
  patch.replace(root.result(), patch.add(Op::Sigmoid, {graph->body().argument(0)}));
  ASSERT_TRUE(std::move(patch).apply());
  EXPECT_EQ(structureOf(*graph), structureOf(*graphOf(R"(graph(%x: f32[2], %c: bool[]) {
      %b = Sigmoid(%x)
      %inner = If(%c) do () { yield %b } do () { yield %x }
      %late = Abs(%x)
      return %b, %inner, %late })")));
}

TEST(Patch, ChangesNothingUntilItIsApplied) {
  const auto graph = graphOf(kSource);
  Node& root = *graph->body().nodes()[1];
  {
    Patch patch(root);
    patch.replace(root.result(), patch.add(Op::Sigmoid, {root.operand(0)}));
  }
  EXPECT_EQ(structureOf(*graph), structureOf(*graphOf(kSource)));
  EXPECT_EQ(root.operand(0)->uses().size(), 1);
}

TEST(Patch, MovesALaterDefinitionForward) {
  const auto graph = graphOf(kSource);
  const std::vector<Node*> nodes = graph->body().nodes();
  Patch patch(*nodes[1]);
  patch.replace(nodes[1]->result(), patch.add(Op::Sigmoid, {nodes[3]->result()}));
  ASSERT_TRUE(std::move(patch).apply());
  EXPECT_TRUE(verify(*graph));
  EXPECT_EQ(graph->body().front()->op(), Op::Abs);
}

TEST(Patch, RefusesACycleThroughACapture) {
  const auto graph = graphOf(kSource);
  const std::vector<Node*> nodes = graph->body().nodes();
  {
    Patch patch(*nodes[1]);
    patch.replace(nodes[1]->result(), patch.add(Op::Sigmoid, {nodes[2]->result()}));
    EXPECT_FALSE(std::move(patch).apply());
  }
  EXPECT_EQ(structureOf(*graph), structureOf(*graphOf(kSource)));
}

TEST(Pattern, BacktracksOverOperandOrderAndRepeatedCaptures) {
  using namespace pattern;
  const auto graph = graphOf(R"(graph(%x: f32[2], %y: f32[2]) {
      %scaled = Mul(f32[] [0.25], %x)
      %same = Max(%scaled, %x)
      %other = Max(%scaled, %y)
      return %same, %other })");
  Capture x;
  Scalar slope;
  const Pattern leaky = Max(x, Mul(x, slope));
  EXPECT_FALSE(matches(graph->body().results()[1], leaky));
  EXPECT_FALSE(slope.isBound());
  ASSERT_TRUE(matches(graph->body().results()[0], leaky));
  EXPECT_EQ(*x, graph->body().argument(0));
  EXPECT_EQ(*slope, 0.25);
}

TEST(Pattern, TellsAnAbsentOperandFromAPresentOne) {
  using namespace pattern;
  const auto graph = graphOf("graph(%x: f32[2]) { %y = Clip(%x, _, f32[] [6]) return %y }");
  Value* clip = graph->body().results()[0];
  EXPECT_TRUE(matches(clip, Clip(Any(), Absent(), Is(6))));
  EXPECT_FALSE(matches(clip, Clip(Any(), Is(0), Is(6))));
  EXPECT_FALSE(matches(clip, Clip(Any())));
}

}  // namespace
}  // namespace cellfuse::testing
