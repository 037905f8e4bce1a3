#include "targets/c/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/dim_expression.h"
#include "support/limits.h"

namespace cellfuse::c_writer {
namespace {

using AtomKind = DimAtom::Kind;

Dim combined(AtomKind kind, const Dim& a, const Dim& b) {
  return kind == AtomKind::FloorDiv ? floorDiv(a, b)
         : kind == AtomKind::Min    ? minOf(a, b)
         : kind == AtomKind::Max    ? maxOf(a, b)
                                    : broadcast(a, b);
}

Dim asDim(const std::shared_ptr<const DimAtom>& atom) { return DimAlgebra::sum({{1, {atom}}}); }

void requireKnown(const Dim& number) {
  if (number.isKnown()) return;
  throw Refused(refuse(Reason::Limit, {}, "the model's sizes are too intricate to write as C")
                    .advise("fix the open sizes of the inputs with --shape"));
}

std::string spelled(const Dim& number);

std::string spelled(const DimAtom& atom) {
  if (atom.arguments.empty()) return atom.name;
  std::string text = spelled(atom.arguments[0]);
  const char* function = atom.kind == AtomKind::FloorDiv ? "cf_floor_div"
                         : atom.kind == AtomKind::Min    ? "cf_min"
                         : atom.kind == AtomKind::Max    ? "cf_max"
                                                         : "cf_broadcast";
  for (size_t i = 1; i < atom.arguments.size(); ++i)
    text = fmt::format("{}({}, {})", function, text, spelled(atom.arguments[i]));
  return text;
}

std::string spelled(const Dim& number) {
  std::string text;
  for (const DimTerm& term : DimAlgebra::termsOf(number)) {
    Strings factors;
    for (const auto& atom : term.factors) factors.push_back(spelled(*atom));
    if (factors.empty() || std::abs(term.coefficient) != 1)
      factors.push_back(std::to_string(std::abs(term.coefficient)));
    const bool isNegative = term.coefficient < 0;
    text += text.empty() ? (isNegative ? "-" : "") : isNegative ? " - " : " + ";
    text += fmt::format("{}", fmt::join(factors, " * "));
  }
  return text.empty() ? "0" : text;
}

}  // namespace

Dim Sizes::addParameter(std::string name, std::string meaning) {
  const Dim size = Dim::symbol(name);
  symbols_[name] = {size, size};
  parameters_.push_back({std::move(name), std::move(meaning)});
  text(size);
  return size;
}

Dim Sizes::addSymbol(const std::string& name, const Dim& limit, std::optional<Location> origin) {
  requireKnown(limit);
  symbols_[name] = {boundOf(limit), magnitudeOf(limit), std::move(origin), symbols_.size()};
  return Dim::symbol(name);
}

Dim Sizes::addDerived(const Dim& definition) {
  const auto [entry, isNew] = derived_.try_emplace(definition.str());
  if (!isNew) return entry->second;
  const std::string& name = variables_.emplace_back(fmt::format("size{}", variables_.size()));
  preamble.push_back(fmt::format("m->{} = {};", name, text(definition)));
  return entry->second = addSymbol("m->" + name, definition, std::nullopt);
}

Dim Sizes::addVariable(const Dim& limit, const Location& origin) {
  return addSymbol("m->" + variables_.emplace_back(fmt::format("size{}", variables_.size())), limit,
                   origin);
}

Dim Sizes::addCounter(const Dim& count, const Location& origin) {
  return addSymbol(fmt::format("step{}", symbols_.size()), count, origin);
}

std::optional<Location> Sizes::dynamicOriginOf(const Dim& size) const {
  for (const std::string& name : size.symbols())
    if (const std::optional<Location>& origin = symbols_.at(name).origin) return origin;
  return std::nullopt;
}

bool Sizes::isNewerThan(const Dim& size, const Dim& counter) const {
  const size_t first = symbols_.at(counter.symbolName().value()).number;
  return std::ranges::any_of(size.symbols(), [&](const std::string& name) {
    return symbols_.at(name).origin && symbols_.at(name).number >= first;
  });
}

std::set<std::string> Sizes::parametersOf(const Dim& size) const {
  const Strings names = magnitudeOf(size).symbols();
  return {names.begin(), names.end()};
}

// A polynomial in the parameters, with no negative coefficient, that bounds every partial result.
Dim Sizes::magnitudeOf(const Dim& number) const {
  requireKnown(number);
  Dim total = 0;
  for (const DimTerm& term : DimAlgebra::termsOf(number)) {
    Dim product = term.coefficient < 0 ? Dim(0) - term.coefficient : term.coefficient;
    for (const auto& atom : term.factors) {
      Dim factor = 0;
      for (const Dim& argument : atom->arguments) factor = factor + magnitudeOf(argument);
      // The sizes of a product's tile are no symbols of the program, and are small.
      const auto symbol = symbols_.find(atom->name);
      product = product * (!atom->arguments.empty()   ? factor
                           : symbol == symbols_.end() ? 1
                                                      : symbol->second.magnitude);
    }
    total = total + product;
  }
  return total;
}

Dim Sizes::boundOf(const Dim& size) const {
  requireKnown(size);
  const auto ofAtom = [&](const std::shared_ptr<const DimAtom>& atom) {
    const Dims& arguments = atom->arguments;
    if (arguments.empty()) return symbols_.at(atom->name).bound;
    if (atom->kind == AtomKind::FloorDiv)
      return provenAtMost(0, arguments[1])
                 ? floorDiv(boundOf(arguments[0]), arguments[1].isConstant() ? arguments[1] : 1)
                 : magnitudeOf(arguments[0]);
    Dim bound = boundOf(arguments[0]);
    for (const Dim& argument : arguments)
      bound = (atom->kind == AtomKind::Min ? minOf : maxOf)(bound, boundOf(argument));
    return bound;
  };
  const auto isNeverNegative = [](const auto& atom) { return provenAtMost(0, asDim(atom)); };
  Dim total = 0;
  for (const DimTerm& term : DimAlgebra::termsOf(size)) {
    Dim product = std::max<int64_t>(term.coefficient, 0);
    for (const auto& atom : term.factors) product = product * ofAtom(atom);
    const bool hasItsSign = std::ranges::all_of(term.factors, isNeverNegative) ||
                            (term.factors.size() == 1 && term.coefficient > 0);
    total = total + (hasItsSign ? product : magnitudeOf(DimAlgebra::sum({term})));
  }
  return total.isKnown() ? total : magnitudeOf(size);
}

std::map<Strings, double> Sizes::monomialsOf(const Dim& number) const {
  const Dim magnitude = magnitudeOf(number);
  requireKnown(magnitude);
  std::map<Strings, double> monomials;
  for (const DimTerm& term : DimAlgebra::termsOf(magnitude)) {
    Strings factors;
    for (const auto& atom : term.factors) factors.push_back(atom->name);
    monomials[factors] = static_cast<double>(term.coefficient);
  }
  return monomials;
}

void Sizes::reserve(const Dim& summand) {
  for (const auto& [factors, coefficient] : monomialsOf(summand)) largest_[factors] += coefficient;
}

std::string Sizes::text(const Dim& size) {
  if (size.isConstant()) return std::to_string(size.value());
  for (const auto& [factors, coefficient] : monomialsOf(size))
    largest_[factors] = std::max(largest_[factors], coefficient);
  return spelled(size);
}

std::string Sizes::factorText(const Dim& size) {
  const std::string plain = text(size);
  return DimAlgebra::termsOf(size).size() > 1 || plain.starts_with('-') ? "(" + plain + ")" : plain;
}

std::string Sizes::magnitude() const {
  Strings terms;
  for (const auto& [factors, coefficient] : largest_) {
    std::string& term = terms.emplace_back(fmt::format("{:.1f}f", coefficient));
    // With 1 added, a factor of 0 cannot hide the others.
    for (const std::string& name : factors) term += fmt::format(" * ((float){} + 1)", name);
  }
  return fmt::format("{}", fmt::join(terms, " +\n      "));
}

Dim substituted(const Dim& number, const std::map<std::string, Dim>& meanings) {
  if (!number.isKnown() || number.isConstant()) return number;
  if (const auto whole = meanings.find(number.str()); whole != meanings.end()) return whole->second;
  if (const DimAtom* atom = DimAlgebra::loneAtom(number)) {
    if (atom->arguments.empty()) return {};
    Dim result = substituted(atom->arguments[0], meanings);
    for (size_t i = 1; i < atom->arguments.size(); ++i) {
      const Dim argument = substituted(atom->arguments[i], meanings);
      result =
          result.isKnown() && argument.isKnown() ? combined(atom->kind, result, argument) : Dim();
    }
    return result;
  }
  Dim total = 0;
  for (const DimTerm& term : DimAlgebra::termsOf(number)) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) product = product * substituted(asDim(atom), meanings);
    total = total + product;
  }
  return total;
}

Dim isLess(const Dim& a, const Dim& b) { return minOf(maxOf(b - a, 0), 1); }

}  // namespace cellfuse::c_writer
