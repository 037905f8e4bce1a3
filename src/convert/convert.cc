#include <algorithm>
#include <deque>

#include <filesystem>
#include <map>
#include <new>

#include "cellfuse/cellfuse.h"
#include "convert/calibration.h"
#include "convert/describe.h"
#include "convert/dropout.h"
#include "convert/find_model.h"
#include "convert/overwriting.h"
#include "convert/pipeline.h"
#include "convert/time_sizes.h"
#include "files/atomic_file.h"
#include "files/source_code.h"
#include "ir/size_names.h"
#include "ir/text/print.h"
#include "ir/walk.h"
#include "ops/query.h"
#include "report/illustrator.h"
#include "report/require_fused.h"
#include "rewrite/trace.h"
#include "support/limits.h"
#include "support/standard_environment.h"
#include "targets/tflite/integer/kept/kept.h"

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

Result<Tensor> numbersOf(const ValueOption& value) {
  if (checkedElementCount(value.sizes) != std::ssize(value.elements))
    return refuse(Reason::Usage, value.input, "a value of the shape {} cannot have {} elements",
                  Shape::of(value.sizes).str(), value.elements.size());
  const bool isWhole = std::ranges::all_of(
      value.elements, [](const Number& number) { return std::holds_alternative<int64_t>(number); });
  Tensor numbers = Tensor::uninitialized(isWhole ? DType::I64 : DType::F64, value.sizes);
  for (int64_t i = 0; i < numbers.size(); ++i) {
    if (const auto* whole = std::get_if<int64_t>(&value.elements[i])) {
      numbers.setInt(i, *whole);
    } else {
      numbers.setDouble(i, std::get<double>(value.elements[i]));
    }
  }
  return numbers;
}

Result<ReadOptions> readOptionsFor(const Options& options) {
  ReadOptions read;
  read.inputs = options.inputs;
  read.outputs = options.outputs;
  read.strict = options.strict;
  // Samples give a quantised source new ranges.
  read.dequantize = options.dequantize || !options.calibration.empty();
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
  for (const ValueOption& value : options.values) {
    CF_ASSIGN(Tensor numbers, numbersOf(value));
    read.values.push_back({value.input, std::move(numbers)});
    // A cut need not list what is set.
    if (!read.inputs.empty() && std::ranges::count(read.inputs, value.input) == 0)
      read.inputs.push_back(value.input);
  }
  return read;
}

/// Reports each stage's end, and writes what --dump-ir asks for.
class StageObserver {
 public:
  StageObserver(const Options& options, Report& report)
      : options_(options),
        modelPath_(report.sourcePath),
        trace_(report.warnings, !options.dumpFolder.empty(), options.stopAfter) {}

  void operator()(std::string_view stage, const Graph& graph) {
    if (options_.onProgress) {
      int64_t nodes = 0;
      walk(graph.body(), [&](const Node&) { ++nodes; });
      options_.onProgress(stage, nodes);
    }
    if (options_.dumpFolder.empty()) return;
    write(fmt::format("{:02}-{}.cfir", count_++, stage), printGraph(graph) + trace_.takeCounts());
    write("trace.txt", trace_.text());
  }
  Status status() const { return status_; }

 private:
  void write(const std::string& name, const std::string& text) {
    std::error_code error;  // Writing reports it.
    std::filesystem::create_directories(options_.dumpFolder, error);
    const std::string path = options_.dumpFolder + "/" + name;
    if (status_) status_ = checkSparesModel({modelPath_, options_}, path, "--dump-ir");
    if (status_) status_ = writeFileAtomically(path, text);
  }

  const Options& options_;
  std::string modelPath_;
  Trace trace_;
  int count_ = 0;
  Status status_ = ok();
};

