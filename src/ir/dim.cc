#include "ir/dim.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>

#include "ir/dim_expression.h"
#include "support/result.h"

namespace cellfuse {
namespace {

using Kind = DimAtom::Kind;
using Factors = DimTerm::Factors;

// A longer expression becomes an unknown, which keeps every operation's cost bounded.
constexpr int kMaxWeight = 64;
// It has no negation, so it is allowed as a constant but not inside an expression.
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();

constexpr auto kByText = [](const auto& a, const auto& b) { return a->text < b->text; };

// Graded lexicographic order, which multiplication preserves; long division relies on that.
bool comesFirst(const DimTerm& a, const DimTerm& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, kByText);
}

bool divides(const Factors& part, const Factors& whole) {
  return std::ranges::includes(whole, part, kByText);
}

Factors without(const Factors& whole, const Factors& part) {
  Factors rest;
  std::ranges::set_difference(whole, part, std::back_inserter(rest), kByText);
  return rest;
}

void collectSymbols(const Dim& dim, std::vector<std::string>& names) {
  const Dim::Expression* expression = DimAlgebra::expressionOf(dim);
  if (!expression) return;
  for (const DimTerm& term : expression->terms) {
    for (const auto& atom : term.factors) {
      if (atom->arguments.empty()) names.push_back(atom->name);
      for (const Dim& argument : atom->arguments) collectSymbols(argument, names);
    }
  }
}

using Valuation = std::function<int64_t(const std::string&)>;

Dim valueOfAtom(const DimAtom& atom, const Valuation& valueOf) {
  if (atom.arguments.empty()) return valueOf(atom.name);
  std::optional<Dim> result;
  for (const Dim& argument : atom.arguments) {
    const std::optional<int64_t> number = argument.evaluate(valueOf);
    if (!number) return {};
    const auto combine = atom.kind == Kind::FloorDiv ? floorDiv
                         : atom.kind == Kind::Min    ? minOf
                         : atom.kind == Kind::Max    ? maxOf
                                                     : broadcast;
    result = result ? combine(*result, *number) : Dim(*number);
  }
  return result.value_or(Dim());
}

// q such that a = q * b as polynomials; unknown if there is none.
Dim exactQuotient(Dim remainder, const Dim& divisor) {
  const DimTerm leading = DimAlgebra::termsOf(divisor).front();
  Dim quotient = 0;
  while (remainder.isKnown() && !remainder.is(0)) {
    const DimTerm top = DimAlgebra::termsOf(remainder).front();
    if (!divides(leading.factors, top.factors) || top.coefficient % leading.coefficient != 0)
      return {};
    const Dim step = DimAlgebra::sum(
        {{top.coefficient / leading.coefficient, without(top.factors, leading.factors)}});
    quotient = quotient + step;
    remainder = quotient.isKnown() ? remainder - step * divisor : Dim();
  }
  return remainder.isKnown() ? quotient : Dim();
}

int64_t floorQuotient(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

// floorDiv of an expression in which only the constant term, 0 <= offset < divisor, was reduced.
Dim divideRemainder(Polynomial terms, int64_t offset, int64_t divisor) {
  int64_t common = divisor;
  for (const DimTerm& term : terms) common = std::gcd(common, term.coefficient);
  for (DimTerm& term : terms) term.coefficient /= common;
  offset /= common;
  divisor /= common;

  const Dim variable = DimAlgebra::sum(std::move(terms));
  const DimAtom* inner = DimAlgebra::loneAtom(variable);
  if (inner && inner->kind == Kind::FloorDiv && inner->arguments[1].isConstant()) {
    const Dim& first = inner->arguments[1];
    return floorDiv(inner->arguments[0] + first * offset, first * divisor);
  }
  const Dim rest = variable + offset;
  if (provenAtMost(0, rest) && provenAtMost(rest, divisor - 1)) return 0;
  return DimAlgebra::atom(Kind::FloorDiv, {}, {rest, divisor});
}

Dim divideByPositive(const Dim& a, int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  int64_t offset = 0;
  for (DimTerm& term : DimAlgebra::termsOf(a)) {
    if (term.factors.empty()) {
      whole.push_back({floorQuotient(term.coefficient, divisor), {}});
      offset = term.coefficient % divisor;
      if (offset < 0) offset += divisor;
    } else if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, std::move(term.factors)});
    } else {
      rest.push_back(std::move(term));
    }
  }
  return DimAlgebra::sum(std::move(whole)) + divideRemainder(std::move(rest), offset, divisor);
}

