#pragma once

#include <unordered_map>

#include "quantize/histogram.h"
#include "quantize/moments.h"
#include "targets/tflite/integer/plan/flow.h"

namespace cellfuse::tflite_writer::integer {

/// What the float model computes on the samples.
class Observations {
 public:
  explicit Observations(const Flow& flow);

  void see(int subgraph, Id id, const Tensor& value);

  /// Null for a wire that only passes on the numbers of others.
  const calibration::Histogram* histogramOf(Wire wire) const;
  bool wasWritten(Wire wire) const { return sizes_[wire] >= 0; }
  /// The most elements that it had.
  int64_t sizeOf(Wire wire) const { return sizes_[wire]; }
  /// The range of the results of each step that takes maxima.
  const std::map<Wire, Interval>& maxima() const { return maxima_; }

  /// The int8 levels of `weights`, for these scales along `axis`, or one for all. `partner` is the
  /// matrix under which its inputs were seen: itself, or an LSTM's for the first gate.
  Tensor levelsOf(const Tensor& weights, const Floats& scales, int axis, const Tensor& partner);

 private:
  struct Hash {
    size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
  };
  template <class T>
  using ByTensor = std::unordered_map<Tensor, T, Hash>;

  void watchInputsOf(const Step& step, size_t matrix, Id vectors);

  const Flow& flow_;
  std::vector<std::optional<calibration::Histogram>> histograms_;
  Ints sizes_;
  std::map<Wire, Interval> maxima_;
  ByTensor<calibration::Moments> moments_;
  std::multimap<std::pair<int, Id>, calibration::Moments*> watchers_;
  ByTensor<std::map<Floats, Tensor>> levels_;
};

}  // namespace cellfuse::tflite_writer::integer
