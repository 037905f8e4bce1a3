#include "targets/target.h"

#include <algorithm>
#include <set>

#include "cells/cells.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "ops/infer/infer.h"
#include "passes/simplify.h"
#include "targets/lower/expansions.h"
#include "targets/lower/interface.h"
#include "targets/lower/lower.h"
#include "targets/tflite/cells.h"
#include "targets/tflite/emit/kept_states.h"
#include "targets/tflite/int8_error.h"
#include "targets/tflite/integer/integer.h"
#include "targets/tflite/integer/kept/kept.h"
#include "targets/tflite/interface.h"
#include "targets/tflite/lower.h"
#include "targets/tflite/open_sizes.h"
#include "targets/tflite/stream_ports.h"
#include "targets/tflite/writer.h"

namespace cellfuse::targets {
namespace {

using namespace tflite_writer;

Status checkInputs(const Graph& graph, bool isForMicro) {
  CF_TRY(checkKeptStates(graph));
  for (const Value* input : graph.body().arguments()) {
    const std::string& name = graph.inputs[input->index()].name;
    if (!input->type().isTensor())
      return refuse(Reason::UnsupportedFeature, name, "TFLite has no input of type {}",
                    input->type().str());
    if (isForMicro && !input->shape().constant())
      return refuse(Reason::UnsupportedFeature, name, "TFLite Micro cannot resize a tensor")
          .advise(fmt::format("give every size of this input with --shape {}=...", name));
  }
  return ok();
}

Refusal refuseAsAsked(const Location& where) {
  return refuse(Reason::NoFuse, where, "--no-fuse asks for plain operators");
}

// A step in a WHILE costs LiteRT more than a small cell does, and a stream pays in each call.
void unrollShortScans(Graph& graph, Report& report) {
  const std::set<const Node*> chosen = shortScansOf(graph);
  if (chosen.empty()) return;
  std::set<std::string> unrolled;
  std::set<std::string> staying;
  walk(graph.body(), [&](const Node& node) {
    if (node.is(Op::Scan)) (chosen.contains(&node) ? unrolled : staying).insert(node.loc());
  });
  unrollScansIf(graph, [&](const Node& scan) { return chosen.contains(&scan); });
  simplify(graph);
  report.isUnrolled = staying.empty();
  if (report.isUnrolled) return;
  for (Layer& layer : report.layers)
    if (unrolled.contains(layer.name) && !staying.contains(layer.name) &&
        std::ranges::count(layer.features, "unrolled") == 0)
      layer.features.emplace_back("unrolled");
}

class Tflite : public Target {
 public:
  Tflite(const Options& options, Report& report, bool isForMicro)
      : Target({.hasProjections = !isForMicro && options.calibration.empty(),
                .canPack = !isForMicro && options.calibration.empty(),
                .scatter = Scatter::Add,
                .keepsStateInside = true,
                .hasSignatures = !isForMicro && options.calibration.empty(),
                .needsFixedChunks = isForMicro || options.unroll,
                .hasResizableCalls = !isForMicro && !options.unroll && !options.noFuse &&
                                     options.calibration.empty(),
                .hasInt64 = !isForMicro,
                .hasChannelsLast = true}),
        options_(options),
        report_(report),
        isForMicro_(isForMicro) {}

  std::string_view name() const override { return isForMicro_ ? "TFLite Micro" : "TFLite"; }

