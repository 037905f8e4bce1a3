// TensorFlow's fused recurrent operators, spelled out. Whether a cell can be fused again in the
// target is not a reader's business.

#include <algorithm>
#include <functional>

#include "ops/query.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

using Terms = std::vector<Term>;

Term sigmoid(Term x) { return x.apply(Op::Sigmoid); }
Term tanh(Term x) { return x.apply(Op::Tanh); }
Term affine(Term x, Value* weights, Value* bias) {
  return x.apply(Op::MatMul, weights).apply(Op::Add, bias);
}

Terms splitGates(Term packed, int count) {
  Terms gates;
  for (Value* gate :
       packed.builder().addMany(Op::Split, {packed}, count, {{"axis", 1}, {"num_outputs", count}}))
    gates.push_back(packed.with(gate));
  return gates;
}

/// What a step computes: the next states, and what it outputs.
struct StepResults {
  Values states;
  Values outputs;
};
using Step = std::function<StepResults(Builder&, Term x, const Terms& states)>;

// The operators demand that x: [T,B,I] has the states' batch size; a step's sums would broadcast.
Value* withBatch(Builder& b, Value* x, const Dim& batch) {
  return batch.isConstant() && !x->shape()[1].isConstant() ? b.reshape(x, {0, batch.value(), 0})
                                                           : x;
}

// Runs `step` over x: [T,B,I]. With `lengths` (one per row, or one for all), a later step keeps
// the states and outputs zeros.
StepResults scan(Builder& b, Value* x, const Values& initial, Value* lengths, const Step& step) {
  std::unique_ptr<Region> body = b.newRegion();
  Builder inside(*body, b.loc());
  Terms states;
  for (const Value* state : initial)
    states.emplace_back(inside,
                        body->addArgument({state->dtype(), Dims{Dim(), state->shape()[1]}}));
  const Term element(inside, body->addArgument({x->dtype(), Dims{x->shape()[1], x->shape()[2]}}));
  StepResults results = step(inside, element, states);

  Values sequences{x};
  if (lengths) {
    sequences.push_back(b.iota(b.sizeOf(x, 0)));
    const Term limit = asIndex(b, lengths);
    Value* isReal = Term(inside, body->addArgument({DType::I64, Shape::scalar()})) < limit;
    const Term rows(inside, limit->rank() == 0 ? isReal : inside.unsqueeze(isReal, {1}));
    for (size_t i = 0; i < states.size(); ++i)
      results.states[i] = where(rows, results.states[i], states[i]);
    for (Value*& output : results.outputs) output = where(rows, output, element.number(0));
  }
  results.states.insert(results.states.end(), results.outputs.begin(), results.outputs.end());
  body->setResults(results.states);
  const Values all = b.addScan(initial, sequences, std::move(body))->results();
  const auto firstOutput = all.begin() + std::ssize(initial);
  return {{all.begin(), firstOutput}, {firstOutput, all.end()}};
}

constexpr std::string_view kBlockLstmResults = "i cs f o ci co h";

// The weights (w, wci, wcf, wco, b) are the node's last five inputs.
Values blockLstmStep(Builder& b, const TfNode& node, Term x, Term c, Term h) {
  const bool isV2 = node.op() == "BlockLSTMV2";
  const auto weight = [&](int index) { return Term(b, node.input(node.inputCount() - 5 + index)); };
  const Terms gates = splitGates(affine({b, b.concat({x, h}, 1)}, weight(0), weight(4)), 4);
  const auto peeping = [&](Term gate, Term state, int peephole) {
    return sigmoid(node.boolAttr("use_peephole") ? gate + state * weight(peephole) : gate);
  };
  const Term i = peeping(gates[0], c, 1);
  const Term f = peeping(isV2 ? gates[1] : gates[2] + node.floatAttr("forget_bias", 1), c, 2);
  const Term candidate = tanh(gates[isV2 ? 2 : 1]);
  Term next = candidate * i + c * f;
  if (const float clip = node.floatAttr("cell_clip", isV2 ? 0 : 3); clip > 0)
    next = next.clip(-clip, clip);
  const Term o = peeping(gates[3], next, 3);
  const Term squashed = tanh(next);
  return {i, next, f, o, candidate, squashed, squashed * o};
}

