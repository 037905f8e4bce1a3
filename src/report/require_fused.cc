#include "report/require_fused.h"

#include "report/phrases.h"

namespace cellfuse {
namespace {

constexpr std::string_view kOpening = "--require-fused is given";

}  // namespace

Status checkFused(const std::vector<Layer>& layers, const Options& options) {
  if (!options.requireFused) return ok();
  Refusal refusal;
  for (const Layer& layer : layers) {
    if (!layer.isRecurrent || !layer.refusal) continue;
    const Diagnostic& why = *layer.refusal;
    if (refusal.notes.empty()) refusal.reason = why.reason;
    refusal.notes.push_back(
        fmt::format("{} {} [{}]: {}{}", report::shortened(layer.name, report::kLongestName),
                    report::fateOf(layer, options.unroll), codeOf(why.reason), why.message,
                    why.node.empty() || why.node == layer.name ? "" : ", at " + why.node));
  }
  const auto count = std::ssize(refusal.notes);
  if (count == 0) return ok();
  refusal.message =
      fmt::format("{}, and {} {} not fused", kOpening, report::counted(count, "recurrent layer"),
                  count == 1 ? "is" : "are");
  return refusal;
}

bool failedOnlyToFuse(const Report& report) {
  return report.error && report.error->message.starts_with(kOpening);
}

}  // namespace cellfuse
