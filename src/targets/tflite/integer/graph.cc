#include <cmath>

#include "ops/query.h"
#include "ops/views.h"
#include "rewrite/driver.h"
#include "targets/lower/expansions.h"
#include "targets/lower/lower.h"
#include "targets/tflite/integer/integer.h"

// What an integer result needs of the graph.

namespace cellfuse::tflite_writer::integer {
namespace {

Values expandForIntegers(Builder& b, const Node& node) {
  if (!node.operand(0) || node.operand(0)->dtype() != DType::F32) return {};
  const Term x(b, node.operand(0));
  switch (node.op()) {
    case Op::Abs:
      return {x.apply(Op::Max, x * -1.0)};
    case Op::Div: {
      if (!node.operand(1)->constant()) return {};
      const Term reciprocal = 1 / x.with(node.operand(1));
      const auto isNormal = [](float number) { return std::isnormal(number); };
      const Tensor* numbers = reciprocal->constant();
      if (!numbers || !std::ranges::all_of(numbers->data<float>(), isNormal)) return {};
      return {x * reciprocal};
    }
    case Op::HardSwish:
      return {x * (x * (1.0 / 6) + 0.5).clip(0, 1)};
    case Op::Neg:
      return {x * -1.0};
    case Op::PRelu:
      return {x.apply(Op::Relu) + atMost(x, 0) * node.operand(1)};
    default:
      return {};
  }
}

// The NaN of oneOrFailure() would keep all that it guards in float. LiteRT stops before it, at the
// index that is out of range.
Values withoutNaNOfFailure(Builder& /*b*/, const Node& node) {
  if (!node.is(Op::Where)) return {};
  const op::Where choice(node);
  const Node* gather = choice.ifTrue()->producer(Op::Gather);
  const Tensor* otherwise = choice.ifFalse()->constant();
  if (!gather || !gather->operand(0)->shape().elementCount().is(1) || !otherwise ||
      otherwise->size() != 1 || !isFloat(otherwise->dtype()) ||
      !std::isnan(otherwise->doubleAt(0)) || !haveSameShape(node.result(), choice.ifTrue()))
    return {};
  const Node* cast = beforeReshapes(gather->operand(1))->producer(Op::Cast);
  const Node* fails = cast ? cast->operand(0)->producer(Op::Not) : nullptr;
  return fails && fails->operand(0) == node.operand(0) ? Values{choice.ifTrue()} : Values{};
}

}  // namespace

Status acceptCellKind(const CellSpec& spec, const Location& where, const Options& options) {
  const auto lacks = [&](Reason reason, std::string_view what) {
    return refuse(reason, where, "TFLite has no integer {} that all its runtimes run", what);
  };
  if (spec.kind == CellKind::Rnn) return lacks(Reason::NoFusedOperator, "RNN");
  if (spec.activations[1].kind != Activation::Kind::Tanh)
    return lacks(Reason::Activation, "LSTM without Tanh");
  if (spec.peepholes) return lacks(Reason::NoFusedOperator, "LSTM with peepholes");
  if (spec.layerNorm) return lacks(Reason::LayerNorm, "LSTM with layer normalisation");
  if (spec.projectionClip) return lacks(Reason::CellClip, "LSTM with a clipped projection");
  if (options.quantize == Quantization::Int16 && options.target != Target::TfliteMicro)
    return refuse(Reason::Precision, where, "only TFLite Micro has a fused LSTM of 16 bits")
        .advise("it is fused with --quantize int8, or --target tflite-micro");
  return ok();
}

Status acceptCell(const Node& node, const Options& options) {
  const Cell cell = Cell::of(node);
  CF_TRY(acceptCellKind(cell.spec, node.loc(), options));
  if (cell.mask) return refuse(Reason::Mask, node.loc(), "the integer LSTM cannot skip steps");
  const auto isGiven = [](const Value* state) { return state && !isZeros(state); };
  if (isGiven(cell.h0) || isGiven(cell.c0) || node.result(2)->isUsed())
    return refuse(Reason::NoFusedOperator, node.loc(),
                  "the layer takes or gives its state, and with CMSIS-NN the integer LSTM neither "
                  "reads nor writes that");
  return ok();
}

void lowerForIntegers(Graph& graph, bool isForMicro) {
  if (!isForMicro)
    applyRule(graph, "drop-nan-of-failure", on<Op::Where>,
              [](Node& root) { return lowering::expandWith(root, {withoutNaNOfFailure}); });
  lowering::lowerFurther(graph, {"expand-for-integers", onAny, [](Node& root) {
                                   return lowering::expandWith(root, {expandForIntegers});
                                 }});
}

}  // namespace cellfuse::tflite_writer::integer
