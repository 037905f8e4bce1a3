#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <new>

#include "cellfuse/cellfuse.h"
#include "convert/describe.h"
#include "convert/find_model.h"
#include "convert/interface.h"
#include "convert/open_batch.h"
#include "convert/open_steps.h"
#include "convert/optimize.h"
#include "convert/overwriting.h"
#include "convert/tflite_interface.h"
#include "ir/kept_state.h"
#include "ir/query.h"
#include "ir/text/print.h"
#include "quantize/onnx_int8.h"
#include "report/illustrator.h"
#include "report/require_fused.h"
#include "rewrite/rule_log.h"
#include "stream/kept.h"
#include "support/atomic_file.h"
#include "support/limits.h"
#include "support/standard_environment.h"
#include "write/onnx/writer.h"
#include "write/tflite/writer.h"

namespace cellfuse {
namespace {

Result<Dim> dimOf(const Size& size, const std::string& input) {
  if (const auto* number = std::get_if<int64_t>(&size)) {
    if (*number < 0) return refuse(Reason::Usage, input, "a size cannot be {}", *number);
    return Dim(*number);
  }
  const auto* name = std::get_if<std::string>(&size);
  return name && !name->empty() && !name->starts_with('?') ? Dim::symbol(*name) : Dim();
}

Result<ReadOptions> readOptionsFor(const Options& options) {
  ReadOptions read;
  read.inputs = options.inputs;
  read.outputs = options.outputs;
  read.strict = options.strict;
  read.dequantize = options.dequantize;
  read.resetState = options.resetState;
  read.tags = options.tags;
  read.signature = options.signature;
  read.useDefault = options.useDefault;
  read.ignoreDefault = options.ignoreDefault;
  for (const ShapeOption& shape : options.shapes) {
    Dims dims;
    for (const Size& size : shape.sizes) {
      CF_ASSIGN(dims.emplace_back(), dimOf(size, shape.input));
    }
    read.shapes.push_back({shape.input, std::move(dims)});
  }
  return read;
}

/// Reports each stage's end, and writes its graph as NN-STAGE.cfir.
class StageObserver {
 public:
  StageObserver(const Options& options, std::string modelPath)
      : options_(options), modelPath_(std::move(modelPath)) {}

  void operator()(std::string_view stage, const Graph& graph) {
    if (options_.onProgress) {
      int64_t nodes = 0;
      walk(graph.body(), [&](const Node&) { ++nodes; });
      options_.onProgress(stage, nodes);
    }
    const std::string& folder = options_.dumpFolder;
    if (folder.empty() || !status_) return;
    std::error_code error;  // Writing reports it.
    std::filesystem::create_directories(folder, error);
    const std::string path = fmt::format("{}/{:02}-{}.cfir", folder, count_++, stage);
    status_ = checkSparesModel(modelPath_, path, "--dump-ir");
    if (status_) status_ = writeFileAtomically(path, printGraph(graph) + rules_.take());
  }
  Status status() const { return status_; }

 private:
  const Options& options_;
  std::string modelPath_;
  RuleLog rules_;
  int count_ = 0;
  Status status_ = ok();
};

/// The inputs whose batch may be opened, under the names that --shape knows.
std::vector<InputShape> fedInputs(const Graph& graph) {
  std::vector<InputShape> inputs;
  // The source's variables fix the batch size.
  if (ownPortCount(graph.inputs) < graph.inputs.size()) return inputs;
  for (const Value* input : graph.body().arguments())
    if (const Port& port = graph.inputs[input->index()];
        input->type().isTensor() && !port.defaultValue)
      inputs.push_back({port.name, input->shape()});
  return inputs;
}

/// The shapes of the fed inputs, with the single steps that openSingleSteps() may have opened.
std::vector<Shape> sourceShapesOf(const Graph& graph, const std::optional<Dim>& opened) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    Dims dims = graph.body().arguments()[i]->shape().dims();
    if (opened) std::ranges::replace(dims, *opened, Dim(1));
    if (!graph.inputs[i].defaultValue) shapes.emplace_back(dims);
  }
  return shapes;
}

