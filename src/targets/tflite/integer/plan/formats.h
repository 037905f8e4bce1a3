#pragma once

#include <set>

#include "targets/tflite/integer/plan/survey.h"

namespace cellfuse::tflite_writer::integer {

/// In the place of 8 or 16 bits.
inline constexpr int kFloatBits = 32;

/// The choices that the search makes.
struct Plan {
  /// Of the activations, unless there is a reason for others.
  int bits = 8;
  bool hasIntegerPorts = false;
  /// By layer. A cell that is written out has 16 bits unless it is here.
  std::map<int, int> bitsOfLayers;
  /// By a key from Formats::alternatives(). The others have the least squares.
  std::map<Wire, calibration::Fit> fits;
  /// All other layers stay in float, to measure this one.
  std::optional<int> onlyLayer;
};

/// The type and grid of each tensor, under one Plan.
class Formats {
 public:
  Formats(const Survey& survey, const Observations& seen, const Plan& plan);

  int bitsOfStep(size_t step) const { return stepBits_[step]; }
  int bitsOf(Wire wire) const { return wireBits_[wire]; }
  /// Whether its numbers are computed in no more than `bits`, Plan::onlyLayer aside.
  bool isRoundedTo(Wire wire, int bits) const { return computedBits_[wire] <= bits; }
  /// The grid for the numbers of `wire`, if they are to have so many bits.
  Grid gridOf(Wire wire, int bits);
  /// The same for its own bits. Nothing if it stays in float.
  std::optional<Grid> gridOf(Wire wire);

  /// The other fits that would change a grid that was asked for, by its key in Plan::fits.
  const std::set<std::pair<Wire, calibration::Fit>>& alternatives() const { return alternatives_; }

 private:
  /// The wires that share a grid.
  struct Family {
    Wires members;
    bool isSymmetric = false;
    std::map<int, Grid> grids;
  };

  void chooseStepBits();
  void chooseWireBits();
  std::vector<int> demandedBits() const;
  void findWindows();
  void findFamilies();
  Wire headOf(Wire wire);
  Wires originsOf(const Family& family) const;
  std::optional<Grid> dictatedGridOf(const Wires& origins, int bits) const;
  Grid choose(const Family& family, int bits);

  const Survey& survey_;
  const Flow& flow_;
  const Observations& seen_;
  const Plan& plan_;
  std::vector<int> stepBits_;
  std::vector<int> wireBits_;
  std::vector<int> computedBits_;
  /// Outside its window, all numbers are the same to a wire's readers.
  std::vector<Interval> windows_;
  std::map<Wire, Grid> dictated_;
  Wires parents_;
  std::map<Wire, Family> families_;
  std::set<std::pair<Wire, calibration::Fit>> alternatives_;
};

/// Of the result of an operator whose role is Function.
Grid resultGridOf(Builtin code, int bits);

}  // namespace cellfuse::tflite_writer::integer
