#include <gtest/gtest.h>

#include "graph_text.h"

namespace cellfuse::testing {
namespace {

Type typeOfResult(std::string_view text) { return graphOf(text)->body().results().front()->type(); }

TEST(Inference, FollowsSizesThroughShapeArithmetic) {
  EXPECT_EQ(typeOfResult(R"(graph(%x: f32[T,B,6]) {
      %shape = Shape(%x)
      %t, %b, %width = Split(%shape)
      %rows = Mul(%t, %b)
      %target = Concat(%rows, i64[2] [2, -1]) {axis = 0}
      %y = Reshape(%x, %target)
      return %y })")
                .str(),
            "f32[B*T,2,3]");
}

TEST(Inference, KeepsOnlyTheSizesThatEveryStepHas) {
  const Type grown = typeOfResult(R"(graph(%x: f32[1,B], %n: i64[]) {
      %y = Loop(%n, _, %x) do (%i, %go, %all) {
        %more = Concat(%all, %x) {axis = 0}
        yield %go, %more
      }
      return %y })");
  EXPECT_FALSE(grown.shape[0].isConstant());
  EXPECT_EQ(grown.shape[1].str(), "B");
}

TEST(Inference, DoesNotTakeAStepsOwnSizeForTheSameAtEveryStep) {
  const std::unique_ptr<Graph> graph = graphOf(R"(graph(%n: i64[]) {
      %a, %b = Loop(%n, _, i64[0] [], i64[0] []) do (%i, %go, %last, %before) {
        %range = Range(i64[] [0], %i, i64[] [1])
        yield %go, %range, %last
      }
      return %a, %b })");
  EXPECT_FALSE(graph->body().results()[0]->shape().sameAs(graph->body().results()[1]->shape()));
}

TEST(Inference, GivesAListTheShapeOfWhatIsWritten) {
  EXPECT_EQ(typeOfResult(R"(graph(%x: f32[B,4]) {
      %blank = cf.ListNew(i64[] [3]) {dtype = 1}
      %list = cf.ListSet(%blank, i64[] [1], %x)
      %y = cf.ListStack(%list)
      return %y })")
                .str(),
            "f32[3,B,4]");
}

TEST(Inference, AsksOnnxAboutOtherOperators) {
  EXPECT_EQ(
      typeOfResult("graph(%x: f32[B,T,5]) { %y = ArgMax(%x) {axis = 2, keepdims = 0} return %y }")
          .str(),
      "i64[B,T]");
}

}  // namespace
}  // namespace cellfuse::testing