Result<Conversion> reconvert(const ModelPlace& model, const Options& options, ReadOptions read,
                             OptimizeOptions optimize, const std::vector<InputShape>& shapes) {
  read.shapes.insert(read.shapes.end(), shapes.begin(), shapes.end());
  optimize.afterStage = nullptr;
  optimize.onWarning = nullptr;
  CF_ASSIGN(Source source, readModel(model, read));
  CF_TRY(adaptInterface(*source.graph, options, source.warnings));
  CF_ASSIGN(std::vector<Layer> layers, optimizeForOnnx(*source.graph, optimize));
  CF_TRY(exposeKeptStates(*source.graph));
  return Conversion{std::move(source.graph), std::move(layers)};
}

/// Between TFLite files all signatures are kept, unless the options speak of one.
Strings signaturesToKeep(const ModelPlace& model, const Report& report, const Options& options) {
  const bool isWhole = report.target == Target::Tflite && options.signature.empty() &&
                       options.inputs.empty() && options.outputs.empty() && !options.stream;
  return isWhole ? tfliteSignaturesOf(model) : Strings();
}

/// One of the signatures after the first, which the options about inputs and outputs do not
/// concern.
Result<Source> convertSignature(const ModelPlace& model, const std::string& key, ReadOptions read,
                                OptimizeOptions optimize, Report& report) {
  read.signature = key;
  read.shapes.clear();
  optimize.onSteps = nullptr;
  optimize.afterStage = nullptr;
  CF_ASSIGN(Source source, readModel(model, read));
  widenForTflite(*source.graph);
  CF_ASSIGN(const std::vector<Layer> layers,
            optimizeForTflite(*source.graph, optimize, false, source.warnings));
  CF_TRY(reportStates(*source.graph, /*asPorts=*/false, report));
  std::ranges::copy(layers, std::back_inserter(report.layers));
  std::ranges::copy(source.warnings, std::back_inserter(report.warnings));
  return source;
}

Result<Target> targetOf(const std::string* outputPath, const Options& options) {
  std::string extension = outputPath ? std::filesystem::path(*outputPath).extension().string() : "";
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  const bool saysTflite = extension == ".tflite";
  const Target target = options.target.value_or(saysTflite ? Target::Tflite : Target::Onnx);
  if (writesOnnx(target) ? saysTflite : extension == ".onnx")
    return refuse(Reason::Usage, {}, "--target contradicts the output's name, which ends in {}",
                  extension);
  if (!writesOnnx(target) && options.opset)
    return refuse(Reason::Usage, {}, "--opset concerns ONNX, and the result is TFLite");
  if (writesOnnx(target) && options.unroll)
    return refuse(Reason::Usage, {}, "--unroll concerns TFLite, and the result is ONNX");
  if (writesOnnx(target) && options.quantize == Quantization::Float16)
    return refuse(Reason::Usage, {}, "--quantize float16 concerns TFLite, and the result is ONNX");
  return target;
}

/// What a conversion was asked for.
struct Job {
  /// Null if nothing is to be written.
  const std::string* outputPath;
  const Options& options;
  const ReadOptions& readOptions;
  const OptimizeOptions& optimizeOptions;
  const ModelPlace& model;
  const OutputPlan& plan;
  Illustrator& illustrator;
};

TfliteWriteOptions tfliteOptionsFor(const Options& options, Target target) {
  return {.isForMicro = target == Target::TfliteMicro,
          .unroll = options.unroll,
          .quantize = options.quantize};
}

