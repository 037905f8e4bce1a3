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

Values expandForC(Builder& b, const Node& node) {
  const Term x(b, node.operand(0));
  if (x->rank() < 0) return {};
  if (node.is(Op::Pad)) return only(reflected(b, node));
  if (node.is(Op::Reciprocal)) return {1 / x};
  if (node.is(Op::Softmax) || node.is(Op::LogSoftmax)) return only(softmax(x, node));
  return only(formulaFor(b, node));
}

Result<Patch> spellOutForC(Node& root) { return expandWith(root, {expandForC}); }

bool changesShape(const Carried& state) {
  return state.initial->shape().constant() && !state.argument->shape().constant();
}

}  // namespace

void lowerSignals(Graph& graph) {
  using enum Op;
  applyRule(graph, "lower-signals", on<DFT, STFT, MatMul, Pad, Resize>, [](Node& root) {
    return expandWith(root, {expandByFft, expandResizeByGathers, expandShiftingPad});
  });
}

void lowerForC(Graph& graph) {
  using enum Op;
  // The shared lowering has most of these only for float32.
  constexpr auto isSpelledOut = on<Celu, Gelu, HardSigmoid, HardSwish, LeakyRelu, LogSoftmax, Mish,
                                   Pad, PRelu, Reciprocal, Selu, Softmax, Softplus, Softsign>;
  lowerFurther(graph, {"lower-for-c", isSpelledOut, spellOutForC});
}

bool unrollGrowingScans(Graph& graph) {
  return unrollScansIf(graph, [](const Node& scan) {
    return std::ranges::any_of(ScanView(scan).states, changesShape);
  });
}

}  // namespace cellfuse::c_writer
