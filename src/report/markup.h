#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace cellfuse::report {

/// HTML or SVG. Text gets in only by being escaped, so nothing from a model can become markup.
class Markup {
 public:
  Markup() = default;
  /// Shows what a terminal would show of `text`.
  static Markup text(std::string_view text);
  /// `pattern` is a literal, and trusted. Of the arguments, strings are escaped.
  template <class... Args>
  static Markup of(fmt::format_string<Args...> pattern, Args&&... args) {
    return fill(static_cast<fmt::string_view>(pattern), argumentOf(args)...);
  }

  Markup& operator+=(const Markup& other) {
    source_ += other.source_;
    return *this;
  }
  bool empty() const { return source_.empty(); }
  const std::string& str() const { return source_; }
  bool operator==(const Markup&) const = default;

 private:
  template <class T>
  static auto argumentOf(const T& value) {
    if constexpr (std::is_same_v<T, Markup>) {
      return std::string_view(value.source_);
    } else if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, char>) {
      return value;
    } else {
      return text(value).source_;
    }
  }

  template <class... Args>
  static Markup fill(fmt::string_view pattern, const Args&... args) {
    Markup markup;
    markup.source_ = fmt::vformat(pattern, fmt::make_format_args(args...));
    return markup;
  }

  friend Markup trusted(std::string_view source);
  std::string source_;
};

/// For our own style sheet.
Markup trusted(std::string_view source);

}  // namespace cellfuse::report

/// Only so that patterns are checked when they are compiled.
template <>
struct fmt::formatter<cellfuse::report::Markup> : fmt::formatter<fmt::string_view> {
  auto format(const cellfuse::report::Markup& markup, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(markup.str(), context);
  }
};
