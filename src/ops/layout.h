#pragma once

#include "ops/view.h"

namespace cellfuse {

/// A Transpose's permutation; empty if it is malformed or the rank is unknown.
Ints permutationOf(const Node& transpose);

namespace op {

template <class Site>
struct Transpose {
  const Site& site;
  /// Empty if the axes are reversed. Most code wants permutationOf().
  Ints statedPermutation() const { return site.attrs().getInts("perm"); }
};

template <class Site>
struct Slice {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto starts() const { return site.operand(1); }
  auto ends() const { return site.operand(2); }
  auto axisList() const { return site.operand(3); }
  auto stepList() const { return site.operand(4); }
  /// Counted from the front, whether it lists them or not.
  std::optional<Ints> axes() const {
    if (axisList()) return constantAxes(axisList(), x()->rank());
    const Dim count = sizeAlong(starts(), 0);
    if (!count.isConstant() || count.value() > x()->rank()) return std::nullopt;
    return countingFrom(0, count.value());
  }
  std::optional<Ints> steps() const {
    if (stepList()) return constantInts(stepList());
    const std::optional<Ints> all = axes();
    return all ? std::optional(Ints(all->size(), 1)) : std::nullopt;
  }
  /// Its axis, if it takes one run of neighbouring positions along only that one.
  std::optional<int> loneAxis() const {
    const Ints all = axes().value_or(Ints());
    return all.size() == 1 && steps() == Ints{1} ? std::optional<int>(all[0]) : std::nullopt;
  }
};

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap, Other };

struct Padding {
  int64_t before;
  int64_t after;
};

template <class Site>
struct Pad {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto pads() const { return site.operand(1); }
  auto value() const { return site.operand(2); }
  auto axisList() const { return site.operand(3); }
  PadMode mode() const {
    return choiceOf<PadMode>(site.attrs(), "mode", {"constant", "reflect", "edge", "wrap"});
  }

  /// Those that the pads are for, counted from the front.
  std::optional<Ints> axes() const {
    return axisList() ? constantAxes(axisList(), x()->rank()) : countingFrom(0, x()->rank());
  }
  /// What it adds to `axis`, if the pads are constant.
  std::optional<Padding> paddingOf(int axis) const {
    const std::optional<Ints> all = axes();
    const std::optional<Ints> amounts = constantInts(pads());
    if (!all || !amounts || amounts->size() != 2 * all->size()) return std::nullopt;
    const size_t entry = positionIn(*all, axis);
    if (entry == all->size()) return Padding{0, 0};
    return Padding{(*amounts)[entry], (*amounts)[entry + all->size()]};
  }
};

template <class Site>
struct ReverseSequence {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto lengths() const { return site.operand(1); }
  int64_t timeAxis() const { return site.attrs().getInt("time_axis"); }
  int64_t batchAxis() const { return site.attrs().getInt("batch_axis", 1); }
  bool hasValidAxes() const {
    return (timeAxis() == 0 || timeAxis() == 1) && batchAxis() == 1 - timeAxis();
  }
};

}  // namespace op
}  // namespace cellfuse
