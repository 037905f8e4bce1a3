#include <algorithm>
#include <unordered_set>

#include "ir/indexing.h"
#include "ir/query.h"
#include "ir/slice.h"
#include "write/tflite/lower/expansions.h"
#include "write/tflite/lower/term.h"

// simplify() moves a Transpose only where that adds none. Here one that follows a convolution
// passes every user that it can, because the next convolution will undo it: an operator on
// Transpose(x) becomes one on x, the "stored" form, and its other operands are brought into the
// same order.

namespace cellfuse::tflite_writer {
namespace {

// Transposes x, merged with the Transpose that made it.
Value* permuted(Builder& b, Value* x, Ints perm) {
  const Node* inner = x->producer(Op::Transpose);
  const Ints first = inner ? permutationOf(*inner) : Ints();
  if (!inner || first.size() != perm.size()) return b.transpose(x, perm);
  for (int64_t& axis : perm) axis = first[axis];
  return b.transpose(inner->operand(0), perm);
}

// The permutation that sorts like `keys`.
Ints ranksOf(const Ints& keys) {
  Ints order = countingFrom(0, std::ssize(keys));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return keys[i]; });
  return inversePermutation(order);
}

// Rewrites one node for operands whose axis i is stored at perm[i].
class Sinker {
 public:
  Sinker(Node& node, Ints perm) : node_(node), b_(node), perm_(std::move(perm)) {}

  // The results, or nothing if the node needs its axes where they are.
  Values sink() {
    if (isElementwise(node_.op())) return onAllOperands(node_.attrs());
    if (isReduction(node_.op())) return onListedAxes(node_.attrs().getInt("keepdims", 1) == 0);
    switch (node_.op()) {
      case Op::ArgMax:
      case Op::ArgMin:
      case Op::Concat:
      case Op::Flip:
      case Op::Gather:
      case Op::Split:
        return onNamedAxis();
      case Op::Expand:
      case Op::Pad:
      case Op::Tile:
        return onNumbersPerAxis();
      case Op::Flatten:
      case Op::Reshape:
        return reshape();
      case Op::Identity:
        return {node_.operand(0)};
      case Op::Shape: {
        Value* sizes = b_.add(Op::Gather, {b_.shapeOf(stored(node_.operand(0))), b_.ints(perm_)});
        return {b_.slice(sizes, 0, node_.attrs().getInt("start"),
                         node_.attrs().getInt("end", kFarIndex))};
      }
      case Op::Slice:
        return slice();
      case Op::Squeeze:
        return onListedAxes(true);
      case Op::Unsqueeze:
        return unsqueeze();
      default:
        return {};
    }
  }

 private:
  int rank() const { return static_cast<int>(perm_.size()); }

  Value* stored(Value* x) {
    return permuted(b_, b_.unsqueeze(x, countingFrom(0, rank() - x->rank())),
                    inversePermutation(perm_));
  }

  Value* storedAxes(Ints axes) {
    for (int64_t& axis : axes) axis = perm_[axis];
    return b_.ints(axes);
  }

  Values rebuild(Values operands, const Attributes& attrs, const Ints& droppedAxes = {}) {
    operands[0] = stored(operands[0]);
    return finish(operands, attrs, droppedAxes);
  }

  Values finish(const Values& operands, const Attributes& attrs, const Ints& droppedAxes = {}) {
    Ints rest;
    for (int axis = 0; axis < rank(); ++axis)
      if (!contains(droppedAxes, axis)) rest.push_back(perm_[axis]);
    Values results = b_.addMany(node_.op(), operands, node_.resultCount(), attrs);
    for (Value*& result : results) result = b_.transpose(result, ranksOf(rest));
    return results;
  }

  Values onAllOperands(const Attributes& attrs) {
    if (node_.result()->rank() != rank()) return {};
    Values operands = node_.operands();
    if (std::ranges::any_of(operands, [](const Value* x) { return x && x->rank() < 0; })) return {};
    for (Value*& operand : operands) {
      const bool isNumber =
          operand && operand->rank() < rank() && operand->shape().elementCount().is(1);
      if (operand && !isNumber) operand = stored(operand);
    }
    return finish(operands, attrs);
  }

  Values onListedAxes(bool dropsThem) {
    const std::optional<Ints> axes = constantAxes(node_.operand(1), rank());
    if (!axes || axes->empty()) return {};
    return rebuild({node_.operand(0), storedAxes(*axes)}, node_.attrs(),
                   dropsThem ? *axes : Ints());
  }

  Values onNamedAxis() {
    const std::optional<int> axis = axisOf(node_);
    if (!axis) return {};
    Attributes attrs = node_.attrs();
    attrs.set("axis", perm_[*axis]);
    if (node_.is(Op::Concat)) return onAllOperands(attrs);
    const int change = node_.result()->rank() - rank();
    if (change != 0 && (change != -1 || node_.result()->rank() < 0)) return {};
    return rebuild(node_.operands(), attrs, change == 0 ? Ints() : Ints{*axis});
  }

  Values onNumbersPerAxis() {
    Ints order = inversePermutation(perm_);
    if (node_.is(Op::Pad))
      for (int axis = 0; axis < rank(); ++axis) order.push_back(order[axis] + rank());
    Values operands = node_.operands();
    if (node_.operand(3) || !operands[1]->shape()[0].is(std::ssize(order))) return {};
    operands[1] = b_.add(Op::Gather, {operands[1], b_.ints(order)});
    return rebuild(operands, node_.attrs());
  }

