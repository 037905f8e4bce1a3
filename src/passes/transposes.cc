#include <algorithm>

#include "ir/indexing.h"
#include "ir/query.h"
#include "passes/rules.h"

// Transposes sink towards the outputs, where they meet and cancel.

namespace cellfuse::passes {
namespace {

Result<Patch> mergeTransposes(Node& root) {
  Ints perm = permutationOf(root);
  Value* x = root.operand(0);
  if (const Node* inner = x->producer(Op::Transpose)) {
    const Ints first = permutationOf(*inner);
    if (first.size() != perm.size()) return noMatch();
    for (int64_t& axis : perm) axis = first[axis];
    x = inner->operand(0);
  }
  if (perm.empty() || (x == root.operand(0) && !std::ranges::is_sorted(perm))) return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.transpose(x, perm));
  return patch;
}

// The permutation of a Transpose that only `root` reads, so that moving it adds none.
Ints soleUsePermutation(const Node& root) {
  for (const Value* operand : root.operands()) {
    const Node* transpose = operand ? operand->producer(Op::Transpose) : nullptr;
    const auto isRoot = [&](const Use& use) { return use.user == &root; };
    if (transpose && transpose->parent() == root.parent() &&
        operand->rank() == root.result()->rank() && std::ranges::all_of(operand->uses(), isRoot))
      return permutationOf(*transpose);
  }
  return {};
}

// The value whose transpose is `operand`, if that costs no work at run time.
Value* untransposed(Builder& b, Value* operand, const Ints& perm) {
  const Node* transpose = operand->producer(Op::Transpose);
  if (transpose && permutationOf(*transpose) == perm) return transpose->operand(0);
  if (!operand->constant() || operand->rank() > std::ssize(perm)) return nullptr;
  return b.transpose(b.unsqueeze(operand, countingFrom(0, std::ssize(perm) - operand->rank())),
                     inversePermutation(perm));
}

Result<Patch> sinkPastElementwise(Node& root) {
  const Ints perm = soleUsePermutation(root);
  if (perm.empty()) return noMatch();
  Patch patch(root);
  Attributes attrs = root.attrs();
  if (root.is(Op::Concat)) {
    const std::optional<int> axis = axisOf(root);
    if (!axis) return noMatch();
    attrs.set("axis", perm[*axis]);
  }
  Values operands = root.operands();
  for (Value*& operand : operands) {
    if (!operand || (!root.is(Op::Concat) && operand->shape().elementCount().is(1))) continue;
    operand = untransposed(patch, operand, perm);
    if (!operand) return noMatch();
  }
  if (operands == root.operands()) return noMatch();
  patch.replace(root.result(), patch.transpose(patch.add(root.op(), operands, attrs), perm));
  return patch;
}

Result<Patch> sinkPastPad(Node& root) {
  const Ints perm = soleUsePermutation(root);
  const std::optional<Ints> pads = constantInts(root.operand(1));
  const Node* transpose = root.operand(0)->producer(Op::Transpose);
  if (perm.empty() || !transpose || !pads || pads->size() != 2 * perm.size() || root.operand(3))
    return noMatch();
  Ints moved(pads->size());
  for (size_t i = 0; i < moved.size(); ++i)
    moved[i / perm.size() * perm.size() + perm[i % perm.size()]] = (*pads)[i];
  Patch patch(root);
  Values operands = root.operands();
  operands[0] = transpose->operand(0);
  operands[1] = patch.ints(moved);
  patch.replace(root.result(), patch.transpose(patch.add(Op::Pad, operands, root.attrs()), perm));
  return patch;
}

Ints without(const Ints& perm, const Ints& removed) {
  Ints rest;
  for (const int64_t axis : perm)
    if (!contains(removed, axis))
      rest.push_back(axis - std::ranges::count_if(removed, [&](int64_t a) { return a < axis; }));
  return rest;
}

// Squeeze(Transpose(x)), or one index of it: drop the axes first.
Result<Patch> sinkPastDroppedAxes(Node& root) {
  const Node* transpose = root.operand(0)->producer(Op::Transpose);
  const Ints perm = transpose ? permutationOf(*transpose) : Ints();
  std::optional<Ints> axes;
  if (root.is(Op::Squeeze)) {
    axes = constantAxes(root.operand(1), static_cast<int>(perm.size()));
  } else if (const std::optional<int> axis = axisOf(root); axis && root.operand(1)->rank() == 0) {
    axes = Ints{*axis};
  }
  if (perm.empty() || !axes || axes->empty()) return noMatch();
  for (int64_t& axis : *axes) axis = perm[axis];
  const Ints rest = without(perm, *axes);
  // Masks are small, and two spellings of one must meet.
  const bool isFree = std::ranges::is_sorted(rest) ||
                      (root.is(Op::Squeeze) && root.result()->dtype() == DType::Bool);
  if (!isFree && root.operand(0)->uses().size() > 1) return noMatch();
  Patch patch(root);
  Value* x = transpose->operand(0);
  Value* smaller = root.is(Op::Squeeze)
                       ? patch.squeeze(x, *axes)
                       : patch.add(Op::Gather, {x, root.operand(1)}, {{"axis", axes->front()}});
  patch.replace(root.result(), patch.transpose(smaller, rest));
  return patch;
}

Result<Patch> sinkPastUnsqueeze(Node& root) {
  const Node* transpose = root.operand(0)->producer(Op::Transpose);
  const Ints perm = transpose ? permutationOf(*transpose) : Ints();
  const std::optional<Ints> added = constantAxes(root.operand(1), root.result()->rank());
  if (perm.empty() || !added || root.operand(0)->uses().size() > 1) return noMatch();
  // Only towards a Transpose, with which it then merges.
  const auto isTranspose = [](const Use& use) { return use.user->is(Op::Transpose); };
  if (!std::ranges::all_of(root.result()->uses(), isTranspose)) return noMatch();
  Ints old = countingFrom(0, root.result()->rank());
  std::erase_if(old, [&](int64_t axis) { return contains(*added, axis); });
  Ints wider = countingFrom(0, root.result()->rank());
  for (size_t i = 0; i < perm.size(); ++i) wider[old[i]] = old[perm[i]];
  Patch patch(root);
  patch.replace(root.result(),
                patch.transpose(patch.unsqueeze(transpose->operand(0), *added), wider));
  return patch;
}

// Moving only the unit axes that an Unsqueeze added is adding them elsewhere.
Result<Patch> moveUnitAxes(Node& root) {
  const Node* unsqueeze = root.operand(0)->producer(Op::Unsqueeze);
  const Ints perm = permutationOf(root);
  const auto added =
      unsqueeze ? constantAxes(unsqueeze->operand(1), root.operand(0)->rank()) : std::nullopt;
  if (!added || perm.empty() || !std::ranges::is_sorted(without(perm, *added))) return noMatch();
  Ints positions;
  for (int axis = 0; axis < std::ssize(perm); ++axis)
    if (contains(*added, perm[axis])) positions.push_back(axis);
  Patch patch(root);
  patch.replace(root.result(), patch.unsqueeze(unsqueeze->operand(0), positions));
  return patch;
}

bool takesTransposedOperands(Op op) { return isElementwise(op) || op == Op::Concat; }

constexpr Rule kTransposeRules[] = {
    {"merge-transposes", on<Op::Transpose>, mergeTransposes},
    {"move-unit-axes", on<Op::Transpose>, moveUnitAxes},
    {"sink-past-elementwise", takesTransposedOperands, sinkPastElementwise},
    {"sink-past-pad", on<Op::Pad>, sinkPastPad},
    {"sink-past-dropped-axes", on<Op::Squeeze, Op::Gather>, sinkPastDroppedAxes},
    {"sink-past-unsqueeze", on<Op::Unsqueeze>, sinkPastUnsqueeze},
};

}  // namespace

std::span<const Rule> transposeRules() { return kTransposeRules; }

}  // namespace cellfuse::passes
