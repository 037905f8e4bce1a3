#pragma once

#include "ir/graph.h"

// Where the numbers of a small integer tensor come from, beyond what inference proves.

namespace cellfuse::c_writer {

struct Element {
  const Value* value;
  size_t index;

  /// What inference knows it as.
  Dim contents() const;
  /// The element of an operand that this one, of an element-wise node, is computed from.
  Element operand(int number) const;
  /// The element that this one is a copy of, or else itself.
  Element origin() const;
};

/// Whether a bound of a Slice lies past an end of any axis.
bool isFarBound(const Dim& bound);

/// The element as a formula of sizes and data, if nothing wraps around and no Where picks a far
/// bound. That is likely, but a result must check whatever it concludes.
Dim likelyFormulaOf(const Element& element);

}  // namespace cellfuse::c_writer
