// What ONNX's node tests leave out. tests/python/interpreter runs those.

#include "ops/interpreter.h"

#include <gtest/gtest.h>

#include "graph_text.h"

namespace cellfuse::testing {
namespace {

Result<Tensors> run(std::string_view text, const Tensors& inputs) {
  return Interpreter().run(*graphOf(text), inputs);
}

Tensor count(int64_t number) { return Tensor::fromInts(DType::I64, {}, {number}); }
Tensor ones(const Ints& dims) { return Tensor::filled(DType::F32, dims, 1); }

TEST(Interpreter, ALoopWithoutStepsStacksNothingOfItsElementsShape) {
  const Result<Tensors> results = run(R"(graph(%n: i64[], %x: f32[N,3]) {
      %y = Neg(%x)
      %ys = Loop(%n, _) do (%i, %c) { yield %c, %y }
      return %ys })",
                                      {count(0), ones({2, 3})});
  ASSERT_TRUE(results) << results.error().message;
  EXPECT_EQ(results->front(), Tensor::zeros(DType::F32, {0, 2, 3}));
}

TEST(Interpreter, AListThatWasNeverWrittenStacksZeros) {
  constexpr std::string_view kGraph = R"(graph(%size: i64[], %n: i64[], %x: f32[N,3]) {
      %blank = cf.ListNew(%size)
      %list = Loop(%n, _, %blank) do (%i, %c, %old) {
        %new = cf.ListSet(%old, %i, %x)
        yield %c, %new
      }
      %all = cf.ListStack(%list)
      return %all })";
  for (const int64_t size : {0, 4}) {
    const Result<Tensors> results = run(kGraph, {count(size), count(0), ones({2, 3})});
    ASSERT_TRUE(results) << results.error().message;
    EXPECT_EQ(results->front(), Tensor::zeros(DType::F32, {size, 2, 3}));
  }
}

TEST(Interpreter, DoesNotGuessTheShapeOfAnEmptyStack) {
  const Result<Tensors> results = run(R"(graph(%n: i64[], %x: f32[3]) {
      %ys = Loop(%n, _) do (%i, %c) {
        %y = NonZero(%x)
        yield %c, %y
      }
      return %ys })",
                                      {count(0), ones({3})});
  ASSERT_FALSE(results);
  EXPECT_EQ(results.error().reason, Reason::CheckInconclusive);
}

TEST(Interpreter, ACellsActivationHasTheDefaultsOfItsOperator) {
  const Tensor x = Tensor::fromDoubles(DType::F32, {1, 4, 1}, {-3, -1, 1, 3});
  for (const std::string_view name : {"HardSigmoid", "LeakyRelu", "Elu", "ThresholdedRelu"}) {
    const Result<Tensors> results = run(fmt::format(R"(graph(%x: f32[1,4,1]) {{
        %y, %h = RNN(%x, f32[1,1,1] [1], f32[1,1,1] [0]) {{activations = ["{0}"]}}
        %plain = {0}(%x)
        return %h, %plain }})",
                                                    name),
                                        {x});
    ASSERT_TRUE(results) << results.error().message;
    for (int64_t i = 0; i < x.size(); ++i)
      EXPECT_NEAR((*results)[0].doubleAt(i), (*results)[1].doubleAt(i), 1e-6) << name;
  }
}

TEST(Interpreter, DeclinesUnsignedNumbersThatWouldReadAsNegative) {
  const Tensor large = Tensor::scalar(DType::U64, 0x1p63);
  const Tensor small = Tensor::scalar(DType::U64, 1);
  EXPECT_FALSE(evaluate(Op::Less, {}, {&large, &small}));
}

}  // namespace
}  // namespace cellfuse::testing