Result<Target> targetOf(const std::string* outputPath, const Options& options) {
  const std::string extension = outputPath ? extensionOf(*outputPath) : "";
  const bool saysCode = outputPath && namesSourceCode(*outputPath);
  if (!options.target && saysCode && extension != ".c")
    return refuse(Reason::Usage, {}, "a name that ends in {} does not say what to write", extension)
        .advise(
            "give --target c for code that needs no runtime, or --target tflite-micro for "
            "firmware");
  const Target target = options.target.value_or(saysCode                 ? Target::C
                                                : extension == ".tflite" ? Target::Tflite
                                                                         : Target::Onnx);
  if (target == Target::C && outputPath && !saysCode)
    return refuse(Reason::Usage, {},
                  "a C result is two files, so the output needs a name that ends in .c");
  if (saysCode ? target != Target::C && target != Target::TfliteMicro
               : extension == (writesOnnx(target) ? ".tflite" : ".onnx"))
    return refuse(Reason::Usage, {}, "--target contradicts the output's name, which ends in {}",
                  extension);
  return target;
}

/// One run of convert() or inspect().
class Conversion {
 public:
  Conversion(const Options& options, targets::Target& target, Illustrator& illustrator,
             Report& report)
      : options_(options),
        target_(target),
        illustrator_(illustrator),
        report_(report),
        observer_(options, report) {}

  Status run(const targets::Destination& destination, bool isInPlace, ReadOptions read) {
    CF_ASSIGN(const ModelPlace model, findModel(report_.sourcePath, options_.weights));
    if (const std::optional<SharedBytes> file = integersToKeep(model, read, report_.target))
      return keepIntegers(*file, model, read, destination, isInPlace);
    // All signatures are kept, unless the options speak of one.
    const bool isWhole = target_.abilities.hasSignatures && options_.signature.empty() &&
                         options_.inputs.empty() && options_.outputs.empty() && !options_.stream;
    const Strings signatures = isWhole ? tfliteSignaturesOf(model) : Strings();
    read.keepsOtherSignatures = signatures.size() > 1;
    try {
      for (size_t i = 0; i < std::max<size_t>(signatures.size(), 1); ++i) {
        if (!signatures.empty()) read.signature = signatures[i];
        CF_TRY(legalize(model, read));
        read.shapes.clear();
        read.values.clear();
      }
      report_.isUnrolled = options_.unroll;
      CF_TRY(checkFused(report_.layers, options_));
      for (size_t i = 0; i < graphs_.size(); ++i) CF_TRY(pipelines_[i].lower(*graphs_[i]));
    } catch (const Trace::Stopped&) {
      observer_("stopped", *graphs_.front());
      CF_TRY(observer_.status());
      return refuse(Reason::Stopped, {}, "stopped after patch {}, as asked",
                    options_.stopAfter.value_or(0));
    }
    CF_TRY(observer_.status());
    const auto finish = [&] { return write(destination); };
    return isInPlace ? keepingOriginal(*destination.path, finish, report_.warnings) : finish();
  }

 private:
  // The model's float form tells its layers and states, and checks the options.
  Status keepIntegers(const SharedBytes& file, const ModelPlace& model, ReadOptions read,
                      const targets::Destination& destination, bool isInPlace) {
    namespace integer = tflite_writer::integer;
    CF_TRY(integer::checkOptionsForKept(options_));
    read.dequantize = keepsIntegers_ = true;
    if (const Strings all = tfliteSignaturesOf(model); read.signature.empty() && !all.empty())
      read.signature = all.front();
    CF_TRY(legalize(model, read));
    report_.warnings.clear();
    integer::describeKeptLayers(report_.layers);
    CF_TRY(checkFused(report_.layers, options_));
    CF_TRY(observer_.status());
    const auto finish = [&] { return integer::writeKept(file, options_, destination, report_); };
    return isInPlace ? keepingOriginal(*destination.path, finish, report_.warnings) : finish();
  }

