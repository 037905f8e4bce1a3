#include <gtest/gtest.h>

#include "report/illustrator.h"

namespace cellfuse {
namespace {

// x -> Sin ... -> LSTM -> Sin ... -> y, which is deeper than any stack.
void addChain(Graph& graph, int nodeCount) {
  Region& body = graph.body();
  Value* value = graph.addInput("x", {DType::F32});
  for (int i = 0; i < nodeCount; ++i) {
    Node* node =
        body.insert(body.terminator(), i == nodeCount / 2 ? Op::LSTM : Op::Sin, {value}, 1);
    node->setLoc(i == nodeCount / 2 ? "rnn" : std::to_string(i));
    value = node->result();
  }
  graph.addOutput("y", value);
}

Report reportOn(const Graph& graph, bool hasPictures) {
  Report report{.layers = {{.name = "rnn", .form = "operator", .kind = "LSTM"}}};
  Illustrator illustrator(hasPictures);
  illustrator.seeSource(graph);
  illustrator.seeResult(graph, report.layers);
  illustrator.addPicturesTo(report);
  return report;
}

TEST(Picture, Of50000NodesHasFiveBlocks) {
  Graph graph;
  addChain(graph, 50000);
  const Report report = reportOn(graph, true);
  for (const Picture& picture :
       {report.before.value_or(Picture()), report.after.value_or(Picture())}) {
    std::vector<int64_t> nodes;
    nodes.reserve(picture.blocks.size());
    for (const Picture::Block& block : picture.blocks) nodes.push_back(block.nodes);
    EXPECT_EQ(nodes, (std::vector<int64_t>{0, 25000, 1, 24999, 0}));
  }
  EXPECT_LT(toHtml(report).size(), 20000U);
}

TEST(Picture, IsMadeOnlyOnRequest) {
  Graph graph;
  addChain(graph, 5);
  const Report report = reportOn(graph, false);
  EXPECT_FALSE(report.before || report.after);
}

}  // namespace
}  // namespace cellfuse
