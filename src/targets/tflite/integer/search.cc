#include "targets/tflite/integer/search.h"

namespace cellfuse::tflite_writer::integer {
namespace {

// In the Runner's units of work, which are about nanoseconds.
constexpr double kWorkOfTrial = 1e8;
constexpr double kWorkOfSearch = 4e9;
constexpr double kWorkBetweenReports = 5e8;
constexpr double kMostWorkOfFloatCall = 1e11;
// To rewrite an operator and make it ready to run.
constexpr double kWorkPerStep = 1e5;

/// A call, and what the float model makes of it.
struct Example {
  Call call;
  Tensors outputs;
  double work = 0;

  /// A loop that stops on its own state may take more steps in integers, or never stop.
  double mostWork() const { return 100 * work + kWorkOfTrial; }
};

Refusal failedOn(int64_t sample, const Refusal& cause, std::string_view model) {
  return refuse(Reason::Calibration, cause.node, "the {} model fails on sample {}: {}", model,
                sample, cause.message);
}

class Calibration {
 public:
  Calibration(const Program& program, Runtime runtime, const Feed& feed, const Progress& progress)
      : feed_(feed),
        progress_(progress),
        flow_(program, runtime, feed.statePorts()),
        seen_(flow_) {}

  Result<Outcome> run(const Plan& start, const std::vector<Layer>& recurrent) {
    CF_TRY(observe());
    survey_.emplace(flow_, seen_, recurrent);
    CF_TRY(chooseExamples());
    Plan plan = search(start);
    std::vector<Rewritten> candidates{rewrite(*survey_, seen_, plan)};
    // What is best on a few samples may not be on all.
    Plan cautious = plan;
    cautious.fits.clear();
    if (!hasAllExamples_ && !plan.fits.empty())
      candidates.push_back(rewrite(*survey_, seen_, cautious));
    CF_ASSIGN(const std::vector<Tally> tallies, measureOnAll(candidates));
    const auto best = std::ranges::min_element(tallies, {}, &Tally::error) - tallies.begin();
    Outcome outcome{.info = {feed_.count(), tallies[best].error(), tallies[best].outputs()}};
    describeLayers(best == 0 ? plan : cautious, candidates[best].bits, outcome);
    outcome.program = std::move(candidates[best].program);
    return outcome;
  }

 private:
  void spend(double work, std::string_view activity, int64_t done, int64_t total) {
    spent_ += work;
    if (spent_ < reported_ + kWorkBetweenReports) return;
    reported_ = spent_;
    progress_(fmt::format("{} {} of {}", activity, done + 1, total));
  }

  Status forEachExample(Player& player, int64_t sample, std::string_view activity,
                        const std::function<Status(Example)>& take) {
    return feed_.forEachCall(sample, [&](const Call& call) -> Status {
      const double before = player.work();
      Result<Tensors> outputs = player.play(call, kMostWorkOfFloatCall);
      if (!outputs) return failedOn(sample, outputs.error(), "float");
      spend(player.work() - before, activity, sample, feed_.count());
      return take({call, *std::move(outputs), player.work() - before});
    });
  }

  Status observe() {
    Player player(flow_.program, feed_.statePorts(), std::bind_front(&Observations::see, &seen_));
    for (int64_t sample = 0; sample < feed_.count(); ++sample)
      CF_TRY(forEachExample(player, sample, "calibrating on sample",
                            [](const Example&) { return ok(); }));
    workOfAll_ = player.work();
    return ok();
  }

  // As many as one trial may take: evenly spread, or the first of calls in a row.
  Status chooseExamples() {
    constexpr int64_t kFewestSamples = 4;
    constexpr size_t kFewestCalls = 32;
    const int64_t count = feed_.count();
    const auto affordable =
        static_cast<int64_t>(static_cast<double>(count) * std::min(kWorkOfTrial / workOfAll_, 1.0));
    const int64_t chosen = std::min(
        count, std::max<int64_t>(affordable, feed_.isOneRun() ? kFewestCalls : kFewestSamples));
    hasAllExamples_ = chosen == count;
    Player player(flow_.program, feed_.statePorts());
    for (int64_t i = 0; i < chosen; ++i) {
      const size_t first = examples_.size();
      const double most = player.work() + 2 * kWorkOfTrial / static_cast<double>(chosen);
      // Of a long stream, the start must do.
      const Status whole =
          forEachExample(player, feed_.isOneRun() ? i : i * count / chosen, "choosing sample",
                         [&](Example example) -> Status {
                           examples_.push_back(std::move(example));
                           if (examples_.size() < first + kFewestCalls || player.work() < most)
                             return ok();
                           return noMatch();
                         });
      if (!whole && !whole.error().message.empty()) return whole;
      hasAllExamples_ &= static_cast<bool>(whole);
    }
    return ok();
  }

  // On the examples. A model that fails has an infinite error.
  double errorOf(const Program& program, std::string_view activity, int64_t done, int64_t total) {
    Player player(program, feed_.statePorts());
    Tally tally;
    bool runs = true;
    for (const Example& example : examples_) {
      const Result<Tensors> outputs = player.play(example.call, example.mostWork());
      runs = static_cast<bool>(outputs);
      if (!runs) break;
      tally.add(*outputs, example.outputs);
    }
    spend(player.work() + kWorkPerStep * static_cast<double>(flow_.steps.size()), activity, done,
          total);
    return runs ? tally.error() : INFINITY;
  }

