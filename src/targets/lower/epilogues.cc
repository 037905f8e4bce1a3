#include <algorithm>
#include <cmath>

#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

// A convolution or a product with constant weights and bias, that only one node reads.
struct Layer {
  Node* node;
  Value* bias;  // Null for none.
  int64_t channels;
};

bool isConvolution(const Node& node) {
  return node.is(Op::ChannelsLast) && has(op::ChannelsLast(node).operation(), kWeighted);
}

// A finite constant that varies along the last axis of `result` at most, as a vector.
Value* perChannel(Builder& b, const Value* operand, const Value* result, int64_t channels) {
  const Tensor* tensor = operand->constant();
  if (!tensor || tensor->dtype() != DType::F32 || tensor->rank() > result->rank()) return nullptr;
  if (!std::ranges::all_of(tensor->data<float>(), [](float x) { return std::isfinite(x); }))
    return nullptr;
  if (tensor->size() == 1)
    return b.constant(Tensor::filled(DType::F32, {channels}, tensor->doubleAt(0)));
  if (tensor->size() != channels || tensor->dim(-1) != channels) return nullptr;
  return b.constant(tensor->reshaped({channels}));
}

std::optional<Layer> layerBehind(Builder& b, Value* value) {
  const auto soleProducer = [&](const Value* x) {
    return x->uses().size() == 1 ? x->producer() : nullptr;
  };
  Node* node = soleProducer(value);
  const Dim channels = value->shape()[-1];
  if (!node || !channels.isConstant() || value->dtype() != DType::F32) return std::nullopt;
  Value* bias = nullptr;
  if (node->is(Op::Add)) {
    const int side = node->operand(0)->constant() ? 1 : 0;
    if (!haveSameShape(node->operand(side), value)) return std::nullopt;
    bias = perChannel(b, node->operand(1 - side), value, channels.value());
    node = soleProducer(node->operand(side));
    if (!bias || !node || !node->is(Op::MatMul)) return std::nullopt;
  }
  const bool isDense = node->is(Op::MatMul) && node->operand(1)->rank() == 2;
  if ((!isDense && !isConvolution(*node)) || !node->operand(1)->constant()) return std::nullopt;
  if (!isDense) bias = op::Sliding(*node).bias();
  if (bias && !bias->constant()) return std::nullopt;
  return Layer{node, bias, channels.value()};
}

// (x W + b) * s  =>  x (W s) + b s,  and  (x W + b) + c  =>  x W + (b + c)
Result<Patch> foldIntoLayer(Node& root) {
  const int side = root.operand(0)->constant() && isCommutative(root.op()) ? 1 : 0;
  if (!root.operand(1 - side)->constant()) return noMatch();
  Patch patch(root);
  const std::optional<Layer> layer = layerBehind(patch, root.operand(side));
  if (!layer || layer->node->parent() != root.parent()) return noMatch();
  const Node& node = *layer->node;
  Value* vector = perChannel(patch, root.operand(1 - side), node.result(), layer->channels);
  if (!vector) return noMatch();
  const Term amount(patch, vector);
  Values operands = node.operands();
  Value* bias = layer->bias;
  if (root.is(Op::Mul)) {
    // Weights that are shared would be stored once more.
    const Term weights(patch, operands[1]);
    if (weights->uses().size() > 1) return noMatch();
    operands[1] = weights * (weights->rank() == 4 ? along(amount, 0, 4) : amount);
    if (bias) bias = Term(patch, bias) * amount;
  } else {
    if (!bias && node.is(Op::MatMul) && root.operand(1) == vector && root.is(Op::Add))
      return noMatch();
    const Term offset = root.is(Op::Sub) ? -amount : amount;
    bias = bias ? Term(patch, bias) + offset : offset;
  }
  patch.setLoc(node.loc());
  if (isConvolution(node)) {
    operands.resize(std::max<size_t>(operands.size(), 3));
    operands[2] = std::exchange(bias, nullptr);
  }
  Value* result = patch.add(node.op(), operands, node.attrs());
  patch.replace(root.result(), bias ? patch.add(Op::Add, {result, bias}) : result);
  return patch;
}

