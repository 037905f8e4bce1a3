#include "targets/tflite/integer/plan/formats.h"

#include <numeric>
#include <ranges>

namespace cellfuse::tflite_writer::integer {
namespace {

using calibration::Fit;
using enum tflite::BuiltinOperator;

bool raiseTo(int& bits, int least) { return least > bits && (bits = least) != 0; }

// Where the function is half a step from its limit.
Interval windowOfFunction(Builtin code, int bits) {
  const double reach = std::log(2.0) * (bits == 8 ? 9 : 16) / (code == TANH ? 2 : 1);
  return code == LOGISTIC || code == TANH ? Interval{-reach, reach} : Interval::everything();
}

double widthOf(const Interval& range) { return range.withZero().high - range.withZero().low; }

}  // namespace

Grid resultGridOf(Builtin code, int bits) {
  if (bits == 16) return {16, 0x1p-15F};
  if (code == LOG_SOFTMAX) return {8, 0x1p-4F, 127};
  return code == TANH ? Grid{8, 0x1p-7F} : Grid{8, 0x1p-8F, -128};
}

Formats::Formats(const Survey& survey, const Observations& seen, const Plan& plan)
    : survey_(survey), flow_(survey.flow), seen_(seen), plan_(plan) {
  chooseStepBits();
  chooseWireBits();
  findWindows();
  findFamilies();
}

void Formats::chooseStepBits() {
  computedBits_.resize(flow_.wireCount());
  for (const Wire input : flow_.inputs) computedBits_[input] = kFloatBits;
  for (size_t i = 0; i < flow_.steps.size(); ++i) {
    const Step& step = flow_.steps[i];
    const Survey::OfStep& facts = survey_.steps[i];
    const auto chosen = plan_.bitsOfLayers.find(facts.layer);
    int bits = facts.needs16Bits                    ? 16
               : chosen != plan_.bitsOfLayers.end() ? chosen->second
               : facts.isRecurrent                  ? 16
                                                    : plan_.bits;
    // A table is weights, which have 8 bits. So has the LSTM with which LiteRT counts calls.
    if (step.role == Role::Table || step.role == Role::Flag) bits = 8;
    if (bits > step.mostBits) bits = plan_.bits == 8 || step.role == Role::Lstm ? 8 : kFloatBits;
    if (facts.isFloat) bits = kFloatBits;
    for (const Wire wire : step.role == Role::Move ? Wires() : step.writes)
      computedBits_[wire] = bits;
    if (plan_.onlyLayer.value_or(facts.layer) != facts.layer) bits = kFloatBits;
    stepBits_.push_back(bits);
    if (step.role == Role::Function && bits != kFloatBits)
      dictated_[step.writes[0]] = resultGridOf(step.op->code, bits);
  }
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow_.links)
      changed |= raiseTo(computedBits_[to], computedBits_[from]);
    return changed;
  });
}

// The most that a reader wants; 0 if only outputs read the wire.
std::vector<int> Formats::demandedBits() const {
  std::vector<int> demands(flow_.wireCount());
  for (size_t i = 0; i < flow_.steps.size(); ++i) {
    const Step& step = flow_.steps[i];
    if (step.role == Role::Move || step.op->code == SHAPE) continue;
    // A comparison is exact as long as nothing has rounded an input of the model.
    for (const Wire wire : step.reads)
      raiseTo(demands[wire], step.role == Role::Comparison ? kFloatBits : stepBits_[i]);
  }
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow_.links | std::views::reverse)
      changed |= raiseTo(demands[from], demands[to]);
    return changed;
  });
  return demands;
}

