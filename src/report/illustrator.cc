#include "report/illustrator.h"

#include <algorithm>

#include "report/require_fused.h"

namespace cellfuse {

void Illustrator::seeSource(const Graph& graph) {
  if (isOn_) source_ = report::sketchOf(graph, report::Side::Source);
}

void Illustrator::seeSteps(const Location& name, size_t count, const std::vector<Node*>& nodes) {
  if (!isOn_) return;
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const Node* node : nodes) names.push_back(node->loc());
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  // Some of the nodes may be cells that were themselves fused from one step.
  report::FusedSteps steps{static_cast<int64_t>(count), names};
  for (const std::string& member : names)
    if (const auto earlier = steps_.extract(member))
      std::ranges::move(earlier.mapped().nodeNames, std::back_inserter(steps.nodeNames));
  steps_[name] = std::move(steps);
}

void Illustrator::seeResult(const Graph& graph, const std::vector<Layer>& layers) {
  if (isOn_) result_ = report::sketchOf(graph, report::Side::Result);
  layerCount_ = layers.size();
}

void Illustrator::addPicturesTo(Report& report) const {
  const auto layers = std::span(report.layers).first(std::min(layerCount_, report.layers.size()));
  const auto draw = [&](const report::Sketch& sketch, report::Side side) {
    return report::collapse(sketch, report::locateLayers(sketch, side, layers, steps_));
  };
  if (source_) report.before = draw(*source_, report::Side::Source);
  if (result_ && (!report.error || failedOnlyToFuse(report)))
    report.after = draw(*result_, report::Side::Result);
}

}  // namespace cellfuse