  Status acceptKind(const CellSpec& spec, const Location& where) const override {
    CF_TRY(acceptCellKind(spec, where, isForMicro_));
    if (isCalibrated()) CF_TRY(integer::acceptCellKind(spec, where, options_));
    return options_.noFuse ? refuseAsAsked(where) : ok();
  }
  Status accept(const Node& cell) const override {
    const Status accepted = acceptCell(cell, isForMicro_);
    const bool lacksBatch = !accepted && accepted.error().reason == Reason::BatchAssumed;
    if (options_.noFuse && (accepted || lacksBatch)) return refuseAsAsked(cell.loc());
    if (isCalibrated() && (accepted || lacksBatch)) CF_TRY(integer::acceptCell(cell, options_));
    if (lacksBatch && openSizes_.hasBatchOf(cell))
      return refuse(Reason::NoFuse, cell.loc(),
                    "--shape leaves the batch open, and TFLite's fused operators need a fixed one")
          .advise("with a number for the batch in --shape, the layer is fused");
    if (!accepted) return accepted.error();
    const bool isHybrid = options_.quantize == Quantization::Int8 && !isCalibrated();
    if (isHybrid && !options_.requireFused) CF_TRY(checkScalesOfGates(cell));
    if (!options_.stream || isForMicro_ || options_.requireFused ||
        !cell.operand(0)->shape()[0].is(1))
      return ok();
    return refuse(Reason::Slower, cell.loc(), "LiteRT takes one step faster in plain operators")
        .advise("--require-fused keeps the fused operator");
  }

  bool isFasterAsLoop(const Node& cell) const override {
    const bool computesInFloat =
        options_.quantize == Quantization::None || options_.quantize == Quantization::Float16;
    return !isForMicro_ && !options_.requireFused && computesInFloat && isLoopFaster(cell);
  }

  Status acceptOperator(const Node& node) const override { return refuseOperator(node); }

  bool canPair(const Cell& forward, const Cell& backward) const override {
    return forward.spec.r.dims() == backward.spec.r.dims();
  }

  std::vector<Values> emit(Builder& b, const std::vector<Node*>& directions) const override {
    std::vector<Values> results;
    results.reserve(directions.size());
    for (const Node* node : directions) results.push_back(emitCell(b, *node));
    return results;
  }

  Result<std::unique_ptr<Copier>> copierFor(const SharedBytes& file,
                                            const ReadOptions& read) const override {
    return integer::integerCopierFor(file, read, options_, report_);
  }

  Status takeSource(const Source& source) override {
    keepsFloat16_ |=
        source.weightStorage == Source::WeightStorage::Float16 && !isForMicro_ && !isCalibrated();
    keepsInt8_ |=
        options_.quantize == Quantization::None && !options_.dequantize &&
        (source.weightStorage == Source::WeightStorage::Int8 || hasIntegerWeights(*source.graph));
    return ok();
  }

  std::vector<Pass> passesOf(Phase phase) const override {
    switch (phase) {
      case Phase::Interface: {
        std::vector<Pass> passes =
            lowering::plainInterfacePasses("TFLite", options_, report_.warnings);
        passes.push_back(loweringPass("note-open-sizes", [this](const Graph& graph) {
          openSizes_ = OpenSizes(graph, options_);
        }));
        return passes;
      }
      case Phase::Simplify:
        return {{"spell-out-onnx-cells", spellOutOnnxCells}};
      case Phase::FixSizes:
        return {{"fix-batch", [this](Graph& graph) {
                   const bool hasVariables = !options_.stream && !keptStatesOf(graph).empty();
                   const bool fuses = !options_.noFuse && !openSizes_.hasBatchIn(graph);
                   return (fuses || hasVariables || isForMicro_) &&
                          fixBatch(graph, isForMicro_, !options_.stream, report_.warnings);
                 }}};
      case Phase::BeforeLegalizing:
        return {};
      case Phase::AfterLegalizing:
        return lowering::plainLegalizedPasses();
      case Phase::Lower:
        break;
    }
    std::vector<Pass> passes{refusingPass(
        "check-inputs", [this](Graph& graph) { return checkInputs(graph, isForMicro_); })};
    passes.push_back(refusingPass("unroll-scans", [this](Graph& graph) -> Status {
      if (options_.unroll) {
        CF_TRY(unrollScans(graph));
        simplify(graph);
      } else if (options_.stream && !isForMicro_) {
        unrollShortScans(graph, report_);
      }
      return ok();
    }));
    passes.push_back(loweringPass("lower-lists-to-tensors", lowerListsToTensors));
    passes.push_back(loweringPass("move-channels-last", lowering::moveChannelsLast));
    passes.push_back(loweringPass("lower-to-primitives", lowering::lowerToPrimitives));
    passes.push_back(loweringPass("split-dilated-volumes", splitDilatedVolumes));
    if (isCalibrated())
      passes.push_back(loweringPass("lower-for-integers", [this](Graph& graph) {
        integer::lowerForIntegers(graph, isForMicro_);
      }));
    const Pass ranks =
        loweringPass("fit-ranks", [this](Graph& graph) { fitRanks(graph, isForMicro_); });
    passes.push_back(isForMicro_ ? loweringPass("shrink-scanned-inputs", shrinkScannedInputs)
                                 : ranks);
    passes.push_back(
        loweringPass("lower-loops", [this](Graph& graph) { lowerLoops(graph, isForMicro_); }));
    if (isForMicro_) {
      passes.push_back(refusingPass("check-narrowing", [this](Graph& graph) {
        return checkNarrowing(graph, report_.warnings);
      }));
      passes.push_back(loweringPass("lower-for-micro", lowerForMicro));
    }
    passes.push_back(loweringPass("keep-infinities", keepInfinities));
    // What those passes add may have too many axes for Micro as well.
    if (isForMicro_) passes.push_back(ranks);
    return passes;
  }