Status finishOnnx(const Job& job, Graph& graph, const std::vector<InputShape>& inputs,
                  Report& report) {
  CF_TRY(checkFused(report.layers, job.options));
  const OnnxWriteOptions writeOptions{.opset = job.options.opset, .dataPath = job.plan.dataPath};
  const std::optional<Conversion> open =
      withOpenBatch(graph, report.layers, inputs, [&](const std::vector<InputShape>& shapes) {
        return reconvert(job.model, job.options, job.readOptions, job.optimizeOptions, shapes);
      });
  const auto write = [&](Graph& result) -> Status {
    std::vector<Diagnostic> warnings = report.warnings;
    if (job.options.quantize == Quantization::Int8)
      report.quantized = quantizeForOnnx(result, report.target, warnings);
    job.illustrator.seeResult(result, &result == &graph ? report.layers : open->layers);
    CF_ASSIGN(const WrittenOnnx written, job.outputPath
                                             ? writeOnnx(result, *job.outputPath, writeOptions)
                                             : rehearseOnnx(result, writeOptions));
    report.warnings = std::move(warnings);
    report.externalDataPath = written.externalData;
    report.opset = written.opset;
    return ok();
  };
  if (!open) return write(graph);
  const Status status = write(*open->graph);
  if (status) report.layers = open->layers;
  if (status) return status;
  // What a fixed size folds away may be more than the opset can express.
  if (status.error().reason == Reason::Opset)
    report.warnings.push_back(Refusal(status.error())
                                  .note("so the result holds for its own batch size only, and that "
                                        "size must not be edited"));
  return write(graph);
}

Status finishTflite(const Job& job, const Source& source, const Strings& signatures,
                    Report& report) {
  TfliteWriteOptions tfliteOptions = tfliteOptionsFor(job.options, report.target);
  tfliteOptions.keepFloat16 =
      source.weightStorage == Source::WeightStorage::Float16 && !tfliteOptions.isForMicro;
  std::vector<Source> further;
  std::vector<Graph*> graphs{source.graph.get()};
  for (size_t i = 1; i < signatures.size(); ++i) {
    CF_ASSIGN(further.emplace_back(), convertSignature(job.model, signatures[i], job.readOptions,
                                                       job.optimizeOptions, report));
    graphs.push_back(further.back().graph.get());
  }
  report.isUnrolled = job.options.unroll;
  CF_TRY(checkFused(report.layers, job.options));
  CF_TRY(writeTflite(graphs, job.outputPath, tfliteOptions));
  for (Diagnostic& warning : report.warnings)
    if (warning.reason == Reason::Dequantized && job.options.quantize == Quantization::None &&
        !tfliteOptions.isForMicro)
      warning.notes.emplace_back("--quantize int8 makes the weights small again");
  return ok();
}

