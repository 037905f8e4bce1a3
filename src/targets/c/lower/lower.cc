#include "targets/c/lower/lower.h"

#include <algorithm>

#include "ir/control_flow.h"
#include "loops/loops.h"
#include "ops/infer/infer.h"
#include "targets/lower/expansions.h"
#include "targets/lower/lower.h"

namespace cellfuse::c_writer {
namespace {

using namespace lowering;

Value* softmax(const Term& x, const Node& node) {
  const std::optional<int> axis = axisOf(node);
  if (!axis) return nullptr;
  const Term shifted = x - x.reduce(Op::ReduceMax, {*axis});
  const Term powers = shifted.apply(Op::Exp);
  const Term sum = powers.reduce(Op::ReduceSum, {*axis});
  return node.is(Op::Softmax) ? powers / sum : shifted - sum.apply(Op::Log);
}

Value* reflected(Term x, const Node& node) {
  Builder& b = x.builder();
  if (op::Pad(node).mode() != op::PadMode::Reflect || op::Pad(node).axisList()) return nullptr;
  const int rank = x->rank();
  for (int axis = 0; axis < rank; ++axis) {
    const Term before(b, b.pick(node.operand(1), 0, axis));
    const Term added = before + b.pick(node.operand(1), 0, axis + rank);
    if (constantInt(added) == 0) continue;
    const Term size = sizeOf(b, x, axis);
    const Term period = atLeast(size * 2 - 2, 1);
    const Term places = (Term(b, b.iota(size + added)) - before).apply(Op::Mod, period);
    x = b.add(Op::Gather, {x, places.apply(Op::Min, period - places)}, {{"axis", axis}});
  }
  return x;
}

Values expandForC(Builder& b, const Node& node) {
  const Term x(b, node.operand(0));
  if (x->rank() < 0) return {};
  if (node.is(Op::Pad)) return only(reflected(x, node));
  if (node.is(Op::Softmax) || node.is(Op::LogSoftmax)) return only(softmax(x, node));
  return only(formulaFor(b, node));
}

Result<Patch> spellOutForC(Node& root) { return expandWith(root, {expandForC}); }

bool changesShape(const Carried& state) {
  return state.initial->shape().constant() && !state.argument->shape().constant();
}

}  // namespace

void lowerSignals(Graph& graph) {
  applyRule(graph, "lower-signals", on<Op::DFT, Op::STFT, Op::MatMul, Op::Resize>,
            [](Node& root) { return expandWith(root, {expandByFft, expandResizeByGathers}); });
}

void lowerForC(Graph& graph) {
  using enum Op;
  lowerFurther(graph,
               {"lower-for-c", on<Gelu, HardSwish, LeakyRelu, LogSoftmax, Pad, PRelu, Softmax>,
                spellOutForC});
}

bool unrollGrowingScans(Graph& graph) {
  return unrollScansIf(graph, [](const Node& scan) {
    return std::ranges::any_of(ScanView(scan).states, changesShape);
  });
}

}  // namespace cellfuse::c_writer
