#include "targets/c/magnitude.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace cellfuse::c_writer {

Magnitude::Magnitude(double constant) {
  if (constant > 0) terms_[{}] = constant;
}

Magnitude Magnitude::ofParameter(const std::string& name) {
  Magnitude parameter;
  parameter.terms_[{name}] = 1;
  return parameter;
}

Magnitude Magnitude::operator+(const Magnitude& other) const {
  Magnitude sum = *this;
  for (const auto& [factors, coefficient] : other.terms_) sum.terms_[factors] += coefficient;
  return sum;
}

Magnitude Magnitude::operator*(const Magnitude& other) const {
  // Past this only the failure is kept, which bounds the work.
  constexpr size_t kMostTerms = 4096;
  if (termCount() * other.termCount() > kMostTerms) return HUGE_VAL;
  Magnitude product;
  for (const auto& [left, a] : terms_) {
    for (const auto& [right, b] : other.terms_) {
      Strings factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      product.terms_[factors] += a * b;
    }
  }
  return product;
}

Magnitude Magnitude::larger(const Magnitude& other) const {
  Magnitude both = *this;
  for (const auto& [factors, coefficient] : other.terms_)
    both.terms_[factors] = std::max(both.terms_[factors], coefficient);
  return both;
}

double Magnitude::at(double size) const {
  double sum = 0;
  for (const auto& [factors, coefficient] : terms_)
    sum += coefficient * std::pow(size, static_cast<double>(factors.size()));
  return sum;
}

double Magnitude::at(const std::string& parameter, double size) const {
  double sum = 0;
  for (const auto& [factors, coefficient] : terms_)
    sum +=
        coefficient * std::pow(size, static_cast<double>(std::ranges::count(factors, parameter)));
  return sum;
}

Dim Magnitude::asDim() const {
  Dim sum = 0;
  for (const auto& [factors, coefficient] : terms_) {
    Dim term = coefficient < 0x1p53 ? Dim(static_cast<int64_t>(std::ceil(coefficient))) : Dim();
    for (const std::string& name : factors) term = term * Dim::symbol(name);
    sum = sum + term;
  }
  return sum;
}

std::string Magnitude::text() const {
  Strings terms;
  for (const auto& [factors, coefficient] : terms_) {
    std::string& term = terms.emplace_back(fmt::format("{:.1f}f", std::ceil(coefficient)));
    for (const std::string& name : factors) term += fmt::format(" * ((float){} + 1)", name);
  }
  return fmt::format("{}", fmt::join(terms, " +\n      "));
}

}  // namespace cellfuse::c_writer
