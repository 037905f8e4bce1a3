#include "read/onnx/cell_shapes.h"

#include "ops/traits.h"
#include "ops/views.h"
#include "read/common/rejection.h"

namespace cellfuse::onnx_reader {
namespace {

struct Expectation {
  const Value* operand;
  std::string_view name;
  /// Any size fits one that is not constant.
  Dims sizes;
};

std::vector<Expectation> expectationsOf(const Node& node) {
  const op::OnnxCell cell(node);
  const Dim directions = cell.directionCount();
  const Dim units = cell.units();
  const Dim rows = units * gateCountOf(cell.kind());
  return {{cell.w(), "W", {directions, rows, cell.x()->shape()[2]}},
          {cell.r(), "R", {directions, rows, units}},
          {cell.bias(), "B", {directions, rows * 2}},
          {cell.h0(), "initial_h", {directions, Dim(), units}},
          {cell.c0(), "initial_c", {directions, Dim(), units}},
          {cell.peepholes(), "P", {directions, units * 3}}};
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
  const op::OnnxCell cell(node);
  const Shape& r = cell.r()->shape();
  const Dim cellWidth = cell.c0() ? cell.c0()->shape()[2] : Dim();
  return provenAtMost(r[2] * 4 + 1, r[1]) || provenAtMost(r[2] + 1, cellWidth);
}

void checkCell(const Node& node) {
  for (const auto& [value, name, sizes] : expectationsOf(node)) {
    if (!value || !contradicts(value->shape(), sizes)) continue;
    Refusal refusal = refuse(Reason::MalformedModel, node.loc(),
                             "{} cannot run: its {} has the shape {}, where its sizes call for {}",
                             node.opName(), name, value->shape().str(), Shape(sizes).str());
    if (!looksProjected(node)) reject(refusal);
    reject(std::move(refusal)
               .note("PyTorch exports an nn.LSTM with proj_size so, and leaves the projection "
                     "out of the file")
               .note("write that layer's step with nn.Linear, and export the model again"));
  }
}

}  // namespace

void checkCellShapes(const Region& region) {
  for (const Node* node : region.nodes()) {
    if (isOnnxCell(node->op())) checkCell(*node);
    if (node->is(Op::If)) continue;
    for (const auto& nested : node->regions()) checkCellShapes(*nested);
  }
}

}  // namespace cellfuse::onnx_reader
