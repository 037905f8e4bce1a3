#pragma once

#include <fmt/core.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "cellfuse/diagnostic.h"

namespace cellfuse {

/// A place in the user's model: the name of a node or a layer.
using Location = std::string;

/// Thrown by CF_ASSERT. It stands for a bug of ours, never for bad input.
struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

[[noreturn]] void failAssertion(const char* condition, const char* file, int line);

#define CF_ASSERT(condition) \
  ((condition) ? void() : ::cellfuse::failAssertion(#condition, __FILE__, __LINE__))

/// A diagnostic that is still being written.
template <class Self>
struct [[nodiscard]] Noted : Diagnostic {
  Noted(Diagnostic diagnostic = {}) : Diagnostic(std::move(diagnostic)) {}

  Self note(std::string text) && {
    notes.push_back(std::move(text));
    return Diagnostic(std::move(*this));
  }
  /// A note that names the option to give.
  Self advise(std::string text) && {
    advise(std::move(text));
    return Diagnostic(std::move(*this));
  }
  void advise(std::string text) & {
    advisesOption = true;
    notes.push_back(std::move(text));
  }
};

/// A diagnostic on its way up the stack. It converts to any Result.
struct [[nodiscard]] Refusal : Noted<Refusal> {
  using Noted::Noted;
};

/// A diagnostic after which the conversion goes on.
struct [[nodiscard]] Warning : Noted<Warning> {
  using Noted::Noted;
};

template <class... Args>
Warning warning(Reason reason, Location where, fmt::format_string<Args...> text, Args&&... args) {
  return Diagnostic{reason, std::move(where), fmt::format(text, std::forward<Args>(args)...), {}};
}

template <class... Args>
Refusal refuse(Reason reason, Location where, fmt::format_string<Args...> text, Args&&... args) {
  return Diagnostic{reason, std::move(where), fmt::format(text, std::forward<Args>(args)...), {}};
}

/// A rule does not apply, and there is nothing to tell the user.
inline Refusal noMatch() { return {}; }

/// A value, or the reason why there is none.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Refusal refusal) : error_(std::move(refusal)) {}

  explicit operator bool() const { return value_.has_value(); }
  T& operator*() & { return checked(); }
  T&& operator*() && { return std::move(checked()); }
  const T& operator*() const& { return const_cast<Result*>(this)->checked(); }
  T* operator->() { return &checked(); }
  const T* operator->() const { return &**this; }
  const Refusal& error() const { return error_; }

 private:
  T& checked() {
    CF_ASSERT(value_.has_value());
    return *value_;
  }

  std::optional<T> value_;
  Refusal error_;
};

struct Ok {};
using Status = Result<Ok>;
inline Status ok() { return Ok{}; }

/// Returns from the enclosing function if `expression`, a Result, holds a refusal.
#define CF_TRY(expression)                                                \
  do {                                                                    \
    if (auto cfStatus = (expression); !cfStatus) return cfStatus.error(); \
  } while (false)

#define CF_JOIN_EXPANDED(a, b) a##b
#define CF_JOIN(a, b) CF_JOIN_EXPANDED(a, b)

/// CF_ASSIGN(auto x, f()): like CF_TRY, and assigns the value.
#define CF_ASSIGN(target, ...)                                                  \
  auto CF_JOIN(cfResult, __LINE__) = (__VA_ARGS__);                             \
  if (!CF_JOIN(cfResult, __LINE__)) return CF_JOIN(cfResult, __LINE__).error(); \
  target = *std::move(CF_JOIN(cfResult, __LINE__))

}  // namespace cellfuse
