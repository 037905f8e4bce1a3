#include "cells/tidy/value_bounds.h"

#include "ir/coupled_gates.h"

// Runs a cell on intervals: one for all of h, and one for each unit's c. They only ever grow, so
// when a step leads to nothing new, they hold for any number of steps.

namespace cellfuse::cells {
namespace {

constexpr int64_t kMostSteps = 512;
// A bound that only approaches its limit gets past it by growing a little too fast.
constexpr double kOvershoot = 1.01;

enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };

Interval entryOf(const std::optional<Tensor>& vector, int64_t index) {
  return Interval::only(vector ? vector->doubleAt(index) : 0);
}

// a + share * (b - a)
Interval blend(const Interval& a, const Interval& b, const Interval& share) {
  return Interval{0, 1}.contains(share) ? join(a, b) : a + share * (b - a);
}

class IntervalCell {
 public:
  IntervalCell(const CellSpec& spec, const Interval& x)
      : spec_(spec),
        x_(x),
        input_(spec.w),
        recurrent_(spec.r),
        projection_(spec.projection ? RowSums(*spec.projection) : RowSums()),
        isCoupled_(hasCoupledGates(spec)),
        arguments_(spec.activations.size(), Interval::only(0)) {}

  /// Updates the states.
  void step(Interval& h, std::vector<Interval>& c) {
    Interval next = unit(0, h, c[0]);
    for (int64_t i = 1; i < spec_.units(); ++i) next = join(next, unit(i, h, c[i]));
    h = spec_.projection ? projected(next) : next;
  }

  CellBounds boundsWith(const Interval& h) const { return {h, unclipped_, arguments_}; }

 private:
  Interval activate(size_t activation, const Interval& argument) {
    arguments_[activation] = join(arguments_[activation], argument);
    return apply(spec_.activations[activation], argument);
  }

  Interval gate(size_t activation, int64_t row, const Interval& ofState) {
    const Interval sum = input_.of(row, x_) + entryOf(spec_.bias, row) + ofState;
    return activate(activation, clipped(spec_.layerNorm ? Interval{} : sum, spec_.clip));
  }

  Interval unit(int64_t i, const Interval& h, Interval& c) {
    if (spec_.kind == CellKind::Rnn) return gate(0, i, recurrent_.of(i, h));
    return spec_.kind == CellKind::Gru ? gruUnit(i, h) : lstmUnit(i, h, c);
  }

  Interval gruUnit(int64_t i, const Interval& h) {
    const int64_t units = spec_.units();
    const Interval update = gate(0, i, recurrent_.of(i, h));
    const Interval reset = gate(0, units + i, recurrent_.of(units + i, h));
    const int64_t row = 2 * units + i;
    // Before the product, each entry of h meets the reset gate of its own unit.
    const Interval anyReset = apply(spec_.activations[0], clipped({}, spec_.clip));
    const Interval ofState = spec_.resetAfter
                                 ? reset * (recurrent_.of(row, h) + entryOf(spec_.recurrentBias, i))
                                 : recurrent_.of(row, anyReset * h);
    return blend(gate(1, row, ofState), h, update);
  }

  Interval lstmUnit(int64_t i, const Interval& h, Interval& c) {
    const auto withPeephole = [&](Gate which) {
      const int64_t row = which * spec_.units() + i;
      return gate(0, row, recurrent_.of(row, h) + entryOf(spec_.peepholes, row) * c);
    };
    const int64_t row = kCandidate * spec_.units() + i;
    const Interval candidate = gate(1, row, recurrent_.of(row, h));
    const Interval input = withPeephole(kInput);
    const Interval forget = withPeephole(kForget);
    c = isCoupled_ ? blend(candidate, c, forget) : forget * c + input * candidate;
    unclipped_ = join(unclipped_, c);
    c = clipped(c, spec_.cellClip);
    return withPeephole(kOutput) * activate(2, c);
  }

  Interval projected(const Interval& h) const {
    Interval all = Interval::only(0);
    for (int64_t row = 0; row < projection_.size(); ++row)
      all = join(all, projection_.of(row, h) + entryOf(spec_.projectionBias, row));
    return clipped(all, spec_.projectionClip);
  }

  const CellSpec& spec_;
  Interval x_;
  RowSums input_;
  RowSums recurrent_;
  RowSums projection_;
  bool isCoupled_;
  Interval unclipped_ = Interval::only(0);
  std::vector<Interval> arguments_;
};

// Returns whether `bound` had to grow.
bool widen(Interval& bound, const Interval& next, double overshoot) {
  if (bound.contains(next)) return false;
  bound = join(bound, join(next, next * Interval::only(overshoot)));
  return true;
}

}  // namespace

RowSums::RowSums(const Tensor& weights) : positive_(weights.dim(0)), negative_(weights.dim(0)) {
  const int64_t width = weights.size() / std::max<int64_t>(weights.dim(0), 1);
  for (int64_t i = 0; i < weights.size(); ++i) {
    const double weight = weights.doubleAt(i);
    (weight < 0 ? negative_ : positive_)[i / width] += weight;
  }
}

Interval RowSums::of(int64_t row, const Interval& terms) const {
  return Interval::between(positive_[row] * terms.low + negative_[row] * terms.high,
                           positive_[row] * terms.high + negative_[row] * terms.low);
}

CellBounds boundsOf(const CellSpec& spec, Interval x, Interval h, Interval c,
                    std::optional<int64_t> steps) {
  IntervalCell cell(spec, x);
  std::vector<Interval> states(spec.units(), c);
  const bool isShort = steps && *steps <= kMostSteps;
  for (int64_t step = 0; step < (isShort ? *steps : kMostSteps); ++step) {
    Interval nextH = h;
    std::vector<Interval> next = states;
    cell.step(nextH, next);
    const double overshoot = isShort ? 1 : kOvershoot;
    bool grew = widen(h, nextH, overshoot);
    for (size_t i = 0; i < states.size(); ++i) grew |= widen(states[i], next[i], overshoot);
    if (!grew) return cell.boundsWith(h);
  }
  if (isShort) return cell.boundsWith(h);
  // What a step makes of any state at all holds as well.
  Interval next;
  states.assign(states.size(), Interval{});
  IntervalCell unbounded(spec, x);
  unbounded.step(next, states);
  return unbounded.boundsWith(join(h, next));
}

}  // namespace cellfuse::cells