Values lowerLstmBlockCell(Builder& b, const TfNode& node) {
  return blockLstmStep(b, node, {b, node.input(0)}, {b, node.input(1)}, {b, node.input(2)});
}

Values lowerBlockLstm(Builder& b, const TfNode& node) {
  Value* x = withBatch(b, node.input(1), node.input(2)->shape()[0]);
  Value* limit = asScalarIndex(b, node.input(0));
  if (scalarContents(limit).sameAs(x->shape()[0])) limit = nullptr;
  const Step step = [&](Builder& inside, Term element, const Terms& states) {
    const Values results = blockLstmStep(inside, node, element, states[0], states[1]);
    return StepResults{{results[1], results[6]}, results};
  };
  return scan(b, x, {node.input(2), node.input(3)}, limit, step).outputs;
}

Values lowerGruBlockCell(Builder& b, const TfNode& node) {
  const Term x(b, node.input(0));
  const Term h(b, node.input(1));
  const Terms gates = splitGates(affine({b, b.concat({x, h}, 1)}, node.input(2), node.input(4)), 2);
  const Term r = sigmoid(gates[0]);
  const Term u = sigmoid(gates[1]);
  const Term c = tanh(affine({b, b.concat({x, h * r}, 1)}, node.input(3), node.input(5)));
  return {r, u, c, u * (h - c) + c};
}

/// The weights of one direction of one layer. Matrices are [inputs, gates * units].
struct CudnnWeights {
  Value* input = nullptr;
  Value* recurrent = nullptr;
  Value* projection = nullptr;
  Value* inputBias = nullptr;
  Value* recurrentBias = nullptr;
};

struct CudnnLayout {
  std::string mode;
  int64_t gates = 0;
  int64_t directions = 0;
  int64_t layers = 0;
  int64_t inputs = 0;
  int64_t units = 0;
  int64_t outputs = 0;  // Fewer than the units if they are projected.
  bool projects = false;
  bool skipsInput = false;  // The first layer adds its input to every gate, without a matrix.

  int64_t width(int64_t layer) const { return layer == 0 ? inputs : directions * outputs; }
};

CudnnLayout cudnnLayout(const TfNode& node, int stateAxis) {
  CudnnLayout layout{.mode = node.stringAttr("rnn_mode", "lstm")};
  if (layout.mode == "lstm") layout.gates = 4;
  if (layout.mode == "gru") layout.gates = 3;
  if (layout.mode == "rnn_tanh" || layout.mode == "rnn_relu") layout.gates = 1;
  if (layout.gates == 0) node.malformed("unknown rnn_mode " + layout.mode);
  layout.directions = node.stringAttr("direction") == "bidirectional" ? 2 : 1;
  const Dim inputs = node.input(0)->shape()[2];
  const Dim cells = node.input(1)->shape()[stateAxis];
  layout.projects = node.intAttr("num_proj") != 0 && layout.mode == "lstm";
  const Dim outputs = node.input(1)->shape()[2];
  const Dim units = layout.projects ? node.input(2)->shape()[2] : outputs;
  if (!inputs.isConstant() || !cells.isConstant() || !outputs.isConstant() || !units.isConstant())
    node.unsupported("an input width or a state shape that is not constant");
  layout.inputs = inputs.value();
  layout.units = units.value();
  layout.outputs = outputs.value();
  layout.layers = cells.value() / layout.directions;
  if (layout.layers < 1 || layout.layers > 1024 || layout.units < 1 ||
      std::max({layout.inputs, layout.units, layout.outputs}) > (1 << 20))
    node.malformed("the shape of its state is impossible");

  const std::string inputMode = node.stringAttr("input_mode", "linear_input");
  layout.skipsInput =
      inputMode == "skip_input" || (inputMode == "auto_select" && layout.inputs == layout.units);
  if (layout.skipsInput && layout.inputs != layout.units)
    node.malformed("an input that skips the matrix must be as wide as the layer");
  if (node.floatAttr("dropout") > 0 && layout.layers > 1 && node.boolAttr("is_training", true))
    node.unsupported("dropout while training");
  return layout;
}

