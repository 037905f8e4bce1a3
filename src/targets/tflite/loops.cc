#include "targets/tflite/lower.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "passes/simplify.h"
#include "rewrite/loop_rebuilder.h"

namespace cellfuse::tflite_writer {
namespace {

constexpr int64_t kMostUnrolledNodes = 1'000'000;

void applyPatch(Patch patch) {
  const Status applied = std::move(patch).apply();
  CF_ASSERT(applied);
}

Status unroll(Node& node, int64_t& budget) {
  const ScanView scan(node);
  const Dim length = scan.inputs.front().sequence->shape()[0];
  if (!length.isConstant() || length.is(0))
    return refuse(Reason::UnsupportedFeature, node.loc(), "--unroll needs a fixed number of steps")
        .advise("give the length with --shape");
  budget -= std::min(length.value(), kMostUnrolledNodes + 1) * (std::ssize(scan.body.nodes()) + 1);
  if (budget < 0)
    return refuse(Reason::Limit, node.loc(), "--unroll would write more than {} operators",
                  kMostUnrolledNodes);
  Patch patch(node);
  const size_t stateCount = scan.states.size();
  Values results(node.operands().begin(), node.operands().begin() + std::ssize(scan.states));
  std::vector<Values> steps(scan.outputs.size());
  for (int64_t t = 0; t < length.value(); ++t) {
    ValueMap map;
    for (size_t i = 0; i < stateCount; ++i) map.set(scan.states[i].argument, results[i]);
    for (const Stacked& input : scan.inputs)
      map.set(input.element, patch.pick(input.sequence, 0, t));
    results = patch.inlineRegion(scan.body, map);
    for (size_t i = 0; i < steps.size(); ++i)
      steps[i].push_back(patch.unsqueeze(results[stateCount + i], {0}));
  }
  for (size_t i = 0; i < steps.size(); ++i) results[stateCount + i] = patch.concat(steps[i], 0);
  patch.replaceResults(node, results);
  applyPatch(std::move(patch));
  return ok();
}

// The shape of `element` as the loop's own inputs show it before the first step; null if they
// don't.
Value* shapeBefore(Builder& b, const Node& loop, const Value* element) {
  if (element->rank() < 0) return nullptr;
  const Values inputs = inputsOf(loop);
  Values sizes;
  for (const Dim& size : element->shape().dims()) {
    Value* found = size.isConstant() ? b.intScalar(size.value()) : nullptr;
    for (Value* input : inputs)
      for (int axis = 0; axis < input->rank() && input->type().isTensor() && !found; ++axis)
        if (input->shape()[axis].sameAs(size)) found = b.sizeOf(input, axis);
    if (!found) return nullptr;
    sizes.push_back(found);
  }
  return b.shapeFrom(sizes);
}

/// Gathers the elements of one output in states of the loop.
class Collector {
 public:
  /// `count` is the number of steps, or null if only running the loop tells.
  Collector(Builder& outer, LoopRebuilder& loop, const Node& source, const Stacked& output,
            Value* count)
      : result_(output.sequence) {
    Builder& body = loop.body;
    Value* element = loop.copy(output.element);
    const DType dtype = output.element->dtype();
    Value* shape = shapeBefore(outer, source, output.element);
    if (shape && count) {
      Value* zeros = outer.fill(outer.shapeFrom({count, shape}), dtype, 0);
      Value* buffer = loop.addState(zeros, zeros->type());
      loop.setNext(buffer,
                   body.add(Op::ScatterND, {buffer, body.unsqueeze(loop.iteration(), {0, 1}),
                                            body.unsqueeze(element, {0})}));
      buffer_ = loop.askForLast(buffer);
      return;
    }
    // The elements pile up in a vector, beside the shape that they will have.
    Value* pile =
        loop.addState(outer.constant(Tensor::zeros(dtype, {1})), {dtype, Shape::ofRank(1)});
    loop.setNext(pile, body.concat({pile, body.reshape(element, {-1})}, 0));
    buffer_ = loop.askForLast(pile);
    Value* none = shape ? outer.shapeFrom({outer.intScalar(0), shape})
                        : outer.ints(Ints(std::max(element->rank(), 0) + 1));
    Value* sizes = loop.addState(none, none->type());
    loop.setNext(sizes, body.shapeFrom({body.plus(loop.iteration(), 1), body.shapeOf(element)}));
    shape_ = loop.askForLast(sizes);
  }

  void finish(Patch& patch, const Values& results) const {
    Value* all = results[buffer_];
    if (shape_)
      all = patch.add(Op::Reshape, {patch.slice(all, 0, 1, INT32_MAX), results[*shape_]},
                      {{"allowzero", 1}});
    patch.replace(result_, all);
  }

 private:
  Value* result_;
  LoopRebuilder::Ticket buffer_ = 0;
  std::optional<LoopRebuilder::Ticket> shape_;
};

// The body's condition counts even in a Loop that has no first one.
void stateFirstCondition(Node& loop) {
  const LoopView view(loop);
  if (!view.initialCondition && view.nextCondition != view.conditionArgument &&
      constantInt(view.nextCondition) != 1)
    loop.setOperand(1, loop.graph().constant(Tensor::scalar(DType::Bool, 1)));
}

void lowerLoop(Node& node) {
  if (node.is(Op::Loop)) stateFirstCondition(node);
  Patch patch(node);
  LoopRebuilder loop(patch, node, Op::Loop);
  std::vector<Stacked> outputs;
  Value* count = nullptr;
  if (node.is(Op::Scan)) {
    const ScanView scan(node);
    outputs = scan.outputs;
    count = patch.sizeOf(scan.inputs.front().sequence, 0);
    loop.setTripCount(count);
    for (const Stacked& input : scan.inputs)
      loop.bind(input.element, loop.body.add(Op::Gather, {input.sequence, loop.iteration()}));
  } else {
    const LoopView view(node);
    outputs = view.outputs;
    if (outputs.empty()) return;
    if (view.tripCount && !view.initialCondition)
      count = patch.add(Op::Max, {patch.reshape(view.tripCount, {}), patch.intScalar(0)});
  }
  std::vector<Collector> collectors;
  Values collected;
  for (const Stacked& output : outputs) {
    if (!output.sequence->isUsed()) continue;
    collectors.emplace_back(patch, loop, node, output, count);
    collected.push_back(output.sequence);
  }
  const Values results = loop.finishAndReplace(patch, collected);
  for (const Collector& collector : collectors) collector.finish(patch, results);
  applyPatch(std::move(patch));
}

}  // namespace

Status unrollScans(Graph& graph) {
  Status status = ok();
  int64_t budget = kMostUnrolledNodes;
  walk(graph.body(), [&](Node& node) {
    if (status && node.is(Op::Scan)) status = unroll(node, budget);
  });
  if (status) simplify(graph);
  return status;
}

void lowerLoops(Graph& graph) {
  walk(graph.body(), [](Node& node) {
    if (node.is(Op::Scan) || node.is(Op::Loop)) lowerLoop(node);
  });
  inferGraph(graph);
}

}  // namespace cellfuse::tflite_writer
