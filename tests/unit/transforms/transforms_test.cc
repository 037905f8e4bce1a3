#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "cells/cells.h"
#include "cells/onnx_cell.h"
#include "eval/eval.h"
#include "graph_text.h"
#include "ir/verify.h"
#include "loops/loops.h"
#include "passes/simplify.h"

// Runs the files in tests/ir. docs/ir.md describes them.

namespace cellfuse::testing {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> testFiles() {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(CELLFUSE_IR_TESTS))
    if (entry.path().extension() == ".ir")
      names.push_back(fs::relative(entry.path(), CELLFUSE_IR_TESTS));
  std::ranges::sort(names);
  return names;
}

std::string directive(const std::string& text, const std::string& name) {
  const size_t at = text.find("// " + name + ": ");
  if (at == std::string::npos) return {};
  const size_t start = at + name.size() + 5;
  return text.substr(start, text.find('\n', start) - start);
}

void run(const std::string& pass, Graph& graph) {
  ASSERT_TRUE(pass == "simplify" || pass == "raise" || pass == "fuse") << pass;
  const auto step = [&] {
    if (pass == "simplify") return false;
    if (raiseLoops(graph)) return true;
    return pass == "fuse" &&
           (fuseScans(graph, Extras::Without) || fuseUnrolled(graph, Extras::Without) ||
            hoistStatelessWork(graph) || tidyCells(graph, InputScales::Fold));
  };
  simplify(graph);
  while (step()) simplify(graph);
}

// Sizes differ from each other, so that a swapped axis shows.
Tensors randomInputs(const Graph& graph) {
  std::mt19937 random(7);  // NOLINT(cert-*): the test must repeat.
  std::map<std::string, int64_t> sizes;
  Tensors inputs;
  for (const Value* input : graph.body().arguments()) {
    Ints dims;
    for (const Dim& size : input->shape().dims())
      dims.push_back(size.isConstant()
                         ? size.value()
                         : sizes.try_emplace(size.str(), 7 - std::ssize(sizes)).first->second);
    Tensor& tensor = inputs.emplace_back(Tensor::zeros(input->dtype(), dims));
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.setDouble(i, isFloat(input->dtype()) ? static_cast<double>(random() % 2001) / 1000 - 1
                                                  : static_cast<double>(random() % 3 * 3));
  }
  return inputs;
}

void expectSameResults(const Graph& before, const Graph& after) {
  const Tensors inputs = randomInputs(before);
  const Result<Tensors> want = evaluateGraph(before, inputs);
  const Result<Tensors> got = evaluateGraph(after, inputs);
  ASSERT_TRUE(want) << want.error().message;
  ASSERT_TRUE(got) << got.error().message;
  for (size_t output = 0; output < want->size(); ++output) {
    ASSERT_EQ(got->at(output).dims(), want->at(output).dims());
    for (int64_t i = 0; i < want->at(output).size(); ++i)
      ASSERT_NEAR(got->at(output).doubleAt(i), want->at(output).doubleAt(i), 1e-5);
  }
}

class Transform : public ::testing::TestWithParam<std::string> {};

TEST_P(Transform, GivesWhatTheFileSays) {
  std::stringstream contents;
  contents << std::ifstream(fs::path(CELLFUSE_IR_TESTS) / GetParam()).rdbuf();
  const std::string text = contents.str();
  const size_t split = text.find("// AFTER\n");
  const std::unique_ptr<Graph> before = graphOf(text.substr(0, split));
  const std::unique_ptr<Graph> after = graphOf(text.substr(0, split));
  run(directive(text, "PASS"), *after);
  ASSERT_TRUE(verify(*after)) << verify(*after).error().message;
  if (directive(text, "RUN") != "no") expectSameResults(*before, *after);

  if (const std::string reason = directive(text, "REASON"); !reason.empty()) {
    const std::vector<Layer> layers = legalizeCells(*after, *onnxCells({}));
    ASSERT_EQ(layers.size(), 1);
    EXPECT_EQ(codeOf(layers[0].refusal.value_or(Diagnostic()).reason), reason);
  } else {
    EXPECT_EQ(structureOf(*after),
              structureOf(split == std::string::npos ? *before : *graphOf(text.substr(split))));
  }
}

std::string testName(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param.substr(0, info.param.size() - 3);
  std::ranges::replace(name, '/', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Files, Transform, ::testing::ValuesIn(testFiles()), testName);

}  // namespace
}  // namespace cellfuse::testing