// The divisor is not zero wherever the quotient has a meaning, so shared factors cancel.
Dim divideByExpression(const Dim& a, const Dim& b) {
  if (Dim exact = exactQuotient(a, b); exact.isKnown()) return exact;
  Polynomial divisor = DimAlgebra::termsOf(b);
  Polynomial dividend = DimAlgebra::termsOf(a);
  const Factors& factors = divisor.front().factors;
  const auto hasFactors = [&](const DimTerm& term) { return divides(factors, term.factors); };
  if (divisor.size() > 1 || !std::ranges::all_of(dividend, hasFactors))
    return DimAlgebra::atom(Kind::FloorDiv, {}, {a, b});
  for (DimTerm& term : dividend) term.factors = without(term.factors, factors);
  return floorDiv(DimAlgebra::sum(std::move(dividend)), divisor.front().coefficient);
}

// Min, Max and Broadcast are associative, commutative and idempotent. `hides(x, y)` says that the
// result of x and y is x.
Dim combineAsSet(Kind kind, const Dim& a, const Dim& b, bool (*hides)(const Dim&, const Dim&)) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (hides(a, b)) return a;
  if (hides(b, a)) return b;
  const auto membersOf = [kind](const Dim& dim) {
    const DimAtom* atom = DimAlgebra::loneAtom(dim);
    return atom && atom->kind == kind ? atom->arguments : Dims{dim};
  };
  Dims members = membersOf(a);
  for (const Dim& added : membersOf(b)) {
    if (std::ranges::any_of(members, [&](const Dim& kept) { return hides(kept, added); })) continue;
    std::erase_if(members, [&](const Dim& kept) { return hides(added, kept); });
    members.push_back(added);
  }
  if (members.size() == 1) return members.front();
  std::ranges::sort(members, {}, &Dim::str);
  return DimAlgebra::atom(kind, {}, std::move(members));
}

bool isNeverOne(const Dim& size) {
  if (size.isConstant()) return !size.is(1);
  if (!size.isKnown()) return false;
  int64_t common = 0;
  for (const DimTerm& term : DimAlgebra::expressionOf(size)->terms)
    common = std::gcd(common, term.coefficient);
  return common > 1 || provenAtMost(2, size);
}

}  // namespace

Polynomial DimAlgebra::termsOf(const Dim& dim) {
  if (dim.expression_) return dim.expression_->terms;
  return dim.constant_ == 0 ? Polynomial{} : Polynomial{{dim.constant_, {}}};
}

