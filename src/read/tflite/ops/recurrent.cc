// The fused recurrent operators. Each overwrites the tensors that hold its state.

#include <array>

#include "ir/indexing.h"
#include "ir/size_names.h"
#include "ops/query.h"
#include "read/tflite/ops/layer.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

// The positions of one direction's tensors among the inputs; -1 for those that it cannot have.
struct Places {
  int weights;
  int state;
  int auxiliaryWeights = -1;
  int layerNorm = -1;
};

// Joins the tensors of the gates, which the file lists from `first` on as i f g o, in the IR's
// order. Without an input gate i = 1 - f, which is the forget gate of the negated sum.
Value* joinGates(const Call& call, int first, const Ints& order, const Dims& shape, bool isCoupled,
                 bool negates = true) {
  Values parts;
  for (const int64_t gate : order) {
    const bool isBorrowed = gate == 0 && isCoupled;
    const size_t position = first + gate + isBorrowed;
    Value* part = call.input(position);
    if (!part || part->dtype() != DType::F32 || !part->shape().sameAs(shape))
      call.malformed(
          fmt::format("input {} must be real numbers of shape {}", position, Shape(shape).str()));
    parts.push_back(isBorrowed && negates ? call.b.add(Op::Neg, {part}) : part);
  }
  return call.b.concat(parts, 0);
}

Value* operand(const Call& call, int position, const Dims& shape) {
  return joinGates(call, position, {0}, shape, false);
}

// The sizes of a matrix of weights.
Ints sizesOf(const Call& call, int position) {
  call.requireRank(position, 2);
  const std::optional<Ints> sizes = call.input(position)->shape().constant();
  if (!sizes || contains(*sizes, 0)) call.unsupported("weights without a constant size");
  return *sizes;
}

// `order` and `isCoupled` are as for joinGates.
IntegerLstm integerLstmAt(const Call& call, const Places& at, const Layer& layer, const Ints& order,
                          bool isCoupled) {
  constexpr double kGateLimit = 8;  // The sums have 16 bits, 12 of them after the point.
  const Indices& inside = call.op.intermediates;
  const bool needsInside = layer.projection || layer.layerNorm;
  if (inside.size() != 5 && (needsInside || !inside.empty()))
    call.unsupported(fmt::format("integers and {} intermediate tensors", inside.size()),
                     {"--dequantize gives the plain float model"});
  if (!call.input(at.state) || !call.input(at.state + 1)) call.malformed("it lacks a state");
  const Grid h = Grid::of(call.inputTensor(at.state));
  const Grid c = Grid::of(call.inputTensor(at.state + 1));
  IntegerLstm kernel{h, c, h, std::vector(order.size(), kGateLimit)};
  if (inside.empty()) return kernel;
  const TensorEntry& hidden = call.graph.tensors[inside[4]];
  if (hidden.isQuantized && hidden.type() == call.inputTensor(at.state).type())
    kernel.hidden = Grid::of(hidden);
  for (size_t i = 0; layer.layerNorm && i < order.size(); ++i) {
    const int64_t gate = order[i] == 0 && isCoupled ? 1 : order[i];
    kernel.gateLimits[i] = Grid::of(call.graph.tensors[inside[gate]]).most();
  }
  return kernel;
}

