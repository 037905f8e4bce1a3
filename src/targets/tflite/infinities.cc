#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "ir/control_flow.h"
#include "ir/walk.h"
#include "ops/query.h"
#include "targets/lower/expansions.h"
#include "targets/tflite/lower.h"
#include "targets/tflite/signs.h"

// The kernels that can take an activation clamp their result even without one, so Micro, and LiteRT
// without XNNPACK, give the largest finite number for an infinity. Undoing that takes several
// operators, so it is done where a model deals in infinities:
//
//   - after an infinite constant;
//   - from a division by zero or the like to an output or a comparison;
//   - before a test for infinity or NaN, back to the nearest layer.
//
// A few kernels lose a NaN. It is restored before such a test too, and on its way from an input or
// an infinity to an output or a comparison.

namespace cellfuse::tflite_writer {
namespace {

using namespace lowering;

constexpr double kLargest = std::numeric_limits<float>::max();

using ValueSet = std::unordered_set<const Value*>;

bool isComparison(const Node& node) {
  return node.is(Op::Equal) || node.is(Op::Greater) || node.is(Op::GreaterOrEqual) ||
         node.is(Op::Less) || node.is(Op::LessOrEqual);
}

// x == x, x - x, or a comparison with a number that only an infinity is meant to reach.
bool testsForInfinity(const Node& node, SignAnalysis& signs) {
  if (!isComparison(node) && !node.is(Op::Sub)) return false;
  if (node.operand(0) == node.operand(1)) return true;
  constexpr double kOutOfReach = 1e30;
  return isComparison(node) && std::ranges::any_of(node.operands(), [&](const Value* operand) {
           return (signs.of(operand) & kStatedInfinity) != 0 ||
                  std::abs(splatOf(operand).value_or(0)) >= kOutOfReach;
         });
}

// The values that `value` takes its numbers from, across the boundaries of regions.
Values sourcesOf(const Value* value) {
  const Node* node = value->isArgument() ? value->region()->owner() : value->producer();
  if (!node) return {};
  if (node->is(Op::If))
    return {node->region(0).results()[value->index()], node->region(1).results()[value->index()]};
  if (!node->is(Op::Loop)) return node->operands();
  for (const Carried& state : LoopView(*node).states)
    if (value == state.argument || value == state.last) return {state.initial, state.next};
  return {};
}

// `pending` and the floats behind them, as far as the results of layers and of sigmoids.
ValueSet floatsBehind(Values pending) {
  ValueSet found;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!value || !isFloat(value->dtype()) || !found.insert(value).second) continue;
    const Node* node = value->producer();
    if (node && (isLayer(*node) || node->is(Op::Sigmoid) || node->is(Op::Tanh))) continue;
    std::ranges::copy(sourcesOf(value), std::back_inserter(pending));
  }
  return found;
}

bool isPool(const Node& node, Op kind) {
  return node.is(Op::ChannelsLast) && op::ChannelsLast(node).operation() == kind;
}

/// Lies beyond the bound, on that side, just where a node's true result is infinite.
struct Witness {
  Term value;
  double bound;
};

// The largest finite number is a common mask too. To tell it from a clamped infinity, the node is
// computed again at a quarter of its scale, where only an infinity is still clamped.
std::optional<Witness> witnessOf(Builder& b, const Node& node) {
  const Term result(b, node.result());
  const Term x(b, node.operand(0));
  const Term y(b, node.operand(1));
  const Witness itself{result, std::nextafter(static_cast<float>(kLargest), 0.0F)};
  const auto again = [&] {
    Values operands = node.operands();
    operands[0] = x * 0.25;
    return Witness{{b, b.add(node.op(), operands, node.attrs())}, kLargest / 4};
  };
  switch (node.op()) {
    case Op::Add:
    case Op::Sub: {
      const Term left = x * 0.25;
      return Witness{left.apply(node.op(), y * 0.25), kLargest / 4};
    }
    case Op::Mul: {
      // Scaling an infinite factor would clamp it, so each is left alone once.
      const Term left = (x * 0.25) * y;
      return Witness{left + x * (y * 0.25), kLargest / 2};
    }
    case Op::Div: {
      // The second term keeps the NaN of an infinity over an infinity.
      const Term quarter = x / (y * 4);
      return Witness{quarter + result * 0, kLargest / 4};
    }
    case Op::ReduceMax:
    case Op::ReduceMin:
      return again();
    case Op::ChannelsLast:
      return isPool(node, Op::MaxPool) ? again() : itself;
    case Op::MatMul:  // FULLY_CONNECTED
      return y->constant() ? std::optional(itself) : std::nullopt;
    case Op::Pow:  // MUL, for a whole exponent.
      return itself;
    case Op::ScatterND:  // ADD
      return op::Scatter(node).combine() == op::Combine::Add ? std::optional(itself) : std::nullopt;
    default:
      return std::nullopt;
  }
}

