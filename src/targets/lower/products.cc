#include <algorithm>

#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

// Zeros in the shape of `x`, but with one element along `axis`.
Value* zerosAlong(Builder& b, Value* x, int axis) {
  Values sizes;
  for (int i = 0; i < x->rank(); ++i) sizes.push_back(i == axis ? b.intScalar(1) : b.sizeOf(x, i));
  return b.fill(b.shapeFrom(sizes), x->dtype(), 0);
}

Value* matMul(Builder& b, Value* left, Value* right) {
  if (left->rank() < 1 || right->rank() < 1) return nullptr;
  // The builtins have no sum of no terms.
  if (const int inner = std::max(right->rank() - 2, 0); right->shape()[inner].is(0))
    return b.add(Op::MatMul, {zerosAlong(b, left, left->rank() - 1), zerosAlong(b, right, inner)});
  // The builtins take integers for quantised numbers.
  if (isInteger(left->dtype()) && left->rank() > 1 && right->rank() > 1) {
    const Term terms =
        Term(b, left).unsqueeze({left->rank()}) * Term(b, right).unsqueeze({right->rank() - 2});
    return terms.reduce(Op::ReduceSum, {-2}, false);
  }
  if (right->rank() == 1 && left->rank() == 2 && left->constant())
    return b.add(Op::MatMul, {right, b.transpose(left, {1, 0})});
  if (right->rank() == 1)
    return b.squeeze(b.add(Op::MatMul, {left, b.unsqueeze(right, {1})}), {left->rank() - 1});
  if (left->rank() > 1 || (right->rank() == 2 && right->constant() && isFloat(right->dtype())))
    return nullptr;
  return b.squeeze(b.add(Op::MatMul, {b.unsqueeze(left, {0}), right}), {right->rank() - 2});
}

// An operand of an Einsum, with a label for each axis.
struct Labelled {
  Value* value;
  std::string labels;

  int64_t axisOf(char label) const { return static_cast<int64_t>(labels.find(label)); }
  Dim sizeOf(char label) const { return value->shape()[axisOf(label)]; }
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

std::string common(std::string labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

std::string without(std::string labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

// Sums over the axes that `order` lacks, and puts the others in that order.
Value* arranged(Builder& b, const Labelled& x, const std::string& order) {
  Ints summed, perm;
  for (const char label : without(x.labels, order)) summed.push_back(x.axisOf(label));
  const Labelled rest{
      summed.empty() ? x.value : b.add(Op::ReduceSum, {x.value, b.ints(summed)}, {{"keepdims", 0}}),
      common(x.labels, order)};
  for (const char label : order) perm.push_back(rest.axisOf(label));
  return b.transpose(rest.value, perm);
}

// The axes of `x` in `groups`, the axes of each group joined into one.
Value* grouped(Builder& b, const Labelled& x, const std::string& leading,
               const std::vector<std::string>& groups) {
  std::string order = leading;
  Values sizes;
  for (const char label : leading) sizes.push_back(b.sizeOf(x.value, x.axisOf(label)));
  for (const std::string& group : groups) {
    Term size(b, b.intScalar(1));
    for (const char label : group) {
      const Term own = sizeOf(b, x.value, x.axisOf(label));
      size = label == group.front() ? own : size * own;
    }
    sizes.push_back(size);
    order += group;
  }
  return reshapeTo(b, arranged(b, x, order), sizes);
}

void dropBroadcastAxes(Builder& b, Labelled& x, const Labelled& other) {
  for (const char label : common(x.labels, other.labels)) {
    if (!x.sizeOf(label).is(1) || other.sizeOf(label).is(1)) continue;
    x.value = b.squeeze(x.value, {x.axisOf(label)});
    std::erase(x.labels, label);
  }
}

Labelled contract(Builder& b, Labelled left, Labelled right, const std::string& needed) {
  if (left.value->constant()) std::swap(left, right);
  dropBroadcastAxes(b, left, right);
  dropBroadcastAxes(b, right, left);
  const std::string shared = common(left.labels, right.labels);
  const std::string batch = common(shared, needed);
  const std::string inner = without(shared, needed);
  const std::string rows = common(without(left.labels, shared), needed);
  const std::string columns = common(without(right.labels, shared), needed);

  Value* a = batch.empty() && !rows.empty() ? grouped(b, left, rows, {inner})
                                            : grouped(b, left, batch, {rows, inner});
  Value* product = b.add(Op::MatMul, {a, grouped(b, right, batch, {inner, columns})});
  Values sizes;
  for (int axis = 0; axis < std::ssize(batch); ++axis) sizes.push_back(b.sizeOf(product, axis));
  for (const char label : rows) sizes.push_back(b.sizeOf(left.value, left.axisOf(label)));
  for (const char label : columns) sizes.push_back(b.sizeOf(right.value, right.axisOf(label)));
  return {reshapeTo(b, product, sizes), batch + rows + columns};
}

// A label that occurs twice takes the diagonal.
Labelled withoutRepeats(Builder& b, Labelled x) {
  for (int axis = x.value->rank() - 1; axis > 0; --axis) {
    const int first = static_cast<int>(x.axisOf(x.labels[axis]));
    if (first == axis) continue;
    const Term size = sizeOf(b, x.value, axis);
    Value* square = b.mergeAxes(b.moveAxis(x.value, axis, first + 1), first);
    x.value = b.add(Op::Gather, {square, positions(size) * (size + 1)}, {{"axis", first}});
    x.labels.erase(axis, 1);
  }
  return x;
}

Value* einsum(Builder& b, const Node& node) {
  const std::optional<EinsumLabels> labels = op::Product(node).labels();
  if (!labels) return nullptr;
  Labelled result = withoutRepeats(b, {node.operand(0), labels->operands[0]});
  for (int i = 1; i < node.operandCount(); ++i) {
    std::string needed = labels->result;
    for (int later = i + 1; later < node.operandCount(); ++later) needed += labels->operands[later];
    result = contract(b, result, withoutRepeats(b, {node.operand(i), labels->operands[i]}), needed);
  }
  return arranged(b, result, labels->result);
}

}  // namespace

Values expandProduct(Builder& b, const Node& node) {
  if (node.is(Op::Gemm)) return {formulaFor(b, node)};
  if (node.is(Op::Einsum)) return only(einsum(b, node));
  return only(node.is(Op::MatMul) ? matMul(b, node.operand(0), node.operand(1)) : nullptr);
}

}  // namespace cellfuse::lowering
