#include "targets/target.h"

#include <algorithm>
#include <filesystem>

#include "cells/cells.h"
#include "files/source_code.h"
#include "ir/kept_state.h"
#include "ir/stream_mark.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "ops/views.h"
#include "targets/c/emit/emitter.h"
#include "targets/c/lower/lower.h"
#include "targets/c/print/print.h"
#include "targets/lower/interface.h"
#include "targets/lower/lower.h"

namespace cellfuse::targets {
namespace {

using namespace c_writer;

// With more, compiling takes minutes and gigabytes.
constexpr int64_t kMostConstantBytes = int64_t{64} << 20;
constexpr int64_t kMostMemoryBytes = int64_t{1} << 40;

Status checkWeightBytes(int64_t bytes) {
  if (bytes <= kMostConstantBytes) return ok();
  return refuse(Reason::Limit, {}, "the weights take {} MiB, and a C result holds at most {} MiB",
                ((bytes - 1) >> 20) + 1, kMostConstantBytes >> 20)
      .advise("write an .onnx or a .tflite file instead");
}

// Before the time goes into checking and packing them.
Status checkWeights(const Graph& graph) {
  std::set<const Tensor*> seen;
  int64_t bytes = 0;
  walk(graph.body(), [&](const Node& node) {
    for (const Value* operand : node.operands())
      if (const Tensor* tensor = tensorOf(operand); tensor && seen.insert(tensor).second)
        bytes += std::ssize(tensor->bytes());
  });
  return checkWeightBytes(bytes);
}

Status checkLimits(const Program& program, const MemoryPlan& plan, const BufferIds& constants) {
  if (plan.fixedBytes > kMostMemoryBytes)
    return refuse(Reason::Limit, {}, "a run would need more than 1 TiB of memory");
  int64_t bytes = 0;
  for (const BufferId id : constants) bytes += std::ssize(program.buffers[id].data.bytes());
  return checkWeightBytes(bytes);
}

Status checkPrecision(DType dtype, const Location& where) {
  if (dtype == DType::F32) return ok();
  return refuse(Reason::Precision, where, "C has no fused kernel for {}", nameOf(dtype));
}

// What the other formats hold as metadata, for tools such as `compare`.
std::string layoutComment(const Graph& graph) {
  const auto entry =
      std::ranges::find(graph.metadata, kStreamLayoutKey, &Metadata::value_type::first);
  if (entry == graph.metadata.end()) return {};
  return fmt::format("\n/* {}: {} */\n", entry->first, commentTextFor(entry->second));
}

class PlainC : public Target {
 public:
  PlainC(const Options& options, Report& report)
      : Target({.hasProjections = true,
                .canPack = false,
                .keepsStateInside = true,
                .keepsStreamsInside = true,
                .hasChannelsLast = true,
                .plansSizes = true,
                .ordersInputsAsDeclared = true}),
        options_(options),
        report_(report) {}

  std::string_view name() const override { return "C"; }

  Status acceptKind(const CellSpec& spec, const Location& where) const override {
    return checkPrecision(spec.w.dtype(), where);
  }
  Status accept(const Node& cell) const override {
    return checkPrecision(cell.operand(0)->dtype(), cell.loc());
  }
  Status acceptOperator(const Node& node) const override {
    CF_TRY(checkPrecision(node.operand(0)->dtype(), node.loc()));
    if (op::OnnxCell(node).hasPlainWeights())
      return refuse(Reason::Activation, node.loc(),
                    "its gates are coupled, or runtimes read its activations differently");
    return refuse(Reason::VariableWeights, node.loc(), "the weights are not constants");
  }

  bool canPair(const Cell& forward, const Cell& backward) const override {
    return forward.spec.r.dims() == backward.spec.r.dims();
  }

  // The kernels compute any cell as it is.
  std::vector<Values> emit(Builder& b, const std::vector<Node*>& directions) const override {
    std::vector<Values> results;
    for (const Node* node : directions) {
      b.setLoc(node->loc());
      results.push_back(b.cell(Cell::of(*node))->results());
    }
    return results;
  }

  std::vector<Pass> passesOf(Phase phase) const override {
    switch (phase) {
      case Phase::Interface:
        return lowering::plainInterfacePasses("C", options_, report_.warnings);
      case Phase::Simplify:
        return {{"spell-out-onnx-cells", spellOutOnnxCells}};
      case Phase::FixSizes:
      case Phase::BeforeLegalizing:
        return {};
      case Phase::AfterLegalizing:
        return lowering::plainLegalizedPasses();
      case Phase::Lower:
        break;
    }
    return {loweringPass("lower-lists-to-tensors", lowerListsToTensors),
            {"unroll-growing-scans", unrollGrowingScans},
            loweringPass("lower-signals", lowerSignals),
            loweringPass("move-channels-last", lowering::moveChannelsLast),
            loweringPass("lower-to-primitives", lowering::lowerToPrimitives),
            loweringPass("lower-for-c", lowerForC),
            refusingPass("check-weights", checkWeights)};
  }

  Status write(const std::vector<Graph*>& graphs, const Destination& destination) override {
    const Graph& graph = *graphs.front();
    Program program = emitGraph(graph, streamLayoutOf(graph));
    dropDeadSteps(program);
    mergeIntoProducers(program);
    const MemoryPlan plan = planMemory(program, fieldCountOf(program));
    const std::string name =
        destination.path ? identifierFor(std::filesystem::path(*destination.path).stem().string())
                         : "model";
    const Functions functions = functionsOf(program, plan, name);
    CF_TRY(checkLimits(program, plan, functions.constants));
    if (!destination.path) return ok();
    return writeSourceCode(
        *destination.path, [&](AtomicFile& file) { return writeSource(file, program, functions); },
        destination.headerPath,
        headerOf(program, plan, name, remarksOn(graph)) + layoutComment(graph));
  }

 private:
  StreamLayout streamLayoutOf(const Graph& graph) const {
    if (!report_.stream) return {};
    StreamLayout layout{.chunk = report_.stream->chunk};
    for (const auto& [name, axis] : report_.stream->inputs)
      layout.inputs[std::ranges::find(graph.inputs, name, &Port::name) - graph.inputs.begin()] =
          static_cast<int>(axis);
    return layout;
  }

  Strings remarksOn(const Graph& graph) const {
    Strings remarks;
    if (!keptStatesOf(graph).empty())
      remarks.emplace_back("The memory keeps the model's state from one run to the next.");
    if (!report_.stream) return remarks;
    remarks.push_back(fmt::format("It is a stream: a run takes a multiple of {} along time.",
                                  report_.stream->chunk));
    for (const StreamOutput& output : report_.stream->outputs)
      if (output.axis && output.delay > 0)
        remarks.push_back(
            fmt::format("The first {} along axis {} of \"{}\" are its delay: drop them.",
                        output.delay, *output.axis, output.name));
    return remarks;
  }

  const Options& options_;
  Report& report_;
};

}  // namespace

Result<std::unique_ptr<Target>> cTarget(const Options& options, Report& report) {
  const std::pair<bool, const char*> others[] = {
      {options.opset.has_value(), "--opset"},
      {options.unroll, "--unroll"},
      {options.noFuse, "--no-fuse"},
      {options.quantize != Quantization::None, "--quantize"},
      {!options.calibration.empty(), "--calibration"},
      {options.integerIo, "--integer-io"}};
  for (const auto& [isGiven, option] : others)
    if (isGiven) return refuse(Reason::Usage, {}, "{} is not for a C result", option);
  return std::unique_ptr<Target>(std::make_unique<PlainC>(options, report));
}

}  // namespace cellfuse::targets
