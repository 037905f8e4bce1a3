#include "report/require_fused.h"

#include "report/phrases.h"

namespace cellfuse {

Status checkFused(const std::vector<Layer>& layers, const Options& options) {
  if (!options.requireFused) return ok();
  Refusal refusal;
  for (const Layer& layer : layers) {
    if (!layer.isRecurrent || !layer.refusal) continue;
    const Diagnostic& why = *layer.refusal;
    if (refusal.notes.empty()) refusal.reason = why.reason;
    refusal.notes.push_back(fmt::format(
        "{} {} [{}]: {}{}", layer.name, report::fateOf(layer, options.unroll), codeOf(why.reason),
        why.message, why.node.empty() || why.node == layer.name ? "" : ", at " + why.node));
  }
  const auto count = std::ssize(refusal.notes);
  if (count == 0) return ok();
  refusal.message =
      fmt::format("--require-fused is given, and {} {} not fused",
                  report::counted(count, "recurrent layer"), count == 1 ? "is" : "are");
  return refusal;
}

}  // namespace cellfuse