template <class Options>
Layer lstmAt(Call& call, const Places& at, const Options& options) {
  const Ints order{0, 3, 1, 2};
  const int first = at.weights;
  const bool isCoupled = !call.input(first);
  const Ints sizes = sizesOf(call, first + 3);
  const int64_t units = sizes[0];
  Layer layer{.kind = CellKind::Lstm, .activation = options.fused_activation_function()};
  if (layer.activation == ActivationFunctionType::NONE)
    call.unsupported("no activation, for which TFLite's own results are undefined");
  layer.w = joinGates(call, first, order, {units, sizes[1]}, isCoupled);
  layer.bias = joinGates(call, first + 11, order, {units}, isCoupled);

  int64_t width = units;
  if (call.input(first + 15)) {
    width = sizesOf(call, first + 15)[0];
    layer.projection = operand(call, first + 15, {width, units});
    if (call.input(first + 16)) layer.projectionBias = operand(call, first + 16, {width});
    if (options.proj_clip() > 0) layer.projectionClip = options.proj_clip();
  }
  // Vectors in the place of the recurrent matrices are their diagonals.
  for (int position = first + 4; position < first + 8; ++position) {
    if (!call.input(position) || call.input(position)->rank() != 1) continue;
    if (units != width) call.malformed("a diagonal matrix must be square");
    Value* diagonal = operand(call, position, {units});
    Tensor identity = Tensor::zeros(DType::F32, {units, units});
    for (int64_t i = 0; i < units; ++i) identity.setDouble(i * units + i, 1);
    call.inputs[position] = call.b.add(Op::Mul, {call.b.constant(identity), diagonal});
  }
  layer.r = joinGates(call, first + 4, order, {units, width}, isCoupled);
  if (call.input(first + 10))
    layer.peepholes = joinGates(call, first + 8, {0, 2, 1}, {units}, isCoupled);
  if (at.layerNorm >= 0 && call.input(at.layerNorm + 1))
    layer.layerNorm = joinGates(call, at.layerNorm, order, {units}, isCoupled, false);
  if (at.auxiliaryWeights >= 0) {
    const Ints more = sizesOf(call, at.auxiliaryWeights + 3);
    Value* w = joinGates(call, at.auxiliaryWeights, order, {units, more[1]}, isCoupled);
    layer.w = call.b.concat({layer.w, w}, 1);
  }

  if (options.cell_clip() > 0) layer.cellClip = options.cell_clip();
  if (call.runsOnIntegers()) {
    layer.integers = integerLstmAt(call, at, layer, order, isCoupled);
    layer.activation = ActivationFunctionType::TANH;  // That kernel has no other.
  }
  return layer;
}

Layer rnnAt(Call& call, const Places& at, ActivationFunctionType activation) {
  const Ints sizes = sizesOf(call, at.weights);
  Layer layer{.kind = CellKind::Rnn, .activation = activation};
  layer.w = operand(call, at.weights, {sizes[0], sizes[1]});
  layer.r = operand(call, at.weights + 1, {sizes[0], sizes[0]});
  layer.bias = operand(call, at.weights + 2, {sizes[0]});
  if (at.auxiliaryWeights >= 0) {
    const Ints more = sizesOf(call, at.auxiliaryWeights);
    Value* w = operand(call, at.auxiliaryWeights, {sizes[0], more[1]});
    layer.w = call.b.concat({layer.w, w}, 1);
  }
  return layer;
}

// Runs a layer over x: [T,B,I] from the states at `positions`, and overwrites them.
Value* run(Call& call, const Layer& layer, Value* x, const Ints& positions, bool reverse = false) {
  Builder& b = call.b;
  if (layer.activation < ActivationFunctionType::NONE ||
      layer.activation > ActivationFunctionType::TANH)
    call.unsupported("this activation");
  if (x->dtype() != DType::F32 ||
      (x->shape()[2].isConstant() && x->shape()[2] != layer.w->shape()[1]))
    call.malformed(fmt::format("its weights do not fit the input {}", x->type().str()));
  Values states;
  for (const int64_t position : positions) {
    Value* state = call.input(position);
    const Dim width = states.empty() ? layer.r->shape()[1] : Dim(layer.units());
    const Dim count = state ? unpinned(state->shape().elementCount()) : Dim();
    const Dim wanted = unpinned(x->shape()[1]) * width;
    // Zeros serve any batch size, whichever the file gives them.
    const bool fits =
        isZeros(state) || !count.isConstant() || !wanted.isConstant() || count == wanted;
    if (!state || state->dtype() != DType::F32 || !fits)
      call.malformed(fmt::format("input {} is not a state of its size", position));
    const bool isMatrix = state->rank() == 2 && state->shape()[1] == width;
    states.push_back(isZeros(state) ? nullptr
                     : isMatrix     ? state
                                    : b.reshape(state, {-1, width.value()}));
  }
  const Values results = addLayer(b, layer, x, states, reverse);
  for (size_t i = 0; i < positions.size(); ++i) {
    Value* before = call.input(positions[i]);
    Value* after = results[i + 1];
    if (before->rank() != 2) after = tf::reshapeTo(b, after, b.shapeOf(before));
    call.overwritten.emplace_back(positions[i], after);
  }
  return results[0];
}