  /// A change to the Plan, which is kept if it makes the error at most `ratio` of what it was.
  struct Trial {
    std::function<void(Plan&)> change;
    double ratio;
  };

  std::vector<Trial> trialsFor(const Plan& plan, const Rewritten& first, double error) const {
    // Of errors: one that makes a model useless, and what is worth a change.
    constexpr double kUseless = 0.2;
    constexpr double kFarLess = 0.4;
    constexpr double kLess = 0.98;
    constexpr double kHardlyMore = 1.03;
    std::vector<Trial> trials;
    const auto tryBits = [&](int layer, int bits, double ratio) {
      trials.push_back({[=](Plan& next) { next.bitsOfLayers[layer] = bits; }, ratio});
    };
    for (const auto& [key, fit] : first.alternatives)
      trials.push_back({[key, fit](Plan& next) { next.fits[key] = fit; }, kLess});
    for (int layer = 0; layer < std::ssize(survey_->layers) && plan.bits == 8; ++layer) {
      const Survey::Group& group = survey_->layers[layer];
      if (group.isRecurrent && error > 0) tryBits(layer, 8, kHardlyMore);
      if (!group.isRecurrent && group.computes && !group.isFusedLstm && error > kUseless)
        tryBits(layer, 16, kFarLess);
    }
    return trials;
  }

  Plan search(Plan plan) {
    constexpr std::string_view kActivity = "trying ranges,";
    const double end = spent_ + kWorkOfSearch;
    const Rewritten first = rewrite(*survey_, seen_, plan);
    double error = errorOf(first.program, kActivity, 0, 1);
    const std::vector<Trial> trials = trialsFor(plan, first, error);
    for (int64_t i = 0; i < std::ssize(trials) && spent_ < end; ++i) {
      Plan next = plan;
      trials[i].change(next);
      const double found =
          errorOf(rewrite(*survey_, seen_, next).program, kActivity, i, std::ssize(trials));
      if (!(found < trials[i].ratio * error)) continue;
      plan = next;
      error = found;
    }
    return plan;
  }

  Result<std::vector<Tally>> measureOnAll(const std::vector<Rewritten>& candidates) {
    Player reference(flow_.program, feed_.statePorts());
    std::deque<Player> players;
    for (const Rewritten& candidate : candidates)
      players.emplace_back(candidate.program, feed_.statePorts());
    std::vector<Tally> tallies(candidates.size());
    for (int64_t sample = 0; sample < feed_.count(); ++sample) {
      const auto measure = [&](const Example& example) -> Status {
        for (size_t i = 0; i < players.size(); ++i) {
          const Result<Tensors> outputs = players[i].play(example.call, example.mostWork());
          if (!outputs) return failedOn(sample, outputs.error(), "integer");
          tallies[i].add(*outputs, example.outputs);
          spent_ += example.work;
        }
        return ok();
      };
      CF_TRY(forEachExample(reference, sample, "measuring the error on sample", measure));
    }
    return tallies;
  }

  void describeLayers(Plan plan, const std::vector<int>& bits, Outcome& outcome) {
    std::vector<IntegerLayer> layers;
    for (const Survey::Group& group : survey_->layers) {
      layers.push_back({group.name, group.kind});
      if (group.isFusedLstm) outcome.fusedLayers.insert(group.name);
    }
    for (size_t i = 0; i < bits.size(); ++i) describeStep(i, bits[i], layers);
    plan.hasIntegerPorts = false;
    double worst = 0;
    for (int i = 0; i < std::ssize(layers); ++i) {
      IntegerLayer& layer = layers[i];
      if (layer.bits == 0 && layer.floatOperators.empty()) continue;
      plan.onlyLayer = i;
      // One that keeps a loop from ending counts as all error.
      if (layer.bits != 0)
        layer.error = std::min(1e6, errorOf(rewrite(*survey_, seen_, plan).program,
                                            "measuring layer", i, std::ssize(layers)));
      if (layer.error > worst) outcome.info.worstLayer = layer.name;
      worst = std::max(worst, layer.error);
      outcome.info.layers.push_back(std::move(layer));
    }
  }

  void describeStep(size_t index, int bits, std::vector<IntegerLayer>& layers) const {
    const Step& step = flow_.steps[index];
    const Survey::OfStep& facts = survey_->steps[index];
    IntegerLayer& layer = layers[facts.layer];
    if (bits != kFloatBits) {
      if (step.role != Role::Move) layer.bits = std::max(layer.bits, bits);
      return;
    }
    const std::string name = tflite::EnumNameBuiltinOperator(step.op->code);
    if (std::ranges::count(layer.floatOperators, name) == 0) layer.floatOperators.push_back(name);
    if (layer.whyFloat.empty()) layer.whyFloat = facts.whyFloat;
    if (layer.whyFloat.empty() && step.mostBits == 8 && !facts.isFloat)
      layer.whyFloat = fmt::format("there is no {} for 16 bits", name);
  }

  const Feed& feed_;
  const Progress& progress_;
  const Flow flow_;
  Observations seen_;
  std::optional<Survey> survey_;
  std::vector<Example> examples_;
  bool hasAllExamples_ = false;
  double workOfAll_ = 0;
  double spent_ = 0;
  double reported_ = 0;
};

}  // namespace

Result<Outcome> calibrate(const Program& program, Runtime runtime, const Feed& feed,
                          const Plan& start, const std::vector<Layer>& recurrent,
                          const Progress& progress) {
  return Calibration(program, runtime, feed, progress).run(start, recurrent);
}

}  // namespace cellfuse::tflite_writer::integer
