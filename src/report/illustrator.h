#pragma once

#include <optional>
#include <vector>

#include "cellfuse/report.h"
#include "report/locate.h"
#include "report/sketch.h"

namespace cellfuse {

/// Watches a conversion, and makes the report's pictures. One that is off does nothing.
class Illustrator {
 public:
  explicit Illustrator(bool isOn) : isOn_(isOn) {}

  void seeSource(const Graph& graph);
  /// `nodes` are `count` unrolled steps, which are about to become the cell `name`.
  void seeSteps(const Location& name, size_t count, const std::vector<Node*>& nodes);
  /// `layers` will be the report's first. The last call counts.
  void seeResult(const Graph& graph, const std::vector<Layer>& layers);

  void addPicturesTo(Report& report) const;

 private:
  bool isOn_;
  std::optional<report::Sketch> source_;
  std::optional<report::Sketch> result_;
  report::StepsByCell steps_;
  size_t layerCount_ = 0;
};

}  // namespace cellfuse
