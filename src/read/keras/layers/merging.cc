#include <algorithm>

#include "ir/indexing.h"
#include "read/keras/layers/math.h"
#include "read/keras/layers/table.h"

// In Keras 1 and 2 a merged step counts if it does in every input that has a mask. Since 3.4 it
// counts if it does in any input, and one without a mask counts everywhere.

namespace cellfuse::keras {
namespace {

bool anyInputSuffices(const Call& call) { return call.since(3, 4); }

KerasTensors inputsOf(Call& call) {
  KerasTensors inputs = call.inputs();
  const bool mixed = std::ranges::any_of(
      inputs, [&](const KerasTensor& x) { return x.value->dtype() != inputs[0].value->dtype(); });
  for (KerasTensor& input : inputs)
    if (mixed) input.value = call.b.cast(input.value, call.dtype());
  return inputs;
}

Value* mergedMask(Call& call, const KerasTensors& inputs) {
  if (!call.context.listLayersKeepMasks()) return nullptr;
  Value* merged = nullptr;
  for (const KerasTensor& input : inputs) {
    if (!input.mask && anyInputSuffices(call)) return nullptr;
    if (!input.mask || input.mask == merged) continue;
    merged = merged ? call.b.add(anyInputSuffices(call) ? Op::Or : Op::And, {merged, input.mask})
                    : input.mask;
  }
  return merged;
}

/// An input of lower rank gains axes after the batch's.
KerasTensors alignedInputs(Call& call) {
  KerasTensors inputs = inputsOf(call);
  int rank = 0;
  for (const KerasTensor& input : inputs) rank = std::max(rank, input.value->rank());
  for (KerasTensor& input : inputs) {
    if (const int missing = rank - input.value->rank(); missing > 0 && missing < rank)
      input.value = call.b.unsqueeze(input.value, countingFrom(1, missing));
    checkBroadcast(inputs[0].value, input.value);
  }
  return inputs;
}

Term fold(Call& call, Op op, const KerasTensors& inputs) {
  Term total{call.b, inputs[0].value};
  for (size_t i = 1; i < inputs.size(); ++i) total = total.apply(op, inputs[i].value);
  return total;
}

Value* maskOfElements(Builder& b, Value* mask) { return b.unsqueeze(mask, {-1}); }

template <Op kOp>
KerasTensors lowerSum(Call& call) {
  const KerasTensors inputs = alignedInputs(call);
  return {{fold(call, kOp, inputs), mergedMask(call, inputs)}};
}

KerasTensors lowerAverage(Call& call) {
  // An .h5 file gives the layer and keras.ops.average one name.
  if (call.since(3) && call.argument(0, {"inputs", "x"}).isTensor())
    unsupported("it is given one tensor, so it is not the layer that averages several");
  KerasTensors inputs = alignedInputs(call);
  for (KerasTensor& input : inputs) input.value = call.b.cast(input.value, call.dtype());
  return {
      {fold(call, Op::Add, inputs) / static_cast<double>(inputs.size()), mergedMask(call, inputs)}};
}

KerasTensors lowerMultiply(Call& call) {
  Builder& b = call.b;
  KerasTensors inputs = alignedInputs(call);
  Value* mask = mergedMask(call, inputs);
  if (!anyInputSuffices(call)) return {{fold(call, Op::Mul, inputs), mask}};
  for (KerasTensor& input : inputs)
    if (input.mask)
      input.value = Term{b, input.value}.keptWhere(maskOfElements(b, input.mask), 1.0);
  const Term product = fold(call, Op::Mul, inputs);
  return {{mask ? product.keptWhere(maskOfElements(b, mask), 0.0) : product, mask}};
}

/// Since Keras 3.4, each side stands in for the other where that is masked.
template <Op kOp>
KerasTensors lowerExtremum(Call& call) {
  if (!anyInputSuffices(call)) return lowerSum<kOp>(call);
  Builder& b = call.b;
  const KerasTensors inputs = alignedInputs(call);
  KerasTensor total = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) {
    Term left{b, total.value};
    Term right{b, inputs[i].value};
    if (inputs[i].mask) right = right.keptWhere(maskOfElements(b, inputs[i].mask), left);
    if (total.mask) left = left.keptWhere(maskOfElements(b, total.mask), right);
    total = {left.apply(kOp, right), mergedMask(call, {total, inputs[i]})};
  }
  return {total};
}

Value* concatenatedMask(Call& call, const KerasTensors& inputs, int axis) {
  Builder& b = call.b;
  const int rank = inputs[0].value->rank();
  if (!call.context.listLayersKeepMasks() || std::ranges::none_of(inputs, &KerasTensor::mask))
    return nullptr;
  if (axis == rank - 1) return mergedMask(call, inputs);
  Values masks;
  for (const KerasTensor& input : inputs) {
    Value* steps = b.slice(b.shapeOf(input.value), 0, 0, rank - 1);
    masks.push_back(input.mask ? input.mask : b.fill(steps, DType::Bool, 1));
  }
  return b.concat(masks, axis);
}

KerasTensors concatenate(Call& call, int64_t givenAxis) {
  const KerasTensors inputs = inputsOf(call);
  const int rank = inputs[0].value->rank();
  const int axis = checkedAxis(givenAxis, rank);
  Values parts;
  for (const KerasTensor& input : inputs) {
    if (input.value->rank() != rank) malformed("its inputs differ in rank");
    parts.push_back(input.value);
  }
  return {{call.b.concat(parts, axis), concatenatedMask(call, inputs, axis)}};
}

KerasTensors lowerConcatenate(Call& call) {
  return concatenate(call, call.config["axis"].integer(-1));
}

/// For each row, contracts one axis of each input; the first's other axes precede the second's.
KerasTensors dot(Call& call, const Ints& axes, bool normalizes) {
  Builder& b = call.b;
  const KerasTensors inputs = call.inputs();
  if (inputs.size() != 2 || axes.empty()) malformed("Dot needs two inputs and their axes");
  Values operands;
  std::string equation;
  std::string result = "a";
  char label = 'c';
  for (const int i : {0, 1}) {
    const Term x{b, b.cast(inputs[i].value, call.dtype())};
    const int axis = checkedAxis(i == 0 ? axes.front() : axes.back(), x->rank());
    if (axis == 0 || x->rank() > 10)
      malformed("Dot cannot take axis {} of {}", axis, x->shape().str());
    operands.push_back(normalizes ? unitLength(x, {axis}, call.since(3) ? 1e-30 : 1e-12) : x);
    equation += i == 0 ? "a" : ",a";
    for (int k = 1; k < x->rank(); ++k) {
      equation += k == axis ? 'b' : label;
      if (k != axis) result += label++;
    }
  }
  Value* product = b.add(Op::Einsum, operands, {{"equation", equation + "->" + result}});
  return Call::droppingMask(withTrailingAxes(b, product, 2));
}

KerasTensors lowerDot(Call& call) {
  return dot(call, call.config.at("axes").integers(), call.config["normalize"].flag());
}

KerasTensors cosine(Call& call) {
  const KerasTensors inputs = alignedInputs(call);
  if (inputs.size() != 2 || inputs[0].value->rank() != 2)
    unsupported("the mode cos is converted for two vectors");
  const auto product = [&](int i, int k) {
    return (Term{call.b, inputs[i].value} * inputs[k].value).reduce(Op::ReduceSum, {1});
  };
  const Term lengths = (product(0, 0) * product(1, 1)).apply(Op::Sqrt).apply(Op::Max, 1e-7);
  return Call::droppingMask(call.b.unsqueeze(product(0, 1) / lengths, {1}));
}

/// Keras 1 has one layer for all of these.
KerasTensors lowerMerge(Call& call) {
  const Config& mode = call.config.at("mode");
  if (call.inputs().size() < 2)
    unsupported("a Merge of whole models is converted only in the outermost model");
  if (mode.says("sum")) return lowerSum<Op::Add>(call);
  if (mode.says("mul")) return lowerMultiply(call);
  if (mode.says("ave")) return lowerAverage(call);
  if (mode.says("max")) return lowerSum<Op::Max>(call);
  if (mode.says("concat")) return concatenate(call, call.config["concat_axis"].integer(-1));
  if (mode.says("dot")) return dot(call, call.config.at("dot_axes").integers(), false);
  if (mode.says("cos")) return cosine(call);
  unsupported("a Merge whose mode is a function cannot be converted");
}

constexpr LayerKind kMergingLayers[] = {
    {"Add", lowerSum<Op::Add>},          {"Average", lowerAverage},
    {"Concatenate", lowerConcatenate},   {"Dot", lowerDot},
    {"Maximum", lowerExtremum<Op::Max>}, {"Merge", lowerMerge},
    {"Minimum", lowerExtremum<Op::Min>}, {"Multiply", lowerMultiply},
    {"Subtract", lowerSum<Op::Sub>},
};

}  // namespace

std::span<const LayerKind> mergingLayers() { return kMergingLayers; }

}  // namespace cellfuse::keras
