#include "targets/c/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/dim_expression.h"
#include "support/limits.h"

namespace cellfuse::c_writer {
namespace {

using AtomKind = DimAtom::Kind;

// A result refuses the sizes at which a number could get this far from zero.
constexpr int64_t kOutOfReach = int64_t{1} << 62;

Dim combined(AtomKind kind, const Dim& a, const Dim& b) {
  const auto isNoLimit = [&](const Dim& limit) {
    return limit.isConstant() && ((kind == AtomKind::Min && limit.value() >= kOutOfReach) ||
                                  (kind == AtomKind::Max && limit.value() <= -kOutOfReach));
  };
  if (isNoLimit(a) != isNoLimit(b) && !(a.isConstant() && b.isConstant()))
    return isNoLimit(a) ? b : a;
  return kind == AtomKind::FloorDiv ? floorDiv(a, b)
         : kind == AtomKind::Min    ? minOf(a, b)
         : kind == AtomKind::Max    ? maxOf(a, b)
                                    : broadcast(a, b);
}

Dim asDim(const std::shared_ptr<const DimAtom>& atom) { return DimAlgebra::sum({{1, {atom}}}); }

[[noreturn]] void refuseAsIntricate() {
  throw Refused(refuse(Reason::Limit, {}, "the model's sizes are too intricate to write as C")
                    .advise("fix the open sizes of the inputs with --shape"));
}

void requireKnown(const Dim& number) {
  if (!number.isKnown()) refuseAsIntricate();
}

// A constant that a minimum or a maximum passes over on a 32-bit machine, where it may not even
// fit. It is cut to the machine's range, which changes no result, and adds nothing to a magnitude.
bool isFarLimit(const DimAtom& atom, const Dim& argument) {
  constexpr int64_t kFar = int64_t{1} << 24;
  return argument.isConstant() && ((atom.kind == AtomKind::Min && argument.value() > kFar) ||
                                   (atom.kind == AtomKind::Max && argument.value() < -kFar));
}

std::string spelled(const Dim& number);

std::string spelled(const DimAtom& atom) {
  if (atom.arguments.empty()) return atom.name;
  const auto argument = [&](size_t index) {
    const Dim& number = atom.arguments[index];
    return isFarLimit(atom, number) ? fmt::format("cf_limit({})", number.value()) : spelled(number);
  };
  std::string text = argument(0);
  const char* function = atom.kind == AtomKind::FloorDiv ? "cf_floor_div"
                         : atom.kind == AtomKind::Min    ? "cf_min"
                         : atom.kind == AtomKind::Max    ? "cf_max"
                                                         : "cf_broadcast";
  for (size_t i = 1; i < atom.arguments.size(); ++i)
    text = fmt::format("{}({}, {})", function, text, argument(i));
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

/// Bounds a symbol, which is never negative.
using SymbolBound = std::function<Magnitude(const std::string&)>;

Extent extentOf(const Dim& number, const SymbolBound& ofSymbol);

// Either is a valid bound, and this one is the tighter at ordinary sizes.
Magnitude tighterOf(const Magnitude& a, const Magnitude& b) {
  constexpr double kOrdinarySize = 1024;
  return a.at(kOrdinarySize) <= b.at(kOrdinarySize) ? a : b;
}

Extent extentOfQuotient(Extent dividend, const Dim& divisor) {
  if (divisor.isConstant() && divisor.value() > 0) {
    const double share = 1 / static_cast<double>(divisor.value());
    dividend.above = dividend.above * share;
    if (dividend.below.termCount() > 0) dividend.below = dividend.below * share + 1;
  } else if (!provenAtMost(0, divisor)) {
    dividend.above = dividend.below = dividend.above.larger(dividend.below);
  }
  return dividend;
}

Extent extentOfAtom(const DimAtom& atom, const SymbolBound& ofSymbol) {
  using enum DimAtom::Kind;
  if (atom.arguments.empty()) return {.above = ofSymbol(atom.name)};
  const auto argument = [&](size_t index) {
    Extent extent = extentOf(atom.arguments[index], ofSymbol);
    if (isFarLimit(atom, atom.arguments[index])) extent.partial = {};
    return extent;
  };
  Extent all = argument(0);
  for (size_t i = 1; i < atom.arguments.size(); ++i) {
    const Extent one = argument(i);
    all.partial = all.partial.larger(one.partial);
    if (atom.kind == FloorDiv) return extentOfQuotient(all, atom.arguments[i]);
    all.above = atom.kind == Min ? tighterOf(all.above, one.above) : all.above.larger(one.above);
    all.below = atom.kind == Max ? tighterOf(all.below, one.below) : all.below.larger(one.below);
  }
  return all;
}

Extent extentOf(const Dim& number, const SymbolBound& ofSymbol) {
  Extent total;
  Magnitude ofAllTerms;
  for (const DimTerm& term : DimAlgebra::termsOf(number)) {
    const auto coefficient = static_cast<double>(term.coefficient);
    Extent product{coefficient, -coefficient, std::abs(coefficient)};
    for (const auto& atom : term.factors) {
      const Extent factor = extentOfAtom(*atom, ofSymbol);
      total.partial = total.partial.larger(factor.partial);
      // A small factor must not hide the product of those before it.
      const Magnitude size = factor.above.larger(factor.below);
      product = {(product.above * factor.above).larger(product.below * factor.below),
                 (product.above * factor.below).larger(product.below * factor.above),
                 product.partial * (size.at(1) < 1 ? size + 1 : size)};
    }
    total.above = total.above + product.above;
    total.below = total.below + product.below;
    ofAllTerms = ofAllTerms + product.partial;
  }
  total.partial = total.partial.larger(ofAllTerms);
  return total;
}

}  // namespace

Dim Sizes::addParameter(std::string name, std::string meaning) {
  const Dim size = Dim::symbol(name);
  symbols_[name] = {size, Magnitude::ofParameter(name), {name}};
  parameters_.push_back({std::move(name), std::move(meaning)});
  text(size);
  return size;
}

Dim Sizes::addSymbol(const std::string& name, const Dim& limit, std::optional<Location> origin) {
  requireKnown(limit);
  const Dim bound = boundOf(limit);
  symbols_[name] = {bound, extent(bound).above, parametersOf(limit), std::move(origin),
                    symbols_.size()};
  return Dim::symbol(name);
}

Dim Sizes::addDerived(const Dim& definition) {
  const auto [entry, isNew] = derived_.try_emplace(definition.str());
  if (!isNew) return entry->second;
  const std::string& name = variables_.emplace_back(fmt::format("size{}", variables_.size()));
  const std::string value = text(definition);
  preamble.push_back(provenAtMost(0, definition)
                         ? fmt::format("m->{} = {};", name, value)
                         : fmt::format("m->{} = cf_max({}, 0);", name, value));
  entry->second = addSymbol("m->" + name, definition, std::nullopt);
  symbols_.at("m->" + name).definition = definition;
  return entry->second;
}

Dim Sizes::addVariable(const Dim& limit, const Location& origin) {
  return addSymbol("m->" + variables_.emplace_back(fmt::format("size{}", variables_.size())), limit,
                   origin);
}

Dim Sizes::addCounter(const Dim& count, const Location& origin) {
  const std::string name = fmt::format("step{}", symbols_.size());
  const Dim counter = addSymbol(name, count, origin);
  symbols_.at(name).isCounter = true;
  return counter;
}

void Sizes::expect(const Dim& size, const Dim& likely) {
  const Dim plain = substituted(likely, expectations_, OtherSymbols::Stay);
  if (plain.isKnown() && dynamicOriginOf(size)) expectations_.try_emplace(size.str(), plain);
}

Dim Sizes::expected(const Dim& size) const {
  const Dim likely = maxOf(substituted(size, expectations_, OtherSymbols::Stay), 0);
  const auto isOurs = [&](const std::string& name) { return symbols_.contains(name); };
  if (!dynamicOriginOf(size) || !likely.isKnown() || !std::ranges::all_of(likely.symbols(), isOurs))
    return size;
  return provenAtMost(boundOf(size) + 1, likely) ? size : likely;
}

std::optional<int64_t> Sizes::sample(const Dim& number, int64_t size, int64_t step) const {
  std::map<std::string, int64_t> values;
  const std::function<int64_t(const std::string&)> valueOf = [&](const std::string& name) {
    if (const auto known = values.find(name); known != values.end()) return known->second;
    const Symbol& symbol = symbols_.at(name);
    if (symbol.isCounter) return step;
    // Nothing says that the data gives two variables one value.
    if (symbol.origin) return size + 1 + static_cast<int64_t>(symbol.number);
    if (!symbol.definition.isKnown()) return size;
    return values[name] = std::max<int64_t>(symbol.definition.evaluate(valueOf).value_or(0), 0);
  };
  return number.evaluate(valueOf);
}

bool Sizes::agreeAsARule(const Dim& a, const Dim& b) const {
  for (const int64_t size : {2, 48, 480}) {
    for (const int64_t step : {int64_t{0}, int64_t{1}, size / 2}) {
      const std::optional<int64_t> first = sample(a, size, step);
      if (!first || first != sample(b, size, step)) return false;
    }
  }
  return true;
}

std::optional<Location> Sizes::dynamicOriginOf(const Dim& size) const {
  for (const std::string& name : size.symbols())
    if (const std::optional<Location>& origin = symbols_.at(name).origin) return origin;
  return std::nullopt;
}

bool Sizes::dependsOnData(const Dim& size) const {
  return std::ranges::any_of(size.symbols(), [&](const std::string& name) {
    return symbols_.at(name).origin && !symbols_.at(name).isCounter;
  });
}

bool Sizes::isNewerThan(const Dim& size, const Dim& counter) const {
  const size_t first = symbols_.at(counter.symbolName().value()).number;
  return std::ranges::any_of(size.symbols(), [&](const std::string& name) {
    return symbols_.at(name).origin && symbols_.at(name).number >= first;
  });
}

std::set<std::string> Sizes::parametersOf(const Dim& size) const {
  std::set<std::string> names;
  for (const std::string& name : size.symbols())
    names.insert(symbols_.at(name).parameters.begin(), symbols_.at(name).parameters.end());
  return names;
}

Extent Sizes::extent(const Dim& number) const {
  requireKnown(number);
  return extentOf(number, [&](const std::string& name) {
    // The sizes of a product's tile are no symbols of the program, and are small.
    const auto symbol = symbols_.find(name);
    return symbol == symbols_.end() ? Magnitude(1) : symbol->second.magnitude;
  });
}

Dim Sizes::boundOfAtom(const DimAtom& atom) const {
  const Dims& arguments = atom.arguments;
  if (arguments.empty()) return symbols_.at(atom.name).bound;
  Dim bound = boundOf(arguments[0]);
  if (atom.kind == AtomKind::FloorDiv) {
    if (!provenAtMost(0, arguments[1])) return {};
    return floorDiv(bound, arguments[1].isConstant() ? arguments[1] : 1);
  }
  for (size_t i = 1; i < arguments.size(); ++i)
    bound = (atom.kind == AtomKind::Min ? minOf : maxOf)(bound, boundOf(arguments[i]));
  return bound;
}

Dim Sizes::boundOfTerms(const Dim& size, bool multipliesOut) const {
  const auto mayBeNegative = [](const auto& atom) { return !provenAtMost(0, asDim(atom)); };
  Dim total = 0;
  for (const DimTerm& term : DimAlgebra::termsOf(size)) {
    const auto signs = std::ranges::count_if(term.factors, mayBeNegative);
    if (term.coefficient < 0 && signs == 0) continue;
    Dim product = term.coefficient > 0 && signs <= 1 ? Dim(term.coefficient) : Dim();
    for (const auto& atom : term.factors) {
      const Dim factor = product.isKnown() ? boundOfAtom(*atom) : Dim();
      const bool isKeptWhole = !multipliesOut && factor.isKnown() && !factor.isConstant();
      product = product * (isKeptWhole ? DimAlgebra::atom(AtomKind::Max, {}, {0, factor}) : factor);
    }
    // A coarser bound is the last resort.
    const bool isCoarse = !product.isKnown() && (!multipliesOut || signs > 0);
    total = total + (isCoarse ? extent(DimAlgebra::sum({term})).above.asDim() : product);
  }
  return total;
}

Dim Sizes::boundOf(const Dim& size) const {
  requireKnown(size);
  if (size.isConstant()) return maxOf(size, 0);
  // Where terms cancel, as in the padding up to a multiple, a number may bound them all.
  constexpr int64_t kSmall = 64;
  const std::optional<int64_t> least = (0 - size).lowerBound();
  if (least && *least >= -kSmall && !DimAlgebra::loneAtom(size)) return maxOf(-*least, 0);
  // A buffer's slack is still to be added.
  const auto hasRoom = [](const Dim& bound) { return (bound + 1).isKnown(); };
  Dim bound = boundOfTerms(size, /*multipliesOut=*/true);
  if (!hasRoom(bound)) bound = boundOfTerms(size, /*multipliesOut=*/false);
  if (!hasRoom(bound)) bound = extent(size).above.asDim();
  const Dim limited = least && !DimAlgebra::loneAtom(size) ? minOf(bound, -*least) : Dim();
  return hasRoom(limited) ? limited : bound;
}

bool Sizes::mayWrap(const Dim& number, DType dtype) const {
  const bool isWide = dtype == DType::I64;
  if (number.isConstant()) return !isWide && !std::in_range<int32_t>(number.value());
  const Extent range = extent(number);
  const Magnitude size = range.above.larger(range.below);
  const double limit = isWide ? 0x1p63 : INT32_MAX;
  return size.at(1) > limit || std::ranges::any_of(parameters_, [&](const Parameter& one) {
           return size.at(one.name, isWide ? INT32_MAX : 1 << 16) > limit;
         });
}

void Sizes::reserve(const Dim& summand) { largest_ = largest_ + extent(summand).partial; }

std::string Sizes::text(const Dim& size) {
  if (size.isConstant()) return std::to_string(size.value());
  largest_ = largest_.larger(extent(size).partial);
  return spelled(size);
}

std::string Sizes::factorText(const Dim& size) {
  const std::string plain = text(size);
  return DimAlgebra::termsOf(size).size() > 1 || plain.starts_with('-') ? "(" + plain + ")" : plain;
}

std::string Sizes::magnitude() const {
  // The result would take no size at all.
  if (!(largest_.at(2) < static_cast<double>(kOutOfReach))) refuseAsIntricate();
  return largest_.text();
}

int64_t Sizes::fixedMagnitude() const {
  if (!(largest_.at(0) < 0x1p63)) refuseAsIntricate();
  return static_cast<int64_t>(std::ceil(largest_.at(0)));
}

Dim substituted(const Dim& number, const std::map<std::string, Dim>& meanings,
                OtherSymbols others) {
  if (!number.isKnown() || number.isConstant()) return number;
  if (const auto whole = meanings.find(number.str()); whole != meanings.end()) return whole->second;
  if (const DimAtom* atom = DimAlgebra::loneAtom(number)) {
    if (atom->arguments.empty()) return others == OtherSymbols::Stay ? number : Dim();
    Dim result = substituted(atom->arguments[0], meanings, others);
    for (size_t i = 1; i < atom->arguments.size(); ++i) {
      const Dim argument = substituted(atom->arguments[i], meanings, others);
      result =
          result.isKnown() && argument.isKnown() ? combined(atom->kind, result, argument) : Dim();
    }
    return result;
  }
  Dim total = 0;
  for (const DimTerm& term : DimAlgebra::termsOf(number)) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors)
      product = product * substituted(asDim(atom), meanings, others);
    total = total + product;
  }
  return total;
}

Dim isLess(const Dim& a, const Dim& b) { return minOf(maxOf(b - a, 0), 1); }

}  // namespace cellfuse::c_writer
