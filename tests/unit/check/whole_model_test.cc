#include <gtest/gtest.h>

#include "check/check.h"
#include "graph_text.h"
#include "ir/cell.h"
#include "ir/walk.h"
#include "ops/interpreter.h"
#include "ops/views.h"
#include "rewrite/builder.h"
#include "test_pipeline.h"

// Real passes, spoilt on purpose: the whole-model check must catch each, and name it.

namespace cellfuse::testing {
namespace {

constexpr std::string_view kMaskedRnn =
    R"(graph(%xs: f32[T,B,3], %flags: bool[T,B,1], %h0: f32[B,4]) {
    %last = Scan(%h0, %xs, %flags) {num_scan_inputs = 2} do (%h, %x, %flag) {
      %a = MatMul(%x, f32[3,4] random 1)
      %b = Gemm(%h, f32[4,4] random 2, %a)
      %next = Tanh(%b)
      %kept = Where(%flag, %next, %h)
      yield %kept
    }
    return %last })";

constexpr std::string_view kTwoDirections = R"(graph(%x: f32[T,B,3]) {
    %forth = RNN(%x, f32[1,4,3] random 1, f32[1,4,4] random 2) {hidden_size = 4}
    %back = RNN(%x, f32[1,4,3] random 3, f32[1,4,4] random 4) {hidden_size = 4, direction = "reverse"}
    return %forth, %back })";

constexpr std::string_view kProjectedLstm = R"(graph(%xs: f32[T,2,3]) {
    %hLast, %cLast = Scan(f32[2,2] [0, 0, 0, 0], f32[2,4] [0, 0, 0, 0, 0, 0, 0, 0], %xs) {num_scan_inputs = 1} do (%h, %c, %x) {
      %a = MatMul(%x, f32[3,16] random 1)
      %b = Gemm(%h, f32[2,16] random 2, %a)
      %i0, %f0, %n0, %o0 = Split(%b, i64[4] [4, 4, 4, 4]) {axis = 1}
      %i = Sigmoid(%i0)
      %f = Sigmoid(%f0)
      %n = Tanh(%n0)
      %o = Sigmoid(%o0)
      %kept = Mul(%f, %c)
      %gained = Mul(%i, %n)
      %cNext = Add(%kept, %gained)
      %shown = Tanh(%cNext)
      %wide = Mul(%o, %shown)
      %hNext = MatMul(%wide, f32[4,2] random 3)
      yield %hNext, %cNext
    }
    return %hLast })";

constexpr std::string_view kLoopThatStays = R"(graph(%xs: f32[T,B,3], %h0: f32[B,4]) {
    %last = Scan(%h0, %xs) {num_scan_inputs = 1} do (%h, %x) {
      %a = MatMul(%x, f32[3,4] random 1)
      %b = Gemm(%h, f32[4,4] random 2, %a)
      %next = Sin(%b)
      yield %next
    }
    return %last })";

constexpr std::string_view kCausalNetwork = R"(graph(%x: f32[B,3,T]) {
    %features = Conv(%x, f32[3,3,3] random 1) {pads = [2, 0]}
    %steps = Transpose(%features) {perm = [2, 0, 1]}
    %y = RNN(%steps, f32[1,4,3] random 2, f32[1,4,4] random 3) {hidden_size = 4}
    return %y })";

Node& first(const Graph& graph, Op op) {
  Node* found = nullptr;
  walk(graph.body(), [&](Node& node) { found = !found && node.is(op) ? &node : found; });
  if (!found)
    throw std::invalid_argument(fmt::format("no {} in\n{}", nameOf(op), printGraph(graph)));
  return *found;
}

void flipOperand(Node& node, int operand) {
  node.setOperand(operand, Builder(node).flip(node.operand(operand), 0));
}

struct Mistake {
  const char* name;
  std::string_view model;
  std::string_view pass;
  void (*spoil)(Graph&);
  Options options;
};

const Mistake kMistakes[] = {
    {"Packing", kMaskedRnn, "legalize-cells",
     [](Graph& graph) { flipOperand(first(graph, Op::CumSum), 0); }},
    {"Pairing", kTwoDirections, "legalize-cells",
     [](Graph& graph) { flipOperand(first(graph, Op::RNN), op::OnnxCell<Node>::kR); }},
    {"ProjectionFolding", kProjectedLstm, "fold-projections",
     [](Graph& graph) {
       Node& node = first(graph, Op::LstmCell);
       Cell cell = Cell::of(node);
       cell.spec.r = compute(Op::Mul, {cell.spec.r, Tensor::scalar(DType::F32, 1.05)});
       const Node* other = Builder(node).cell(cell);
       for (Value* result : node.results())
         result->replaceAllUsesWith(other->result(result->index()));
     }},
    {"Hoisting", kLoopThatStays, "hoist",
     [](Graph& graph) { flipOperand(first(graph, Op::Scan), 1); }},
    {"StreamThatForgetsItsState",
     kCausalNetwork,
     "stream",
     [](Graph& graph) {
       Values results = graph.body().results();
       results.back() = graph.body().arguments().back();
       graph.body().setResults(results);
     },
     {.stream = true}},
    {"StreamThatKeepsOtherSteps",
     kCausalNetwork,
     "stream",
     [](Graph& graph) {
       Node& past = first(graph, Op::Slice);
       past.setOperands({past.operand(0), graph.constant(Tensor::ofInts({0})),
                         graph.constant(Tensor::ofInts({2})), op::Slice(past).axisList()});
     },
     {.stream = true}},
    {"LoweringForTflite",
     kCausalNetwork,
     "move-channels-last",
     [](Graph& graph) { flipOperand(first(graph, Op::ChannelsLast), 1); },
     {.target = Target::Tflite}},
};

