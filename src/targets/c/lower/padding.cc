// Pads as gathers: those that reflect, and those whose amounts are data though their sum is not.

#include <algorithm>

#include "ops/infer/infer.h"
#include "targets/c/elements.h"
#include "targets/c/lower/lower.h"
#include "targets/lower/expansions.h"

namespace cellfuse::c_writer {
namespace {

using namespace lowering;

// The places from 0 to size - 1 that mirrors at both ends show at `places`.
Term mirroredPlaces(const Term& places, const Term& size) {
  const Term period = atLeast(size * 2 - 2, 1);
  const Term phase = places.apply(Op::Mod, period);
  return phase.apply(Op::Min, period - phase);
}

bool isSizeOfAnInput(const std::string& symbol, const Graph& graph) {
  return std::ranges::any_of(graph.body().arguments(), [&](const Value* input) {
    return std::ranges::any_of(input->shape().dims(), [&](const Dim& size) {
      return std::ranges::binary_search(size.symbols(), symbol);
    });
  });
}

// What a Pad adds to an axis, if that is a number or gives it a size that is free of data.
Dim addedBy(const Node& pad, size_t axis) {
  const Element before{pad.operand(1), axis};
  const Element after{pad.operand(1), axis + pad.operand(0)->rank()};
  const Dim likely = likelyFormulaOf(before) + likelyFormulaOf(after);
  if (likely.isConstant()) return likely;
  const Dim added = before.contents() + after.contents();
  return isMadeOfSizes(added) ? added : Dim();
}

// Whether the amounts depend on something that the result's size does not.
bool amountsCancel(const Node& pad, size_t axis) {
  const Value* x = pad.operand(0);
  const Dim size = x->shape()[static_cast<int>(axis)] + addedBy(pad, axis);
  const auto cancels = [&](const std::string& symbol) {
    return !std::ranges::binary_search(size.symbols(), symbol) &&
           !isSizeOfAnInput(symbol, pad.graph());
  };
  return size.isKnown() &&
         (std::ranges::any_of(Element{pad.operand(1), axis}.contents().symbols(), cancels) ||
          std::ranges::any_of(Element{pad.operand(1), axis + x->rank()}.contents().symbols(),
                              cancels));
}

// Negative amounts crop.
Value* gatheredAlong(Builder& b, Value* x, const Node& pad, int axis) {
  const op::Pad given(pad);
  const Term before(b, b.pick(pad.operand(1), 0, axis));
  const Term after(b, b.pick(pad.operand(1), 0, axis + x->rank()));
  const Term size = sizeOf(b, x, axis);
  const Dim likely = addedBy(pad, axis);
  const Term added = likely.isConstant() ? Term(b, b.intScalar(likely.value())) : before + after;
  Term places = Term(b, b.iota(size + added)) - before;
  if (given.mode() == op::PadMode::Constant) {
    Ints border(2 * static_cast<size_t>(x->rank()), 0);
    border[axis] = border[axis + x->rank()] = 1;
    x = b.add(Op::Pad, {x, b.ints(border), given.value()});
    places = atLeast(places, -1).apply(Op::Min, size) + 1;
  } else {
    const Term first = atLeast(-before, 0);
    const Term kept = size - first - atLeast(-after, 0);
    places = places - first;
    places =
        first + (given.mode() == op::PadMode::Reflect ? mirroredPlaces(places, kept)
                 : given.mode() == op::PadMode::Wrap  ? places.apply(Op::Mod, kept)
                                                     : atLeast(places, 0).apply(Op::Min, kept - 1));
  }
  // If the amounts have wrapped around, an index out of range reports it.
  if (likely.isConstant()) places = where(equal(before + after, added), places, size + 2);
  return b.add(Op::Gather, {x, places}, {{"axis", axis}});
}

}  // namespace

Value* reflected(Builder& b, const Node& pad) {
  if (op::Pad(pad).mode() != op::PadMode::Reflect || op::Pad(pad).axisList()) return nullptr;
  Value* x = pad.operand(0);
  const int rank = x->rank();
  for (int axis = 0; axis < rank; ++axis) {
    const Term before(b, b.pick(pad.operand(1), 0, axis));
    const Term added = before + b.pick(pad.operand(1), 0, axis + rank);
    if (constantInt(added) == 0) continue;
    const Term size = sizeOf(b, x, axis);
    const Term places = Term(b, b.iota(size + added)) - before;
    x = b.add(Op::Gather, {x, mirroredPlaces(places, size)}, {{"axis", axis}});
  }
  return x;
}

Values expandShiftingPad(Builder& b, const Node& node) {
  if (!node.is(Op::Pad) || !node.operand(1) || constantInts(node.operand(1))) return {};
  if (op::Pad(node).axisList()) return expandIndexing(b, node);
  Value* x = node.operand(0);
  const int rank = x->rank();
  Ints shifted;
  for (int axis = 0; axis < rank; ++axis)
    if (amountsCancel(node, axis)) shifted.push_back(axis);
  if (shifted.empty()) return {};
  Values rest;
  for (int entry = 0; entry < 2 * rank; ++entry)
    rest.push_back(contains(shifted, entry % rank) ? b.intScalar(0)
                                                   : b.pick(node.operand(1), 0, entry));
  for (const int64_t axis : shifted) x = gatheredAlong(b, x, node, static_cast<int>(axis));
  return {b.add(Op::Pad, {x, b.shapeFrom(rest), op::Pad(node).value()}, node.attrs())};
}

}  // namespace cellfuse::c_writer
