#include "convert/pipeline.h"

#include <algorithm>

#include "check/check.h"
#include "convert/interface.h"
#include "convert/open_calls.h"
#include "ir/kept_state.h"
#include "ir/verify.h"
#include "rewrite/trace.h"
#include "stream/kept.h"

namespace cellfuse {
using targets::Phase;

Pipeline::Pipeline(const Options& options, const targets::Target& target, Report& report,
                   FixedSizes sizes)
    : sizes(std::move(sizes)),
      options_(options),
      target_(target),
      report_(report),
      passes_(commonPasses()) {
  for (int phase = 0; phase <= static_cast<int>(Phase::Lower); ++phase) {
    for (Pass& pass : target.passesOf(static_cast<Phase>(phase))) {
      namesByPhase_[static_cast<Phase>(phase)].push_back(pass.name);
      passes_.push_back(std::move(pass));
    }
  }
}

Status Pipeline::legalize(Graph& graph) {
  CF_TRY(runEach(graph, namesByPhase_[Phase::Interface]));
  sizes.choose(graph);
  CF_ASSIGN(const std::vector<int> channelsFirst,
            adaptInterface(graph, options_, report_.warnings));
  completeStreamRequest(graph, channelsFirst);
  reference_ = source_ = graph.clone();
  sourceSizes_ = sizes;
  CF_TRY(reach("read", graph));
  CF_TRY(naming(findCells(graph)));
  CF_TRY(checkOpenCalls(graph, streamLayout, target_));
  CF_TRY(naming(legalizeCells(graph)));
  interface = streamLayout.declaredSteps ? declaredInterfaceOf(graph, streamLayout)
                                         : sizes.fixedInterfaceOf(graph);
  return ok();
}

void Pipeline::completeStreamRequest(const Graph& graph, const std::vector<int>& channelsFirst) {
  const auto moved = [&](StreamRequest::InputAxis where) {
    constexpr int kChannelsFirst[] = {0, 2, 3, 1};
    if (std::ranges::count(channelsFirst, where.first) > 0)
      where.second = kChannelsFirst[where.second];
    return where;
  };
  StreamRequest request{.needsFixedCalls = target_.abilities.needsFixedChunks,
                        .opensCalls = streamRequest.opensCalls,
                        .counter = target_.abilities.hasInt64 ? DType::I64 : DType::I32,
                        .plansSizes = target_.abilities.plansSizes};
  for (const auto& where : streamRequest.named) request.named.insert(moved(where));
  for (const auto& where : streamRequest.open) request.open.insert(moved(where));
  for (const auto& [where, size] : streamRequest.sizes) request.sizes[moved(where)] = size;
  for (const Value* input : graph.body().arguments())
    for (int axis = 0; axis < input->rank() && request.needsFixedCalls; ++axis)
      if (input->shape()[axis].sameAs(sizes.steps()))
        request.sizes.try_emplace({input->index(), axis}, 1);
  streamRequest = request;
}

Status Pipeline::findCells(Graph& graph) {
  CF_TRY(settle(graph, namesByPhase_[Phase::Simplify]));
  CF_TRY(settle(graph, {"drop-impossible-branches", "fold-computed-weights", "drop-idle-states",
                        "lift-onnx-cells", "spread-source-states"}));
  CF_TRY(reach("simplified", graph));
  CF_TRY(runEach(graph, {"validate"}));
  CF_TRY(settle(graph, {"raise-loops"}));
  CF_TRY(reach("raised", graph));

  std::vector<std::string_view> fusing{"drop-idle-states", "raise-loops", "fuse-loops",
                                       "fuse-unrolled"};
  std::vector<std::string_view> tidying{"hoist", "tidy-cells", "raise-loops", "fuse-loops",
                                        "batch-calls"};
  if (options_.dropCellClip) {
    fusing.insert(fusing.begin() + 1, "drop-cell-clips");
    tidying.insert(tidying.begin(), "drop-cell-clips");
  }
  CF_TRY(settle(graph, fusing));
  CF_TRY(reach("fused", graph));
  const auto tidy = [&](const std::vector<std::string_view>& passes) -> Status {
    CF_TRY(settle(graph, passes));
    return runEach(graph, {"spread-over-batches"});
  };
  // Cells may show only once a size has its number.
  const auto tidyAfterEach = [&](std::string_view pass) -> Status {
    for (;;) {
      CF_ASSIGN(const bool changed, run(graph, pass));
      if (!changed) return ok();
      CF_TRY(settle(graph, {"drop-impossible-branches", "lift-onnx-cells"}));
      CF_TRY(tidy(tidying));
    }
  };
  std::vector<std::string_view> first = tidying;
  if (options_.stream) first.emplace_back("unite-lengths");
  CF_TRY(tidy(first));
  CF_TRY(reach("tidied", graph));

  nameKeepersAfterLayers(graph);
  if (options_.stream) {
    CF_TRY(settle(graph, {"assume-steps"}));
    CF_TRY(runEach(graph, {"respell-for-chunks"}));
    CF_TRY(tidyAfterEach("bind-for-stream"));
    CF_TRY(runEach(graph, {"stream"}));
    CF_TRY(settle(graph, {"drop-idle-states"}));
    CF_TRY(runEach(graph, {"tighten-convolutions"}));
    CF_TRY(reach("streamed", graph));
  } else {
    CF_TRY(runEach(graph, {"start-from-zeros"}));
  }
  if (options_.assumeRightPadded) CF_TRY(runEach(graph, {"assume-right-padding"}));
  for (const std::string_view pass : namesByPhase_[Phase::FixSizes]) CF_TRY(tidyAfterEach(pass));
  return ok();
}

Status Pipeline::legalizeCells(Graph& graph) {
  CF_TRY(runEach(graph, namesByPhase_[Phase::BeforeLegalizing]));
  CF_TRY(runEach(graph, {"fold-projections", "share-packings"}));
  // The states of a source that streams in its own way keep their shapes.
  const bool ownsStates = !streamLayout.inputs.empty();
  const bool isChannelsLast = target_.abilities.hasChannelsLast;
  if (ownsStates && !isChannelsLast) CF_TRY(runEach(graph, {"read-single-steps-from-states"}));
  CF_TRY(runEach(graph, {"legalize-cells", "inline-single-steps"}));
  CF_TRY(settle(graph, {"hoist"}));
  if (ownsStates)
    CF_TRY(
        runEach(graph, {isChannelsLast ? "store-states-channels-last" : "store-states-as-read"}));
  CF_TRY(runEach(graph, namesByPhase_[Phase::AfterLegalizing]));
  return reach("legalized", graph);
}

Status Pipeline::lower(Graph& graph) {
  CF_TRY(runEach(graph, {"restore-computed-weights"}));
  CF_TRY(runEach(graph, namesByPhase_[Phase::Lower]));
  CF_TRY(reach("lowered", graph));
  CF_TRY(naming(compareWithReference(graph)));
  if (report_.check && report_.check->limitation.empty() && options_.quantize != Quantization::None)
    report_.check->limitation = "that was before the weights were quantised";
  sizes.declare(graph, interface);
  return ok();
}

Status Pipeline::lowerAtFixedSizes(Graph& graph) {
  sizes.bindBatch(graph);
  CF_TRY(runEach(graph, {"simplify"}));
  return lower(graph);
}

Pass* Pipeline::passNamed(std::string_view name) {
  const auto found = std::ranges::find(passes_, name, &Pass::name);
  return found == passes_.end() ? nullptr : &*found;
}

Result<bool> Pipeline::run(Graph& graph, std::string_view name) {
  const Pass* pass = passNamed(name);
  CF_ASSERT(pass);
  const bool quantizes = pass->effect == Pass::Effect::Quantizes;
  if (quantizes) CF_TRY(compareWithReference(graph));
  if (quantizes) reference_.reset();
  const std::unique_ptr<Graph> before =
      pass->effect == Pass::Effect::ChangesMeaning ? graph.clone() : nullptr;
  Trace::enterPass(lastPass_ = name);
  CF_ASSIGN(const bool changed, pass->run(graph));
  isSimplified_ = name == "simplify" || (isSimplified_ && !changed);
  if (!changed) return false;
  if (before && reference_) {
    CF_TRY(compareWithReference(*before));
    reference_ = graph.clone();
    checkedLayout_.outputs.clear();
  }
  if (pass->effect == Pass::Effect::Streams) checkedLayout_ = streamLayout;
  if (comparesEachPass_) CF_TRY(compareWithReference(graph));
  if (pass->effect != Pass::Effect::Lowers && !quantizes) CF_TRY(run(graph, "simplify"));
  return true;
}

Status Pipeline::runEach(Graph& graph, const std::vector<std::string_view>& names) {
  for (const std::string_view name : names) CF_TRY(run(graph, name));
  return ok();
}

Status Pipeline::settle(Graph& graph, const std::vector<std::string_view>& names) {
  if (!isSimplified_) CF_TRY(run(graph, "simplify"));
  Status status = ok();
  untilSettled(fmt::format("the stage after \"{}\"", lastStage_), 200, [&] {
    return std::ranges::any_of(names, [&](std::string_view name) {
      const Result<bool> changed = status ? run(graph, name) : false;
      if (!changed) status = changed.error();
      return changed && *changed;
    });
  });
  return status;
}

Status Pipeline::reach(std::string_view stage, const Graph& graph) {
  lastStage_ = stage;
  if (onStage) onStage(stage, graph);
  return verify(graph);
}

Status Pipeline::compareWithReference(const Graph& graph) {
  if (!reference_) return ok();
  Trace::enterPass("check");
  CF_ASSIGN(const ModelCheck outcome,
            checkModel(*reference_, graph, sizes.numbers(), checkedLayout_));
  // The errors of several comparisons add up, and one that could not run leaves a gap.
  ModelCheck& total =
      report_.check ? *report_.check : report_.check.emplace(ModelCheck{.error = 0});
  total.error =
      total.error && outcome.error ? std::optional(*total.error + *outcome.error) : std::nullopt;
  if (total.limitation.empty() || !outcome.error) total.limitation = outcome.limitation;
  return ok();
}

// A disagreement is a bug of ours, so converting once more to find its place is worth the time.
Status Pipeline::naming(const Status& status) {
  if (status || status.error().reason != Reason::CheckFailed || comparesEachPass_) return status;
  const Report reported = report_;
  const Trace silent(report_.warnings, /*keepsLines=*/false, std::nullopt);
  const std::unique_ptr<Graph> graph = source_->clone();
  reference_ = source_;
  sizes = sourceSizes_.value_or(sizes);
  onStage = nullptr;
  onSteps = nullptr;
  isSimplified_ = false;
  checkedLayout_ = {};
  comparesEachPass_ = true;
  lastStage_ = "read";
  Status again = findCells(*graph);
  if (again) again = legalizeCells(*graph);
  if (again) again = runEach(*graph, {"restore-computed-weights"});
  if (again) again = runEach(*graph, namesByPhase_[Phase::Lower]);
  report_ = reported;
  report_.check.reset();
  Refusal refusal = status.error();
  if (!again && again.error().reason == Reason::CheckFailed)
    refusal.notes.push_back(
        fmt::format("it first differs after the pass {}, in the stage that follows \"{}\"",
                    lastPass_, lastStage_));
  return std::move(refusal).note("this is a bug in cellfuse; please report it, with the model");
}

}  // namespace cellfuse
