#include "stream/respell.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "ir/indexing.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "ops/infer/infer.h"
#include "ops/interpreter.h"
#include "ops/query.h"
#include "ops/views.h"
#include "rewrite/driver.h"
#include "stream/time_axes.h"

namespace cellfuse::stream {
namespace {

// Range(a, a + n * d, d)  =>  Range(0, n, 1) * d + a
Result<Patch> countFromZero(Node& root) {
  const auto wholeNumberOf = [](const Value* value) -> std::optional<int64_t> {
    const double number = splatOf(value).value_or(NAN);
    if (!(std::abs(number) < 0x1p24) || number != std::floor(number)) return std::nullopt;
    return static_cast<int64_t>(number);
  };
  const std::optional<int64_t> start = wholeNumberOf(root.operand(0));
  const std::optional<int64_t> delta = wholeNumberOf(op::Range(root).step());
  const DType dtype = root.result()->dtype();
  const Node* cast = isFloat(dtype) ? root.operand(1)->producer(Op::Cast) : nullptr;
  Value* limit = cast ? cast->operand(0) : root.operand(1);
  if (!start || !delta || *delta < 1 || !isInteger(limit->dtype()) ||
      (*start == 0 && *delta == 1 && !cast))
    return noMatch();
  const Dim span = scalarContents(limit) - *start;
  if (!(floorDiv(span, *delta) * *delta).sameAs(span)) return noMatch();
  Patch patch(root);
  Value* first = patch.intScalar(*start);
  Value* step = patch.intScalar(*delta);
  Value* count =
      patch.add(Op::Div, {patch.add(Op::Sub, {patch.cast(limit, DType::I64), first}), step});
  Value* numbers = patch.add(Op::Add, {patch.add(Op::Mul, {patch.iota(count), step}), first});
  patch.replace(root.result(), patch.cast(numbers, dtype));
  return patch;
}

// Cast(numbers * d + a)  =>  Cast(numbers) * d + a
// Micro has the step numbers as int32, where the product would overflow long before they do.
Result<Patch> scaleAsFloats(Node& root) {
  const auto scales = [](const Node* node) {
    return node && (node->is(Op::Add) || node->is(Op::Mul)) && node->operand(1)->constant();
  };
  const Node* last = root.operand(0)->producer();
  const Node* first = last;
  while (scales(first)) first = first->operand(0)->producer();
  if (root.result()->dtype() != DType::F32 || root.operand(0)->dtype() != DType::I64 ||
      !scales(last) || !first || !first->is(Op::Range))
    return noMatch();
  Patch patch(root);
  const Values floats{patch.cast(last->operand(0), DType::F32),
                      patch.cast(last->operand(1), DType::F32)};
  patch.replace(root.result(), patch.add(last->op(), floats));
  return patch;
}

// A fixed export sums a window's overlaps so. As a table, the sum can be seen to repeat.
Result<Patch> foldOverlaps(Node& root) {
  std::vector<const Tensor*> operands;
  for (const Value* operand : root.operands()) {
    if (operand && !operand->constant()) return noMatch();
    operands.push_back(operand ? operand->constant() : nullptr);
  }
  const Budget budget{.elements = 1 << 24, .operations = 1e10, .isFolding = false};
  const Result<Tensors> sums = evaluate(root.op(), root.attrs(), operands, 1, budget);
  if (!sums) return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.constant(sums->front()));
  return patch;
}

// This is how Keras makes a first state of the right shape.
Result<Patch> foldSumOfZeros(Node& root) {
  Value* x = root.operand(0);
  const std::optional<Ints> axes = op::Reduce(root).axes();
  if (!axes || !isZeros(x) || root.result()->rank() < 1) return noMatch();
  Patch patch(root);
  Values sizes;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!contains(*axes, axis)) {
      sizes.push_back(patch.sizeOf(x, axis));
    } else if (op::Reduce(root).keepsAxes()) {
      sizes.push_back(patch.intScalar(1));
    }
  }
  patch.replace(root.result(), patch.fill(patch.shapeFrom(sizes), x->dtype(), 0));
  return patch;
}

using SizeTest = std::function<bool(const Dim&)>;

struct Segments {
  int axis;
  int64_t steps;
};

// How a Reshape with a leading -1 cuts an open axis of its operand.
std::optional<Segments> segmentsOf(const Node& reshape, const SizeTest& hasSteps) {
  const Value* x = reshape.operand(0);
  const Dims& from = x->shape().dims();
  const Dims& to = reshape.result()->shape().dims();
  const Dims target = reshape.operand(1)->contents().value_or(Dims());
  if (to.empty() || target.empty() || !target[0].is(-1) || std::ranges::count(target, Dim(0)) > 0)
    return std::nullopt;
  const Dim segment = Shape(Dims(to.begin() + 1, to.end())).elementCount();
  for (int axis = 1; axis < x->rank(); ++axis) {
    const Dim rows = Shape(Dims(from.begin(), from.begin() + axis)).elementCount();
    const Dim step = Shape(Dims(from.begin() + axis + 1, from.end())).elementCount();
    const Dim steps = floorDiv(segment, step);
    if (!steps.isConstant() || steps.value() < 2 || !(steps * step).sameAs(segment) ||
        !from[axis].isKnown() || from[axis].isConstant() || !hasSteps(rows * from[axis]) ||
        to[0].sameAs(rows * floorDiv(from[axis], steps)))
      continue;
    return Segments{axis, steps.value()};
  }
  return std::nullopt;
}