  Values slice() {
    const std::optional<Ints> axes = slicedAxes(node_);
    if (!axes) return {};
    return rebuild(
        {node_.operand(0), node_.operand(1), node_.operand(2), storedAxes(*axes), node_.operand(4)},
        {});
  }

  // A new axis is stored in front of the next one, but never after the channels.
  Values unsqueeze() {
    const int wider = node_.result()->rank();
    const std::optional<Ints> added = constantAxes(node_.operand(1), wider);
    if (!added) return {};
    Ints keys, places;
    int next = 0;
    for (int axis = 0; axis < wider; ++axis)
      keys.push_back(contains(*added, axis) ? 2 * (next < rank() ? perm_[next] : rank() - 1)
                                            : 2 * perm_[next++] + 1);
    const Ints perm = ranksOf(keys);
    for (const int64_t axis : *added) places.push_back(perm[axis]);
    return {b_.transpose(b_.unsqueeze(stored(node_.operand(0)), places), perm)};
  }

  // A reshape splits and joins runs of axes. It can pass if each run is stored in one piece.
  Values reshape() {
    Value* x = node_.operand(0);
    const Shape& from = x->shape();
    const Shape& to = node_.result()->shape();
    if (to.rank() < 1) return {};
    Ints keys;
    Values sizes;
    for (int next = 0; std::ssize(keys) < to.rank();) {
      if (to[std::ssize(keys)].is(1)) {
        const bool isOld = next < rank() && from[next].is(1);
        keys.push_back(isOld ? perm_[next++] : keys.empty() ? 0 : keys.back());
        sizes.push_back(b_.intScalar(1));
      } else if (!regroupRun(next, keys, sizes)) {
        return {};
      }
    }
    if (std::ranges::count(sizes, b_.intScalar(-1)) > 1) return {};
    const Ints perm = ranksOf(keys);
    Values target(sizes.size());
    for (size_t axis = 0; axis < sizes.size(); ++axis) target[perm[axis]] = sizes[axis];
    return {b_.transpose(reshapeTo(b_, stored(x), target), perm)};
  }

  // Finds the shortest runs of old axes from `next` on, and of new ones, that hold as many
  // elements.
  bool regroupRun(int& next, Ints& keys, Values& sizes) {
    Value* x = node_.operand(0);
    const Shape& from = x->shape();
    const Shape& to = node_.result()->shape();
    while (next < rank() && from[next].is(1)) ++next;
    const int first = static_cast<int>(keys.size());
    Dim old = 1;
    for (int end = next; end < rank() && perm_[end] - perm_[next] == end - next; ++end) {
      old = old * from[end];
      Dim made = 1;
      for (int last = first; last < to.rank(); ++last) {
        made = made * to[last];
        if (!made.sameAs(old)) continue;
        for (int axis = first; axis <= last; ++axis) {
          keys.push_back(perm_[next]);
          sizes.push_back(to[axis].isConstant()         ? b_.intScalar(to[axis].value())
                          : to[axis].sameAs(from[next]) ? b_.sizeOf(stored(x), perm_[next])
                                                        : b_.intScalar(-1));
        }
        next = end + 1;
        return true;
      }
    }
    return false;
  }

  Node& node_;
  Builder b_;
  Ints perm_;
};

class Propagation {
 public:
  void visit(Node& node) {
    if (node.is(Op::Transpose)) {
      if (!node.operand(0)->producer(Op::Transpose) || permutationOf(node).empty()) return;
      Builder b(node);
      replace(node, {permuted(b, node.operand(0), permutationOf(node))});
      return;
    }
    if (const Node* transpose = transposeBefore(node)) {
      const Values results = Sinker(node, permutationOf(*transpose)).sink();
      for (const Value* result : results) {
        const Node* moved = result->producer(Op::Transpose);
        images_.insert(moved ? moved->operand(0) : result);
      }
      if (!results.empty()) replace(node, results);
      return;
    }
    const bool passesOn = !isProduct(node.op()) && !isCell(node.op()) && node.regions().empty();
    const auto isImage = [&](const Value* operand) { return images_.contains(operand); };
    if (node.is(Op::ChannelsLast) || (passesOn && std::ranges::any_of(node.operands(), isImage)))
      images_.insert(node.results().begin(), node.results().end());
  }

 private:
  static void replace(Node& node, const Values& results) {
    for (Value* old : node.results()) old->replaceAllUsesWith(results[old->index()]);
    node.erase();
  }

  const Node* transposeBefore(const Node& node) const {
    const bool takesAny = isElementwise(node.op()) || node.is(Op::Concat);
    for (int i = 0; i < (takesAny ? node.operandCount() : 1); ++i) {
      const Node* transpose = node.operand(i) ? node.operand(i)->producer(Op::Transpose) : nullptr;
      if (transpose && transpose->parent() == node.parent() &&
          images_.contains(transpose->operand(0)) && !permutationOf(*transpose).empty() &&
          (!takesAny || transpose->result()->rank() == node.result()->rank()))
        return transpose;
    }
    return nullptr;
  }

  // What is computed from a convolution's result, in the order that it is stored in.
  std::unordered_set<const Value*> images_;
};

}  // namespace

void sinkLayoutTransposes(Graph& graph) {
  Propagation propagation;
  walk(graph.body(), [&](Node& node) { propagation.visit(node); });
}

}  // namespace cellfuse::tflite_writer
