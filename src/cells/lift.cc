#include "cells/cells.h"
#include "cells/describe.h"
#include "cells/explain.h"
#include "cells/onnx_specs.h"
#include "cells/weights.h"
#include "rewrite/driver.h"

// ONNX's fused operators become cells, so that they are chained, paired and tidied like the others.
// Whatever runtimes might read in different ways passes through untouched.

namespace cellfuse {
namespace cells {
namespace {

enum Operand : uint8_t { kX, kW, kR, kBias, kLengths, kH0, kC0, kPeepholes };

CellKind kindOf(const Node& node) {
  return node.is(Op::LSTM) ? CellKind::Lstm : node.is(Op::GRU) ? CellKind::Gru : CellKind::Rnn;
}

std::string directionOf(const Node& node) { return node.attrs().getString("direction", "forward"); }

int directionCountOf(const Node& node) { return directionOf(node) == "bidirectional" ? 2 : 1; }

// For all directions, one after the other.
std::optional<std::vector<Activation>> activationsOf(const Node& node, bool areByDirection) {
  const Strings usual = node.is(Op::LSTM)  ? Strings{"Sigmoid", "Tanh", "Tanh"}
                        : node.is(Op::GRU) ? Strings{"Sigmoid", "Tanh"}
                                           : Strings{"Tanh"};
  const size_t count = usual.size() * directionCountOf(node);
  Strings names = node.attrs().getStrings("activations");
  for (size_t i = 0; i < count && !node.attrs().has("activations"); ++i)
    names.push_back(usual[i % usual.size()]);
  if (node.is(Op::RNN) && names.size() == 2) names.resize(count);
  if (names.size() != count) return std::nullopt;

  const Floats alphas = node.attrs().getFloats("activation_alpha");
  const Floats betas = node.attrs().getFloats("activation_beta");
  size_t nextAlpha = 0;
  size_t nextBeta = 0;
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    std::optional<Activation> activation = Activation::named(name);
    if (areByDirection) nextAlpha = nextBeta = activations.size();
    if (!activation || (activation->hasAlpha() && nextAlpha >= alphas.size()) ||
        (activation->hasBeta() && nextBeta >= betas.size()))
      return std::nullopt;
    if (activation->hasAlpha()) activation->alpha = alphas[nextAlpha++];
    if (activation->hasBeta()) activation->beta = betas[nextBeta++];
    activations.push_back(*activation);
  }
  return activations;
}

bool hasPlainWeights(const Node& node) {
  const Tensor* r = node.operand(kR)->constant();
  const Tensor* w = node.operand(kW)->constant();
  if (!r || !w || r->rank() != 3 || w->rank() != 3 || r->size() == 0 || w->size() == 0)
    return false;
  const int64_t units = r->dim(2);
  const int64_t rows = units * gateCountOf(kindOf(node));
  const auto fits = [&](Operand operand, Ints dims) {
    const Value* value = node.operand(operand);
    dims.insert(dims.begin(), directionCountOf(node));
    return !value || (value->constant() && value->constant()->dims() == dims &&
                      value->dtype() == node.operand(kX)->dtype());
  };
  const auto isState = [&](const Value* v) {
    return !v || (v->rank() == 3 && v->shape()[0].is(directionCountOf(node)));
  };
  return fits(kW, {rows, w->dim(2)}) && fits(kR, {rows, units}) && fits(kBias, {2 * rows}) &&
         fits(kPeepholes, {3 * units}) && isState(node.operand(kH0)) &&
         isState(node.operand(kC0)) && node.attrs().getInt("hidden_size", units) == units;
}

CellSpec specOf(const Node& node, int direction, const std::vector<Activation>& activations) {
  const auto own = [&](Operand operand) {
    const Tensor& all = *node.operand(operand)->constant();
    return (all.dim(0) == 1 ? all : rowsOf(all, direction, 1))
        .reshaped({all.dims().begin() + 1, all.dims().end()});
  };
  const auto each = std::ssize(activations) / directionCountOf(node);
  CellSpec spec{.kind = kindOf(node),
                .w = own(kW),
                .r = own(kR),
                .activations = {activations.begin() + direction * each,
                                activations.begin() + (direction + 1) * each},
                .resetAfter = node.attrs().getInt("linear_before_reset") != 0,
                .reverse = direction == 1 || directionOf(node) == "reverse",
                .zeroWhenEmpty = true};
  if (node.attrs().has("clip")) spec.clip = node.attrs().getFloat("clip");
  if (node.operand(kPeepholes)) spec.peepholes = unlessZero(own(kPeepholes));
  if (!node.operand(kBias)) return spec;
  const int64_t units = spec.units();
  const int64_t rows = spec.w.dim(0);
  Tensor recurrent = rowsOf(own(kBias), rows, rows);
  if (spec.resetAfter) {
    spec.recurrentBias = unlessZero(rowsOf(recurrent, 2 * units, units));
    recurrent = compute(
        Op::Concat, {rowsOf(recurrent, 0, 2 * units), Tensor::zeros(recurrent.dtype(), {units})});
  }
  spec.bias = unlessZero(compute(Op::Add, {rowsOf(own(kBias), 0, rows), recurrent}));
  return spec;
}

Result<Patch> lift(Node& root) {
  const std::vector<CellSpec> specs = specsOfOnnxCell(root);
  Value* x = root.operand(kX);
  if (specs.empty() || x->rank() != 3 ||
      (root.operand(kLengths) && root.operand(kLengths)->rank() != 1))
    return noMatch();
  Patch patch(root);
  Value* mask = root.operand(kLengths)
                    ? patch.add(Op::LengthMask, {root.operand(kLengths), patch.sizeOf(x, 0)},
                                {{"in_range", 1}})
                    : nullptr;
  std::vector<Values> parts(3);
  for (int index = 0; index < directionCountOf(root); ++index) {
    const auto state = [&](Operand operand) {
      return root.operand(operand) ? patch.pick(root.operand(operand), 0, index) : nullptr;
    };
    const Node* cell = patch.cell({specs[index], x, mask, state(kH0), state(kC0)});
    for (Value* result : cell->results())
      parts[result->index()].push_back(patch.unsqueeze(result, {result->index() == 0 ? 1 : 0}));
  }
  for (Value* result : root.results())
    patch.replace(result, patch.concat(parts[result->index()], result->index() == 0 ? 1 : 0));
  return patch;
}

// The rows of an LSTM's gate 2, which forgets, become the negated rows of gate 0, in each run of
// `gates`.
Value* withCoupledGates(Builder& b, const Value* weights, int64_t units, int64_t gates) {
  if (!weights) return nullptr;
  Values parts;
  Value* all = b.constant(*weights->constant());
  for (int64_t gate = 0; gate < weights->constant()->dim(1) / units; ++gate) {
    const bool forgets = gate % gates == 2;
    const int64_t first = (forgets ? gate - 2 : gate) * units;
    Value* rows = b.slice(all, 1, first, first + units);
    parts.push_back(forgets ? b.add(Op::Neg, {rows}) : rows);
  }
  return b.concat(parts, 1);
}

// With sigmoid gates, 1 - f(a) is f(-a).
Result<Patch> spellOutCoupledGates(Node& root) {
  const std::optional<std::vector<Activation>> activations = activationsOf(root, false);
  if (root.attrs().getInt("input_forget") == 0 || !activations || !hasPlainWeights(root))
    return noMatch();
  for (size_t i = 0; i < activations->size(); i += 3)
    if ((*activations)[i].kind != Activation::Kind::Sigmoid) return noMatch();
  Patch patch(root);
  Values operands = root.operands();
  const int64_t units = root.operand(kR)->constant()->dim(2);
  for (const Operand operand : {kW, kR, kBias, kPeepholes})
    if (root.operand(operand))
      operands[operand] =
          withCoupledGates(patch, operands[operand], units, operand == kPeepholes ? 3 : 4);
  Attributes attrs = root.attrs();
  attrs.erase("input_forget");
  patch.replaceResults(root,
                       patch.addNode(Op::LSTM, operands, root.resultCount(), attrs)->results());
  return patch;
}

Result<Patch> putTimeFirst(Node& root) {
  if (root.attrs().getInt("layout") == 0) return noMatch();
  Patch patch(root);
  Values operands = root.operands();
  for (const Operand operand : {kX, kH0, kC0})
    if (root.operand(operand)) operands[operand] = patch.transpose(operands[operand], {1, 0, 2});
  Attributes attrs = root.attrs();
  attrs.erase("layout");
  Values results = patch.addNode(root.op(), operands, root.resultCount(), attrs)->results();
  for (Value*& result : results)
    result = patch.transpose(result, result->index() == 0 ? Ints{2, 0, 1, 3} : Ints{1, 0, 2});
  patch.replaceResults(root, results);
  return patch;
}

std::vector<CellInfo> cellsOf(const Node& node) {
  const std::optional<std::vector<Activation>> all = activationsOf(node, false);
  std::vector<CellInfo> cells;
  for (int index = 0; all && index < directionCountOf(node); ++index) {
    const auto each = std::ssize(*all) / directionCountOf(node);
    CellInfo& cell = cells.emplace_back(CellInfo{
        .name = node.loc(),
        .activations = infosOf({all->begin() + index * each, all->begin() + (index + 1) * each}),
        .isReversed = index == 1 || directionOf(node) == "reverse",
        .hasBias = node.operand(kBias) != nullptr,
        .hasPeepholes = node.operand(kPeepholes) != nullptr,
        .hasCoupledGates = node.attrs().getInt("input_forget") != 0,
        .resetsAfter = node.attrs().getInt("linear_before_reset") != 0,
        .skipsSteps = node.operand(kLengths) != nullptr});
    if (node.attrs().has("clip")) cell.clip = node.attrs().getFloat("clip");
  }
  return cells;
}

}  // namespace

Layer explainOnnxCell(const Node& node) {
  const auto size = [](const Dim& dim) { return dim.isConstant() ? dim.value() : 0; };
  return {.name = node.loc(),
          .form = "operator",
          .kind = std::string(nameOf(kindOf(node))),
          .direction = directionOf(node),
          .inputSize = size(node.operand(kW)->shape()[2]),
          .hiddenSize = size(node.operand(kR)->shape()[2]),
          .cells = cellsOf(node)};
}

}  // namespace cells