Ints statesAt(const Layer& layer, const Places& at) {
  return countingFrom(at.state, layer.kind == CellKind::Lstm ? 2 : 1);
}

// Between the operator's layout and [T,B,...], either way.
Value* swapped(Builder& b, Value* x, bool isTimeMajor) {
  return isTimeMajor ? x : b.transpose(x, {1, 0, 2});
}

Values oneWay(Call& call, const Layer& layer, const Places& at, bool isTimeMajor) {
  Builder& b = call.b;
  const bool isOneStep = call.input(0)->rank() == 2;
  if (!isOneStep) call.requireRank(0, 3);
  Value* x = isOneStep ? b.unsqueeze(call.input(0), {0}) : swapped(b, call.input(0), isTimeMajor);
  Value* y = run(call, layer, x, statesAt(layer, at));
  if (layer.integers)
    y = copied(b, y, call.inputTensor(at.state), call.graph.tensors[call.op.outputs[0]]);
  return {isOneStep ? b.squeeze(y, {0}) : swapped(b, y, isTimeMajor)};
}

// With weights of its own, the auxiliary input is more input for both directions. Without, it is
// the backward direction's input.
template <class Options, class LayerAt>
Values bothWays(Call& call, const Options& options, std::array<Places, 2> places, int auxiliary,
                int lastWeight, LayerAt layerAt) {
  Builder& b = call.b;
  call.requireRank(0, 3);
  std::array<Value*, 2> inputs{call.input(0), call.input(0)};
  if (call.input(auxiliary)) {
    call.requireRank(auxiliary, 3);
    inputs[1] = call.input(auxiliary);
  }
  const bool joins = call.input(auxiliary) && call.input(lastWeight);
  if (joins) inputs.fill(b.concat({inputs[0], inputs[1]}, 2));
  Values results;
  for (const int direction : {0, 1}) {
    Places& at = places[direction];
    if (!joins) at.auxiliaryWeights = -1;
    const Layer layer = layerAt(at);
    Value* y = run(call, layer, swapped(b, inputs[direction], options.time_major()),
                   statesAt(layer, at), direction == 1);
    results.push_back(swapped(b, y, options.time_major()));
  }
  return options.merge_outputs() ? Values{b.concat(results, 2)} : results;
}

// (x, h, weights: [4H, I + H] in the order i g f o, bias, c) -> (h, c, and two scratch tensors)
Values lowerBasicLstm(Call& call) {
  Builder& b = call.b;
  call.requireRank(0, 2);
  const Ints sizes = sizesOf(call, 2);
  const int64_t units = sizes[0] / 4;
  if (units == 0 || sizes[1] <= units) call.malformed("its weights are too small");
  const auto reordered = [&](Value* gates) {
    Values parts;
    for (const int gate : {0, 3, 2, 1})
      parts.push_back(b.slice(gates, 0, gate * units, (gate + 1) * units));
    return b.concat(parts, 0);
  };
  Value* weights = operand(call, 2, {4 * units, sizes[1]});
  Value* bias = operand(call, 3, {4 * units});
  weights = reordered(weights);
  const Layer layer{.kind = CellKind::Lstm,
                    .activation = ActivationFunctionType::TANH,
                    .w = b.slice(weights, 1, 0, sizes[1] - units),
                    .r = b.slice(weights, 1, sizes[1] - units, sizes[1]),
                    .bias = reordered(bias)};
  run(call, layer, b.unsqueeze(call.input(0), {0}), {1, 4});
  for (auto& [position, state] : call.overwritten)
    state = call.heldIn(call.inputTensor(position), state);
  return {call.overwritten[0].second, call.overwritten[1].second};
}

constexpr Places kLstm{.weights = 1, .state = 18, .layerNorm = 20};
constexpr Places kRnn{.weights = 1, .state = 4};

Values lowerLstm(Call& call) {
  const auto& options = call.options<tflite::LSTMOptions>();
  if (options.kernel_type() == tflite::LSTMKernelType::BASIC) return lowerBasicLstm(call);
  return oneWay(call, lstmAt(call, kLstm, options), kLstm, true);
}

