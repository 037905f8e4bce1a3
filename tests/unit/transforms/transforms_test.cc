#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <ranges>
#include "check/check.h"
#include "graph_text.h"
#include "ir/verify.h"
#include "test_pipeline.h"

// Runs the files in tests/ir. docs/internals/ir.md describes them.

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

Options optionsOf(const std::string& text) {
  return {.target = directive(text, "TARGET") == "tflite" ? Target::Tflite : Target::Onnx,
          .stream = directive(text, "OPTIONS") == "stream"};
}

// The whole pipeline checks its result itself.
Status run(const std::string& passes, TestPipeline& test, Graph& graph) {
  if (passes == "lower") return test.convert(graph);
  std::vector<std::string_view> names;
  for (const auto word : std::views::split(passes, ' '))
    names.emplace_back(word.begin(), word.end());
  const std::unique_ptr<Graph> before = graph.clone();
  CF_TRY(test.pipeline.settle(graph, names));
  CF_ASSIGN(test.report.check, checkModel(*before, graph));
  return verify(graph);
}

class Transform : public ::testing::TestWithParam<std::string> {};

TEST_P(Transform, GivesWhatTheFileSays) {
  std::stringstream contents;
  contents << std::ifstream(fs::path(CELLFUSE_IR_TESTS) / GetParam()).rdbuf();
  const std::string text = contents.str();
  const size_t split = text.find("// AFTER\n");
  const std::unique_ptr<Graph> graph = graphOf(text.substr(0, split));
  TestPipeline test(optionsOf(text));
  const Status status = run(directive(text, "PASS"), test, *graph);
  ASSERT_TRUE(status) << status.error().message;
  const ModelCheck check = test.report.check.value_or(ModelCheck());
  if (directive(text, "RUN") != "no") {
    EXPECT_LT(check.error.value_or(1), 1e-5) << check.limitation;
  }

  if (const std::string reason = directive(text, "REASON"); !reason.empty()) {
    ASSERT_TRUE(test.pipeline.runEach(*graph, {"legalize-cells"}));
    ASSERT_EQ(test.pipeline.layers.size(), 1);
    EXPECT_EQ(codeOf(test.pipeline.layers[0].refusal.value_or(Diagnostic()).reason), reason);
  } else {
    EXPECT_EQ(structureOf(*graph),
              structureOf(*graphOf(text.substr(split == std::string::npos ? 0 : split))));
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
