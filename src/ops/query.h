#pragma once

#include <optional>

#include "ir/indexing.h"
#include "ir/walk.h"
#include "ops/traits.h"

// Questions that many passes ask of the IR. All accept a null value, and answer "no" for it.

namespace cellfuse {

/// The elements of an integer or bool tensor, if they are constant or inferred to be.
std::optional<Ints> constantInts(const Value* value);
std::optional<Ints> constantInts(const Tensor* tensor);
/// The same, for a tensor of one element.
std::optional<int64_t> constantInt(const Value* value);
/// The symbolic value of an integer tensor of one element; unknown otherwise.
Dim scalarContents(const Value* value);
/// The element of a numeric constant that has exactly one, whatever its rank.
std::optional<double> constantScalar(const Value* value);
/// The number that every element is known to have, whatever the shape: a uniform constant, a
/// ConstantOfShape, or an expansion or rearrangement of one.
std::optional<double> splatOf(const Value* value);
inline bool isZeros(const Value* value) { return splatOf(value) == 0.0; }

/// Whether running the node twice gives the same results: it is neither random nor foreign, nor is
/// anything nested in it. Only such nodes may be merged, folded or moved across a loop's boundary.
bool isDeterministic(const Node& node);

/// `value` before any operators that only add, drop or regroup axes.
Value* beforeReshapes(Value* value);
/// The axes that a constant operand lists, counted from the front of `rank` axes.
template <class Operand>
std::optional<Ints> constantAxes(const Operand* axes, int rank) {
  std::optional<Ints> list = constantInts(axes);
  return list && rank >= 0 ? normalizeAxes(*std::move(list), rank) : std::nullopt;
}

/// Whether every element is 0 or 1, because it is a bool or was cast from one.
bool isZeroOrOne(const Value* value);
/// Both are tensors, and their shapes are proven equal.
bool haveSameShape(const Value* a, const Value* b);
}  // namespace cellfuse
