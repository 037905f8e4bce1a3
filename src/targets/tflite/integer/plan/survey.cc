#include "targets/tflite/integer/plan/survey.h"

#include <ranges>
#include <set>

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

constexpr std::string_view kNotFinite = "it deals in infinities or NaN";
constexpr std::string_view kTooWide = "its values lie too far apart, as masked logits do";
constexpr std::string_view kUnbounded = "it counts or adds up, and may outgrow any range";

// Constants from this size on stand for an infinity, when they are selected and when they are
// computed with.
constexpr double kHugeToSelect = 1e4;
constexpr double kHugeToCompute = 1e6;

/// Which wires lead to which, in one direction.
class Paths {
 public:
  explicit Paths(int wireCount) : next_(wireCount) {}

  void add(Wire from, Wire to) { next_[from].push_back(to); }
  /// With `start` itself.
  std::vector<bool> reachedFrom(Wire start) const {
    std::vector<bool> isReached(next_.size());
    isReached[start] = true;
    for (Wires pending{start}; !pending.empty();) {
      const Wire wire = pending.back();
      pending.pop_back();
      for (const Wire next : next_[wire]) {
        if (!isReached[next]) pending.push_back(next);
        isReached[next] = true;
      }
    }
    return isReached;
  }

 private:
  std::vector<Wires> next_;
};

bool hasAny(const Wires& wires, const std::vector<bool>& marks) {
  return std::ranges::any_of(wires, [&](Wire wire) { return marks[wire]; });
}

// It takes about as long as a conversion between floats and integers.
bool isCheap(const Step& step) {
  return step.role == Role::Clamp || step.role == Role::Flag ||
         (step.role == Role::Arithmetic && step.op->code != BATCH_MATMUL);
}

bool raise(bool& flag, bool value) { return value && !std::exchange(flag, true); }

// The wires in which a stand-in for minus infinity would show. In the others it only loses against
// real numbers, as the padding or the mask of a maximum does, and so would a grid's lowest level.
std::vector<bool> whereLowestShows(const Flow& flow, const Observations& seen) {
  std::vector<bool> shows(flow.wireCount());
  const Ids& outputs = flow.program.subgraphs.front().outputs;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (flow.receivers[0][i] == kNoWire) shows[flow.wireOf(0, outputs[i])] = true;
  for (const Step& step : flow.steps)
    if (step.op->code == REDUCE_MIN || (!onlySelects(step) && step.op->code != SHAPE))
      for (const Wire wire : step.reads) shows[wire] = true;
  const auto dropsLowest = [&](Wire wire) {
    const auto range = seen.maxima().find(wire);
    return range != seen.maxima().end() && range->second.low > -kHugeToSelect;
  };
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow.links | std::views::reverse)
      if (shows[to] && !shows[from] && !dropsLowest(to)) changed = shows[from] = true;
    return changed;
  });
  return shows;
}

// Empty for an operator that belongs to the layer before it.
std::string_view kindOfLayer(const Step& step) {
  if (step.role == Role::Table) return "embedding";
  switch (step.op->code) {
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
      return "LSTM";
    case FULLY_CONNECTED:
      return "dense";
    case CONV_2D:
    case CONV_3D:
    case DEPTHWISE_CONV_2D:
    case TRANSPOSE_CONV:
      return "convolution";
    case BATCH_MATMUL:
      return "product";
    case SOFTMAX:
    case LOG_SOFTMAX:
      return "softmax";
    default:
      return {};
  }
}

}  // namespace

Survey::Survey(const Flow& flow, const Observations& seen, const std::vector<Layer>& recurrent)
    : flow(flow), wires(flow.wireCount()), steps(flow.steps.size()) {
  measureWires(seen);
  findCycles();
  findUnfitWires(seen);
  findFloatSteps(seen);
  extendFloatSteps();
  findWideSteps();
  findLayers(recurrent);
}