// Flatten(Transpose(x)) W  =>  Flatten(x) W', with the rows of W in the order of x.
Result<Patch> reorderWeights(Node& root) {
  Value* flat = root.operand(0);
  Value* weights = root.operand(1);
  Value* source = beforeReshapes(flat);
  const Node* transpose = source->producer(Op::Transpose);
  const int leading = flat->rank() - 1;
  if (!transpose || !weights->constant() || weights->rank() != 2 || weights->uses().size() > 1 ||
      leading < 0 || source->rank() < leading + 2)
    return noMatch();
  const Ints perm = permutationOf(*transpose);
  Ints sizes, order;
  for (int axis = 0; axis < std::ssize(perm); ++axis) {
    const Dim size = source->shape()[axis];
    if (axis < leading ? perm[axis] != axis || !size.sameAs(flat->shape()[axis])
                       : !size.isConstant())
      return noMatch();
    if (axis < leading) continue;
    sizes.push_back(size.value());
    order.push_back(perm[axis] - leading);
  }
  const Ints& matrix = weights->constant()->dims();
  if (checkedElementCount(sizes) != matrix[0] || weights->constant()->size() == 0) return noMatch();
  sizes.push_back(matrix[1]);
  order.push_back(std::ssize(order));
  Patch patch(root);
  weights = patch.reshape(patch.transpose(patch.reshape(weights, sizes), inversePermutation(order)),
                          matrix);
  Ints target(leading, 0);
  target.push_back(matrix[0]);
  patch.replace(root.result(),
                patch.add(Op::MatMul, {patch.reshape(transpose->operand(0), target), weights}));
  return patch;
}

// The image of height 1 that `line` was squeezed out of.
Value* imageBehind(const Value* line) {
  const Node* squeeze = line->producer(Op::Squeeze);
  const bool fits = squeeze && line->rank() == 3 && squeeze->operand(0)->rank() == 4 &&
                    constantAxes(squeeze->operand(1), 4) == Ints{1};
  return fits ? squeeze->operand(0) : nullptr;
}

// One-dimensional layers run on images of height 1. What follows them does too, so that it can
// fuse, and the reshapes between two layers cancel.
Result<Patch> stayInImage(Node& root) {
  Patch patch(root);
  Values operands = root.operands();
  bool follows = false;
  for (Value*& operand : operands) {
    if (!operand) continue;
    if (Value* image = imageBehind(operand)) {
      follows = true;
      operand = image;
    } else if (!operand->constant() || operand->rank() > 3) {
      return noMatch();
    } else if (operand->rank() == 3) {
      operand = patch.unsqueeze(operand, {1});
    }
  }
  if (!follows) return noMatch();
  patch.replace(root.result(), patch.squeeze(patch.add(root.op(), operands, root.attrs()), {1}));
  return patch;
}

Result<Patch> padInImage(Node& root) {
  Value* image = imageBehind(root.operand(0));
  const Ints pads = constantInts(root.operand(1)).value_or(Ints());
  if (!image || pads.size() != 6 || op::Pad(root).axisList()) return noMatch();
  Patch patch(root);
  Value* wider = patch.ints({pads[0], 0, pads[1], pads[2], pads[3], 0, pads[4], pads[5]});
  patch.replace(
      root.result(),
      patch.squeeze(patch.add(Op::Pad, {image, wider, op::Pad(root).value()}, root.attrs()), {1}));
  return patch;
}

constexpr Rule kRules[] = {
    {"stay-in-image", isElementwise, stayInImage},
    {"pad-in-image", on<Op::Pad>, padInImage},
    {"reorder-weights", on<Op::MatMul>, reorderWeights},
    {"fold-into-layer", on<Op::Add, Op::Sub, Op::Mul>, foldIntoLayer},
};

}  // namespace

std::span<const Rule> epilogueRules() { return kRules; }

}  // namespace cellfuse::lowering
