#include <algorithm>
#include <array>
#include <charconv>

#include "ir/dim_expression.h"

//   sum     = product (("+" | "-") product)*
//   product = factor ("*" factor)*
//   factor  = integer | "?" | name | "-" factor | "signed(" name ")" | function "(" sum,+ ")"
//
// A name that is not a plain word stands in single quotes, with a backslash before ' and \.

namespace cellfuse {
namespace {

using Kind = DimAtom::Kind;

struct Function {
  Kind kind;
  std::string_view name;
  Dim (*apply)(const Dim&, const Dim&);
};

constexpr std::array<Function, 4> kFunctions{{
    {Kind::FloorDiv, "floorDiv", floorDiv},
    {Kind::Min, "min", minOf},
    {Kind::Max, "max", maxOf},
    {Kind::Broadcast, "broadcast", broadcast},
}};

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool isWordCharacter(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         c == '?';
}

std::string spell(const std::string& name) {
  if (!name.empty() && name != "?" && !isDigit(name[0]) &&
      std::ranges::all_of(name, isWordCharacter))
    return name;
  std::string quoted = "'";
  for (const char c : name) {
    if (c == '\'' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + "'";
}

class DimParser {
 public:
  explicit DimParser(std::string_view text) : rest_(text) {}

  std::optional<Dim> parse() {
    const Dim dim = sum(0);
    skipSpaces();
    return failed_ || !rest_.empty() ? std::nullopt : std::optional(dim);
  }

 private:
  static constexpr int kMaxDepth = 64;

  Dim sum(int depth) {
    Dim total = product(depth);
    // A minus is left for the factor.
    while (!failed_ && (take('+') || rest_.starts_with('-'))) total = total + product(depth);
    return total;
  }

  Dim product(int depth) {
    Dim total = factor(depth);
    while (!failed_ && take('*')) total = total * factor(depth);
    return total;
  }

  Dim factor(int depth) {
    if (depth > kMaxDepth) return fail();
    skipSpaces();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error == std::errc()) {
      rest_.remove_prefix(end - rest_.data());
      return number;
    }
    if (error == std::errc::result_out_of_range) return fail();
    if (take('-')) return factor(depth + 1) * -1;
    if (rest_.starts_with('\'')) return Dim::symbol(name());
    const std::string word = name();
    if (take('(')) return call(word, depth + 1);
    return word == "?" ? Dim() : Dim::symbol(word);
  }

  Dim call(const std::string& word, int depth) {
    Dim result;
    if (word == "signed") {
      result = Dim::signedSymbol(name());
    } else {
      const auto* function = std::ranges::find(kFunctions, word, &Function::name);
      if (function == kFunctions.end()) return fail();
      result = sum(depth);
      if (!rest_.starts_with(',')) return fail();
      while (!failed_ && take(',')) result = function->apply(result, sum(depth));
    }
    return take(')') ? result : fail();
  }

  std::string name() {
    std::string text;
    if (!take('\'')) {
      while (!rest_.empty() && isWordCharacter(rest_.front())) text += next();
      failed_ |= text.empty();
      return text;
    }
    while (!rest_.empty() && rest_.front() != '\'') {
      if (rest_.front() == '\\' && rest_.size() > 1) next();
      text += next();
    }
    failed_ |= !take('\'');
    return text;
  }

  char next() {
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  void skipSpaces() {
    while (rest_.starts_with(' ')) next();
  }

  bool take(char c) {
    skipSpaces();
    if (!rest_.starts_with(c)) return false;
    next();
    return true;
  }

  Dim fail() {
    failed_ = true;
    return {};
  }

  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace

std::string DimAlgebra::textOf(const DimAtom& atom) {
  if (atom.kind == Kind::Size) return spell(atom.name);
  if (atom.kind == Kind::Signed) return "signed(" + spell(atom.name) + ")";
  std::string text(std::ranges::find(kFunctions, atom.kind, &Function::kind)->name);
  for (size_t i = 0; i < atom.arguments.size(); ++i) {
    text += i == 0 ? '(' : ',';
    text += atom.arguments[i].str();
  }
  return text + ")";
}

std::string DimAlgebra::textOf(const Polynomial& terms) {
  std::string text;
  for (const DimTerm& term : terms) {
    if (term.coefficient < 0 || !text.empty()) text += term.coefficient < 0 ? '-' : '+';
    const int64_t magnitude = std::abs(term.coefficient);
    const bool showsNumber = magnitude != 1 || term.factors.empty();
    if (showsNumber) text += std::to_string(magnitude);
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (showsNumber || i > 0) text += '*';
      text += term.factors[i]->text;
    }
  }
  return text;
}

std::string Dim::str() const {
  if (expression_) return expression_->text;
  return known_ ? std::to_string(constant_) : "?";
}

std::optional<Dim> Dim::parse(std::string_view text) { return DimParser(text).parse(); }

}  // namespace cellfuse
