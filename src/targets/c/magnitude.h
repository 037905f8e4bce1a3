#pragma once

#include <map>

#include "ir/attributes.h"
#include "ir/dim.h"

namespace cellfuse::c_writer {

/// A polynomial in the open sizes, with no negative coefficient, that some number does not exceed.
/// The coefficients are doubles, so they can be fractions and do not overflow.
class Magnitude {
 public:
  Magnitude(double constant = 0);
  static Magnitude ofParameter(const std::string& name);

  Magnitude operator+(const Magnitude& other) const;
  Magnitude operator*(const Magnitude& other) const;
  /// No less than either.
  Magnitude larger(const Magnitude& other) const;

  size_t termCount() const { return terms_.size(); }
  /// Its value when every parameter is `size`.
  double at(double size) const;
  /// Its value when one parameter is `size` and the others are 1.
  double at(const std::string& parameter, double size) const;
  /// With the coefficients rounded up. Unknown if a Dim cannot hold that.
  Dim asDim() const;
  /// A C expression in floats, with 1 added to each parameter so that a 0 hides no other factor.
  std::string text() const;

 private:
  std::map<Strings, double> terms_;
};

/// How far a formula's value can lie above zero and below it, and how large a number can get on
/// the way there.
struct Extent {
  Magnitude above, below, partial;
};

}  // namespace cellfuse::c_writer
