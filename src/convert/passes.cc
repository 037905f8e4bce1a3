// The table of passes. Each target adds its own.

#include "cells/cells.h"
#include "convert/pipeline.h"
#include "ir/kept_state.h"
#include "loops/empty.h"
#include "loops/loops.h"
#include "ops/infer/validate.h"
#include "passes/impossible_branches.h"
#include "passes/simplify.h"
#include "stream/kept.h"
#include "stream/lean.h"
#include "stream/stream.h"
#include "targets/lower/cells.h"

namespace cellfuse {

std::vector<Pass> Pipeline::commonPasses() {
  using enum Pass::Effect;
  const InputScales scales =
      options_.quantize == Quantization::Int8 || options_.quantize == Quantization::Int16
          ? InputScales::Keep
          : InputScales::Fold;
  return {
      {"simplify", simplify, Lowers},
      {"validate",
       [](Graph& graph) -> Result<bool> {
         CF_TRY(validate(graph, /*withBranches=*/false));
         return false;
       }},
      {"drop-impossible-branches",
       [this](Graph& graph) { return dropImpossibleBranches(graph, report_.warnings); }},
      {"fold-computed-weights", [this](Graph& graph) { return computedWeights_.fold(graph); }},
      {"restore-computed-weights",
       [this](Graph& graph) {
         return computedWeights_.restore(graph, target_.abilities.mergesDequantizedProducts);
       },
       Lowers},
      {"drop-idle-states", dropIdleStates},
      {"lift-onnx-cells", liftOnnxCells},
      {"spread-source-states", spreadStatesOfSourceScans},
      {"raise-loops", raiseLoops},
      {"fuse-loops", [this](Graph& graph) { return fuseScans(graph, target_); }},
      {"fuse-unrolled", [this](Graph& graph) { return fuseUnrolled(graph, target_, onSteps); }},
      {"drop-cell-clips", [this](Graph& graph) { return dropCellClips(graph, report_.warnings); },
       ChangesMeaning},
      {"hoist", hoistStatelessWork},
      {"tidy-cells", [=](Graph& graph) { return tidyCells(graph, scales); }},
      {"batch-calls", batchCalls},
      {"unite-lengths", [this](Graph& graph) { return uniteLengths(graph, streamRequest); }},
      {"spread-over-batches", spreadOverBatches},
      {"assume-steps", assumeSteps},
      {"respell-for-chunks",
       [this](Graph& graph) { return respellForChunks(graph, streamRequest); }},
      // A size that only we opened must not keep the model from streaming.
      {"bind-for-stream",
       [this](Graph& graph) {
         return !sizes.numbers().empty() && !canStream(graph, streamRequest, sizes.steps()) &&
                (sizes.bindBatch(graph) || sizes.bindSteps(graph));
       }},
      {"stream",
       [this](Graph& graph) -> Result<bool> {
         CF_ASSIGN(streamLayout, makeStreaming(graph, streamRequest, report_.warnings));
         sizes.releaseSteps();
         return true;
       },
       Streams},
      {"tighten-convolutions", tightenConvolutions},
      {"read-single-steps-from-states", readSingleStepsFromStates},
      {"store-states-as-read", storeStatesAsRead},
      {"store-states-channels-last", storeStatesChannelsLast},
      {"inline-single-steps", inlineSingleSteps},
      {"start-from-zeros",
       [](Graph& graph) -> Result<bool> {
         CF_TRY(startFromZeros(graph));
         return !keptStatesOf(graph).empty();
       }},
      {"assume-right-padding", assumeRightPadding, ChangesMeaning},
      {"fold-projections", [this](Graph& graph) { return foldProjections(graph, target_); }},
      {"share-packings", [this](Graph& graph) { return sharePackings(graph, target_); }},
      {"legalize-cells",
       [this](Graph& graph) {
         layers.clear();
         return lowering::legalizeCells(graph, target_, layers);
       }},
  };
}

}  // namespace cellfuse