// Reshape(x: [B,T,F], [-1,K,F])  =>  Reshape(x, [B * (T / K), K, F])
// A dual-path model cuts each row into segments so. The two differ only if a segment would reach
// into the next row, and then the second fails. That is a fair price only for a tensor with steps,
// whose calls could not be joined otherwise.
Result<Patch> countSegmentsPerRow(Node& root, const SizeTest& hasSteps) {
  const std::optional<Segments> segments = segmentsOf(root, hasSteps);
  if (!segments) return noMatch();
  const auto [axis, steps] = *segments;
  Value* x = root.operand(0);
  Patch patch(root);
  Value* count = patch.add(Op::Div, {patch.sizeOf(x, axis), patch.intScalar(steps)});
  for (int outer = 0; outer < axis; ++outer)
    count = patch.add(Op::Mul, {patch.sizeOf(x, outer), count});
  Value* shape = patch.shapeFrom({count, patch.slice(root.operand(1), 0, 1, kFarIndex)});
  patch.replace(root.result(), patch.add(Op::Reshape, {x, shape}, {{"allowzero", 1}}));
  return patch;
}

bool guardsLoop(const Node* node) {
  const Node* test = node->is(Op::If) ? node->operand(0)->producer(Op::Greater) : nullptr;
  return test && constantInt(test->operand(1)) == 0 &&
         std::ranges::any_of(node->region(0).nodes(),
                             [](const Node* inner) { return isRecurrent(*inner); });
}

// The guards that let a long input through. It leaves the graph as it is.
std::set<const Node*> guardsThatPass(Graph& graph) {
  // The product of two still fits an int32.
  constexpr int64_t kLong = 1 << 15;
  std::vector<Type> types;
  for (Value* input : graph.body().arguments()) {
    types.push_back(input->type());
    if (!input->type().isTensor() || input->rank() < 1) continue;
    Dims dims = input->shape().dims();
    for (Dim& size : dims)
      if (!unpinned(size).isConstant()) size = kLong;
    input->setType({input->dtype(), dims});
  }
  inferGraph(graph);
  std::set<const Node*> guards;
  for (const Node* node : graph.body().nodes())
    if (guardsLoop(node) && constantInt(node->operand(0)) == 1) guards.insert(node);
  for (Value* input : graph.body().arguments()) input->setType(types[input->index()]);
  inferGraph(graph);
  return guards;
}

}  // namespace

bool dropGuardsOfLoops(Graph& graph) {
  bool changed = false;
  // The count of one layer may be known only once the layer before it is out.
  while (std::ranges::any_of(graph.body().nodes(), guardsLoop)) {
    std::set<const Node*> guards = guardsThatPass(graph);
    const auto enter = [&](Node& root) -> Result<Patch> {
      if (guards.erase(&root) == 0) return noMatch();
      Patch patch(root);
      ValueMap map;
      patch.replaceResults(root, patch.inlineRegion(root.region(0), map));
      return patch;
    };
    if (!applyRule(graph, "drop-guard-of-loop", on<Op::If>, enter)) break;
    changed = true;
  }
  return changed;
}

bool keepSegmentsInRows(Graph& graph, const StreamRequest& request) {
  const auto apply = [](Graph& to, const SizeTest& hasSteps) {
    return applyRule(to, "count-segments-per-row", on<Op::Reshape>,
                     [&](Node& root) { return countSegmentsPerRow(root, hasSteps); });
  };
  const SizeTest anySize = [](const Dim&) { return true; };
  bool hasSegments = false;
  walk(graph.body(), [&](const Node& node) {
    hasSegments = hasSegments || (node.is(Op::Reshape) && segmentsOf(node, anySize));
  });
  if (!hasSegments) return false;
  // Time can be followed through such a Reshape only once it is rewritten.
  const std::unique_ptr<Graph> trial = graph.clone();
  if (!apply(*trial, anySize)) return false;
  std::set<std::string> lengths;
  for (const Reading& reading : readingsOf(*trial, request))
    for (const auto& [input, axis] : reading.axes)
      for (const std::string& symbol : input->shape()[axis].symbols()) lengths.insert(symbol);
  return apply(graph, [&](const Dim& size) {
    return std::ranges::any_of(size.symbols(),
                               [&](const std::string& symbol) { return lengths.contains(symbol); });
  });
}

std::span<const Rule> respellingRules() {
  static constexpr Rule kRules[] = {{"count-from-zero", on<Op::Range>, countFromZero},
                                    {"scale-as-floats", on<Op::Cast>, scaleAsFloats},
                                    {"fold-sum-of-zeros", on<Op::ReduceSum>, foldSumOfZeros},
                                    {"fold-overlaps", on<Op::ConvTranspose>, foldOverlaps}};
  return kRules;
}

}  // namespace cellfuse::stream