Values lowerSequenceLstm(Call& call) {
  const auto& options = call.options<tflite::UnidirectionalSequenceLSTMOptions>();
  return oneWay(call, lstmAt(call, kLstm, options), kLstm, options.time_major());
}

Values lowerBidirectionalLstm(Call& call) {
  const auto& options = call.options<tflite::BidirectionalSequenceLSTMOptions>();
  call.requireRank(0, 3);
  if (options.merge_outputs() && !options.time_major() && !call.input(0)->shape()[0].is(1))
    call.unsupported("merged outputs and several rows, if the batch comes first",
                     {"LiteRT then takes the states of all rows but the first from the wrong place",
                      "give the model's input a batch size of 1 with --shape"});
  return bothWays(call, options, {Places{1, 35, 40}, Places{18, 37, 44}}, 39, 47,
                  [&](const Places& at) { return lstmAt(call, at, options); });
}

Values lowerRnn(Call& call) {
  const Layer layer =
      rnnAt(call, kRnn, call.options<tflite::RNNOptions>().fused_activation_function());
  return oneWay(call, layer, kRnn, true);
}

Values lowerSequenceRnn(Call& call) {
  const auto& options = call.options<tflite::SequenceRNNOptions>();
  const Layer layer = rnnAt(call, kRnn, options.fused_activation_function());
  return oneWay(call, layer, kRnn, options.time_major());
}

Values lowerBidirectionalRnn(Call& call) {
  const auto& options = call.options<tflite::BidirectionalSequenceRNNOptions>();
  // Here LiteRT ignores the auxiliary input, against the operator's definition.
  if (call.input(9) && !call.input(11) && !options.time_major())
    call.unsupported("the batch first and an input for each direction");
  return bothWays(
      call, options, {Places{1, 4, 10}, Places{5, 8, 11}}, 9, 11,
      [&](const Places& at) { return rnnAt(call, at, options.fused_activation_function()); });
}

// (x, features: [F,I], taps: [F,M], bias?, state: [B,F*M]). The state holds each feature's last M
// values, and a unit sums `rank` filtered features.
Values lowerSvdf(Call& call) {
  Builder& b = call.b;
  const auto& options = call.options<tflite::SVDFOptions>();
  call.requireRank(0, 2);
  call.requireRank(1, 2);
  call.requireRank(4, 2);
  const Ints taps = sizesOf(call, 2);
  if (options.rank() < 1 || taps[0] % options.rank() != 0)
    call.malformed("its rank does not divide its filters");
  Value* newest = b.unsqueeze(call.term(0).apply(Op::Gemm, call.input(1), {{"transB", 1}}), {2});
  newest = call.heldIn(call.inputTensor(4), newest);
  Value* older = b.slice(b.reshape(call.input(4), {-1, taps[0], taps[1]}), 2, 1, taps[1]);
  const Term memory(b, b.concat({older, newest}, 2));
  call.overwritten.emplace_back(4, b.reshape(memory, {0, -1}));
  const Term terms(b, b.reshape(memory * call.term(2), {0, taps[0] / options.rank(), -1}));
  return call.activated(
      terms.apply(Op::ReduceSum, b.ints({2}), {{"keepdims", 0}}),
      // The integer kernel only saturates.
      call.runsOnIntegers() ? ActivationFunctionType::NONE : options.fused_activation_function(),
      call.input(3));
}

constexpr Lowering kRecurrentLowerings[] = {
    {BIDIRECTIONAL_SEQUENCE_LSTM, 1, lowerBidirectionalLstm},
    {BIDIRECTIONAL_SEQUENCE_RNN, 1, lowerBidirectionalRnn},
    {LSTM, 1, lowerLstm},
    {RNN, 1, lowerRnn},
    {SVDF, 3, lowerSvdf},
    {UNIDIRECTIONAL_SEQUENCE_LSTM, 1, lowerSequenceLstm},
    {UNIDIRECTIONAL_SEQUENCE_RNN, 1, lowerSequenceRnn},
};

}  // namespace

Lowerings recurrentLowerings() { return kRecurrentLowerings; }

}  // namespace cellfuse::lite
