#pragma once

#include "ir/dim.h"

// The inside of a Dim. Only the files that implement ir/dim.h include this, and the one that
// writes sizes as C.

namespace cellfuse {

/// A factor that polynomial arithmetic cannot take apart.
struct DimAtom {
  enum class Kind : uint8_t { Size, Signed, FloorDiv, Min, Max, Broadcast };

  Kind kind;
  std::string name;  ///< Of a Size or a Signed.
  Dims arguments;    ///< Of the others; sorted, except for FloorDiv.
  std::string text;  ///< Tells atoms apart, and orders them.
  int weight = 1;    ///< How many terms and atoms it holds.
};

struct DimTerm {
  using Factors = std::vector<std::shared_ptr<const DimAtom>>;

  int64_t coefficient;
  Factors factors;  ///< Sorted, with a power as repeats; none in the constant term.
};

/// Terms of the highest degree first, none zero, no two with the same factors.
using Polynomial = std::vector<DimTerm>;

struct Dim::Expression {
  Polynomial terms;
  std::string text;
  int weight = 0;
};

struct DimAlgebra {
  /// Of a known Dim.
  static Polynomial termsOf(const Dim& dim);
  /// Null for a constant or an unknown.
  static const Dim::Expression* expressionOf(const Dim& dim) { return dim.expression_.get(); }
  /// The atom, if `dim` is nothing but one.
  static const DimAtom* loneAtom(const Dim& dim);
  /// Adds terms given in any order. Unknown if that overflows or the result is too long.
  static Dim sum(Polynomial terms);
  /// An atom as it stands, without simplification.
  static Dim atom(DimAtom::Kind kind, std::string name, Dims arguments);

  static std::string textOf(const DimAtom& atom);
  static std::string textOf(const Polynomial& terms);
};

}  // namespace cellfuse
