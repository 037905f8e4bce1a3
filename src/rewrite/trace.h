#pragma once

#include <map>
#include <optional>

#include "support/result.h"

namespace cellfuse {

/// Watches the patches that are applied on this thread while it lives.
class Trace {
 public:
  /// Thrown after the patch with which the work was to stop.
  struct Stopped : std::exception {};

  /// `keepsLines`: text() is wanted.
  Trace(std::vector<Diagnostic>& warnings, bool keepsLines, std::optional<int64_t> stopAfter);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { current_ = outer_; }

  // These do nothing without a Trace. The names must outlive it.
  static void enterPass(std::string_view pass);
  static void notePatch(std::string_view rule, const Location& where);
  /// A rule did not apply, and said why.
  static void noteMiss(std::string_view rule, const Diagnostic& why);
  static void warn(const Diagnostic& diagnostic);

  /// One line for each patch and each miss.
  const std::string& text() const { return text_; }
  /// The counts since the last call, as comments of the text form: "// applied fold-relu 2".
  std::string takeCounts();

 private:
  static inline thread_local Trace* current_ = nullptr;

  Trace* outer_;
  std::vector<Diagnostic>& warnings_;
  bool keepsLines_;
  std::optional<int64_t> stopAfter_;
  std::string_view pass_;
  int64_t patches_ = 0;
  std::map<std::string_view, int64_t> counts_;
  std::string text_;
};

}  // namespace cellfuse
