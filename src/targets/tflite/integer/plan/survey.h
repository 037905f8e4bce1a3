#pragma once

#include <set>

#include "cellfuse/layer.h"
#include "targets/tflite/integer/plan/observations.h"

namespace cellfuse::tflite_writer::integer {

/// Repeats `sweep` until it changes nothing.
template <class Sweep>
void untilStable(const Sweep& sweep) {
  while (sweep()) {
  }
}

/// What is known of a calibrated Program before anything is chosen.
class Survey {
 public:
  struct OfWire {
    Interval seen;
    /// Why no grid can hold it. Empty if one can.
    std::string_view whyUnfit;
    /// It does not just hold numbers of the model's inputs.
    bool isComputed = false;
    /// It is cast to integers, which a rounding error would change altogether.
    bool isIndex = false;
  };
  struct OfStep {
    bool isFloat = false;
    /// Empty if only float operators read its result, so that integers would gain nothing.
    std::string whyFloat;
    /// It belongs to a cell that is written out.
    bool isRecurrent = false;
    /// 8 bits would be too few for it.
    bool needs16Bits = false;
    int layer = 0;
  };
  /// Operators as the user knows them: a product or a cell, with the small ones after it.
  struct Group {
    std::string name;
    std::string kind;
    /// It does more than move numbers.
    bool computes = false;
    bool isRecurrent = false;
    bool isFusedLstm = false;
  };

  /// `recurrent` are the model's recurrent layers, as in the report.
  Survey(const Flow& flow, const Observations& seen, const std::vector<Layer>& recurrent);

  const Flow& flow;
  std::vector<OfWire> wires;
  std::vector<OfStep> steps;
  std::vector<Group> layers;

 private:
  void measureWires(const Observations& seen);
  void findCycles();
  void findUnfitWires(const Observations& seen);
  void findFloatSteps(const Observations& seen);
  void extendFloatSteps();
  void findWideSteps();
  void findLayers(const std::vector<Layer>& recurrent);
  void assignLayers(const std::map<Location, std::string>& kinds, const std::set<Location>& cells);
};

}  // namespace cellfuse::tflite_writer::integer
