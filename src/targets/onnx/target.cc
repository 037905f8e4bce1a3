#include "targets/target.h"

#include "cells/cells.h"
#include "loops/loops.h"
#include "quantize/model_error.h"
#include "quantize/onnx_int8.h"
#include "targets/lower/quantized_lstms.h"
#include "targets/onnx/cells.h"
#include "targets/onnx/lower.h"
#include "targets/onnx/writer.h"

namespace cellfuse::targets {
namespace {

using namespace onnx_writer;

// The interpreter lacks DynamicQuantizeLSTM, so the copy has float LSTMs of the same weights.
std::unique_ptr<Graph> runnableCopyOf(const Graph& graph) {
  std::unique_ptr<Graph> copy = graph.clone();
  std::vector<Diagnostic> none;
  const Status done = lowering::QuantizedLstms().dequantize(*copy, {.dequantize = true}, none);
  CF_ASSERT(done);
  return copy;
}

class Onnx : public Target {
 public:
  Onnx(const Options& options, Report& report)
      : Target({.hasEditableBatch = true,
                .mergesDequantizedProducts = report.target == cellfuse::Target::Onnx}),
        options_(options),
        report_(report),
        cells_{.isForOpenVino = report.target == cellfuse::Target::OpenVino,
               .quantizesLstms = options.quantize == Quantization::Int8 &&
                                 report.target == cellfuse::Target::Onnx} {}

  std::string_view name() const override { return "ONNX"; }

  Status admit(const CellSpec& spec, const Location& where) const override {
    return options_.dropCellClip && !spec.layerNorm ? ok() : checkExpressible(spec, where);
  }
  Status acceptKind(const CellSpec& spec, const Location& where) const override {
    return cells_.isForOpenVino ? checkForOpenVino(spec, where) : ok();
  }
  Status accept(const Node& cell) const override { return acceptCell(cell, cells_); }

  Status acceptOperator(const Node& node) const override {
    return cells_.isForOpenVino ? acceptOperatorForOpenVino(node) : ok();
  }

  bool canPair(const Cell& forward, const Cell& backward) const override {
    const CellSpec& a = forward.spec;
    const CellSpec& b = backward.spec;
    return a.w.dims() == b.w.dims() && a.clip == b.clip && a.resetAfter == b.resetAfter &&
           (!cells_.isForOpenVino || a.activations == b.activations);
  }

  std::vector<Values> emit(Builder& b, const std::vector<Node*>& directions) const override {
    return emitCells(b, directions, cells_);
  }

  Status takeSource(const Source& source) override {
    const bool needsCells = cells_.isForOpenVino || options_.dequantize || options_.stream;
    if (needsCells && lowering::hasQuantizedLstms(*source.graph))
      quantizedLstms_ = std::make_unique<lowering::QuantizedLstms>();
    return ok();
  }

  std::vector<Pass> passesOf(Phase phase) const override {
    std::vector<Pass> passes;
    if (phase == Phase::Interface && quantizedLstms_)
      passes = {refusingPass("dequantize-lstms", [this](Graph& graph) {
        return quantizedLstms_->dequantize(graph, options_, report_.warnings);
      })};
    if (phase == Phase::Simplify && cells_.isForOpenVino)
      passes = {{"spell-out-onnx-cells", spellOutOnnxCells}};
    if (phase == Phase::BeforeLegalizing)
      passes = {{"drop-unreachable-cell-clips", dropUnreachableCellClips},
                {"keep-states-over-empty-chunks", [this](Graph& graph) {
                   return keepStatesOverEmptyChunks(graph, options_.stream);
                 }}};
    if (phase == Phase::AfterLegalizing) passes = passesAfterLegalizing();
    if (phase == Phase::Lower)
      passes = {loweringPass("lower-for-opset", [this](Graph& graph) {
        lowerForOpset(graph, preferredOpsetOf(graph, options_.opset));
      })};
    return passes;
  }

  Status write(const std::vector<Graph*>& graphs, const Destination& destination) override {
    CF_ASSIGN(const WrittenOnnx written,
              writeOnnx(*graphs.front(), destination.path,
                        {.opset = options_.opset, .dataPath = destination.dataPath}));
    report_.externalDataPath = written.externalData;
    report_.opset = written.opset;
    return ok();
  }

 private:
  std::vector<Pass> passesAfterLegalizing() const {
    std::vector<Pass> passes;
    if (cells_.isForOpenVino)
      passes = {refusingPass("lower-for-openvino", [this](Graph& graph) {
        return lowerForOpenVino(graph, report_.warnings);
      })};
    passes.push_back(loweringPass("lower-irregular-scans", lowerIrregularScans));
    passes.push_back(loweringPass("lower-lists", lowerLists));
    if (quantizedLstms_ && !cells_.isForOpenVino && !options_.dequantize)
      passes.push_back({"restore-quantized-lstms",
                        [this](Graph& graph) {
                          quantizedLstms_->restore(graph, report_.warnings);
                          return true;
                        },
                        Pass::Effect::Quantizes});
    if (options_.quantize == Quantization::Int8)
      passes.push_back({"quantize",
                        [this](Graph& graph) {
                          storeAsInt8(graph);
                          return true;
                        },
                        Pass::Effect::Quantizes});
    return passes;
  }

  void storeAsInt8(Graph& graph) const {
    const std::unique_ptr<Graph> exact = runnableCopyOf(graph);
    report_.quantized = quantizeForOnnx(graph, report_.target, report_.warnings);
    // A larger model would take its size in memory once more, only to exhaust the interpreter.
    constexpr int64_t kMostMeasuredBytes = 1 << 29;
    int64_t bytes = 0;
    for (const QuantizedLayer& layer : report_.quantized) bytes += layer.floatBytes;
    if (bytes > 0 && bytes <= kMostMeasuredBytes)
      report_.quantizationError = quantize::modelError(*exact, *runnableCopyOf(graph));
    if (std::optional<Warning> large = quantize::warningOfError(report_))
      report_.warnings.push_back(
          std::move(*large).advise("try it on your own data; without --quantize it is exact"));
  }

  const Options& options_;
  Report& report_;
  CellOptions cells_;
  /// Null if the source has none, or they pass through as they are.
  std::unique_ptr<lowering::QuantizedLstms> quantizedLstms_;
};

}  // namespace

Result<std::unique_ptr<Target>> onnxTarget(const Options& options, Report& report) {
  if (options.unroll || options.noFuse)
    return refuse(Reason::Usage, {}, "{} concerns TFLite, and the result is ONNX",
                  options.unroll ? "--unroll" : "--no-fuse");
  if (options.quantize == Quantization::Float16)
    return refuse(Reason::Usage, {}, "--quantize float16 concerns TFLite, and the result is ONNX");
  CF_TRY(checkOpset(options.opset));
  return std::unique_ptr<Target>(std::make_unique<Onnx>(options, report));
}

}  // namespace cellfuse::targets
