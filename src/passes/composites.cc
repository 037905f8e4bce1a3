#include "passes/composites.h"

#include <algorithm>
#include <numbers>

#include "ir/indexing.h"

namespace cellfuse {
namespace {

Value* gelu(Builder& b, Value* x, bool approximate) {
  const auto number = [&](double value) { return b.scalar(x->dtype(), value); };
  const auto times = [&](Value* u, Value* v) { return b.add(Op::Mul, {u, v}); };
  Value* curve = nullptr;
  if (approximate) {
    Value* cubic = b.add(Op::Add, {x, times(times(times(x, x), x), number(0.044715))});
    const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    curve = b.add(Op::Tanh, {times(cubic, number(slope))});
  } else {
    curve = b.add(Op::Erf, {times(x, number(1 / std::numbers::sqrt2))});
  }
  return times(times(x, number(0.5)), b.add(Op::Add, {curve, number(1)}));
}

Value* layerNormalization(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  const int64_t given = node.attrs().getInt("axis", -1);
  const int64_t first = given < 0 ? given : given - x->rank();
  const bool needsStatistics = std::any_of(node.results().begin() + 1, node.results().end(),
                                           [](const Value* result) { return result->isUsed(); });
  if (needsStatistics || x->rank() < 0 || first >= 0 || -first > x->rank()) return nullptr;

  Value* axes = b.ints(countingFrom(first, -first));
  Value* wide = x->dtype() == DType::F64 ? x : b.cast(x, DType::F32);
  Value* centred = b.add(Op::Sub, {wide, b.add(Op::ReduceMean, {wide, axes})});
  Value* variance = b.add(Op::ReduceMean, {b.add(Op::Mul, {centred, centred}), axes});
  Value* epsilon = b.scalar(wide->dtype(), node.attrs().getFloat("epsilon", 1e-5F));
  Value* deviation = b.add(Op::Sqrt, {b.add(Op::Add, {variance, epsilon})});
  Value* normal = b.cast(b.add(Op::Div, {centred, deviation}), x->dtype());
  Value* scaled = b.add(Op::Mul, {normal, node.operand(1)});
  return node.operand(2) ? b.add(Op::Add, {scaled, node.operand(2)}) : scaled;
}

}  // namespace

Value* expandComposite(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  if (!x || !isFloat(x->dtype())) return nullptr;
  switch (node.op()) {
    case Op::HardSwish:
      return b.add(Op::Mul,
                   {x, b.add(Op::HardSigmoid, {x}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}})});
    case Op::Mish:
      return b.add(Op::Mul, {x, b.add(Op::Tanh, {b.add(Op::Softplus, {x})})});
    case Op::Swish: {
      const float alpha = node.attrs().getFloat("alpha", 1);
      Value* scaled = alpha == 1 ? x : b.add(Op::Mul, {x, b.scalar(x->dtype(), alpha)});
      return b.add(Op::Mul, {x, b.add(Op::Sigmoid, {scaled})});
    }
    case Op::Gelu:
      return gelu(b, x, node.attrs().getString("approximate") == "tanh");
    case Op::LayerNormalization:
      return layerNormalization(b, node);
    default:
      return nullptr;
  }
}

}  // namespace cellfuse