const DimAtom* DimAlgebra::loneAtom(const Dim& dim) {
  if (!dim.expression_ || dim.expression_->terms.size() != 1) return nullptr;
  const DimTerm& term = dim.expression_->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Dim DimAlgebra::sum(Polynomial terms) {
  std::ranges::sort(terms, comesFirst);
  Polynomial merged;
  for (DimTerm& term : terms) {
    if (merged.empty() || comesFirst(merged.back(), term)) {
      merged.push_back(std::move(term));
    } else if (int64_t& total = merged.back().coefficient;
               __builtin_add_overflow(total, term.coefficient, &total)) {
      return {};
    }
  }
  std::erase_if(merged, [](const DimTerm& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged.front().factors.empty()) return merged.front().coefficient;

  int weight = 0;
  for (const DimTerm& term : merged) {
    if (term.coefficient == kLowest) return {};
    ++weight;
    for (const auto& atom : term.factors) weight += atom->weight;
  }
  if (weight > kMaxWeight) return {};
  std::string text = textOf(merged);
  Dim result = 0;
  result.expression_ = std::make_shared<const Dim::Expression>(
      Dim::Expression{std::move(merged), std::move(text), weight});
  return result;
}

Dim DimAlgebra::atom(Kind kind, std::string name, Dims arguments) {
  DimAtom atom{kind, std::move(name), std::move(arguments)};
  for (const Dim& argument : atom.arguments) {
    if (!argument.isKnown() || argument.is(kLowest)) return {};
    atom.weight += argument.expression_ ? argument.expression_->weight : 1;
  }
  atom.text = textOf(atom);
  return sum({{1, {std::make_shared<const DimAtom>(std::move(atom))}}});
}

Dim Dim::symbol(std::string name) { return DimAlgebra::atom(Kind::Size, std::move(name), {}); }

Dim Dim::signedSymbol(std::string name) {
  return DimAlgebra::atom(Kind::Signed, std::move(name), {});
}

int64_t Dim::value() const {
  CF_ASSERT(isConstant());
  return constant_;
}

std::optional<std::string> Dim::symbolName() const {
  const DimAtom* atom = DimAlgebra::loneAtom(*this);
  if (!atom || !atom->arguments.empty()) return std::nullopt;
  return atom->name;
}

std::vector<std::string> Dim::symbols() const {
  std::vector<std::string> names;
  collectSymbols(*this, names);
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

bool Dim::operator==(const Dim& other) const {
  if (expression_ && other.expression_)
    return expression_ == other.expression_ || expression_->text == other.expression_->text;
  return expression_ == other.expression_ && known_ == other.known_ && constant_ == other.constant_;
}

std::optional<int64_t> Dim::evaluate(const Valuation& valueOf) const {
  Dim total = expression_ ? Dim(0) : *this;
  if (expression_) {
    for (const DimTerm& term : expression_->terms) {
      Dim product = term.coefficient;
      for (const auto& atom : term.factors) product = product * valueOfAtom(*atom, valueOf);
      total = total + product;
    }
  }
  return total.isKnown() ? std::optional(total.value()) : std::nullopt;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (a.is(0)) return b;
  if (b.is(0)) return a;
  if (int64_t total = 0; a.isConstant() && b.isConstant())
    return __builtin_add_overflow(a.value(), b.value(), &total) ? Dim() : Dim(total);
  Polynomial terms = DimAlgebra::termsOf(a);
  std::ranges::move(DimAlgebra::termsOf(b), std::back_inserter(terms));
  return DimAlgebra::sum(std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) {
  if (int64_t difference = 0; a.isConstant() && b.isConstant())
    return __builtin_sub_overflow(a.value(), b.value(), &difference) ? Dim() : Dim(difference);
  return a.sameAs(b) ? Dim(0) : a + b * -1;
}

Dim operator*(const Dim& a, const Dim& b) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (a.is(1)) return b;
  if (b.is(1)) return a;
  if (int64_t product = 0; a.isConstant() && b.isConstant())
    return __builtin_mul_overflow(a.value(), b.value(), &product) ? Dim() : Dim(product);
  const Polynomial right = DimAlgebra::termsOf(b);
  Polynomial products;
  for (const DimTerm& x : DimAlgebra::termsOf(a)) {
    for (const DimTerm& y : right) {
      DimTerm& product = products.emplace_back();
      if (__builtin_mul_overflow(x.coefficient, y.coefficient, &product.coefficient)) return {};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors), kByText);
    }
  }
  return DimAlgebra::sum(std::move(products));
}

Dim floorDiv(const Dim& a, const Dim& b) {
  if (!a.isKnown() || !b.isKnown() || b.is(0)) return {};
  if (b.is(1) || b.is(-1)) return a * b;
  if (a.isConstant() && b.isConstant()) return floorQuotient(a.value(), b.value());
  if (a.is(kLowest)) return {};
  if (!b.isConstant()) return divideByExpression(a, b);
  return b.value() > 0 ? divideByPositive(a, b.value()) : floorDiv(a * -1, b * -1);
}

Dim minOf(const Dim& a, const Dim& b) { return combineAsSet(Kind::Min, a, b, provenAtMost); }

Dim maxOf(const Dim& a, const Dim& b) {
  return combineAsSet(Kind::Max, a, b,
                      [](const Dim& x, const Dim& y) { return provenAtMost(y, x); });
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (b.is(1) || a == b) return a;
  if (a.is(1)) return b;
  if (a.isConstant()) return b.isConstant() ? Dim() : a;
  if (b.isConstant()) return b;
  if (isNeverOne(a)) return a;
  if (isNeverOne(b)) return b;
  return combineAsSet(Kind::Broadcast, a, b, [](const Dim& x, const Dim& y) { return x == y; });
}

}  // namespace cellfuse