Term withInfinities(Term result, const Node& node, Signs infinities) {
  // The frameworks' own pools start from the lowest finite number.
  if (isPool(node, Op::MaxPool)) infinities &= ~kMinusInfinity;
  const std::optional<Witness> witness =
      infinities != 0 ? witnessOf(result.builder(), node) : std::nullopt;
  if (!witness) return result;
  if ((infinities & kPlusInfinity) != 0)
    result = where(witness->value > witness->bound, result.number(HUGE_VAL), result);
  if ((infinities & kMinusInfinity) != 0)
    result = where(witness->value < -witness->bound, result.number(-HUGE_VAL), result);
  return result;
}

Term withNaN(const Term& result, const Node& node) {
  Builder& b = result.builder();
  const Term x(b, node.operand(0));
  if (isPool(node, Op::AveragePool)) {
    // XNNPACK gives -inf for it, whatever the sign.
    const Term opposite(b, b.add(node.op(), {-x}, node.attrs()));
    return where(Term(b, node.result()) + opposite < -kLargest / 2, x.number(NAN), result);
  }
  // XNNPACK's logarithm of an infinity is finite too.
  if (node.is(Op::Exp) || node.is(Op::Log)) return where(x < HUGE_VAL, result, x);
  if (!node.is(Op::Max) && !node.is(Op::Min)) return result;
  // These give their second operand if either is NaN, and the emitter puts a constant first.
  return x->constant() || node.operand(1)->constant() ? result : where(equal(x, x), result, x);
}

void restore(Node& node, Signs infinities, bool needsNaN) {
  Value* given = node.result();
  const std::vector<Use> uses = given->uses();
  Builder b(*node.next());
  b.setLoc(node.loc());
  Term result = withInfinities({b, given}, node, infinities);
  if (needsNaN) result = withNaN(result, node);
  result->setType(given->type());
  for (const Use& use : uses) use.user->setOperand(use.operand, result);
}

// XNNPACK's sigmoid gives NaN for some huge numbers, with which models mask its argument.
void clipHugeArgument(Node& sigmoid) {
  constexpr double kHuge = 1e20;
  constexpr double kSaturated = 128;
  const auto isHuge = [&](const Value* value) {
    const double size = std::abs(splatOf(value).value_or(0));
    return size > kHuge && std::isfinite(size);
  };
  if (std::ranges::none_of(floatsBehind({sigmoid.operand(0)}), isHuge)) return;
  Builder b(sigmoid);
  sigmoid.setOperand(0, Term(b, sigmoid.operand(0)).clip(-kSaturated, kSaturated));
}

}  // namespace

void keepInfinities(Graph& graph) {
  SignAnalysis signs(graph);
  Values toTests;
  Values toSight = graph.body().results();
  walk(graph.body(), [&](const Node& node) {
    if (testsForInfinity(node, signs))
      std::ranges::copy(node.operands(), std::back_inserter(toTests));
    if (isComparison(node)) std::ranges::copy(node.operands(), std::back_inserter(toSight));
  });
  const ValueSet tested = floatsBehind(toTests);
  const ValueSet seen = floatsBehind(toSight);
  walk(graph.body(), [&](Node& node) {
    if (node.resultCount() == 0 || node.result()->dtype() != DType::F32) return;
    if (tested.contains(node.result())) return restore(node, kInfinite, true);
    const Signs possible = signs.of(node.result());
    if (!seen.contains(node.result()) && (possible & kStatedInfinity) == 0) return;
    restore(node, possible & kInfinite,
            (signs.of(node.operand(0)) & (kFed | kInfinite)) != 0 && !isLayer(node));
  });
  walk(graph.body(), [](Node& node) {
    if (node.is(Op::Sigmoid)) clipHugeArgument(node);
  });
}

}  // namespace cellfuse::tflite_writer
