#pragma once

#include "convert/pipeline.h"

namespace cellfuse::testing {

/// A pipeline, with all that it refers to.
struct TestPipeline {
  explicit TestPipeline(Options given = {}) : options(std::move(given)) {}

  Status convert(Graph& graph) {
    CF_TRY(pipeline.legalize(graph));
    return pipeline.lower(graph);
  }

  const Options options;
  Report report{.target = options.target.value_or(Target::Onnx)};
  const std::unique_ptr<targets::Target> target = *targets::makeTarget(options, report);
  Pipeline pipeline{options, *target, report};
};

}  // namespace cellfuse::testing
