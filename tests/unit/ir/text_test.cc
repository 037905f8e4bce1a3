#include <gtest/gtest.h>

#include "graph_text.h"

namespace cellfuse::testing {
namespace {

std::string errorOf(std::string_view text) {
  const auto graph = parseGraph(text);
  return graph ? "" : graph.error().message;
}

TEST(Text, PrintsWhatItParses) {
  const std::string printed = printGraph(*graphOf(R"(
    graph(%x: f32[T,'odd, name]',3] as "in\0a\22put", %s: seq<i64[?]>, %flag: bool[]) {
      %a, %b = Foreign "com.example" "Thing"(%x, _, string[1] ["a"]) {"gain" = 2.0, "names" = ["p"]} : f32[T], opaque at "node 1"
      %y = If(%flag) do () {
        %sum = Add(%x, f32[3] [1, -0.5, 1e-07])
        yield %sum
      } do () {
        yield %x
      }
      return %y as "y", %a as "a"
    })"));
  EXPECT_EQ(printGraph(*graphOf(printed)), printed);
  EXPECT_NE(printed.find(R"(as "in\0a\22put")"), std::string::npos);
  EXPECT_NE(printed.find("[1, -0.5, 1e-07]"), std::string::npos);
}

TEST(Text, NamesTheLineOfAMistake) {
  EXPECT_EQ(errorOf("graph(%x: f32[2]) {\n%y = Tanh(%z)\nreturn %y }"),
            "line 2: expected a value that is defined");
  EXPECT_EQ(errorOf("graph() { return f32[2] [1] }"),
            "line 1: expected as many elements as the shape has");
}

TEST(Verifier, RefusesAValueFromAnotherRegion) {
  EXPECT_EQ(errorOf(R"(graph(%c: bool[], %x: f32[2]) {
      %y = If(%c) do () { %inner = Tanh(%x) yield %inner } do () { yield %inner }
      return %y })"),
            "invalid IR: Tanh has a result that is used outside its region");
}

TEST(Verifier, RefusesRegionsAndWeightsThatDoNotFit) {
  EXPECT_EQ(
      errorOf(
          "graph(%x: f32[T]) { %y = Scan(%x) {num_scan_inputs = 1} do () { yield %x } return %y }"),
      "invalid IR: Scan does not fit its regions");
  EXPECT_EQ(errorOf(R"(graph(%x: f32[T,B,3]) {
      %y, %h = cf.Rnn(%x, _, _, _, f32[4,3] elided, f32[4,5] elided) {activations = ["Tanh"]}
      return %y })"),
            "cf.Rnn has weights whose sizes do not fit each other");
}

}  // namespace
}  // namespace cellfuse::testing
