#include "ir/dim_rounding.h"

#include <algorithm>

#include "ir/dim_expression.h"

namespace cellfuse {

int64_t roundingOf(const Dim& size, const std::string& symbol) {
  if (std::ranges::count(size.symbols(), symbol) == 0) return 1;
  for (const DimTerm& term : DimAlgebra::termsOf(size)) {
    for (const auto& atom : term.factors) {
      for (const Dim& argument : atom->arguments)
        if (const int64_t inner = roundingOf(argument, symbol); inner > 1) return inner;
      if (atom->kind == DimAtom::Kind::FloorDiv && atom->arguments[1].isConstant() &&
          std::ranges::count(atom->arguments[0].symbols(), symbol) > 0)
        return atom->arguments[1].value();
    }
  }
  return 1;
}

Dim slopeOf(const Dim& size, const std::string& symbol) {
  const auto at = [&](int64_t number) {
    const auto value =
        size.evaluate([&](const std::string& name) { return name == symbol ? number : 1; });
    return value ? Dim(*value) : Dim();
  };
  return at(1) - at(0);
}

}  // namespace cellfuse