void Survey::measureWires(const Observations& seen) {
  for (Wire wire = 0; wire < flow.wireCount(); ++wire)
    if (const calibration::Histogram* histogram = seen.histogramOf(wire))
      wires[wire] = {histogram->seen(), histogram->hasNonFinite() ? kNotFinite : "", true};
  for (const Wire input : flow.inputs) wires[input].isComputed = false;
  const std::vector<bool> showsLowest = whereLowestShows(flow, seen);
  const auto measureConstant = [&](Wire wire) {
    const std::optional<Tensor>& data = flow.slotOf(wire).data;
    if (!data) return;
    const Interval range = Interval::of(*data);
    if (range.high > -kHugeToSelect || showsLowest[wire]) wires[wire].seen = range;
  };
  for (const Step& step : flow.steps) std::ranges::for_each(step.reads, measureConstant);
  for (const Link& link : flow.links) measureConstant(link.from);
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow.links) {
      changed |= wires[to].seen.add(wires[from].seen);
      changed |= raise(wires[to].isComputed, wires[from].isComputed);
    }
    return changed;
  });
}

// A step on a cycle through a state is a cell's. One that only adds to the state is a running sum.
void Survey::findCycles() {
  Paths forward(flow.wireCount());
  Paths backward = forward;
  Paths copies = forward;
  Paths originals = forward;
  for (const auto& [from, to] : flow.links) {
    forward.add(from, to);
    backward.add(to, from);
    // Overlapping frames are added too, but move on.
    if (!flow.slotOf(from).type.shape.elementCount().sameAs(
            flow.slotOf(to).type.shape.elementCount()))
      continue;
    copies.add(from, to);
    originals.add(to, from);
  }
  for (const Step& step : flow.steps) {
    for (const Wire to : step.role == Role::Move ? Wires() : step.writes) {
      for (const Wire from : step.reads) {
        forward.add(from, to);
        backward.add(to, from);
      }
    }
  }
  for (const Wire state : flow.states) {
    const std::vector<bool> depends = forward.reachedFrom(state);
    const std::vector<bool> feeds = backward.reachedFrom(state);
    const std::vector<bool> isOld = copies.reachedFrom(state);
    const std::vector<bool> isNext = originals.reachedFrom(state);
    for (size_t i = 0; i < steps.size(); ++i) {
      const Step& step = flow.steps[i];
      if (step.role == Role::Move || !hasAny(step.reads, depends) || !hasAny(step.writes, feeds))
        continue;
      const bool accumulates = isAmong(step.op->code, {ADD, SUB}) && hasAny(step.reads, isOld) &&
                               isNext[step.writes[0]] &&
                               depends[step.reads[0]] != depends[step.reads[1]];
      if (accumulates) wires[step.writes[0]].whyUnfit = kUnbounded;
      steps[i].isRecurrent |= !accumulates;
    }
  }
}

void Survey::findUnfitWires(const Observations& seen) {
  const auto checkConstant = [&](Wire constant, double huge, Wire result) {
    const double size = flow.slotOf(constant).data ? wires[constant].seen.magnitude() : 0;
    if (size >= huge) wires[result].whyUnfit = std::isinf(size) ? kNotFinite : kTooWide;
  };
  for (const auto& [from, to] : flow.links) checkConstant(from, kHugeToSelect, to);
  for (const Step& step : flow.steps) {
    const Operator& op = *step.op;
    if (step.writes.empty()) continue;
    const Wire result = step.writes[0];
    if (step.role == Role::Arithmetic ||
        (step.role == Role::Clamp && !boundsOf(op, flow.program.subgraphs[step.subgraph])))
      for (const Wire wire : step.reads) checkConstant(wire, kHugeToCompute, result);
    if (isAmong(op.code, {ADD, SUB}) && seen.histogramOf(result)->hasFarNegatives())
      wires[result].whyUnfit = kTooWide;
    const bool isCount = op.code == CAST && bitsOf(flow.inputOf(step, 0).type.dtype) >= 32 &&
                         isInteger(flow.inputOf(step, 0).type.dtype) &&
                         flow.inputOf(step, 0).name.empty() && wires[result].seen.magnitude() > 1;
    if (isCount) wires[result].whyUnfit = kUnbounded;
  }
  untilStable([&] {
    bool changed = false;
    const auto spread = [&](Wire from, Wire to) {
      if (wires[from].whyUnfit.empty() || !wires[to].whyUnfit.empty()) return;
      wires[to].whyUnfit = wires[from].whyUnfit;
      changed = true;
    };
    for (const auto& [from, to] : flow.links) spread(from, to);
    for (const Step& step : flow.steps)
      if (step.role == Role::Arithmetic)
        for (const Wire from : step.reads) spread(from, step.writes[0]);
    return changed;
  });
}

