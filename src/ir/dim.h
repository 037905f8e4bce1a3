#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cellfuse {

/// An integer known at conversion time as a constant, as an expression of symbols, or not at all:
/// the size of an axis, or an element of a small integer tensor.
///
/// Expressions are kept in a canonical form (a polynomial over symbols and over floorDiv, min, max
/// and broadcast of expressions), so equal forms mean equal numbers. Arithmetic on an unknown, or
/// arithmetic that overflows, gives an unknown.
class Dim {
 public:
  Dim() = default;  ///< Unknown.
  Dim(int64_t constant) : constant_(constant), known_(true) {}

  /// A size, so never negative. Equal names mean equal sizes. Names that start with '?' are made up
  /// by cellfuse and are not shown to users.
  static Dim symbol(std::string name);
  /// A number of either sign that is only known at run time. Its name starts with '?'.
  static Dim signedSymbol(std::string name);
  /// Reads what str() writes.
  static std::optional<Dim> parse(std::string_view text);

  bool isKnown() const { return known_; }
  bool isConstant() const { return known_ && !expression_; }
  bool is(int64_t constant) const { return isConstant() && constant_ == constant; }
  /// Requires isConstant().
  int64_t value() const;
  /// The name, if this is a lone symbol.
  std::optional<std::string> symbolName() const;
  /// Every symbol that occurs, sorted, each once.
  std::vector<std::string> symbols() const;

  /// Proven equal. Unlike ==, which compares forms, it is false for two unknowns.
  bool sameAs(const Dim& other) const { return known_ && *this == other; }
  bool operator==(const Dim& other) const;

  /// A proven lower bound, given that every size symbol is at least `smallestSize`.
  std::optional<int64_t> lowerBound(int64_t smallestSize = 0) const;
  /// The number, given one for each symbol.
  std::optional<int64_t> evaluate(const std::function<int64_t(const std::string&)>& valueOf) const;

  /// "7", "T", "2*T+1", "?".
  std::string str() const;

  struct Expression;

 private:
  friend struct DimAlgebra;

  std::shared_ptr<const Expression> expression_;
  int64_t constant_ = 0;
  bool known_ = false;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim floorDiv(const Dim& a, const Dim& b);
Dim minOf(const Dim& a, const Dim& b);
Dim maxOf(const Dim& a, const Dim& b);
/// The size that two sizes broadcast to, given that they do.
Dim broadcast(const Dim& a, const Dim& b);
/// Whether a <= b is proven for all values of the symbols.
bool provenAtMost(const Dim& a, const Dim& b);

using Dims = std::vector<Dim>;

}  // namespace cellfuse
