#include <algorithm>

#include "cells/masks.h"
#include "cells/target.h"
#include "cells/weights.h"

namespace cellfuse {
namespace cells {
namespace {

using Directions = std::vector<Cell>;

// One entry for each direction along a new axis 0; null if no direction has any.
template <class Part>
Value* stackWeights(Builder& b, const Directions& directions, Part partOf) {
  std::vector<std::optional<Tensor>> parts;
  for (const Cell& cell : directions) parts.push_back(partOf(cell.spec));
  const std::optional<Tensor>& some = parts.front() ? parts.front() : parts.back();
  if (!some) return nullptr;
  Ints dims = some->dims();
  dims.insert(dims.begin(), 1);
  std::vector<Tensor> tensors;
  tensors.reserve(parts.size());
  for (const std::optional<Tensor>& part : parts)
    tensors.push_back(part ? part->reshaped(dims) : Tensor::zeros(some->dtype(), dims));
  return b.constant(tensors.size() == 1 ? tensors[0] : compute(Op::Concat, tensors));
}

std::optional<Tensor> biasesOf(const CellSpec& spec) {
  if (!spec.bias && !spec.recurrentBias) return std::nullopt;
  const auto zeros = [&](int64_t count) { return Tensor::zeros(spec.w.dtype(), {count}); };
  const int64_t rows = spec.w.dim(0);
  return compute(Op::Concat, {spec.bias.value_or(zeros(rows)), zeros(rows - spec.units()),
                              spec.recurrentBias.value_or(zeros(spec.units()))});
}

Value* stackStates(Builder& b, const Directions& directions, Value* Cell::* state) {
  Value* some = directions.front().*state ? directions.front().*state : directions.back().*state;
  if (!some) return nullptr;
  Values parts;
  for (const Cell& cell : directions)
    parts.push_back(
        b.unsqueeze(cell.*state ? cell.*state : b.fill(b.shapeOf(some), some->dtype(), 0), {0}));
  return b.concat(parts, 0);
}

void setActivations(Attributes& attrs, const Directions& directions) {
  const CellKind kind = directions.front().spec.kind;
  Strings names;
  Floats alphas;
  Floats betas;
  bool areUsual = true;

  for (const Cell& cell : directions) {
    for (const Activation& activation : cell.spec.activations) {
      const bool isGate = kind != CellKind::Rnn && &activation == cell.spec.activations.data();
      areUsual &= activation.kind == (isGate ? Activation::Kind::Sigmoid : Activation::Kind::Tanh);

      names.emplace_back(activation.name());
      if (activation.hasAlpha()) alphas.push_back(activation.alpha);
      if (activation.hasBeta()) betas.push_back(activation.beta);
    }
  }
  // Some versions of ONNX Runtime look an RNN's parameters up by direction, and others take them as
  // needed. A lone one that is written twice is right for both.
  for (Floats* list : {&alphas, &betas})
    if (kind == CellKind::Rnn && !list->empty())
      list->resize(directions.size(), float{list->front()});
  if (!areUsual) attrs.set("activations", names);
  if (!alphas.empty()) attrs.set("activation_alpha", alphas);
  if (!betas.empty()) attrs.set("activation_beta", betas);
}

Attributes attributesOf(const Directions& directions) {
  const CellSpec& spec = directions.front().spec;
  Attributes attrs{{"hidden_size", spec.units()}};
  if (directions.size() == 2 || spec.reverse)
    attrs.set("direction", spec.reverse ? "reverse" : "bidirectional");
  if (spec.clip) attrs.set("clip", *spec.clip);
  if (spec.resetAfter) attrs.set("linear_before_reset", 1);
  setActivations(attrs, directions);
  return attrs;
}

std::vector<Values> emitOnnxCell(Builder& b, const Directions& directions) {
  const Cell& first = directions.front();
  std::optional<Packing> packing;
  if (first.mask) packing.emplace(b, first.mask);
  Values operands{packing ? packing->pack(first.x) : first.x,
                  stackWeights(b, directions, [](const CellSpec& spec) { return spec.w; }),
                  stackWeights(b, directions, [](const CellSpec& spec) { return spec.r; }),
                  stackWeights(b, directions, biasesOf),
                  first.mask ? b.cast(validCountOf(b, first.mask), DType::I32) : nullptr,
                  stackStates(b, directions, &Cell::h0),
                  stackStates(b, directions, &Cell::c0),
                  stackWeights(b, directions, [](const CellSpec& spec) { return spec.peepholes; })};
  while (!operands.back()) operands.pop_back();
  const Op op = first.spec.kind == CellKind::Lstm  ? Op::LSTM
                : first.spec.kind == CellKind::Gru ? Op::GRU
                                                   : Op::RNN;
  const Node* node = b.addNode(op, operands, first.resultCount(), attributesOf(directions));

  std::vector<Values> results;
  for (const Cell& cell : directions) {
    const int64_t index = std::ssize(results);
    Value* y = b.pick(node->result(0), 1, index);
    Values& own = results.emplace_back(Values{packing ? packing->unpack(y) : y});
    for (int i = 1; i < cell.resultCount(); ++i) {
      Value* initial = i == 1 ? cell.h0 : cell.c0;
      Value*& last = own.emplace_back(b.pick(node->result(i), 0, index));
      // A row of length 0 ends in zeros, not in its initial state.
      if (cell.mask && initial && !cell.spec.zeroWhenEmpty)
        last = b.add(Op::Where, {emptyRowsOf(b, cell.mask), initial, last});
    }
  }
  return results;
}

class OnnxCells : public CellTarget {
 public:
  explicit OnnxCells(bool isStrict) : isStrict_(isStrict) {}

  Status accept(const Node& node) const override {
    const CellSpec spec = Cell::of(node).spec;
    if (spec.layerNorm)
      return refuse(Reason::LayerNorm, node.loc(),
                    "the gates are normalised, which ONNX's LSTM cannot express");
    // ONNX's `clip` bounds the inputs of activations, not what is carried.
    if (spec.cellClip || spec.projectionClip)
      return refuse(Reason::CellClip, node.loc(),
                    "{} is clipped at {:g}, which ONNX's LSTM cannot express",
                    spec.cellClip ? "cell state" : "the projection",
                    spec.cellClip ? *spec.cellClip : *spec.projectionClip);
    if (isStrict_ &&
        std::ranges::count(spec.activations, Activation::Kind::Softplus, &Activation::kind) > 0)
      return refuse(Reason::Activation, node.loc(),
                    "Softplus overflows above 88 in ONNX Runtime's fused operators")
          .note("without --strict, it is fused");
    return ok();
  }

  Extras extras() const override { return Extras::Without; }
  bool hasProjections() const override { return false; }
  bool canPack() const override { return true; }

  bool canPair(const Cell& forward, const Cell& backward) const override {
    const CellSpec& a = forward.spec;
    const CellSpec& b = backward.spec;
    return a.w.dims() == b.w.dims() && a.clip == b.clip && a.resetAfter == b.resetAfter;
  }

  std::vector<Values> emit(Builder& b, const std::vector<Node*>& nodes) const override {
    Directions directions;
    for (const Node* node : nodes) directions.push_back(Cell::of(*node));
    return emitOnnxCell(b, directions);
  }

 private:
  bool isStrict_;
};

}  // namespace
}  // namespace cells

const CellTarget& onnxCells(bool isStrict) {
  static const cells::OnnxCells kUsual(false);
  static const cells::OnnxCells kStrict(true);
  return isStrict ? kStrict : kUsual;
}

}  // namespace cellfuse