/// Writes nothing if `outputPath` is null.
Status run(const std::string* outputPath, const Options& options, Illustrator& illustrator,
           Report& report) {
  CF_ASSIGN(report.target, targetOf(outputPath, options));
  const bool isOnnx = writesOnnx(report.target);
  const TfliteWriteOptions tfliteOptions = tfliteOptionsFor(options, report.target);
  CF_TRY(isOnnx ? checkOnnxOptions({.opset = options.opset}) : checkTfliteOptions(tfliteOptions));
  if (outputPath && outputPath->empty())
    return refuse(Reason::Usage, {}, "the output's name is empty");
  CF_ASSIGN(ReadOptions readOptions, readOptionsFor(options));
  OutputPlan plan;
  if (outputPath) {
    CF_ASSIGN(plan, planOutput(report.sourcePath, *outputPath, report.target));
  }
  CF_ASSIGN(const ModelPlace model, findModel(report.sourcePath));
  const Strings signatures = signaturesToKeep(model, report, options);
  if (!signatures.empty()) readOptions.signature = signatures.front();
  readOptions.keepsOtherSignatures = signatures.size() > 1;
  std::map<std::string, Diagnostic> overrides;
  readOptions.onOverride = [&](const Diagnostic& warning) { overrides[warning.node] = warning; };

  CF_ASSIGN(Source source, readModel(model, readOptions));
  const std::optional<Dim> opened =
      options.stream ? openSingleSteps(source, model, readOptions) : std::nullopt;
  Graph& graph = *source.graph;
  const std::vector<InputShape> inputs = fedInputs(graph);
  report.sourceFormat = source.format;
  illustrator.seeSource(graph);
  if (source.integerKernels && !isOnnx)
    return refuse(Reason::UnsupportedFeature, {},
                  "the model runs on integers throughout, and a TFLite result would be slower, in "
                  "float")
        .note("keep the file as it is, or get the plain float model with --dequantize");
  report.warnings = source.warnings;
  for (const auto& [input, warning] : overrides) report.warnings.push_back(warning);
  if (!isOnnx) {
    dropDefaults(graph, options, report.warnings);
    widenForTflite(graph);
  }
  CF_TRY(adaptInterface(graph, options, report.warnings));

  StageObserver observer(options, report.sourcePath);
  observer("read", graph);
  OptimizeOptions optimizeOptions;
  optimizeOptions.afterStage = std::ref(observer);
  optimizeOptions.assumeRightPadded = options.assumeRightPadded;
  optimizeOptions.dropCellClip = options.dropCellClip;
  optimizeOptions.isForOpenVino = report.target == Target::OpenVino;
  optimizeOptions.roundsInputs = options.quantize == Quantization::Int8;
  optimizeOptions.stream = options.stream;
  if (options.pictures)
    optimizeOptions.onSteps = std::bind_front(&Illustrator::seeSteps, &illustrator);
  if (tfliteOptions.isForMicro || options.unroll)
    optimizeOptions.chunkShapes = sourceShapesOf(graph, opened);
  optimizeOptions.onWarning = [&](const Diagnostic& found) { report.warnings.push_back(found); };
  CF_ASSIGN(report.layers, isOnnx ? optimizeForOnnx(graph, optimizeOptions)
                                  : optimizeForTflite(graph, optimizeOptions,
                                                      tfliteOptions.isForMicro, report.warnings));
  CF_TRY(observer.status());
  report.isStream = options.stream;
  CF_TRY(reportStates(graph, /*asPorts=*/isOnnx || options.stream, report));
  illustrator.seeResult(graph, report.layers);
  reportInterface(graph, report);

  const Job job{outputPath, options, readOptions, optimizeOptions, model, plan, illustrator};
  const auto finish = [&] {
    return isOnnx ? finishOnnx(job, graph, inputs, report)
                  : finishTflite(job, source, signatures, report);
  };
  CF_TRY(plan.isInPlace ? keepingOriginal(*outputPath, finish, report.warnings) : finish());
  if (outputPath) report.resultPath = *outputPath;
  return ok();
}

Report runGuarded(const std::string& modelPath, const std::string* outputPath,
                  const Options& options) {
  const StandardEnvironment environment;
  Report report{.sourcePath = modelPath};
  try {
    const Allowance allowance;
    Illustrator illustrator(options.pictures);
    if (const Status status = run(outputPath, options, illustrator, report); !status)
      report.error = status.error();
    illustrator.addPicturesTo(report);
  } catch (const Refused& refused) {
    report.error = refused.refusal;
  } catch (const std::bad_alloc&) {
    report.error = refuse(Reason::Limit, {}, "there is not enough memory");
  } catch (const std::exception& error) {
    report.error = refuse(Reason::Internal, {}, "{}", error.what())
                       .note("this is a bug in cellfuse; please report it, with the model");
  }
  return report;
}

}  // namespace

Report convert(const std::string& modelPath, const std::string& outputPath,
               const Options& options) {
  return runGuarded(modelPath, &outputPath, options);
}

Report inspect(const std::string& modelPath, const Options& options) {
  return runGuarded(modelPath, nullptr, options);
}

std::string_view version() { return CELLFUSE_VERSION; }

}  // namespace cellfuse