// [units, gates * units]: the matrix that hands its input to every gate.
Value* repeatedIdentity(Builder& b, DType dtype, const CudnnLayout& layout) {
  const int64_t columns = layout.gates * layout.units;
  Tensor matrix = Tensor::zeros(dtype, {layout.units, columns});
  for (int64_t column = 0; column < columns; ++column)
    matrix.setDouble(column % layout.units * columns + column, 1);
  return b.constant(matrix);
}

// Up to version 5, cuDNN kept room for a matrix that is skipped. The blob's size tells.
bool holdsSkippedMatrices(const TfNode& node, const CudnnLayout& layout) {
  const Dim size = node.input(3)->shape()[0];
  if (!size.isConstant()) node.unsupported("a skipped input and weights of unknown size");
  const int64_t rows = layout.gates * layout.units;
  int64_t full = 0;
  for (int64_t layer = 0; layer < layout.layers; ++layer)
    full += rows * (layout.width(layer) + layout.outputs + 2) +
            (layout.projects ? layout.outputs * layout.units : 0);
  if (size.value() < rows * layout.outputs) node.malformed("it has too few parameters");
  return size.is(full * layout.directions);
}

// The blob holds W and R, each [gates * units, inputs], and any projection, for every layer and
// direction; then, in the same order, the two biases.
std::vector<CudnnWeights> unpackBlob(Builder& b, const TfNode& node, const CudnnLayout& layout) {
  Value* blob = node.input(3);
  const int64_t rows = layout.gates * layout.units;
  int64_t offset = 0;
  const auto take = [&](int64_t count) {
    offset += count;
    return b.slice(blob, 0, offset - count, offset);
  };
  const auto takeMatrix = [&](int64_t height, int64_t width) {
    return b.transpose(b.reshape(take(height * width), {height, width}), {1, 0});
  };
  const bool holdsAll = !layout.skipsInput || holdsSkippedMatrices(node, layout);
  const int64_t skipping = layout.skipsInput ? layout.directions : 0;
  std::vector<CudnnWeights> cells(layout.layers * layout.directions);
  for (int64_t i = 0; i < std::ssize(cells); ++i) {
    if (i >= skipping || holdsAll)
      cells[i].input = takeMatrix(rows, layout.width(i / layout.directions));
    if (i < skipping) cells[i].input = repeatedIdentity(b, blob->dtype(), layout);
    cells[i].recurrent = takeMatrix(rows, layout.outputs);
    if (layout.projects) cells[i].projection = takeMatrix(layout.outputs, layout.units);
  }
  for (CudnnWeights& cell : cells) {
    cell.inputBias = take(rows);
    cell.recurrentBias = take(rows);
  }
  if (const Dim size = blob->shape()[0]; size.isConstant() && !size.is(offset))
    node.malformed(
        fmt::format("it has {} parameters, and its shapes need {}", size.value(), offset));
  return cells;
}

// The states are (h) or (h, c).
Values cudnnStep(const std::string& mode, const CudnnWeights& weights, Term x,
                 const Terms& states) {
  const Term h = states[0];
  const Term fromInput = affine(x, weights.input, weights.inputBias);
  const Term fromState = affine(h, weights.recurrent, weights.recurrentBias);
  if (mode == "lstm") {
    const Terms gates = splitGates(fromInput + fromState, 4);
    const Term c = sigmoid(gates[1]) * states[1] + sigmoid(gates[0]) * tanh(gates[2]);
    const Term output = sigmoid(gates[3]) * tanh(c);
    return {weights.projection ? output.apply(Op::MatMul, weights.projection) : output, c};
  }
  if (mode == "gru") {
    const Terms xs = splitGates(fromInput, 3);
    const Terms hs = splitGates(fromState, 3);
    const Term z = sigmoid(xs[1] + hs[1]);
    const Term candidate = tanh(xs[2] + sigmoid(xs[0] + hs[0]) * hs[2]);
    return {(1 - z) * candidate + z * h};
  }
  return {(fromInput + fromState).apply(mode == "rnn_tanh" ? Op::Tanh : Op::Relu)};
}

