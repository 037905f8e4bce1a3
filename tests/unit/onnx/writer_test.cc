#include "targets/onnx/writer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "convert/overwriting.h"
#include "files/disk_tree.h"
#include "ir/indexing.h"
#include "read/onnx/reader.h"
#include "rewrite/builder.h"

namespace cellfuse {
namespace {

namespace fs = std::filesystem;

Tensor weights(int64_t first) {
  return Tensor::fromInts(DType::F32, {500}, countingFrom(first, 500));
}

void addTwoWeights(Graph& graph) {
  Builder b(graph.body());
  Value* x = graph.addInput("x", {DType::F32, Shape::of({500})});
  Value* sum = b.add(Op::Add, {x, b.constant(weights(0))});
  graph.addOutput("y", b.add(Op::Mul, {sum, b.constant(weights(7))}));
}

void expectTwoWeights(const Source& source) {
  const auto nodes = source.graph->body().nodes();
  ASSERT_EQ(nodes.size(), 2U);
  EXPECT_TRUE(*nodes[0]->operand(1)->constant() == weights(0));
  EXPECT_TRUE(*nodes[1]->operand(1)->constant() == weights(7));
}

TEST(OnnxWriter, KeepsWeightsInASecondFilePastTheLimit) {
  std::string folder = (fs::temp_directory_path() / "cellfuse-XXXXXX").string();
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string path = folder + "/model.onnx";
  Graph graph;
  addTwoWeights(graph);

  const auto written = writeOnnx(graph, &path, {.largestFile = 3000});
  ASSERT_TRUE(written) << written.error().message;
  EXPECT_EQ(written->externalData, path + ".data");
  EXPECT_LT(fs::file_size(path), 1000U);
  DiskTree disk;
  expectTwoWeights(readOnnx(disk, path, {}));
  fs::remove_all(folder);
}

TEST(OnnxWriter, ReplacesAModelAndItsSecondFile) {
  std::string folder = (fs::temp_directory_path() / "cellfuse-XXXXXX").string();
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string path = folder + "/model.onnx";
  for (int round = 0; round < 2; ++round) {
    Graph graph;
    addTwoWeights(graph);
    ASSERT_TRUE(writeOnnx(graph, &path, {.largestFile = 3000, .dataPath = folder + "/weights"}));
  }
  DiskTree disk;
  EXPECT_EQ(disk.namesIn(folder), (Strings{"model.onnx", "weights"}));
  EXPECT_EQ(fs::hard_link_count(folder + "/weights"), 1U);  // Or ONNX would not load it.
  expectTwoWeights(readOnnx(disk, path, {}));
  fs::remove_all(folder);
}

TEST(OnnxWriter, IsGivenASecondFileThatIsNotTheSources) {
  std::string folder = (fs::temp_directory_path() / "cellfuse-XXXXXX").string();
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string source = folder + "/source";
  Graph graph;
  addTwoWeights(graph);
  ASSERT_TRUE(writeOnnx(graph, &source, {.largestFile = 3000, .dataPath = folder + "/a.data"}));
  const Options options;
  EXPECT_EQ(planOutput({source, options}, folder + "/a", Target::Onnx)->dataPath,
            folder + "/a.1.data");
  EXPECT_EQ(planOutput({source, options}, folder + "/b", Target::Onnx)->dataPath,
            folder + "/b.data");
  fs::remove_all(folder);
}

TEST(OnnxWriter, PutsNoSecondFileBesideAStream) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  Graph graph;
  addTwoWeights(graph);
  const std::string path = fmt::format("/dev/fd/{}", ends[1]);
  const auto written = writeOnnx(graph, &path, {.largestFile = 3000});
  ASSERT_FALSE(written);
  EXPECT_NE(written.error().message.find("two files"), std::string::npos);
  std::ranges::for_each(ends, close);
}

TEST(OnnxWriter, RaisesTheOpsetOnlyAsFarAsNeeded) {
  Graph graph;
  Builder b(graph.body());
  Value* x = graph.addInput("x", {DType::I32, Shape::of({2})});
  graph.addOutput("y", b.add(Op::BitwiseNot, {x}));
  const auto written = writeOnnx(graph, nullptr);
  ASSERT_TRUE(written) << written.error().message;
  EXPECT_EQ(written->opset, 18);
}

}  // namespace
}  // namespace cellfuse
