#include "targets/tflite/lower.h"

#include <algorithm>
#include <utility>

#include "ir/walk.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "rewrite/loop_rebuilder.h"

namespace cellfuse::tflite_writer {
namespace {

void applyPatch(Patch patch) {
  const Status applied = std::move(patch).apply();
  CF_ASSERT(applied);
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
            Value* count, bool isForMicro)
      : result_(output.sequence) {
    Builder& body = loop.body;
    Value* element = loop.copy(output.element);
    const DType dtype = output.element->dtype();
    Value* shape = shapeBefore(outer, source, output.element);
    if (isForMicro && element->shape().constant() && constantInt(count) > 0) {
      queue(outer, loop, element, constantInt(count).value_or(0));
      return;
    }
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
    if (!queuedSizes_.empty()) all = patch.reshape(all, queuedSizes_);
    patch.replace(result_, all);
  }

 private:
  // Micro cannot update a part of a tensor. So each step drops the buffer's first element, and
  // appends its own. They lie along their own first axis, which saves a Reshape in each step.
  void queue(Builder& outer, LoopRebuilder& loop, Value* element, int64_t count) {
    Builder& body = loop.body;
    queuedSizes_ = element->shape().constant().value_or(Ints());
    Ints sizes = queuedSizes_.empty() ? Ints{1} : queuedSizes_;
    queuedSizes_.insert(queuedSizes_.begin(), count);
    Value* last = element->rank() == 0 ? body.unsqueeze(element, {0}) : element;
    const int64_t rows = std::exchange(sizes[0], sizes[0] * count);
    Value* zeros = outer.fill(outer.ints(sizes), element->dtype(), 0);
    Value* buffer = loop.addState(zeros, zeros->type());
    loop.setNext(buffer,
                 count == 1 ? last : body.concat({body.slice(buffer, 0, rows, sizes[0]), last}, 0));
    buffer_ = loop.askForLast(buffer);
  }

  Ints queuedSizes_;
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

void lowerLoop(Node& node, bool isForMicro) {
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
    collectors.emplace_back(patch, loop, node, output, count, isForMicro);
    collected.push_back(output.sequence);
  }
  const Values results = loop.finishAndReplace(patch, collected);
  for (const Collector& collector : collectors) collector.finish(patch, results);
  applyPatch(std::move(patch));
}

}  // namespace

void lowerLoops(Graph& graph, bool isForMicro) {
  walk(graph.body(), [&](Node& node) {
    if (node.is(Op::Scan) || node.is(Op::Loop)) lowerLoop(node, isForMicro);
  });
  inferGraph(graph);
}

}  // namespace cellfuse::tflite_writer