  Result<Source> readWith(FixedSizes& sizes, TimeSizes& times, const ModelPlace& model,
                          ReadOptions read) {
    std::map<std::string, Diagnostic> overrides;
    read.onOverride = [&](const Diagnostic& found) { overrides[found.node] = found; };
    read.openSizes = std::bind_front(&FixedSizes::open, &sizes);
    read.holdSizes = std::bind_front(&TimeSizes::hold, &times);
    const FixedSizes unused = sizes;
    Result<Source> source = readModel(model, read);
    if (source ? !times.release(*source->graph, sizes)
               : source.error().reason != Reason::Limit && times.stopHolding()) {
      sizes = unused;
      source = readModel(model, read);
      if (source) times.release(*source->graph, sizes);
    }
    // A few operators can be read only with a number for such a size.
    if (!source && !sizes.numbers().empty() && source.error().reason != Reason::Limit) {
      sizes = {false, false};
      source = readModel(model, read);
    }
    if (!source) return source;
    report_.sourceFormat = source->format;
    CF_TRY(target_.takeSource(*source));
    std::ranges::copy(source->warnings, std::back_inserter(report_.warnings));
    for (const auto& [input, found] : overrides) report_.warnings.push_back(found);
    return source;
  }

  Status legalize(const ModelPlace& model, const ReadOptions& read) {
    FixedSizes sizes(target_.abilities.hasEditableBatch, options_.stream);
    TimeSizes times(options_);
    CF_ASSIGN(Source source, readWith(sizes, times, model, read));
    Graph& graph = *graphs_.emplace_back(std::move(source.graph));
    const bool isFirst = graphs_.size() == 1;
    Pipeline& pipeline = pipelines_.emplace_back(isFirst ? options_ : laterOptions_, target_,
                                                 report_, std::move(sizes));
    if (isFirst) {
      illustrator_.seeSource(graph);
      pipeline.onStage = std::ref(observer_);
      if (options_.pictures)
        pipeline.onSteps = std::bind_front(&Illustrator::seeSteps, &illustrator_);
    }
    if (options_.stream) {
      CF_ASSIGN(pipeline.streamRequest, times.requestFor(graph));
    }
    CF_TRY(pipeline.legalize(graph));
    if (const auto dropout = findLiveDropout(graph)) report_.warnings.push_back(*dropout);
    std::ranges::copy(pipeline.layers, std::back_inserter(report_.layers));
    report_.isStream = options_.stream;
    const bool keepsStates =
        options_.stream ? target_.abilities.keepsStreamsInside : target_.abilities.keepsStateInside;
    const std::vector<Type> interface =
        target_.abilities.hasInt64 ? pipeline.interface : withoutInt64(pipeline.interface);
    CF_TRY(reportStates(graph, interface, /*asPorts=*/!keepsStates, report_));
    if (!isFirst) return ok();
    if (!keepsIntegers_) illustrator_.seeResult(graph, report_.layers);
    reportInterface(graph, interface, report_);
    reportStream(graph, pipeline.streamLayout, report_);
    return ok();
  }

  Status write(const targets::Destination& destination) {
    std::vector<Graph*> graphs;
    graphs.reserve(graphs_.size());
    for (const auto& graph : graphs_) graphs.push_back(graph.get());
    Status status = target_.write(graphs, destination);
    Pipeline& pipeline = pipelines_.front();
    if (status || status.error().reason != Reason::Opset || pipeline.sizes.numbers().empty())
      return status;
    // What a fixed size folds away may be more than the opset can express.
    CF_TRY(pipeline.lowerAtFixedSizes(*graphs.front()));
    CF_TRY(target_.write(graphs, destination));
    report_.warnings.push_back(Warning(status.error())
                                   .note("so the result holds for its own batch size only, and "
                                         "that size must not be edited"));
    return ok();
  }

  // The options about inputs and outputs concern only the first signature.
  static Options withoutInterface(Options options) {
    options.shapes = {};
    options.renameInputs = options.renameOutputs = options.inputsAsNchw =
        options.outputsAsNchw = {};
    return options;
  }

  const Options& options_;
  const Options laterOptions_ = withoutInterface(options_);
  targets::Target& target_;
  Illustrator& illustrator_;
  Report& report_;
  StageObserver observer_;
  std::vector<std::unique_ptr<Graph>> graphs_;
  std::deque<Pipeline> pipelines_;
  bool keepsIntegers_ = false;
};

