#include "rewrite/trace.h"

#include <algorithm>
#include <utility>

#include "rewrite/pass.h"
#include "support/text.h"

namespace cellfuse {

Trace::Trace(std::vector<Diagnostic>& warnings, bool keepsLines, std::optional<int64_t> stopAfter)
    : outer_(std::exchange(current_, this)),
      warnings_(warnings),
      keepsLines_(keepsLines),
      stopAfter_(stopAfter) {}

void Trace::enterPass(std::string_view pass) {
  if (current_) current_->pass_ = pass;
}

void Trace::notePatch(std::string_view rule, const Location& where) {
  if (!current_ || !current_->keepsLines_) return;
  ++current_->counts_[rule];
  current_->text_ += fmt::format("{} {}: {} at {}\n", ++current_->patches_, current_->pass_, rule,
                                 printable(where));
  if (current_->patches_ == current_->stopAfter_) throw Stopped();
}

void Trace::noteMiss(std::string_view rule, const Diagnostic& why) {
  if (current_ && current_->keepsLines_ && !why.message.empty())
    current_->text_ += fmt::format("- {}: {} misses at {}: {}\n", current_->pass_, rule,
                                   printable(why.node), printable(why.message));
}

void Trace::warn(const Diagnostic& diagnostic) {
  if (current_ &&
      std::ranges::count(current_->warnings_, diagnostic.message, &Diagnostic::message) == 0)
    current_->warnings_.push_back(diagnostic);
}

std::string Trace::takeCounts() {
  std::string text;
  for (const auto& [rule, count] : std::exchange(counts_, {}))
    text += fmt::format("// applied {} {}\n", rule, count);
  return text;
}

bool untilSettled(std::string_view activity, int mostRounds, const std::function<bool()>& round) {
  for (int done = 0; done < mostRounds; ++done)
    if (!round()) return done > 0;
  Trace::warn(warning(Reason::Limit, {}, "{} was cut off after {} rounds", activity, mostRounds)
                  .note("the result is right, but may be larger or less fused than it could be"));
  return true;
}

}  // namespace cellfuse
