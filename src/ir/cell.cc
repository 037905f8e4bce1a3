#include "ir/cell.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

namespace cellfuse {
namespace {

struct ActivationFacts {
  std::string_view name;
  std::optional<float> alpha;  // The default, if it takes one.
  std::optional<float> beta;
};

// In the order of Activation::Kind.
constexpr std::array<ActivationFacts, 11> kActivations{{
    {"Sigmoid"},
    {"Tanh"},
    {"Relu"},
    {"Affine", 1, 0},
    {"LeakyRelu", 0.01F},
    {"ThresholdedRelu", 1},
    {"ScaledTanh", 1, 1},
    {"HardSigmoid", 0.2F, 0.5F},
    {"Elu", 1},
    {"Softsign"},
    {"Softplus"},
}};

constexpr std::array<std::string_view, 4> kForms{"operator", "loop", "unrolled", "step"};

int activationCountOf(CellKind kind) {
  return kind == CellKind::Lstm ? 3 : kind == CellKind::Gru ? 2 : 1;
}

}  // namespace

std::string_view nameOf(CellKind kind) {
  return std::array{"LSTM", "GRU", "RNN"}[static_cast<size_t>(kind)];
}

int gateCountOf(CellKind kind) { return std::array{4, 3, 1}[static_cast<size_t>(kind)]; }

std::optional<Activation> Activation::named(std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  for (size_t i = 0; i < kActivations.size(); ++i) {
    const ActivationFacts& facts = kActivations[i];
    if (std::ranges::equal(name, facts.name, {}, lower, lower))
      return Activation{static_cast<Kind>(i), facts.alpha.value_or(0), facts.beta.value_or(0)};
  }
  return std::nullopt;
}

std::string_view Activation::name() const { return kActivations[static_cast<size_t>(kind)].name; }

bool Activation::hasAlpha() const {
  return kActivations[static_cast<size_t>(kind)].alpha.has_value();
}

bool Activation::hasBeta() const {
  return kActivations[static_cast<size_t>(kind)].beta.has_value();
}

float Activation::operator()(float x) const {
  switch (kind) {
    case Kind::Sigmoid:
      return 1 / (1 + std::exp(-x));
    case Kind::Tanh:
      return std::tanh(x);
    case Kind::Relu:
      return std::max(x, 0.0F);
    case Kind::Affine:
      return alpha * x + beta;
    case Kind::LeakyRelu:
      return x < 0 ? alpha * x : x;
    case Kind::ThresholdedRelu:
      return x > alpha ? x : 0;
    case Kind::ScaledTanh:
      return alpha * std::tanh(beta * x);
    case Kind::HardSigmoid:
      return std::clamp(alpha * x + beta, 0.0F, 1.0F);
    case Kind::Elu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::Softsign:
      return x / (1 + std::abs(x));
    case Kind::Softplus:
      break;
  }
  return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
}

CellKind kindOf(Op op) {
  return op == Op::LstmCell ? CellKind::Lstm : op == Op::GruCell ? CellKind::Gru : CellKind::Rnn;
}

std::string nameOf(CellForm form) { return std::string(kForms[static_cast<size_t>(form)]); }

CellForm formNamed(std::string_view name) {
  return static_cast<CellForm>((std::ranges::find(kForms, name) - kForms.begin()) % kForms.size());
}

CellForm formOf(const Attributes& attrs) { return formNamed(attrs.getString("form")); }

std::optional<Tensor> unlessZero(const Tensor& tensor) {
  return tensor.splat() == 0.0 ? std::nullopt : std::optional(tensor);
}

CellSpec specOf(CellKind kind, const Attributes& attrs,
                const std::vector<const Tensor*>& operands) {
  const auto at = [&](size_t index) {
    return index < operands.size() && operands[index] ? std::optional(*operands[index])
                                                      : std::nullopt;
  };
  CellSpec spec{.kind = kind,
                .w = *operands[Cell::kW],
                .r = *operands[Cell::kR],
                .bias = at(Cell::kBias),
                .recurrentBias = at(Cell::kRecurrentBias),
                .peepholes = at(Cell::kPeepholes),
                .projection = at(Cell::kProjection),
                .projectionBias = at(Cell::kProjectionBias),
                .layerNorm = at(Cell::kLayerNorm)};
  const Floats alphas = attrs.getFloats("alphas");
  const Floats betas = attrs.getFloats("betas");
  for (const std::string& name : attrs.getStrings("activations")) {
    const size_t i = spec.activations.size();
    Activation& activation =
        spec.activations.emplace_back(Activation::named(name).value_or(Activation()));
    if (i < alphas.size()) activation.alpha = alphas[i];
    if (i < betas.size()) activation.beta = betas[i];
  }
  if (attrs.has("clip")) spec.clip = attrs.getFloat("clip");
  if (attrs.has("cell_clip")) spec.cellClip = attrs.getFloat("cell_clip");
  if (attrs.has("projection_clip")) spec.projectionClip = attrs.getFloat("projection_clip");
  spec.resetAfter = attrs.getInt("reset_after") != 0;
  spec.reverse = attrs.getInt("reverse") != 0;
  spec.zeroWhenEmpty = attrs.getInt("zero_when_empty") != 0;
  return spec;
}

Cell Cell::of(const Node& node) {
  const Attributes& attrs = node.attrs();
  std::vector<const Tensor*> tensors;
  for (const Value* operand : node.operands())
    tensors.push_back(operand ? operand->constant() : nullptr);
  Cell cell{specOf(kindOf(node.op()), attrs, tensors),
            node.operand(kX),
            node.operand(kMask),
            node.operand(kH0),
            node.operand(kC0),
            {formOf(attrs)}};
  if (attrs.has("error")) cell.origin.error = attrs.getFloat("error");
  cell.origin.projection = attrs.getInt("folded_projection");
  cell.origin.addedInputs = attrs.getInt("added_inputs");
  return cell;
}

Op Cell::op() const {
  return std::array{Op::LstmCell, Op::GruCell, Op::RnnCell}[static_cast<size_t>(spec.kind)];
}

Values Cell::operands(Graph& graph) const {
  Values all{x, mask, h0, c0, graph.constant(spec.w), graph.constant(spec.r)};
  for (const auto* tensor : {&spec.bias, &spec.recurrentBias, &spec.peepholes, &spec.projection,
                             &spec.projectionBias, &spec.layerNorm})
    all.push_back(*tensor ? graph.constant(**tensor) : nullptr);
  while (!all.back()) all.pop_back();
  return all;
}

Attributes Cell::attributes() const {
  Strings names;
  Floats alphas;
  Floats betas;
  for (const Activation& activation : spec.activations) {
    names.emplace_back(activation.name());
    alphas.push_back(activation.alpha);
    betas.push_back(activation.beta);
  }
  Attributes attrs{{"activations", names}, {"form", nameOf(origin.form)}};
  if (std::ranges::any_of(spec.activations, &Activation::hasAlpha)) attrs.set("alphas", alphas);
  if (std::ranges::any_of(spec.activations, &Activation::hasBeta)) attrs.set("betas", betas);
  if (spec.clip) attrs.set("clip", *spec.clip);
  if (spec.cellClip) attrs.set("cell_clip", *spec.cellClip);
  if (spec.projectionClip) attrs.set("projection_clip", *spec.projectionClip);
  if (spec.resetAfter) attrs.set("reset_after", 1);
  if (spec.reverse) attrs.set("reverse", 1);
  if (spec.zeroWhenEmpty) attrs.set("zero_when_empty", 1);
  if (origin.error) attrs.set("error", *origin.error);
  if (origin.projection > 0) attrs.set("folded_projection", origin.projection);
  if (origin.addedInputs > 0) attrs.set("added_inputs", origin.addedInputs);
  return attrs;
}

Status verifyCell(const Node& node) {
  const auto broken = [&](std::string_view what) {
    return refuse(Reason::MalformedModel, node.loc(), "{} {}", node.opName(), what);
  };
  if (!node.operand(Cell::kX) || !node.operand(Cell::kW) || !node.operand(Cell::kR))
    return broken("lacks its input or its weights");
  for (int i = Cell::kW; i < node.operandCount(); ++i)
    if (node.operand(i) && !node.operand(i)->constant()) return broken("has variable weights");
  const Cell cell = Cell::of(node);
  const CellSpec& spec = cell.spec;
  if (spec.w.rank() != 2 || spec.r.rank() != 2) return broken("has weights that are no matrices");

  const int64_t units = spec.units();
  const int64_t rows = units * gateCountOf(spec.kind);
  const auto fits = [](const std::optional<Tensor>& tensor, const Ints& dims) {
    return !tensor || tensor->dims() == dims;
  };
  const bool sizesFit = spec.w.dim(0) == rows && spec.r.dim(0) == rows && fits(spec.bias, {rows}) &&
                        fits(spec.recurrentBias, {units}) && fits(spec.peepholes, {3 * units}) &&
                        fits(spec.projection, {spec.outputSize(), units}) &&
                        fits(spec.projectionBias, {spec.outputSize()}) &&
                        fits(spec.layerNorm, {rows}) &&
                        (spec.projection || spec.outputSize() == units);
  if (!sizesFit) return broken("has weights whose sizes do not fit each other");
  if (std::ssize(spec.activations) != activationCountOf(spec.kind))
    return broken("has the wrong number of activations");
  if (node.resultCount() != cell.resultCount()) return broken("has the wrong number of results");
  return ok();
}

}  // namespace cellfuse