  Status write(const std::vector<Graph*>& graphs, const Destination& destination) override {
    TfliteWriteOptions how{.isForMicro = isForMicro_,
                           .quantize = options_.quantize,
                           .keepFloat16 = keepsFloat16_,
                           .keepInt8 = keepsInt8_,
                           .hasVariableTensors = !options_.noFuse};
    how.onRounded = [&](const RoundedWeights& rounded) {
      reportInt8Errors(graphs, rounded, report_);
    };
    if (isCalibrated())
      how.toIntegers = [&](Program& program) { return toIntegers(program, *graphs.front(), how); };
    if (options_.stream && !isForMicro_)
      how.finishPorts = [&](Subgraph& stream) { finishStreamPorts(stream, report_); };
    CF_ASSIGN(report_.footprint, writeTflite(graphs, destination, how));
    for (const Graph* graph : graphs)
      if (options_.noFuse) warnOfLateSizes(*graph, report_.warnings);
    for (StateInfo& state : report_.states)
      state.outlastsReset = options_.noFuse && !isForMicro_ && state.input.empty();
    return ok();
  }

 private:
  bool isCalibrated() const { return !options_.calibration.empty(); }

  Status toIntegers(Program& program, const Graph& graph, const TfliteWriteOptions& how) {
    const auto emit = [&](Graph& changed) -> Result<Program> {
      // The passes have said all that they have to say.
      const std::vector<Diagnostic> warnings = report_.warnings;
      for (const Pass& pass : passesOf(Phase::Lower)) CF_TRY(pass.run(changed));
      report_.warnings = warnings;
      return floatProgramOf({&changed}, how);
    };
    return integer::convertToIntegers(
        program, {options_, isForMicro_ ? Runtime::Micro : Runtime::LiteRt, graph, emit}, report_);
  }

  const Options& options_;
  Report& report_;
  bool isForMicro_;
  bool keepsFloat16_ = false;
  bool keepsInt8_ = false;
  /// Of the signature at hand, once its first passes have run.
  mutable OpenSizes openSizes_;
};

}  // namespace

Result<std::unique_ptr<Target>> tfliteTarget(const Options& options, Report& report) {
  const bool isForMicro = report.target == cellfuse::Target::TfliteMicro;
  if (options.opset)
    return refuse(Reason::Usage, {}, "--opset is not for TFLite, which has no opsets");
  if (options.noFuse && options.requireFused)
    return refuse(Reason::Usage, {}, "--no-fuse contradicts --require-fused");
  if (isForMicro && options.quantize != Quantization::None && options.calibration.empty())
    return refuse(Reason::Usage, {}, "TFLite Micro has no kernels for {}",
                  options.quantize == Quantization::Int8 ? "int8 weights with float activations"
                                                         : "float16 weights")
        .advise("give --quantize int8 --calibration FILE.npz, or leave --quantize out");
  return std::unique_ptr<Target>(std::make_unique<Tflite>(options, report, isForMicro));
}

}  // namespace cellfuse::targets