// Numbers move in the bits that they were computed in, or in fewer if no reader wants more.
void Formats::chooseWireBits() {
  std::vector<int> most = demandedBits();
  const std::vector<int> demands = most;
  std::ranges::replace(most, 0, kFloatBits);
  wireBits_.resize(flow_.wireCount());
  for (const Wire input : flow_.inputs)
    wireBits_[input] =
        plan_.hasIntegerPorts && !survey_.wires[input].isIndex ? plan_.bits : kFloatBits;
  for (size_t i = 0; i < flow_.steps.size(); ++i) {
    const Step& step = flow_.steps[i];
    // Only the newest LiteRT updates a buffer of 16 bits.
    const bool prefers8Bits = step.mostBits == 8 || step.op->code == DYNAMIC_UPDATE_SLICE;
    for (const Wire wire : step.writes) {
      if (step.role != Role::Move) wireBits_[wire] = stepBits_[i];
      if (step.role == Role::Move && prefers8Bits && plan_.bits == 8 && most[wire] == 16)
        most[wire] = 8;
    }
  }
  for (Wire wire = 0; wire < flow_.wireCount(); ++wire)
    if (!survey_.wires[wire].whyUnfit.empty()) wireBits_[wire] = kFloatBits;
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow_.links)
      changed |= raiseTo(wireBits_[to], std::min(wireBits_[from], most[to]));
    return changed;
  });
  // What is made of constants alone, as a first state is, follows its readers.
  const std::vector<int> supplied = wireBits_;
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow_.links | std::views::reverse)
      if (supplied[from] == 0) changed |= raiseTo(wireBits_[from], wireBits_[to]);
    return changed;
  });
  for (Wire wire = 0; wire < flow_.wireCount(); ++wire)
    if (wireBits_[wire] == 0) wireBits_[wire] = demands[wire] != 0 ? demands[wire] : plan_.bits;
}

void Formats::findWindows() {
  windows_.resize(flow_.wireCount());
  for (const Wire output : flow_.outputs) windows_[output] = Interval::everything();
  // A fused LSTM reads its own result in the next step.
  for (const Step& step : flow_.steps)
    if (step.role == Role::Lstm) windows_[step.writes[0]] = Interval::everything();
  untilStable([&] {
    bool changed = false;
    for (const auto& [from, to] : flow_.links | std::views::reverse)
      changed |= windows_[from].add(windows_[to]);
    for (size_t i = flow_.steps.size(); i-- > 0;) {
      const Step& step = flow_.steps[i];
      const Builtin code = step.op->code;
      // An average is not clamped where its terms are.
      if (onlySelects(step)) continue;
      Interval window = windowOfFunction(code, stepBits_[i]);
      const std::optional<Bounds> bounds =
          step.role == Role::Clamp ? boundsOf(*step.op, flow_.program.subgraphs[step.subgraph])
                                   : std::nullopt;
      if (bounds) window = windows_[step.writes[0]].clampedTo(bounds->range);
      for (const Wire wire : code == SHAPE ? Wires() : step.reads)
        changed |= windows_[wire].add(window);
    }
    return changed;
  });
}

Wire Formats::headOf(Wire wire) {
  while (parents_[wire] != wire) wire = parents_[wire] = parents_[parents_[wire]];
  return wire;
}

// Sharing a grid saves a conversion, and a rounding. It pays if the ranges are much alike.
void Formats::findFamilies() {
  parents_.resize(flow_.wireCount());
  std::iota(parents_.begin(), parents_.end(), 0);
  const auto join = [&](Wire from, Wire to) {
    if (wireBits_[from] != wireBits_[to] || flow_.slotOf(from).data) return;
    const double ratio = wireBits_[to] == 8 ? 1.25 : 4;
    const double own = widthOf(survey_.wires[from].seen.clampedTo(windows_[from]));
    const double other = widthOf(survey_.wires[to].seen.clampedTo(windows_[to]));
    if (own == 0 || (own <= ratio * other && other <= ratio * own))
      parents_[headOf(from)] = headOf(to);
  };
  for (const auto& [from, to] : flow_.links) join(from, to);
  for (const Step& step : flow_.steps)
    if (step.role == Role::Clamp)
      for (const Wire from : step.reads) join(from, step.writes[0]);
  for (Wire wire = 0; wire < flow_.wireCount(); ++wire)
    if (flow_.slotOf(wire).type.dtype == DType::F32)
      families_[headOf(wire)].members.push_back(wire);
  // A reset, and the caller of a stream, start a state with zero bytes.
  for (const Wire state : flow_.variables) families_[headOf(state)].isSymmetric = true;
  for (const Wire state : flow_.stateInputs)
    families_[headOf(state)].isSymmetric |= plan_.hasIntegerPorts;
}

