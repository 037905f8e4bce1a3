#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace cellfuse {

/// Counts the rules that are applied on this thread while it lives.
class RuleLog {
 public:
  RuleLog() : outer_(std::exchange(current_, this)) {}
  RuleLog(const RuleLog&) = delete;
  RuleLog& operator=(const RuleLog&) = delete;
  ~RuleLog() { current_ = outer_; }

  /// `rule` must outlive the log.
  static void note(std::string_view rule) {
    if (current_) ++current_->counts_[rule];
  }

  /// The counts since the last call, as comments of the text form: "// applied fold-relu 2".
  std::string take() {
    std::string text;
    for (const auto& [rule, count] : std::exchange(counts_, {}))
      text += "// applied " + std::string(rule) + ' ' + std::to_string(count) + '\n';
    return text;
  }

 private:
  static inline thread_local RuleLog* current_ = nullptr;
  RuleLog* outer_;
  std::map<std::string_view, int64_t> counts_;
};

}  // namespace cellfuse
