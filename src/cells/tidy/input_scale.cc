#include <algorithm>
#include <cmath>

#include "cells/match/weights.h"
#include "cells/tidy/rules.h"
#include "ir/cell.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse::cells {
namespace {

/// x * scale + offset, for each feature.
struct Scaling {
  Value* x = nullptr;
  std::vector<double> scale;
  std::vector<double> offset;
};

// One number for each feature, if the constant varies along no other axis of the three.
std::optional<std::vector<double>> perFeature(const Value* value, int axis, int64_t width) {
  const Tensor* tensor = value->constant();
  if (!tensor || tensor->rank() > 3) return std::nullopt;
  if (tensor->size() == 1) return std::vector(width, tensor->doubleAt(0));
  if (tensor->size() != width || !value->shape()[axis - 3].is(width)) return std::nullopt;
  return tensor->toDoubles();
}

std::optional<Scaling> ofBatchNormalization(const Node& node, int64_t width) {
  std::vector<std::vector<double>> parameters;  // Scale, bias, mean and variance.
  for (int i = 1; i < node.operandCount(); ++i)
    if (const auto numbers = perFeature(node.operand(i), 2, width)) parameters.push_back(*numbers);
  if (parameters.size() != 4 || op::Normalization(node).isTraining()) return std::nullopt;
  Scaling map{node.operand(0), parameters[0], parameters[1]};
  for (int64_t j = 0; j < width; ++j) {
    map.scale[j] /= std::sqrt(parameters[3][j] + op::Normalization(node).epsilon());
    map.offset[j] -= parameters[2][j] * map.scale[j];
  }
  return map;
}

std::optional<Scaling> scalingOf(const Node& node, int axis, int64_t width) {
  if (node.is(Op::BatchNormalization) && axis == 1) return ofBatchNormalization(node, width);
  if (!node.is(Op::Add) && !node.is(Op::Sub) && !node.is(Op::Mul) && !node.is(Op::Div))
    return std::nullopt;
  const int side = isCommutative(node.op()) && node.operand(0)->constant() ? 0 : 1;
  const std::optional<std::vector<double>> numbers = perFeature(node.operand(side), axis, width);
  Scaling map{node.operand(1 - side), std::vector(width, 1.0), std::vector(width, 0.0)};
  if (!numbers || !haveSameShape(map.x, node.result())) return std::nullopt;
  for (int64_t j = 0; j < width; ++j) {
    const double number = (*numbers)[j];
    if (node.is(Op::Add) || node.is(Op::Sub)) map.offset[j] = node.is(Op::Add) ? number : -number;
    if (node.is(Op::Mul) || node.is(Op::Div)) map.scale[j] = node.is(Op::Mul) ? number : 1 / number;
  }
  return map;
}

bool feedsOnlyCells(const Value* x) {
  const auto isCellInput = [](const Use& use) {
    return isCell(use.user->op()) && use.operand == 0;
  };
  return std::ranges::all_of(x->uses(), [&](const Use& use) {
    return isCellInput(use) || (use.user->is(Op::Transpose) &&
                                std::ranges::all_of(use.user->result()->uses(), isCellInput));
  });
}

bool foldInto(CellSpec& spec, const Scaling& map) {
  const int64_t width = spec.inputSize();
  Tensor w = Tensor::uninitialized(DType::F32, spec.w.dims());
  Tensor bias = Tensor::uninitialized(DType::F32, {w.dim(0)});
  const float* from = spec.w.data<float>().data();
  float* to = w.mutableData<float>().data();
  for (int64_t row = 0; row < w.dim(0); ++row) {
    double sum = spec.bias ? spec.bias->doubleAt(row) : 0;
    double shift = 0;
    for (int64_t j = 0; j < width; ++j, ++from, ++to) {
      *to = static_cast<float>(*from * map.scale[j]);
      if (!std::isfinite(*to) || !std::isfinite(map.offset[j])) return false;
      sum += *from * map.offset[j];
      shift += std::abs(*from * map.offset[j]);
    }
    // Layer normalisation comes before the bias.
    if (shift > (spec.layerNorm ? 0 : kLargestShift)) return false;
    bias.setDouble(row, sum);
  }
  spec.w = w;
  spec.bias = unlessZero(bias);
  return true;
}

}  // namespace

Result<Patch> foldInputScale(Node& root) {
  Cell cell = Cell::of(root);
  const Node* transpose = cell.x->producer(Op::Transpose);
  const Ints perm = transpose ? permutationOf(*transpose) : Ints{0, 1, 2};
  const Value* scaled = transpose ? transpose->operand(0) : cell.x;
  if (cell.x->dtype() != DType::F32 || perm.size() != 3 || scaled->rank() != 3 ||
      !scaled->producer() || scaled->index() != 0 || !feedsOnlyCells(scaled))
    return noMatch();
  const std::optional<Scaling> map =
      scalingOf(*scaled->producer(), static_cast<int>(perm[2]), cell.spec.inputSize());
  if (!map || !foldInto(cell.spec, *map)) return noMatch();
  Patch patch(root);
  cell.x = patch.transpose(map->x, perm);
  patch.replaceResults(root, patch.cell(cell)->results());
  return patch;
}

}  // namespace cellfuse::cells