/// Writes nothing if `outputPath` is null.
Status run(const std::string* outputPath, const Options& options, Illustrator& illustrator,
           Report& report) {
  CF_ASSIGN(report.target, targetOf(outputPath, options));
  CF_TRY(checkCalibrationOptions(options, report.target));
  CF_ASSIGN(const std::unique_ptr<targets::Target> target, targets::makeTarget(options, report));
  if (outputPath && outputPath->empty())
    return refuse(Reason::Usage, {}, "the output's name is empty");
  if (options.stopAfter && (options.dumpFolder.empty() || *options.stopAfter < 1))
    return refuse(Reason::Usage, {}, "--stop-after takes a number from 1 on, and needs --dump-ir");
  if (!options.timeAxes.empty() && !options.stream)
    return refuse(Reason::Usage, {}, "--time-axis needs --stream");
  CF_ASSIGN(ReadOptions read, readOptionsFor(options));
  read.ordersInputsAsDeclared = report.target == Target::C;
  OutputPlan plan;
  if (outputPath) {
    CF_ASSIGN(plan, planOutput({report.sourcePath, options}, *outputPath, report.target));
  }
  CF_TRY(Conversion(options, *target, illustrator, report)
             .run({outputPath, plan.dataPath, plan.headerPath}, plan.isInPlace, read));
  if (outputPath) report.resultPath = *outputPath;
  report.headerPath = plan.headerPath;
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
  const auto showNumbers = [](Diagnostic& found) {
    found.message = unpinned(found.message);
    for (std::string& note : found.notes) note = unpinned(note);
  };
  if (report.error) showNumbers(*report.error);
  std::ranges::for_each(report.warnings, showNumbers);
  for (Layer& layer : report.layers)
    if (layer.refusal) showNumbers(*layer.refusal);
  return report;
}

// Whether `shapes` only give numbers to the sizes that the model leaves open.
bool fitsOpenSizes(const std::vector<ShapeOption>& shapes, const std::vector<TensorInfo>& inputs) {
  const auto fits = [](const Size& given, const Size& declared) {
    return !std::holds_alternative<int64_t>(declared) || given == declared;
  };
  return std::ranges::all_of(shapes, [&](const ShapeOption& shape) {
    const auto input = std::ranges::find(inputs, shape.input, &TensorInfo::name);
    return input == inputs.end() || !input->shape ||
           std::ranges::equal(shape.sizes, *input->shape, fits);
  });
}

// A model that converts as it stands is not malformed because it cannot take the user's sizes.
Report runAndBlame(const std::string& modelPath, const std::string* outputPath,
                   const Options& options) {
  Report report = runGuarded(modelPath, outputPath, options);
  if (!report.error || report.error->reason != Reason::MalformedModel ||
      (options.shapes.empty() && options.values.empty()))
    return report;
  const Report plain = runGuarded(modelPath, nullptr,
                                  {.inputs = options.inputs,
                                   .outputs = options.outputs,
                                   .tags = options.tags,
                                   .signature = options.signature,
                                   .useDefault = options.useDefault,
                                   .ignoreDefault = options.ignoreDefault,
                                   .weights = options.weights});
  if (plain.error) return report;
  Refusal blamed = *report.error;
  if (fitsOpenSizes(options.shapes, plain.inputs)) blamed.reason = Reason::Usage;
  blamed.advise(fmt::format("the model is sound as it stands, but cannot take what {} gives",
                            options.values.empty()   ? "--shape"
                            : options.shapes.empty() ? "--set"
                                                     : "--shape or --set"));
  report.error = blamed;
  return report;
}

}  // namespace

Result<std::unique_ptr<targets::Target>> targets::makeTarget(const Options& options,
                                                             Report& report) {
  if (report.target == cellfuse::Target::C) return cTarget(options, report);
  return (writesOnnx(report.target) ? onnxTarget : tfliteTarget)(options, report);
}

Report convert(const std::string& modelPath, const std::string& outputPath,
               const Options& options) {
  return runAndBlame(modelPath, &outputPath, options);
}

Report inspect(const std::string& modelPath, const Options& options) {
  return runAndBlame(modelPath, nullptr, options);
}

std::string_view version() { return CELLFUSE_VERSION; }

}  // namespace cellfuse
