#include "targets/tflite/integer/run/feed.h"

namespace cellfuse::tflite_writer::integer {

Result<Feed> Feed::open(const std::string& path, const Program& program, const Strings& keys,
                        Report& report) {
  const Subgraph& main = program.subgraphs.front();
  Feed feed;
  feed.statePorts_ = std::ranges::count_if(
      report.states, [](const StateInfo& state) { return !state.input.empty(); });
  feed.isOneRun_ = !report.states.empty() && !report.stream;
  for (size_t i = 0; i + feed.statePorts_ < main.inputs.size(); ++i) {
    const Slot& port = main.tensors[main.inputs[i]];
    calibration::Inlet& inlet =
        feed.inlets_.emplace_back(calibration::Inlet{{port.name, keys.at(i)}, port.type});
    if (!report.stream) continue;
    feed.chunk_ = report.stream->chunk;
    for (const StreamInput& input : report.stream->inputs)
      if (input.name == port.name) inlet.timeAxis = static_cast<int>(input.axis);
  }
  CF_ASSIGN(feed.samples_, calibration::Samples::read(path, feed.inlets_, report.warnings));
  if (feed.isOneRun_ && feed.count() < 2)
    return refuse(Reason::Calibration, {},
                  "the model keeps state, so its samples are calls in a row, and one is too few");
  return feed;
}

Status Feed::forEachCall(int64_t sample, const std::function<Status(const Call&)>& take) const {
  const Tensors whole = samples_.at(sample);
  int64_t length = INT64_MAX;
  // A stream that takes any number of chunks gets this many, which bounds the memory.
  constexpr int64_t kMostChunks = 64;
  std::optional<int64_t> fixed;
  for (size_t i = 0; i < inlets_.size(); ++i) {
    const std::optional<int> axis = inlets_[i].timeAxis;
    if (!axis) continue;
    length = std::min(length, whole[i].dim(*axis));
    if (const Dim size = inlets_[i].type.shape[*axis]; size.isConstant()) fixed = size.value();
  }
  if (length == INT64_MAX) return take({whole, !isOneRun_ || sample == 0});
  const int64_t least = fixed.value_or(chunk_);
  if (length < least)
    return refuse(Reason::Calibration, {}, "sample {} has {} steps, and one call takes {}", sample,
                  length, least);
  length -= length % least;
  const int64_t steps = fixed.value_or(kMostChunks * chunk_);
  for (int64_t first = 0; first < length; first += steps) {
    Call call{whole, first == 0};
    for (size_t i = 0; i < inlets_.size(); ++i)
      if (const std::optional<int> axis = inlets_[i].timeAxis)
        call.inputs[i] = compute(Op::Slice, {whole[i], Tensor::ofInts({first}),
                                             Tensor::ofInts({std::min(first + steps, length)}),
                                             Tensor::ofInts({*axis})});
    CF_TRY(take(call));
  }
  return ok();
}

Tensors Player::firstStates(const Tensors& inputs) const {
  std::map<std::string, int64_t> sizes;
  Tensors states;
  for (size_t i = 0; i < main_.inputs.size(); ++i) {
    const Slot& port = main_.tensors[main_.inputs[i]];
    Ints dims;
    for (const Dim& size : port.type.shape.dims()) {
      if (const auto symbol = size.symbolName(); symbol && i < inputs.size())
        sizes[*symbol] = inputs[i].dim(static_cast<int>(dims.size()));
      dims.push_back(size.evaluate([&](const std::string& symbol) {
                           return sizes.contains(symbol) ? sizes[symbol] : 1;
                         })
                         .value_or(1));
    }
    if (i >= inputs.size())
      states.push_back(Tensor::zeros(port.isQuantized() ? DType::F32 : port.type.dtype, dims));
  }
  return states;
}

Result<Tensors> Player::play(const Call& call, double mostWork) {
  if (call.isFirst) {
    runner_.reset();
    states_ = firstStates(call.inputs);
  }
  Tensors inputs = call.inputs;
  inputs.insert(inputs.end(), states_.begin(), states_.end());
  CF_ASSIGN(Tensors outputs, runner_.call(inputs, work() + mostWork));
  states_.assign(outputs.end() - static_cast<int64_t>(statePorts_), outputs.end());
  outputs.resize(outputs.size() - statePorts_);
  return outputs;
}

// An integer is a class or a count, so it is either right or wrong. So is an infinity.
void Tally::add(const Tensors& got, const Tensors& want) {
  sums_.resize(want.size());
  for (size_t i = 0; i < want.size(); ++i) {
    Sums& sums = sums_[i];
    const bool isAlike = got[i].dims() == want[i].dims();
    for (int64_t k = 0; k < want[i].size(); ++k) {
      const double wanted = want[i].doubleAt(k);
      const double given = isAlike ? got[i].doubleAt(k) : NAN;
      const bool isRight = given == wanted || (std::isnan(given) && std::isnan(wanted) && isAlike);
      const bool isMeasure = isFloat(want[i].dtype()) && std::isfinite(wanted);
      const double size = isMeasure ? std::abs(wanted) : 1;
      const double difference = isRight ? 0 : std::isfinite(given - wanted) ? given - wanted : size;
      sums.signal += isMeasure || !isFloat(want[i].dtype()) ? size * size : 0;
      sums.noise += isMeasure || isRight ? difference * difference : 1;
      sums.largest = std::max(sums.largest, std::abs(difference));
    }
  }
}

std::vector<IntegerOutput> Tally::outputs() const {
  std::vector<IntegerOutput> all;
  all.reserve(sums_.size());
  for (const auto& [signal, noise, largest] : sums_)
    all.push_back({{}, noise == 0 ? 0 : signal == 0 ? 1 : std::sqrt(noise / signal), largest});
  return all;
}

double Tally::error() const {
  double sum = 0;
  for (const IntegerOutput& output : outputs()) sum += output.error * output.error;
  return sum == 0 ? 0 : std::sqrt(sum / static_cast<double>(sums_.size()));
}

}  // namespace cellfuse::tflite_writer::integer