class SpoiltPass : public ::testing::TestWithParam<Mistake> {};

TEST_P(SpoiltPass, PassesAsItIs) {
  TestPipeline test(GetParam().options);
  const Status status = test.convert(*graphOf(GetParam().model));
  ASSERT_TRUE(status) << status.error().message;
  EXPECT_LT(test.report.check.value_or(ModelCheck()).error.value_or(1), 1e-5);
}

TEST_P(SpoiltPass, IsCaughtAndNamed) {
  TestPipeline test(GetParam().options);
  Pass& pass = *test.pipeline.passNamed(GetParam().pass);
  pass.run = [sound = pass.run](Graph& graph) {
    Result<bool> changed = sound(graph);
    if (changed && *changed) GetParam().spoil(graph);
    return changed;
  };
  const Status status = test.convert(*graphOf(GetParam().model));
  ASSERT_FALSE(status);
  EXPECT_EQ(status.error().reason, Reason::CheckFailed);
  ASSERT_FALSE(status.error().notes.empty());
  EXPECT_TRUE(status.error().notes[0].starts_with(
      fmt::format("it first differs after the pass {},", GetParam().pass)))
      << status.error().notes[0];
}

INSTANTIATE_TEST_SUITE_P(Passes, SpoiltPass, ::testing::ValuesIn(kMistakes),
                         [](const auto& test) { return test.param.name; });

Result<ModelCheck> compare(std::string_view pattern, std::string_view source,
                           std::string_view result) {
  return checkModel(*graphOf(fmt::format(fmt::runtime(pattern), source)),
                    *graphOf(fmt::format(fmt::runtime(pattern), result)));
}

TEST(WholeModel, TellsChaosFromAMistake) {
  constexpr std::string_view kLogisticMap = R"(graph(%xs: f32[{}], %start: f32[8]) {{{{
      %h0 = Sigmoid(%start)
      %last = Scan(%h0, %xs) {{{{num_scan_inputs = 1}}}} do (%h, %x) {{{{
        %rest = Sub(f32[] [1], %h)
        %share = Mul(%h, %rest)
        %next = Mul(%share, f32[] [{{}}])
        yield %next
      }}}}
      return %last }}}})";
  const Result<ModelCheck> rounded = compare(fmt::format(kLogisticMap, 200), "3.99", "3.9900002");
  ASSERT_TRUE(rounded) << rounded.error().message;
  EXPECT_GT(rounded->error, 0.01);
  EXPECT_FALSE(rounded->limitation.empty());
  EXPECT_FALSE(compare(fmt::format(kLogisticMap, 3), "3.99", "3.9"));
}

TEST(WholeModel, TellsANearTieFromAMistake) {
  constexpr std::string_view kChoice = R"(graph(%x: f32[B,1]) {{
      %positive = Exp(%x)
      %scores = Mul(%positive, f32[2] [1, {}])
      %best = ArgMax(%scores) {{axis = 1}}
      return %best }})";
  EXPECT_TRUE(compare(kChoice, "0.9999999", "1.0000002"));
  EXPECT_FALSE(compare(kChoice, "0.99", "1.01"));
}

TEST(WholeModel, SeesSizesThatWereMixedUp) {
  constexpr std::string_view kSize = R"(graph(%x: f32[B,T]) {{
      %sizes = Shape(%x)
      %size = Gather(%sizes, i64[] [{}])
      return %size }})";
  EXPECT_FALSE(compare(kSize, "0", "1"));
}

TEST(WholeModel, SaysWhyItCouldNotRun) {
  const Result<ModelCheck> outcome =
      compare("graph(%x: f32[3]) {{ %y = {}(%x)\n return %y }}", "RandomUniformLike", "Abs");
  ASSERT_TRUE(outcome);
  EXPECT_FALSE(outcome->error);
  EXPECT_EQ(outcome->limitation, "RandomUniformLike is random");
}

}  // namespace
}  // namespace cellfuse::testing
