#include <ranges>

#include "ir/indexing.h"
#include "ir/kept_state.h"
#include "ops/infer/infer.h"
#include "stream/schedule.h"
#include "stream/work.h"

namespace cellfuse::stream {
namespace {

class StreamWriter {
 public:
  StreamWriter(Graph& graph, const Plan& plan, const Schedule& schedule,
               const StreamRequest& request)
      : graph_(graph), plan_(plan), schedule_(schedule), b_(graph.body()), states_(graph) {
    for (const TimeAxis& time : plan.timeAxes)
      clocks_.emplace_back(states_, time, plan.chunk, request);
  }

  void run() {
    const std::vector<KeptState> kept = keptStatesOf(graph_);
    const std::vector<Node*> old = graph_.body().nodes();
    for (const Stage& stage : plan_.stages)
      if (const auto run = schedule_.runs.find(&stage); run != schedule_.runs.end())
        write(stage, run->second);
    const Values results = valuesOf(plan_.outputs);
    for (Clock& clock : clocks_) clock.finish(b_);

    graph_.outputs.resize(results.size());
    graph_.body().setResults(results);
    for (Node* node : std::views::reverse(old)) node->erase();
    dropKeptPorts(graph_, kept);
    for (size_t i = 0; i < results.size(); ++i)
      if (results[i]->type().isTensor()) graph_.outputs[i].declared = results[i]->type();
    states_.finish();
    inferGraph(graph_);
  }

 private:
  struct Part {
    Value* value = nullptr;
    Extent extent;
  };
  struct Written {
    Part chunk;
    Part end;
    bool startsWithZeros = false;
  };

  Work workFor(const Extent& extent) { return {b_, states_, plan_.sizes, clocks_, extent}; }

  void write(const Stage& stage, const Schedule::Run& run) {
    b_.setLoc(stage.loc);
    for (const std::optional<Extent>& extent : {run.chunk, run.end}) {
      if (!extent) continue;
      const Reads reads = stage.reads ? stage.reads(*extent) : Reads();
      Work work = workFor(*extent);
      work.startsWithZeros = !reads.empty() && written_[reads.front().signal].startsWithZeros;
      const bool startsWithZeros =
          stage.role == Stage::Role::View
              ? stage.startsWithZeros && stage.startsWithZeros(work.startsWithZeros)
              : run.chunk && run.chunk->from >= 0;
      const Values values = stage.make(work, valuesOf(reads));
      for (size_t i = 0; i < stage.results.size(); ++i) {
        Written& written = written_[stage.results[i]];
        written.startsWithZeros = startsWithZeros;
        const Part part{values.at(i), *extent};
        if (extent->isAtEnd) {
          written.end = part;
        } else {
          written.chunk = withPast(*stage.results[i], part);
        }
      }
    }
  }

  Part withPast(const Signal& signal, Part chunk) {
    const auto past = schedule_.pasts.find(&signal);
    if (past == schedule_.pasts.end()) return chunk;
    const int axis = signal.place.axis;
    chunk.value = workFor({}).withPast(chunk.value, axis, past->second, nullptr,
                                       chunk.extent.to - chunk.extent.from);
    chunk.extent.from -= past->second.type.shape[axis].value();
    return chunk;
  }

  Value* valueOf(const Signal& signal, const Extent& wanted) {
    const auto& [chunk, end, startsWithZeros] = written_.at(&signal);
    if (!signal.is(Signal::Kind::Steps)) return chunk.value;
    const auto cropped = [&](const Part& part, int64_t from) {
      return workFor({}).crop(part.value, signal.place, from - part.extent.from,
                              part.extent.to - wanted.to);
    };
    if (!wanted.isAtEnd) return cropped(chunk, wanted.from);
    if (end.value && wanted.from >= end.extent.from) return cropped(end, wanted.from);
    const int64_t last = chunk.extent.to;
    Value* known = b_.slice(chunk.value, signal.place.axis, wanted.from - last,
                            wanted.to < last ? wanted.to - last : kFarIndex);
    return wanted.to <= last ? known : b_.concat({known, cropped(end, last)}, signal.place.axis);
  }

  Values valuesOf(const Reads& reads) {
    Values values;
    for (const auto& [signal, extent] : reads)
      values.push_back(signal ? valueOf(*signal, extent) : nullptr);
    return values;
  }

  Graph& graph_;
  const Plan& plan_;
  const Schedule& schedule_;
  Builder b_;
  States states_;
  std::deque<Clock> clocks_;
  std::unordered_map<const Signal*, Written> written_;
};

}  // namespace

void writeStream(Graph& graph, const Plan& plan, const Schedule& schedule,
                 const StreamRequest& request) {
  StreamWriter(graph, plan, schedule, request).run();
}

}  // namespace cellfuse::stream
