#include "convert/conversion.h"

#include <algorithm>
#include <map>

#include "convert/describe.h"
#include "convert/dropout.h"
#include "convert/find_model.h"
#include "convert/overwriting.h"
#include "report/require_fused.h"

namespace cellfuse {
namespace {

// The options about inputs and outputs concern only the first signature.
Options withoutInterface(Options options) {
  options.shapes = {};
  options.renameInputs = options.renameOutputs = options.inputsAsNchw = options.outputsAsNchw = {};
  return options;
}

}  // namespace

Conversion::Conversion(const Options& options, targets::Target& target, Illustrator& illustrator,
                       Report& report, bool opensCalls)
    : options_(options),
      laterOptions_(withoutInterface(options)),
      target_(target),
      illustrator_(illustrator),
      report_(report),
      opensCalls_(opensCalls),
      observer_(options, report) {}

Status Conversion::run(const targets::Destination& destination, bool isInPlace,
                       const ReadOptions& read) {
  CF_ASSIGN(const ModelPlace model, findModel(report_.sourcePath, options_.weights));
  if (const Result<SharedBytes> file = model.tree->read(model.path)) {
    CF_ASSIGN(copier_, target_.copierFor(*file, read));
  }
  try {
    CF_TRY(copier_ ? describeCopy(model) : convertSignatures(model, read));
  } catch (const Trace::Stopped&) {
    observer_("stopped", *graphs_.front());
    CF_TRY(observer_.status());
    return refuse(Reason::Stopped, {}, "stopped after patch {}, as asked",
                  options_.stopAfter.value_or(0));
  }
  CF_TRY(observer_.status());
  const auto finish = [&] { return copier_ ? copier_->write(destination) : write(destination); };
  return isInPlace ? keepingOriginal(*destination.path, finish, report_.warnings) : finish();
}

bool Conversion::hasOpenedCalls() const {
  return !pipelines_.empty() && pipelines_.front().streamLayout.declaredSteps;
}

Status Conversion::convertSignatures(const ModelPlace& model, ReadOptions read) {
  // All signatures are kept, unless the options speak of one.
  const bool isWhole = target_.abilities.hasSignatures && options_.signature.empty() &&
                       options_.inputs.empty() && options_.outputs.empty() && !options_.stream;
  const Strings signatures = isWhole ? tfliteSignaturesOf(model) : Strings();
  read.keepsOtherSignatures = signatures.size() > 1;
  for (size_t i = 0; i < std::max<size_t>(signatures.size(), 1); ++i) {
    if (!signatures.empty()) read.signature = signatures[i];
    CF_TRY(legalize(model, read));
    read.shapes.clear();
    read.values.clear();
  }
  report_.isUnrolled = options_.unroll;
  CF_TRY(checkFused(report_.layers, options_));
  for (size_t i = 0; i < graphs_.size(); ++i) CF_TRY(pipelines_[i].lower(*graphs_[i]));
  return ok();
}

Status Conversion::describeCopy(const ModelPlace& model) {
  CF_TRY(legalize(model, copier_->readOptions()));
  copier_->correctFindings();
  return checkFused(report_.layers, options_);
}

Result<Source> Conversion::readWith(FixedSizes& sizes, TimeSizes& times, const ModelPlace& model,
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

Status Conversion::legalize(const ModelPlace& model, const ReadOptions& read) {
  FixedSizes sizes(target_.abilities.hasEditableBatch, options_.stream);
  TimeSizes times(options_);
  CF_ASSIGN(Source source, readWith(sizes, times, model, read));
  Graph& graph = *graphs_.emplace_back(std::move(source.graph));
  const bool isFirst = graphs_.size() == 1;
  Pipeline& pipeline = pipelines_.emplace_back(isFirst ? options_ : laterOptions_, target_, report_,
                                               std::move(sizes));
  if (isFirst) {
    illustrator_.seeSource(graph);
    pipeline.onStage = std::ref(observer_);
    if (options_.pictures)
      pipeline.onSteps = std::bind_front(&Illustrator::seeSteps, &illustrator_);
  }
  if (options_.stream) {
    CF_ASSIGN(pipeline.streamRequest, times.requestFor(graph));
    pipeline.streamRequest.opensCalls = opensCalls_;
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
  if (!copier_) illustrator_.seeResult(graph, report_.layers);
  reportInterface(graph, interface, report_);
  reportStream(graph, pipeline.streamLayout, report_);
  return ok();
}

Status Conversion::write(const targets::Destination& destination) {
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

}  // namespace cellfuse
