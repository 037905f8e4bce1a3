#include "report/stream.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/phrases.h"

namespace cellfuse::report {
std::string howStreamIsFed(const Report& report) {
  const StreamInfo stream = report.stream.value_or(StreamInfo());
  std::string axes;
  std::string calls = stream.chunk == 1 ? "any number of steps" : "any number of whole chunks";
  for (const StreamInput& input : stream.inputs) {
    axes += fmt::format("{}axis {} of {}", axes.empty() ? "" : " and ", input.axis, input.name);
    const auto port = std::ranges::find(report.inputs, input.name, &TensorInfo::name);
    if (port == report.inputs.end() || !port->shape) continue;
    if (const auto* length = std::get_if<int64_t>(&port->shape->at(input.axis)))
      calls = counted(*length, "step");
  }
  return fmt::format("time is {}; a chunk is {}, and a call takes {}", axes,
                     counted(stream.chunk, "step"), calls);
}

std::string whatStreamGives(const StreamInfo& stream, const StreamOutput& output) {
  if (!output.axis)
    return "the answer for the input so far" +
           (stream.unusedSteps == 0 ? "" : " but its last " + counted(stream.unusedSteps, "step")) +
           (output.delay == 0 ? ""
                              : fmt::format(", from {} on", counted(output.delay + 1, "chunk")));
  return fmt::format(
      "{} for each chunk on axis {}, {}", counted(output.stepsPerChunk, "step"), *output.axis,
      output.delay == 0
          ? "with no delay"
          : fmt::format("with a delay of {}, which you drop", counted(output.delay, "step")));
}

}  // namespace cellfuse::report