void Survey::findFloatSteps(const Observations& seen) {
  constexpr double kLeastLogSoftmax = -16;
  constexpr int64_t kMostClasses = 65535;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = flow.steps[i];
    const Operator& op = *step.op;
    if (step.role == Role::None || step.role == Role::Control) continue;
    std::string& why = steps[i].whyFloat;
    for (const Wires* all : {&step.reads, &step.writes})
      for (const Wire wire : *all)
        if (why.empty()) why = wires[wire].whyUnfit;
    if (step.role == Role::Float) {
      why = fmt::format("there is no integer kernel for this {}",
                        tflite::EnumNameBuiltinOperator(op.code));
    } else if (step.role != Role::Move &&
               !seen.wasWritten(flow.wireOf(step.subgraph, op.outputs[0]))) {
      why = "no sample reaches it";
    } else if (op.code == LOG_SOFTMAX && wires[step.writes[0]].seen.low < kLeastLogSoftmax) {
      why = "the integer LOG_SOFTMAX gives nothing below -16";
    } else if (op.code == SOFTMAX &&
               provenAtMost(kMostClasses + 1, flow.inputOf(step, 0).type.shape[-1])) {
      why = "the integer SOFTMAX overflows with so many classes";
    } else if (isAmong(op.code, {MEAN, SUM}) &&
               seen.sizeOf(step.reads[0]) > kMostAddends * seen.sizeOf(step.writes[0])) {
      why = "a sum of so many integers may overflow";
    }
    steps[i].isFloat = !why.empty();
  }
}

// The small operators in front of a float one stay with it, as those of a normalisation do.
void Survey::extendFloatSteps() {
  std::vector<bool> hasIntegerReader(wires.size());
  for (const Wire output : flow.outputs) hasIntegerReader[output] = true;
  const auto isLeftInFloat = [&](size_t i) {
    const Step& step = flow.steps[i];
    return steps[i].isFloat || (isCheap(step) && !hasAny(step.writes, hasIntegerReader));
  };
  untilStable([&] {
    bool changed = false;
    const auto mark = [&](Wire wire, bool isRead, bool isIndex) {
      changed |= isRead && !hasIntegerReader[wire];
      if (isRead) hasIntegerReader[wire] = true;
      changed |= raise(wires[wire].isIndex, isIndex);
    };
    for (const auto& [from, to] : flow.links | std::views::reverse)
      mark(from, hasIntegerReader[to], wires[to].isIndex);
    for (size_t i = steps.size(); i-- > 0;) {
      const Step& step = flow.steps[i];
      const bool givesIndex = step.writes.empty() ? step.op->code == CAST
                                                  : wires[step.writes[0]].isIndex &&
                                                        (isCheap(step) || step.reads.size() == 1) &&
                                                        isLeftInFloat(i);
      for (const Wire wire : step.role == Role::Move ? Wires() : step.reads)
        mark(wire, !isLeftInFloat(i), givesIndex);
    }
    return changed;
  });
  for (size_t i = 0; i < steps.size(); ++i) steps[i].isFloat = isLeftInFloat(i);
}

