#include "convert/optimize.h"

#include <algorithm>
#include <functional>

#include "cells/cell_clips.h"
#include "cells/cells.h"
#include "cells/onnx_cell.h"
#include "convert/tflite_interface.h"
#include "ir/kept_state.h"
#include "ir/verify.h"
#include "loops/empty.h"
#include "loops/loops.h"
#include "passes/simplify.h"
#include "shapes/validate.h"
#include "stream/kept.h"
#include "stream/stream.h"
#include "write/onnx/openvino.h"

namespace cellfuse {
namespace {

using Pass = std::function<bool(Graph&)>;

// Runs the first pass that finds work, and simplifies, until none does.
void settle(Graph& graph, std::initializer_list<Pass> passes) {
  // Every round leaves a correct graph, so stopping early only leaves it less tidy.
  constexpr int kMostRounds = 200;
  simplify(graph);
  for (int round = 0; round < kMostRounds; ++round) {
    if (std::ranges::none_of(passes, [&](const Pass& pass) { return pass(graph); })) return;
    simplify(graph);
  }
}

Status reach(std::string_view stage, const Graph& graph, const OptimizeOptions& options) {
  if (options.afterStage) options.afterStage(stage, graph);
  return verify(graph);
}

Pass tidying(const OptimizeOptions& options) {
  const InputScales scales = options.roundsInputs ? InputScales::Keep : InputScales::Fold;
  return [=](Graph& graph) { return tidyCells(graph, scales); };
}

// Afterwards the cells are found and tidy.
Status findCells(Graph& graph, const OptimizeOptions& options, Extras extras) {
  if (options.dropCellClip) extras = Extras::With;
  const Pass fuseLoops = [=](Graph& g) { return fuseScans(g, extras); };
  const Pass fuseSteps = [&](Graph& g) { return fuseUnrolled(g, extras, options.onSteps); };
  const Pass dropClips = [&](Graph& g) {
    return options.dropCellClip && dropCellClips(g, options.onWarning);
  };
  settle(graph, {dropIdleStates, liftOnnxCells, spreadStatesOfSourceScans});
  CF_TRY(reach("simplified", graph, options));
  CF_TRY(validate(graph, /*withBranches=*/false));
  settle(graph, {raiseLoops});
  CF_TRY(reach("raised", graph, options));
  settle(graph, {dropIdleStates, dropClips, raiseLoops, fuseLoops, fuseSteps});
  CF_TRY(reach("fused", graph, options));
  const Pass lineUp = [&](Graph& g) { return options.stream && uniteLengths(g); };
  settle(graph, {dropClips, hoistStatelessWork, tidying(options), raiseLoops, fuseLoops, lineUp});
  if (spreadOverBatches(graph)) simplify(graph);
  return ok();
}

// Afterwards every state that lasts between calls starts from zeros.
Status carryStates(Graph& graph, const OptimizeOptions& options) {
  nameKeepersAfterLayers(graph);
  if (options.stream) {
    settle(graph, {assumeSteps});
    CF_ASSIGN(const std::vector<Diagnostic> warnings, makeStreaming(graph));
    if (options.onWarning) std::ranges::for_each(warnings, options.onWarning);
    for (size_t i = 0; i < options.chunkShapes.size(); ++i) {
      Value* input = graph.body().arguments()[i];
      if (input->type().isTensor()) input->setType({input->dtype(), options.chunkShapes[i]});
    }
  } else {
    if (keptStatesOf(graph).empty()) return ok();
    CF_TRY(startFromZeros(graph));
  }
  simplify(graph);
  return ok();
}

// What all targets share.
Status prepareCells(Graph& graph, const OptimizeOptions& options, Extras extras) {
  CF_TRY(findCells(graph, options, extras));
  CF_TRY(carryStates(graph, options));
  if (options.assumeRightPadded) settle(graph, {assumeRightPadding});
  return ok();
}

Result<std::vector<Layer>> legalize(Graph& graph, const OptimizeOptions& options,
                                    const CellTarget& target) {
  if (foldProjections(graph, target)) simplify(graph);
  CF_TRY(reach("tidied", graph, options));
  if (target.canPack() && sharePackings(graph, target)) simplify(graph);
  std::vector<Layer> layers = legalizeCells(graph, target);
  settle(graph, {hoistStatelessWork});
  return layers;
}

}  // namespace

bool canStreamAlong(Graph& graph, const Dim& length) {
  if (!findCells(graph, {.stream = true}, Extras::Without)) return false;
  settle(graph, {assumeSteps});
  return streamsAlong(graph, length);
}

Result<std::vector<Layer>> optimizeForTflite(Graph& graph, const OptimizeOptions& options,
                                             bool isForMicro, std::vector<Diagnostic>& warnings) {
  const CellTarget& target = tfliteCells(isForMicro);
  settle(graph, {spellOutOnnxCells});
  CF_TRY(prepareCells(graph, options, target.extras()));
  while (fixBatch(graph, target, isForMicro, !options.stream, warnings)) {
    settle(graph, {hoistStatelessWork, tidying(options), raiseLoops,
                   [&](Graph& g) { return fuseScans(g, target.extras()); }});
    if (spreadOverBatches(graph)) simplify(graph);
  }
  CF_ASSIGN(std::vector<Layer> layers, legalize(graph, options, target));
  scanInsteadOfHolds(graph);
  CF_TRY(reach("legalized", graph, options));
  CF_TRY(validate(graph, /*withBranches=*/true));
  return layers;
}

Result<std::vector<Layer>> optimizeForOnnx(Graph& graph, const OptimizeOptions& options) {
  const std::unique_ptr<CellTarget> target =
      onnxCells({.isForOpenVino = options.isForOpenVino,
                 .quantizesLstms = options.roundsInputs && !options.isForOpenVino});
  if (options.isForOpenVino) settle(graph, {spellOutOnnxCells});
  CF_TRY(prepareCells(graph, options, target->extras()));
  if (dropUnreachableCellClips(graph)) simplify(graph);
  if (keepStatesOverEmptyChunks(graph, options.stream)) simplify(graph);
  CF_ASSIGN(std::vector<Layer> layers, legalize(graph, options, *target));
  if (options.isForOpenVino) CF_TRY(lowerForOpenVino(graph, options.onWarning));
  lowerIrregularScans(graph);
  lowerLists(graph);
  CF_TRY(reach("legalized", graph, options));
  return layers;
}

}  // namespace cellfuse
