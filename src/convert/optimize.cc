#include "convert/optimize.h"

#include <algorithm>

#include "cells/cells.h"
#include "ir/verify.h"
#include "loops/loops.h"
#include "passes/simplify.h"
#include "stream/stream.h"

namespace cellfuse {
namespace {

using Pass = bool (*)(Graph&);

// Runs the first pass that finds work, and simplifies, until none does.
void settle(Graph& graph, std::initializer_list<Pass> passes) {
  // Every round leaves a correct graph, so stopping early only leaves it less tidy.
  constexpr int kMostRounds = 200;
  simplify(graph);
  for (int round = 0; round < kMostRounds; ++round) {
    if (std::ranges::none_of(passes, [&](Pass pass) { return pass(graph); })) return;
    simplify(graph);
  }
}

}  // namespace

Result<std::vector<Layer>> optimizeForOnnx(Graph& graph, const OptimizeOptions& options) {
  const auto reached = [&](std::string_view stage) {
    if (options.afterStage) options.afterStage(stage, graph);
    return verify(graph);
  };
  settle(graph, {liftOnnxCells});
  CF_TRY(reached("simplified"));
  settle(graph, {raiseLoops});
  CF_TRY(reached("raised"));
  settle(graph, {raiseLoops, fuseScans, fuseUnrolled});
  CF_TRY(reached("fused"));
  settle(graph, {hoistStatelessWork, tidyCells, raiseLoops, fuseScans});
  if (options.stream) {
    CF_ASSIGN(const std::vector<Diagnostic> warnings, makeStreaming(graph));
    if (options.onWarning) std::ranges::for_each(warnings, options.onWarning);
    simplify(graph);
  }
  if (options.assumeRightPadded) settle(graph, {assumeRightPadding});
  if (foldProjections(graph, onnxCells())) simplify(graph);
  CF_TRY(reached("tidied"));

  std::vector<Layer> layers = legalizeCells(graph, onnxCells());
  settle(graph, {hoistStatelessWork});
  lowerIrregularScans(graph);
  lowerLists(graph);
  CF_TRY(reached("legalized"));
  return layers;
}

}  // namespace cellfuse
