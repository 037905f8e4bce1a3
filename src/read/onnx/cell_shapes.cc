#include "read/onnx/cell_shapes.h"

namespace cellfuse::onnx_reader {
namespace {

struct Expectation {
  int operand;
  std::string_view name;
  /// Any size fits one that is not constant.
  Dims sizes;
};

Dim unitsOf(const Node& node) {
  return node.attrs().has("hidden_size") ? Dim(node.attrs().getInt("hidden_size"))
                                         : node.operand(2)->shape()[2];
}

std::vector<Expectation> expectationsOf(const Node& node) {
  const Dim directions = node.attrs().getString("direction") == "bidirectional" ? 2 : 1;
  const Dim units = unitsOf(node);
  const Dim rows = units * (node.is(Op::LSTM) ? 4 : node.is(Op::GRU) ? 3 : 1);
  return {{1, "W", {directions, rows, node.operand(0)->shape()[2]}},
          {2, "R", {directions, rows, units}},
          {3, "B", {directions, rows * 2}},
          {5, "initial_h", {directions, Dim(), units}},
          {6, "initial_c", {directions, Dim(), units}},
          {7, "P", {directions, units * 3}}};
}

bool contradicts(const Shape& shape, const Dims& sizes) {
  if (!shape.hasRank()) return false;
  if (shape.rank() != std::ssize(sizes)) return true;
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (shape[axis].isConstant() && sizes[axis].isConstant() && shape[axis] != sizes[axis])
      return true;
  return false;
}

/// With a projection, h is narrower than c, and R has fewer columns than a gate has rows.
bool looksProjected(const Node& node) {
  if (!node.is(Op::LSTM)) return false;
  const Shape& r = node.operand(2)->shape();
  const Dim cellWidth = node.operand(6) ? node.operand(6)->shape()[2] : Dim();
  return provenAtMost(r[2] * 4 + 1, r[1]) || provenAtMost(r[2] + 1, cellWidth);
}

Status checkCell(const Node& node) {
  for (const auto& [operand, name, sizes] : expectationsOf(node)) {
    const Value* value = node.operand(operand);
    if (!value || !contradicts(value->shape(), sizes)) continue;
    Refusal refusal = refuse(Reason::MalformedModel, node.loc(),
                             "{} cannot run: its {} has the shape {}, where its sizes call for {}",
                             node.opName(), name, value->shape().str(), Shape(sizes).str());
    if (!looksProjected(node)) return refusal;
    return std::move(refusal)
        .note(
            "PyTorch exports an nn.LSTM with proj_size so, and leaves the projection out of the "
            "file")
        .note("write that layer's step with nn.Linear, and export the model again");
  }
  return ok();
}

}  // namespace

Status checkCellShapes(const Region& region) {
  for (const Node* node : region.nodes()) {
    if (node->is(Op::LSTM) || node->is(Op::GRU) || node->is(Op::RNN)) CF_TRY(checkCell(*node));
    if (node->is(Op::If)) continue;
    for (const auto& nested : node->regions()) CF_TRY(checkCellShapes(*nested));
  }
  return ok();
}

}  // namespace cellfuse::onnx_reader
