#pragma once

#include <map>
#include <optional>
#include <set>

#include "ir/attributes.h"
#include "ir/dim.h"
#include "ir/dtype.h"
#include "support/result.h"
#include "targets/c/magnitude.h"

namespace cellfuse {
struct DimAtom;
}

namespace cellfuse::c_writer {

/// The symbols in a program's sizes, each of which is named as the C code spells it. They are the
/// model's open sizes, the variables that the code computes, and the counters of its loops.
class Sizes {
 public:
  struct Parameter {
    std::string name;
    /// Where the model's inputs have it, for the header.
    std::string meaning;
  };

  Dim addParameter(std::string name, std::string meaning);
  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// A variable that is computed from the parameters alone, before anything else runs. It is 0
  /// where the definition is negative.
  Dim addDerived(const Dim& definition);
  /// A variable that a step sets to no more than `limit`. `origin` is the node that it comes from.
  Dim addVariable(const Dim& limit, const Location& origin);
  /// The fields that hold both kinds.
  const Strings& variables() const { return variables_; }
  /// The counter of a loop of `count` steps.
  Dim addCounter(const Dim& count, const Location& origin);

  /// The node that makes `size` depend on the data or on a step; nothing if none does.
  std::optional<Location> dynamicOriginOf(const Dim& size) const;
  /// The same question, but steps do not count.
  bool dependsOnData(const Dim& size) const;
  /// Whether `size` depends on `counter`, or on a variable or a counter that was added after it.
  bool isNewerThan(const Dim& size, const Dim& counter) const;
  /// The parameters that `size` is computed from.
  std::set<std::string> parametersOf(const Dim& size) const;

  /// Notes what `size`, which the data or a step decides, comes to as a rule. `likely` may hold the
  /// graph's symbols for data, in the hope that they cancel.
  void expect(const Dim& size, const Dim& likely);
  /// What `size` comes to by those notes, or else itself. The code must check that it does.
  Dim expected(const Dim& size) const;
  /// Whether two formulas agree at some ordinary sizes and steps. That is no proof either.
  bool agreeAsARule(const Dim& a, const Dim& b) const;

  /// No less than `size`, in the parameters alone, and it never falls when one of them grows.
  Dim boundOf(const Dim& size) const;

  /// Whether `number` may not fit int32 or int64, at the sizes that inference reckons with.
  bool mayWrap(const Dim& number, DType dtype) const;

  /// As a C expression that cannot overflow while magnitude() is small enough.
  std::string text(const Dim& size);
  /// The same, in parentheses if it is a sum.
  std::string factorText(const Dim& size);
  /// Notes one of several numbers that the code adds up.
  void reserve(const Dim& summand);
  /// An expression in floats, of the parameters, that exceeds those and all that text() wrote.
  std::string magnitude() const;
  /// The same as a number, if there are no parameters.
  int64_t fixedMagnitude() const;

  /// Statements that set the derived variables, and return false for sizes that do not fit.
  Strings preamble;

 private:
  struct Symbol {
    Dim bound;
    Magnitude magnitude;
    std::set<std::string> parameters;
    std::optional<Location> origin;
    size_t number = 0;
    /// Of a derived variable.
    Dim definition;
    bool isCounter = false;
  };

  Dim addSymbol(const std::string& name, const Dim& limit, std::optional<Location> origin);
  std::optional<int64_t> sample(const Dim& number, int64_t size, int64_t step) const;
  Extent extent(const Dim& number) const;
  Dim boundOfTerms(const Dim& size, bool multipliesOut) const;
  Dim boundOfAtom(const DimAtom& atom) const;

  std::vector<Parameter> parameters_;
  Strings variables_;
  std::map<std::string, Symbol> symbols_;
  std::map<std::string, Dim> derived_;
  std::map<std::string, Dim> expectations_;
  /// Of all the arithmetic that has been written.
  Magnitude largest_;
};

enum class OtherSymbols : uint8_t { AreUnknown, Stay };

/// `number` with other expressions for its symbols, or for larger parts of it, by their text.
Dim substituted(const Dim& number, const std::map<std::string, Dim>& meanings,
                OtherSymbols others = OtherSymbols::AreUnknown);

/// 1 if a < b, and else 0.
Dim isLess(const Dim& a, const Dim& b);

}  // namespace cellfuse::c_writer