// The constants, inputs and results whose numbers the family holds, in order.
Wires Formats::originsOf(const Family& family) const {
  std::set<Wire> reached(family.members.begin(), family.members.end());
  for (Wires pending = family.members; !pending.empty();) {
    const Wire wire = pending.back();
    pending.pop_back();
    for (const Wire source : flow_.sourcesOf(wire))
      if (reached.insert(source).second) pending.push_back(source);
  }
  std::erase_if(reached,
                [&](Wire wire) { return !seen_.histogramOf(wire) && !flow_.slotOf(wire).data; });
  return {reached.begin(), reached.end()};
}

// The grid of a kernel's results, if they are all that there is beside constants that fit.
std::optional<Grid> Formats::dictatedGridOf(const Wires& origins, int bits) const {
  std::optional<Grid> grid;
  Interval constants;
  for (const Wire origin : origins) {
    const auto own = dictated_.find(origin);
    if (flow_.slotOf(origin).data) {
      constants.add(survey_.wires[origin].seen);
    } else if (own == dictated_.end() || grid.value_or(own->second) != own->second) {
      return std::nullopt;
    } else {
      grid = own->second;
    }
  }
  const bool fits = grid && grid->bits == bits && constants.clampedTo(grid->span()) == constants;
  return fits ? grid : std::nullopt;
}

Grid Formats::choose(const Family& family, int bits) {
  const Wires origins = originsOf(family);
  if (const std::optional<Grid> grid = dictatedGridOf(origins, bits);
      grid && (grid->zero == 0 || !family.isSymmetric))
    return *grid;
  Interval window;
  for (const Wire member : family.members) window.add(windows_[member]);
  calibration::Histogram all;
  Interval constants;
  for (const Wire origin : origins) {
    const Interval own = windows_[origin].clampedTo(window);
    if (const calibration::Histogram* histogram = seen_.histogramOf(origin)) {
      all.add(*histogram, own);
    } else {
      constants.add(survey_.wires[origin].seen.clampedTo(own));
    }
  }
  const auto rangeFor = [&](Fit fit) {
    Interval range = all.range(fit, family.isSymmetric);
    range.add(constants);
    return range;
  };
  if (bits == 16) {
    // There are levels to spare, so half of them wait for values larger than any sample's. The
    // largest is exact, which matters for a mask's 1.
    constexpr double kRoom = 32767.0 / 16384;
    const double most = rangeFor(Fit::Whole).magnitude() * kRoom;
    return Grid::covering(Interval{-most, most}.clampedTo(window), bits);
  }
  const Wire key = origins.empty() ? kNoWire : origins.back();
  const auto chosen = plan_.fits.find(key);
  const Interval range = rangeFor(chosen == plan_.fits.end() ? Fit::LeastSquares : chosen->second);
  constexpr double kNoticeable = 1.1;
  if (plan_.fits.empty() && !plan_.onlyLayer) {
    if (widthOf(rangeFor(Fit::Whole)) > kNoticeable * widthOf(range))
      alternatives_.emplace(key, Fit::Whole);
    if (widthOf(range) > kNoticeable * widthOf(rangeFor(Fit::LeastAbsolute)))
      alternatives_.emplace(key, Fit::LeastAbsolute);
  }
  return Grid::covering(range, bits, family.isSymmetric);
}

Grid Formats::gridOf(Wire wire, int bits) {
  Family& family = families_[headOf(wire)];
  const auto [entry, isNew] = family.grids.try_emplace(bits);
  if (isNew) entry->second = choose(family, bits);
  return entry->second;
}

std::optional<Grid> Formats::gridOf(Wire wire) {
  if (flow_.slotOf(wire).type.dtype != DType::F32 || wireBits_[wire] == kFloatBits)
    return std::nullopt;
  return gridOf(wire, wireBits_[wire]);
}

}  // namespace cellfuse::tflite_writer::integer