// With batch-major inputs TensorFlow declares the states as [batch, cells, units], but hands their
// bytes to cuDNN as [cells, batch, units]: the sizes swap, and the elements stay in their order.
Value* swapLeadingSizes(Builder& b, Value* x) {
  if (x->shape()[0].is(1) || x->shape()[1].is(1)) return b.transpose(x, {1, 0, 2});
  return reshapeTo(b, x, b.shapeFrom({b.sizeOf(x, 1), b.sizeOf(x, 0), b.sizeOf(x, 2)}));
}

// Saving turns the blob into one tensor per gate; restoring calls this to join them again.
Values lowerCanonicalToParams(Builder& b, const TfNode& node) {
  Values parts;
  for (int i = 3; i < node.inputCount(); ++i) parts.push_back(b.reshape(node.input(i), {-1}));
  return {b.concat(parts, 0)};
}

Values lowerCudnnRnn(Builder& b, const TfNode& node) {
  const int timeAxis = node.boolAttr("time_major", true) ? 0 : 1;
  const Ints layoutChange{timeAxis, 1 - timeAxis, 2};
  const CudnnLayout layout = cudnnLayout(node, timeAxis);
  const std::vector<CudnnWeights> weights = unpackBlob(b, node, layout);
  Value* lengths = node.op() == "CudnnRNNV3" ? node.input(4) : nullptr;
  const int stateCount = layout.mode == "lstm" ? 2 : 1;

  const auto swapped = [&](Value* state) {
    return timeAxis == 0 ? state : swapLeadingSizes(b, state);
  };

  Value* x =
      withBatch(b, b.transpose(node.input(0), layoutChange), node.input(1)->shape()[1 - timeAxis]);
  std::vector<Values> finals(stateCount);
  for (int64_t layer = 0; layer < layout.layers; ++layer) {
    Values outputs;
    for (int64_t direction = 0; direction < layout.directions; ++direction) {
      const int64_t cell = layer * layout.directions + direction;
      const auto directed = [&](Value* steps) {
        if (direction == 0) return steps;
        return lengths ? reverseSequences(b, steps, lengths, 0) : b.flip(steps, 0);
      };
      Values initial;
      for (int i = 0; i < stateCount; ++i)
        initial.push_back(b.pick(swapped(node.input(1 + i)), 0, cell));
      const Step step = [&](Builder&, Term element, const Terms& states) {
        const Values next = cudnnStep(layout.mode, weights[cell], element, states);
        return StepResults{next, {next[0]}};
      };
      const StepResults results = scan(b, directed(x), initial, lengths, step);
      outputs.push_back(directed(results.outputs[0]));
      for (int i = 0; i < stateCount; ++i) finals[i].push_back(b.unsqueeze(results.states[i], {0}));
    }
    x = b.concat(outputs, 2);
  }
  Values results{b.transpose(x, layoutChange)};
  for (const Values& parts : finals) results.push_back(swapped(b.concat(parts, 0)));
  return results;
}

constexpr std::string_view kCudnnResults = "output output_h output_c reserve_space host_reserved";

constexpr Lowering kRecurrentLowerings[] = {
    {"BlockLSTM BlockLSTMV2", 9, lowerBlockLstm, kBlockLstmResults},
    {.ops = "CudnnRNN CudnnRNNV2",
     .inputs = 4,
     .lower = lowerCudnnRnn,
     .results = kCudnnResults,
     .rank = 3},
    {"CudnnRNNCanonicalToParams CudnnRNNCanonicalToParamsV2", 4, lowerCanonicalToParams},
    {.ops = "CudnnRNNV3", .inputs = 5, .lower = lowerCudnnRnn, .results = kCudnnResults, .rank = 3},
    {.ops = "GRUBlockCell",
     .inputs = 6,
     .lower = lowerGruBlockCell,
     .results = "r u c h",
     .rank = 2},
    {.ops = "LSTMBlockCell",
     .inputs = 8,
     .lower = lowerLstmBlockCell,
     .results = kBlockLstmResults,
     .rank = 2},
};

}  // namespace

Lowerings recurrentLowerings() { return kRecurrentLowerings; }

}  // namespace cellfuse::tf