std::vector<CellSpec> specsOfOnnxCell(const Node& node) {
  using namespace cells;
  const std::optional<std::vector<Activation>> activations = activationsOf(node, false);
  // Versions of ONNX Runtime differ in how they hand out an RNN's alphas and betas.
  if (node.is(Op::RNN) && activationsOf(node, true) != activations) return {};
  const std::string direction = directionOf(node);
  if (!activations || node.operand(kX)->dtype() != DType::F32 || !hasPlainWeights(node) ||
      node.attrs().getInt("layout") != 0 || node.attrs().getInt("input_forget") != 0 ||
      (direction != "forward" && direction != "reverse" && direction != "bidirectional"))
    return {};
  std::vector<CellSpec> specs;
  specs.reserve(directionCountOf(node));
  for (int index = 0; index < directionCountOf(node); ++index)
    specs.push_back(specOf(node, index, *activations));
  return specs;
}

bool spellOutOnnxCells(Graph& graph) {
  constexpr Rule kRules[] = {
      {"put-time-first", on<Op::LSTM, Op::GRU, Op::RNN>, cells::putTimeFirst},
      {"spell-out-coupled-gates", on<Op::LSTM>, cells::spellOutCoupledGates}};
  return applyRules(graph, kRules);
}

bool liftOnnxCells(Graph& graph) {
  constexpr Rule kRules[] = {{"lift-onnx-cell", on<Op::LSTM, Op::GRU, Op::RNN>, cells::lift}};
  return applyRules(graph, kRules);
}

}  // namespace cellfuse
