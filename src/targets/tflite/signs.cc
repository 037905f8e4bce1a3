#include "targets/tflite/signs.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/control_flow.h"
#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse::tflite_writer {
namespace {

// Arithmetic on these gives every kind of result that it gives on any numbers of their kinds.
constexpr double kSamples[] = {-HUGE_VAL, -2, -1, -0.5, 0, 0.5, 1, 2, HUGE_VAL};

Signs signOf(double x) {
  if (std::isinf(x)) return x < 0 ? kMinusInfinity : kPlusInfinity;
  return x < 0 ? kNegative : x > 0 ? kPositive : x == 0 ? kZero : 0;
}

Signs mapped(Signs x, const std::function<double(double)>& function) {
  Signs result = 0;
  for (const double sample : kSamples)
    if ((x & signOf(sample)) != 0) result |= signOf(function(sample));
  return result;
}

Signs combined(Signs x, Signs y, const std::function<double(double, double)>& function) {
  Signs result = 0;
  for (const double sample : kSamples)
    if ((y & signOf(sample)) != 0)
      result |= mapped(x, [&](double other) { return function(other, sample); });
  return result;
}

Signs greater(Signs x, Signs y) {
  return combined(x, y, [](double a, double b) { return std::max(a, b); });
}

Signs lesser(Signs x, Signs y) {
  return combined(x, y, [](double a, double b) { return std::min(a, b); });
}

Signs summed(Signs x) { return x | combined(x, x, std::plus()); }

// Zero has a sign too, and so has what is divided by it.
Signs withEitherInfinity(Signs x) { return (x & kInfinite) != 0 ? x | kInfinite : x; }

bool mayReduceNothing(const Node& reduction) {
  const Value* x = reduction.operand(0);
  if (x->rank() < 0) return true;
  const Ints axes =
      constantAxes(reduction.operand(1), x->rank()).value_or(countingFrom(0, x->rank()));
  return std::ranges::any_of(axes,
                             [&](int64_t axis) { return !provenAtMost(1, x->shape()[axis]); });
}

}  // namespace

bool isLayer(const Node& node) {
  return isProduct(node.op()) || isCell(node.op()) || node.is(Op::ChannelsLast) || node.is(Op::DFT);
}

SignAnalysis::SignAnalysis(const Graph& graph) {
  for (const Value* input : graph.body().arguments()) include(input, kFinite | kFed);
  visit(graph.body());
}

Signs SignAnalysis::of(const Value* value) {
  if (!value || value->dtype() != DType::F32)
    return value && value->dtype() == DType::Bool ? kZero | kPositive : kFinite;
  if (const auto found = signs_.find(value); found != signs_.end()) return found->second;
  if (!value->constant()) return kFinite;
  Signs signs = 0;
  for (const float x : value->constant()->data<float>()) signs |= signOf(x);
  return signs_[value] = (signs & kInfinite) != 0 ? signs | kStatedInfinity : signs;
}

bool SignAnalysis::include(const Value* value, Signs signs) {
  Signs& known = signs_[value];
  const Signs before = known;
  known |= signs;
  return known != before;
}

void SignAnalysis::visit(const Region& region) {
  for (const Node* node : region.nodes()) {
    if (node->is(Op::Loop)) {
      const LoopView loop(*node);
      for (const Carried& state : loop.states) include(state.argument, of(state.initial));
      for (bool grows = true; std::exchange(grows, false);) {
        visit(loop.body);
        for (const Carried& state : loop.states) grows |= include(state.argument, of(state.next));
      }
      for (const Carried& state : loop.states) include(state.last, of(state.argument));
    } else if (node->is(Op::If)) {
      for (const auto& branch : node->regions()) {
        visit(*branch);
        for (const Value* result : node->results())
          include(result, of(branch->results()[result->index()]));
      }
    } else if (node->resultCount() > 0 && node->result()->dtype() == DType::F32) {
      Signs signs = resultOf(*node);
      const Signs origins = isLayer(*node)             ? 0
                            : (signs & kInfinite) != 0 ? kFed | kStatedInfinity
                                                       : kFed;
      for (const Value* operand : node->operands()) signs |= of(operand) & origins;
      for (const Value* result : node->results()) include(result, signs);
    }
  }
}

Signs SignAnalysis::resultOf(const Node& node) {
  if (isLayer(node) && !node.is(Op::MatMul)) return kFinite;
  const Signs x = of(node.operand(0));
  const Signs y = of(node.operand(1));
  switch (node.op()) {
    case Op::Add:
      return combined(x, y, std::plus());
    case Op::Sub:
      return combined(x, y, std::minus());
    case Op::Mul:
      return node.operand(0) == node.operand(1) ? mapped(x, [](double a) { return a * a; })
                                                : combined(x, y, std::multiplies());
    case Op::MatMul:  // It keeps the sign of a spectrum through its filters.
      return (summed(combined(x, y, std::multiplies())) & kFinite) | kZero;
    case Op::Div:
      return withEitherInfinity(combined(x, y, std::divides()));
    case Op::Pow: {
      const std::optional<double> exponent = constantScalar(node.operand(1));
      return withEitherInfinity(
          combined(x, y, [&](double a, double b) { return std::pow(a, exponent.value_or(b)); }));
    }
    case Op::Max:
      return greater(x, y);
    case Op::Min:
      return lesser(x, y);
    case Op::Relu:
      return greater(x, kZero);
    case Op::Clip:
      return lesser(greater(x, node.operand(1) ? y : kMinusInfinity),
                    op::Clip(node).high() ? of(op::Clip(node).high()) : kPlusInfinity);
    case Op::Abs:
      return mapped(x, [](double a) { return std::abs(a); });
    case Op::Neg:
      return mapped(x, std::negate());
    case Op::Sqrt:
      return mapped(x, [](double a) { return std::sqrt(a); });
    case Op::Exp:
      return mapped(x, [](double a) { return std::exp(a); });
    case Op::Log:
      return mapped(x, [](double a) { return std::log(a); });
    case Op::Sigmoid:
    case Op::Softmax:
      return (x & kMinusInfinity) != 0 ? kZero | kPositive : kPositive;
    case Op::ReduceMean:
      return summed(x);
    case Op::CumSum:
    case Op::ReduceSum:
      return summed(x) | kZero;
    case Op::ReduceMax:
      return mayReduceNothing(node) ? x | kMinusInfinity : x;
    case Op::ReduceMin:
      return mayReduceNothing(node) ? x | kPlusInfinity : x;
    case Op::Where:
      return y | of(op::Where(node).ifFalse());
    case Op::Pad:
      return x | (op::Pad(node).value() ? of(op::Pad(node).value()) : kZero);
    case Op::ConstantOfShape:
      return of(node.graph().constant(op::ConstantOfShape(node).value()));
      // clang-format off
    case Op::Cast: case Op::Expand: case Op::Flatten: case Op::Flip: case Op::Gather:
    case Op::GatherND: case Op::Identity: case Op::Reshape: case Op::ReverseSequence:
    case Op::Slice: case Op::Split: case Op::Squeeze: case Op::Tile: case Op::TopK:
    case Op::Transpose: case Op::Unsqueeze: return x;
    case Op::Atan: case Op::Cos: case Op::Sign: case Op::Sin: case Op::Tanh: return kFinite;
    // clang-format on
    default: {
      Signs signs = node.is(Op::Concat) ? 0 : kFinite;
      for (const Value* operand : node.operands()) signs |= of(operand);
      return node.is(Op::PRelu) || node.is(Op::ReduceProd) ? withEitherInfinity(signs) : signs;
    }
  }
}

}  // namespace cellfuse::tflite_writer
