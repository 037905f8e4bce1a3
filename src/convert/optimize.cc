#include "convert/optimize.h"

#include <algorithm>
#include <functional>

#include "cells/cells.h"
#include "cells/onnx_cell.h"
#include "convert/tflite_interface.h"
#include "ir/verify.h"
#include "loops/empty.h"
#include "loops/loops.h"
#include "passes/simplify.h"
#include "shapes/validate.h"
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

// What all targets share: afterwards the cells are found and tidy.
Status findCells(Graph& graph, const OptimizeOptions& options, Extras extras) {
  const Pass fuseLoops = [=](Graph& g) { return fuseScans(g, extras); };
  const Pass fuseSteps = [&](Graph& g) { return fuseUnrolled(g, extras, options.onSteps); };
  settle(graph, {liftOnnxCells});
  CF_TRY(reach("simplified", graph, options));
  CF_TRY(validate(graph, /*withBranches=*/false));
  settle(graph, {raiseLoops});
  CF_TRY(reach("raised", graph, options));
  settle(graph, {raiseLoops, fuseLoops, fuseSteps});
  CF_TRY(reach("fused", graph, options));
  settle(graph, {hoistStatelessWork, tidying(options), raiseLoops, fuseLoops});
  if (spreadOverBatches(graph)) simplify(graph);
  if (options.stream) {
    settle(graph, {assumeSteps});
    CF_ASSIGN(const std::vector<Diagnostic> warnings, makeStreaming(graph));
    if (options.onWarning) std::ranges::for_each(warnings, options.onWarning);
    for (size_t i = 0; i < options.chunkShapes.size(); ++i) {
      Value* input = graph.body().arguments()[i];
      if (input->type().isTensor()) input->setType({input->dtype(), options.chunkShapes[i]});
    }
    simplify(graph);
  }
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

// A source that was fused already overflows alike.
bool mayNewlyOverflow(const Layer& layer) {
  return !layer.refusal && layer.form != "operator" &&
         std::ranges::any_of(layer.cells, [](const CellInfo& cell) {
           return std::ranges::count(cell.activations, "Softplus", &ActivationInfo::name) > 0;
         });
}

}  // namespace

bool canStreamAlong(Graph& graph, const Dim& length) {
  if (!findCells(graph, {}, Extras::Without)) return false;
  settle(graph, {assumeSteps});
  return streamsAlong(graph, length);
}

Result<std::vector<Layer>> optimizeForTflite(Graph& graph, const OptimizeOptions& options,
                                             bool isForMicro, std::vector<Diagnostic>& warnings) {
  const CellTarget& target = tfliteCells(isForMicro);
  settle(graph, {spellOutOnnxCells});
  CF_TRY(findCells(graph, options, target.extras()));
  while (fixBatch(graph, target, isForMicro, warnings)) {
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
      onnxCells({.isStrict = options.strict,
                 .isForOpenVino = options.isForOpenVino,
                 .quantizesLstms = options.roundsInputs && !options.isForOpenVino});
  if (options.isForOpenVino) settle(graph, {spellOutOnnxCells});
  CF_TRY(findCells(graph, options, target->extras()));
  if (keepStatesOverEmptyChunks(graph, options.stream)) simplify(graph);
  CF_ASSIGN(std::vector<Layer> layers, legalize(graph, options, *target));
  for (const Layer& layer : layers)
    if (options.onWarning && mayNewlyOverflow(layer))
      options.onWarning(refuse(Reason::Activation, layer.name,
                               "Softplus overflows above 88 in ONNX Runtime's fused operators")
                            .note("--strict keeps the layer a loop, which stays finite"));
  if (options.isForOpenVino) CF_TRY(lowerForOpenVino(graph, options.onWarning));
  lowerIrregularScans(graph);
  lowerLists(graph);
  CF_TRY(reach("legalized", graph, options));
  return layers;
}

}  // namespace cellfuse
