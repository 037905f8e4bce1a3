#include "cells/cells.h"
#include "cells/tidy/batch.h"
#include "cells/tidy/masks.h"
#include "ir/walk.h"
#include "ops/interpreter.h"
#include "rewrite/patch.h"

namespace cellfuse {
namespace cells {
namespace {

// bool[T,B] or [T,1]: the first step that each row takes.
Value* firstStepsOf(Builder& b, const Cell& cell) {
  if (!cell.mask) {
    Value* steps = b.sizeOf(cell.x, 0);
    Value* first = cell.spec.reverse ? b.add(Op::Sub, {steps, b.intScalar(1)}) : b.intScalar(0);
    return b.unsqueeze(b.add(Op::Equal, {b.iota(steps), first}), {1});
  }
  Value* seen = b.add(Op::CumSum, {b.cast(cell.mask, DType::I64), b.intScalar(0)},
                      {{"reverse", cell.spec.reverse ? 1 : 0}});
  return b.add(Op::And, {cell.mask, b.add(Op::Equal, {seen, b.intScalar(1)})});
}

// h0 - p at each row's first step and zeros elsewhere, as further columns for x; null if all are
// zero.
Value* firstShareOf(Builder& b, const Cell& source) {
  const std::optional<Tensor>& offset = source.spec.projectionBias;
  if (!offset && !source.h0) return nullptr;
  Value* zero = b.scalar(source.x->dtype(), 0);
  Value* share = source.h0 ? source.h0 : zero;
  if (offset) share = b.add(Op::Sub, {share, b.constant(*offset)});
  Value* columns = b.add(Op::Where, {b.unsqueeze(firstStepsOf(b, source), {2}), share, zero});
  Value* shape = b.shapeFrom({b.sizeOf(source.x, 0), b.sizeOf(source.x, 1), b.intScalar(1)});
  return b.add(Op::Expand, {columns, shape});
}

// With h = m P' + p, the cell can carry m instead: h R' = m (R P)' + p R'. The first step reads h0,
// which no m need give, so its share (h0 - p) R' comes in through further columns of x and w.
void foldInto(Patch& patch, const Node& node, Value* x, const Tensor& w) {
  const Cell source = Cell::of(node);
  const Tensor& projection = *source.spec.projection;
  const std::optional<Tensor>& offset = source.spec.projectionBias;
  patch.setLoc(node.loc());
  Value* zero = patch.scalar(projection.dtype(), 0);

  Cell cell = source;
  CellSpec& spec = cell.spec;
  spec.projection.reset();
  spec.projectionBias.reset();
  spec.w = w;
  spec.r = compute(Op::MatMul, {source.spec.r, projection});
  cell.x = x;
  cell.h0 = nullptr;
  cell.origin.projection = source.spec.outputSize();
  cell.origin.addedInputs = spec.inputSize() - source.spec.inputSize();
  if (offset) {
    const Tensor extra = compute(Op::MatMul, {source.spec.r, *offset});
    spec.bias = spec.bias ? compute(Op::Add, {*spec.bias, extra}) : extra;
  }

  Values results = patch.cell(cell)->results();
  for (const int i : {0, 1}) {
    results[i] =
        patch.add(Op::MatMul, {results[i], patch.constant(compute(Op::Transpose, {projection}))});
    if (offset) results[i] = patch.add(Op::Add, {results[i], patch.constant(*offset)});
  }
  if (cell.mask && offset)
    results[0] = patch.add(Op::Where, {patch.unsqueeze(cell.mask, {2}), results[0], zero});
  if (cell.mask && (offset || source.h0)) results[1] = finalStateOf(patch, source, 1, results[1]);
  patch.replaceResults(node, results);
}

// The other direction of a bidirectional layer, if it has a projection too.
const Node* partnerOf(const Node& node, const targets::Target& target) {
  const Cell cell = Cell::of(node);
  for (const Node* other : oppositesOf(node)) {
    const Cell opposite = Cell::of(*other);
    if (opposite.spec.projection && opposite.mask == cell.mask && target.accept(*other) &&
        (cell.spec.reverse ? target.canPair(opposite, cell) : target.canPair(cell, opposite)) &&
        !Dependence(*node.parent(), node.results())(other->result()) &&
        !Dependence(*node.parent(), other->results())(node.result()))
      return other;
  }
  return nullptr;
}

// Two directions get the same further columns, so that they still read one x.
Patch foldProjection(Node& root, const targets::Target& target) {
  std::vector<const Node*> nodes{&root};
  if (const Node* partner = partnerOf(root, target)) nodes.push_back(partner);
  Patch patch(root);
  Values columns{root.operand(0)};
  std::vector<std::vector<Tensor>> weights;
  for (const Node* node : nodes) weights.push_back({Cell::of(*node).spec.w});
  for (const Node* node : nodes) {
    const Cell cell = Cell::of(*node);
    Value* share = firstShareOf(patch, cell);
    if (!share) continue;
    columns.push_back(share);
    const Tensor& r = cell.spec.r;
    for (size_t i = 0; i < nodes.size(); ++i)
      weights[i].push_back(
          nodes[i] == node ? r : Tensor::zeros(r.dtype(), {weights[i][0].dim(0), r.dim(1)}));
  }
  Value* x = patch.concat(columns, 2);
  for (size_t i = 0; i < nodes.size(); ++i)
    foldInto(patch, *nodes[i], x,
             columns.size() == 1 ? weights[i][0] : compute(Op::Concat, weights[i], {{"axis", 1}}));
  return patch;
}

}  // namespace
}  // namespace cells

bool foldProjections(Graph& graph, const targets::Target& target) {
  bool changed = false;
  walk(graph.body(), [&](Node& node) {
    if (node.is(Op::LstmCell) && Cell::of(node).spec.projection &&
        !target.abilities.hasProjections && target.accept(node))
      changed |= static_cast<bool>(cells::foldProjection(node, target).apply());
  });
  return changed;
}

}  // namespace cellfuse