void Survey::findWideSteps() {
  // The int8 SOFTMAX aborts on 512 equal logits, and its steps of 1/256 say little long before.
  constexpr int64_t kMostClassesOf8Bits = 255;
  // A sum of this many products might not fit 32 bits.
  constexpr int64_t kMostTerms = 32768;
  std::vector<bool> isFromFloat(wires.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = flow.steps[i];
    if (step.role == Role::Function && step.op->code == SOFTMAX)
      steps[i].needs16Bits =
          !provenAtMost(flow.inputOf(step, 0).type.shape[-1], kMostClassesOf8Bits);
    if (step.role == Role::Product) {
      const Tensor& weights = flow.inputOf(step, ProductInputs::kWeights).data.value();
      steps[i].needs16Bits =
          step.op->code != DEPTHWISE_CONV_2D && weights.size() / weights.dim(0) > kMostTerms;
    }
    // What a float operator gives, such as a reciprocal, is often of very unequal sizes.
    const bool follows = isCheap(step) && hasAny(step.reads, isFromFloat);
    steps[i].needs16Bits |= follows;
    for (const Wire wire : step.writes)
      isFromFloat[wire] = (steps[i].isFloat && step.op->code != CAST) || follows ||
                          (step.role == Role::Move && hasAny(step.reads, isFromFloat));
  }
}

// A layer is known by the location of its main operator.
void Survey::findLayers(const std::vector<Layer>& recurrent) {
  std::map<Location, std::string> kinds;
  std::set<Location> cells;
  for (const Layer& layer : recurrent) {
    if (!layer.isRecurrent) continue;
    Strings names{layer.name};
    for (const CellInfo& cell : layer.cells) names.push_back(cell.name);
    for (const std::string& name : names) kinds[name] = layer.kind.empty() ? "loop" : layer.kind;
    if (layer.refusal) cells.insert(names.begin(), names.end());
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = flow.steps[i];
    if (steps[i].isRecurrent) cells.insert(step.op->loc);
    if (!kindOfLayer(step).empty()) kinds.try_emplace(step.op->loc, kindOfLayer(step));
  }
  for (size_t i = 0; i < steps.size(); ++i)
    if (!steps[i].whyFloat.empty()) kinds.try_emplace(flow.steps[i].op->loc, "arithmetic");
  assignLayers(kinds, cells);

  // What is float for the sake of its readers counts as theirs.
  std::vector<int> readers(wires.size(), -1);
  for (size_t i = steps.size(); i-- > 0;) {
    const Step& step = flow.steps[i];
    if (steps[i].isFloat && steps[i].whyFloat.empty() && readers[step.writes[0]] >= 0)
      steps[i].layer = readers[step.writes[0]];
    for (const Wire wire : step.reads)
      if (steps[i].isFloat) readers[wire] = steps[i].layer;
  }
}

void Survey::assignLayers(const std::map<Location, std::string>& kinds,
                          const std::set<Location>& cells) {
  std::map<Location, int> byName;
  std::vector<int> layerOfWire(wires.size(), -1);
  const auto layerBefore = [&](Wire wire) {
    for (const Wire source : flow.sourcesOf(wire))
      layerOfWire[wire] = std::max(layerOfWire[wire], layerOfWire[source]);
    return layerOfWire[wire];
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = flow.steps[i];
    const Location& loc = step.op->loc;
    int layer = -1;
    if (!kinds.contains(loc))
      for (const Wire wire : step.reads) layer = std::max(layer, layerBefore(wire));
    if (layer < 0 || byName.contains(loc)) {
      const auto [entry, isNew] = byName.try_emplace(loc, layers.size());
      if (isNew) layers.push_back({loc, kinds.contains(loc) ? kinds.at(loc) : "arithmetic"});
      layer = entry->second;
    }
    Group& group = layers[layer];
    const bool computes =
        step.role != Role::None && step.role != Role::Move && step.role != Role::Control;
    steps[i].layer = layer;
    steps[i].isRecurrent |= computes && step.role != Role::Lstm && cells.contains(loc);
    group.computes |= computes;
    group.isRecurrent |= steps[i].isRecurrent;
    group.isFusedLstm |= step.role == Role::Lstm;
    for (const Wire wire : step.writes) layerOfWire[wire] = group.computes ? layer : -1;
  }
}

}  // namespace cellfuse::tflite_writer::integer
