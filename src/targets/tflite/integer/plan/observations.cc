#include "targets/tflite/integer/plan/observations.h"

#include "ir/indexing.h"

namespace cellfuse::tflite_writer::integer {

using calibration::Histogram;
using calibration::Moments;

Observations::Observations(const Flow& flow)
    : flow_(flow), histograms_(flow.wireCount()), sizes_(flow.wireCount(), -1) {
  for (const Wire input : flow.inputs) histograms_[input].emplace();
  for (const Step& step : flow.steps) {
    const Operator& op = *step.op;
    for (const Wire wire : step.writes)
      if (step.role != Role::Move) histograms_[wire].emplace();
    if (step.role == Role::Move && takesMaximum(step)) maxima_.try_emplace(step.writes[0]);
    // Every row counts, also one that no sample looks up.
    if (step.role == Role::Table)
      histograms_[step.writes[0]]->add(flow.inputOf(step, 0).data->data<float>());
    if (step.role == Role::Product && op.code == Builtin::FULLY_CONNECTED)
      watchInputsOf(step, ProductInputs::kWeights, op.inputs[0]);
    if (step.role != Role::Lstm) continue;
    histograms_[flow.wireOf(step.subgraph, op.inputs[LstmInputs::kC])].emplace();
    watchInputsOf(step, LstmInputs::kFirstW, op.inputs[0]);
    watchInputsOf(step, LstmInputs::kFirstR, op.outputs[0]);
  }
}

// The steps of an unrolled layer share their matrix, and must round it alike.
void Observations::watchInputsOf(const Step& step, size_t matrix, Id vectors) {
  const Tensor& weights = flow_.inputOf(step, matrix).data.value();
  if (weights.dim(1) > Moments::kMostWidth) return;
  watchers_.emplace(std::pair(step.subgraph, vectors),
                    &moments_.try_emplace(weights, weights.dim(1)).first->second);
}

void Observations::see(int subgraph, Id id, const Tensor& value) {
  const Wire wire = flow_.wireOf(subgraph, id);
  sizes_[wire] = std::max(sizes_[wire], value.size());
  if (value.dtype() != DType::F32) return;
  if (const auto range = maxima_.find(wire); range != maxima_.end())
    range->second.add(Interval::of(value));
  if (histograms_[wire]) histograms_[wire]->add(value.data<float>());
  for (auto [entry, end] = watchers_.equal_range({subgraph, id}); entry != end; ++entry)
    entry->second->add(value.data<float>());
}

const Histogram* Observations::histogramOf(Wire wire) const {
  return histograms_[wire] ? &*histograms_[wire] : nullptr;
}

Tensor Observations::levelsOf(const Tensor& weights, const Floats& scales, int axis,
                              const Tensor& partner) {
  const auto [entry, isNew] = levels_[weights].try_emplace(scales);
  Tensor& levels = entry->second;
  if (!isNew) return levels;
  const Floats all = scales.size() == 1 ? Floats(weights.dim(axis), scales[0]) : scales;
  if (const auto moments = moments_.find(partner); moments != moments_.end())
    return levels = moments->second.levelsOf(weights, all);
  levels = Tensor::uninitialized(DType::I8, weights.dims());
  const int64_t run = stridesOf(weights.dims())[axis];
  const std::span<int8_t> stored = levels.mutableData<int8_t>();
  const std::span<const float> reals = weights.data<float>();
  for (int64_t i = 0; i < weights.size(); ++i)
    stored[i] = static_cast<int8_t>(Grid{8, all[i / run % std::ssize(all)]}.levelOf(reals[i]));
  return levels;
}

}  // namespace cellfuse::tflite_writer::integer
