#include "ops/windows.h"

#include <cstring>
#include <numeric>

#include "ops/definition.h"

namespace cellfuse {

template <class Site>
std::optional<Window> op::Sliding<Site>::window(int axis) const {
  const auto isModest = [](int64_t number) { return number > -kFarIndex && number < kFarIndex; };
  const int64_t step = stride(axis);
  const int64_t extra = entryOf(outputPadding(), axis - 2, 0);
  auto [before, after] = statedPadding(axis);
  if (!reach(axis).isConstant()) return std::nullopt;
  const int64_t span = reach(axis).value();
  if (std::min({step, span, dilation(axis)}) < 1 ||
      !std::ranges::all_of(Ints{step, span, extra, before, after}, isModest))
    return std::nullopt;

  const bool isTransposed = site.op() == Op::ConvTranspose;
  const Ints wanted = outputShape();
  const Dim size = sizeAlong(x(), axis);
  if (padsSame() || !wanted.empty()) {
    const Dim total =
        !wanted.empty() ? (size - 1) * step + span + extra -
                              entryOf(wanted, std::ssize(wanted) - x()->rank() + axis, 0)
        : isTransposed           ? maxOf(span + extra - step, 0)
        : step == 1 || span == 1 ? span - 1
                                 : maxOf(floorDiv(size - 1, step) * step + span - size, 0);
    if (!total.isConstant() || !isModest(total.value())) return std::nullopt;
    const int64_t cut = std::max<int64_t>(total.value(), 0);
    before = autoPad() == AutoPad::SameUpper ? cut / 2 : cut - cut / 2;
    after = total.value() - before;
  }
  if (!isTransposed) return Window{span, step, before, after};
  // Its pads are cut from a convolution that is fully padded.
  return Window{span, 1, span - 1 - before, span - 1 - after + extra, step};
}

template struct op::Sliding<Node>;

namespace ops {
namespace {

// Only the plain cases; ONNX's inference has the rest for fixed sizes.
std::optional<Shape> ofWindows(const Node& node) {
  const op::Sliding sliding(node);
  const Shape& shape = sliding.x()->shape();
  if (shape.rank() < 3 || sliding.roundsUp() || node.resultCount() > 2) return std::nullopt;
  Dims dims{shape[0], node.is(Op::Conv) ? sliding.weights()->shape()[0] : shape[1]};
  for (int axis = 2; axis < shape.rank(); ++axis) {
    if (sliding.padsSame() && sliding.dilation(axis) != 1) return std::nullopt;
    const auto [before, after] = sliding.statedPadding(axis);
    const Dim room =
        shape[axis] + (sliding.padsSame() ? -1 : Dim(before) + after - sliding.reach(axis));
    // Input too short for one window counts as no input, so a symbol says more than a formula that
    // can reach 0.
    const Dim size = floorDiv(room, sliding.stride(axis)) + 1;
    dims.push_back(size.lowerBound(1) >= 1 ? size : Dim());
  }
  return dims;
}

std::optional<Shape> ofTransposedWindows(const Node& node) {
  const op::Sliding sliding(node);
  const Shape& shape = sliding.x()->shape();
  if (shape.rank() < 3 || !sliding.outputShape().empty() || sliding.padsSame()) return std::nullopt;
  Dims dims{shape[0], sliding.weights()->shape()[1] * sliding.groups()};
  for (int axis = 2; axis < shape.rank(); ++axis) {
    const auto [before, after] = sliding.statedPadding(axis);
    const Dim size = (shape[axis] - 1) * sliding.stride(axis) + sliding.reach(axis) +
                     entryOf(sliding.outputPadding(), axis - 2, 0) - before - after;
    dims.push_back(size.lowerBound(1) >= 1 ? size : Dim());
  }
  return dims;
}

// ONNX Runtime pads SAME unlike the specification in two cases: it lets the padding become negative
// under a long stride, and it leaves a pool's dilation out.
bool isDisputed(const op::Sliding<Node>& sliding, int axis) {
  if (!sliding.padsSame() || sliding.site.is(Op::ConvTranspose)) return false;
  return !provenAtMost(sliding.stride(axis), sliding.reach(axis) + 1) ||
         (!sliding.weights() && !sliding.reach(axis).sameAs(sliding.kernel(axis)));
}

AxisPath slidingAxes(const AxisQuery& query) {
  if (query.operand != 0 || query.result.index() > 0) return {};
  if (query.axis < 2)
    return AxisPath::carriedIf(query.axis == 0 || !op::Sliding(query.node).weights(), query.axis);
  const op::Sliding sliding(query.node);
  if (isDisputed(sliding, query.axis)) return AxisPath::mixed(query.axis);
  if (const std::optional<Window> window = sliding.window(query.axis))
    return AxisPath::windowed(query.axis, *window);
  const Dim most = sliding.reach(query.axis) - 1;
  if (!sliding.padsSame() || query.node.is(Op::ConvTranspose) || !(most * 2).isConstant())
    return AxisPath::mixed(query.axis);
  // The padding depends on an open size, so this window covers all that it may be.
  return AxisPath::windowed(
      query.axis, {2 * most.value() + 1, sliding.stride(query.axis), most.value(), most.value()});
}

AxisPath globalPoolAxes(const AxisQuery& query) {
  return AxisPath::carriedIf(query.axis < 2, query.axis);
}

/// For each place of the result and each tap of the kernel, the place of x that it reads.
struct Taps {
  static constexpr int64_t kPadding = -1;
  /// Past the padding, or between the positions of a transposed convolution.
  static constexpr int64_t kNothing = -2;

  explicit Taps(const Call& call) {
    const op::Sliding sliding(call);
    require(numeric(sliding.x()).rank() >= 3, "it needs three axes");
    for (int axis = 2; axis < call[0].rank(); ++axis) {
      const std::optional<Window> window = sliding.window(axis);
      if (!window) throw CannotRun("its window does not fit", true);
      addAxis(call, axis, *window);
    }
  }

  void addAxis(const Call& call, int axis, const Window& window) {
    const op::Sliding sliding(call);
    const int64_t size = call[0].dim(axis);
    const int64_t extent = (size - 1) * window.spread + 1;
    const int64_t room = extent + window.before + window.after - window.reach;
    require(size > 0 && room >= 0, "the input is shorter than a window");
    int64_t outputs = room / window.stride + 1;
    if (sliding.roundsUp() && !sliding.padsSame() && room % window.stride != 0 &&
        outputs * window.stride < extent + window.before)
      ++outputs;
    const int64_t kernel = sliding.kernel(axis).value();
    const int64_t dilation = sliding.dilation(axis);
    const int64_t oldPlaces = std::ssize(sources) / count;
    Ints longer(call.allocate(DType::I64, {oldPlaces, outputs, count, kernel}).size());
    Ints at(4);
    for (int64_t& source : longer) {
      const int64_t place = at[1] * window.stride - window.before + at[3] * dilation;
      const int64_t outer = sources[at[0] * count + at[2]];
      const int64_t own = place >= extent + window.after || place % window.spread != 0 ? kNothing
                          : place < 0 || place >= extent                               ? kPadding
                                                         : place / window.spread;
      source = outer < 0 || own < 0 ? std::min(outer, own) : outer * size + own;
      advance(at, {oldPlaces, outputs, count, kernel});
    }
    sources = std::move(longer);
    count *= kernel;
    sizes.push_back(outputs);
  }

  int64_t places() const { return std::ssize(sources) / count; }
  Ints dimsWith(int64_t batch, int64_t channels) const {
    Ints dims{batch, channels};
    dims.insert(dims.end(), sizes.begin(), sizes.end());
    return dims;
  }

  Ints sources{0};
  int64_t count = 1;  ///< Of the kernel.
  Ints sizes;         ///< Of the result, from axis 2 on.
};

// [groups, filters of a group, channels of a group * taps]
Tensor filtersOf(const Call& call, int64_t groups, int64_t taps) {
  const Tensor& w = call[1];
  require(w.dim(0) % groups == 0 && w.size() == w.dim(0) * w.dim(1) * taps,
          "the weights do not fit");
  if (call.op() == Op::Conv) return w.reshaped({groups, w.dim(0) / groups, w.dim(1) * taps});
  const int64_t channels = w.dim(0) / groups;
  return strided(call, w, {groups, w.dim(1), channels, taps}, taps - 1,
                 {channels * w.dim(1) * taps, taps, w.dim(1) * taps, -1})
      .reshaped({groups, w.dim(1), channels * taps});
}

// One matrix product for each row of the batch, with the windows as its columns.
Tensors convolve(const Call& call) {
  const op::Sliding sliding(call);
  const Tensor& x = floats(sliding.x());
  const int64_t groups = sliding.groups();
  require(floats(sliding.weights()).rank() == x.rank() && groups > 0, "the weights do not fit");
  const Taps taps(call);
  const Tensor filters = filtersOf(call, groups, taps.count);
  require(x.dim(1) * taps.count == groups * filters.dim(2), "the channels do not fit the weights");
  const int64_t area = AroundAxis(x.dims(), 1).inner;
  const int64_t places = taps.places();
  Tensor windows = call.allocate(x.dtype(), {x.dim(0), groups, filters.dim(2), places});
  std::memset(windows.mutableBytes(), 0, windows.bytes().size());
  for (int64_t row = 0; row * places < windows.size(); ++row)
    for (int64_t place = 0; place < places; ++place)
      if (const int64_t source = taps.sources[place * taps.count + row % taps.count]; source >= 0)
        copyElements(windows, row * places + place, x, row / taps.count * area + source);
  const Tensor y = withDims(call.run(Op::MatMul, {&filters, &windows}),
                            taps.dimsWith(x.dim(0), groups * filters.dim(1)));
  if (!sliding.bias()) return {y};
  const Tensor bias = broadcastTo(call, alongAxis(*sliding.bias(), 1, y.rank()), y.dims());
  return {call.run(Op::Add, {&y, &bias})};
}

double pooled(const Call& call, const Doubles& window, int64_t padding) {
  if (call.op() == Op::MaxPool || call.op() == Op::GlobalMaxPool)
    return window.empty() ? std::numeric_limits<float>::lowest() : std::ranges::max(window);
  if (call.op() == Op::AveragePool || call.op() == Op::GlobalAveragePool)
    return std::accumulate(window.begin(), window.end(), 0.0) /
           static_cast<double>(std::ssize(window) + padding);
  const auto order = static_cast<double>(op::Norm(call).order());
  double sum = 0;
  for (const double value : window) sum += std::pow(std::abs(value), order);
  return std::pow(sum, 1 / order);
}

// MaxPool's second result: where in all of x the first maximum of each window lies.
Tensor placesOfMaxima(const Call& call, const Taps& taps, const Tensor& maxima) {
  const Tensor& x = call[0];
  const int64_t area = AroundAxis(x.dims(), 1).inner;
  const Ints strides = stridesOf(x.dims());
  const auto columnMajor = [&](int64_t source) {
    int64_t place = 0;
    for (int axis = x.rank() - 1; axis >= 2; --axis)
      place = place * x.dim(axis) + source / strides[axis] % x.dim(axis);
    return place;
  };
  const bool isColumnMajor = op::Sliding(call).isColumnMajor();
  Tensor places = call.allocate(DType::I64, maxima.dims());
  for (int64_t i = 0; i < places.size(); ++i) {
    const int64_t plane = i / taps.places() * area;
    const auto sources =
        std::span(taps.sources).subspan(i % taps.places() * taps.count, taps.count);
    const auto found = std::ranges::find_if(sources, [&](int64_t source) {
      return source >= 0 && x.doubleAt(plane + source) == maxima.doubleAt(i);
    });
    requireSupport(found != sources.end(), "a window has no maximum");
    places.setInt(i, plane + (isColumnMajor ? columnMajor(*found) : *found));
  }
  return places;
}

Tensors pool(const Call& call) {
  require(!op::Sliding(call).weights(), "it takes one operand");
  const Taps taps(call);
  const Tensor& x = call[0];
  const bool countsPadding = op::Sliding(call).countsPadding();
  call.spend(static_cast<double>(x.dim(0) * x.dim(1)) * static_cast<double>(taps.sources.size()));
  Doubles window;
  const Tensor y = mapLanes(
      call, x, countingFrom(2, x.rank() - 2), taps.sizes, x.dtype(),
      [&](std::span<const double> from, std::span<double> to) {
        for (size_t place = 0; place < to.size(); ++place) {
          const auto sources = std::span(taps.sources).subspan(place * taps.count, taps.count);
          window.clear();
          for (const int64_t source : sources)
            if (source >= 0) window.push_back(from[source]);
          to[place] =
              pooled(call, window, countsPadding ? std::ranges::count(sources, Taps::kPadding) : 0);
        }
      });
  return call.resultCount == 1 ? Tensors{y} : Tensors{y, placesOfMaxima(call, taps, y)};
}

Tensors globalPool(const Call& call) {
  const Ints axes = countingFrom(2, call[0].rank() - 2);
  return {mapLanes(call, call[0], axes, Ints(axes.size(), 1), call[0].dtype(),
                   [&](std::span<const double> from, std::span<double> to) {
                     to[0] = pooled(call, {from.begin(), from.end()}, 0);
                   })};
}

// cf.ChannelsLast

Shape ofChannelsLast(const Node& node) {
  Dims dims;
  for (const int64_t size : op::ChannelsLast(node).sizes())
    dims.push_back(size >= 0    ? size
                   : size == -1 ? node.operand(0)->shape()[std::ssize(dims)]
                                : Dim());
  return dims;
}

// ONNX's operator, between the transposes that targets/lower/lower.h implies.
Tensors channelsLast(const Call& call) {
  const op::ChannelsLast given(call);
  const Op operation = given.operation();
  const int rank = call[0].rank();
  const Tensor x = transposed(call, call[0], movingAxis(rank, rank - 1, 1));
  std::vector<const Tensor*> operands{&x};
  Attributes attrs = call.attrs();
  Tensor extra;
  if (operation == Op::Conv || operation == Op::ConvTranspose) {
    extra = transposed(call, call[1],
                       operation == Op::ConvTranspose ? Ints{3, 0, 1, 2}
                       : rank == 5                    ? Ints{4, 3, 0, 1, 2}
                                                      : Ints{0, 3, 1, 2});
    operands = {&x, &extra, op::Sliding(call).bias()};
  } else if (operation == Op::Resize) {
    const Ints sizes = integers(given.heightAndWidth());
    extra = Tensor::ofInts({x.dim(0), x.dim(1), sizes.at(0), sizes.at(1)});
    operands = {&x, nullptr, nullptr, &extra};
    attrs = {{"mode", given.isLinear() ? "linear" : "nearest"},
             {"nearest_mode",
              given.hasHalfPixels() || given.alignsCorners() ? "round_prefer_ceil" : "floor"},
             {"coordinate_transformation_mode", given.hasHalfPixels()   ? "half_pixel"
                                                : given.alignsCorners() ? "align_corners"
                                                                        : "asymmetric"}};
  }
  if (operation == Op::ConvTranspose) {
    const Ints shape = integers(given.resultShape());
    attrs.set("output_shape", Ints{shape.at(1), shape.at(2)});
  }
  return {transposed(call, call.run(operation, operands, attrs), movingAxis(rank, 1, rank - 1))};
}

}  // namespace

void defineWindows(Definitions& table) {
  using enum Op;
  table.add({Conv}, {kWeighted | kNeverFolded, shaped<ofWindows>, slidingAxes, {}, convolve});
  table.add({ConvTranspose},
            {kWeighted | kNeverFolded, shaped<ofTransposedWindows>, slidingAxes, {}, convolve});
  table.add({AveragePool, MaxPool}, {kNeverFolded, shaped<ofWindows>, slidingAxes, {}, pool});
  table.add({LpPool}, {kNeverFolded, nullptr, slidingAxes, {}, pool});
  table.add({GlobalAveragePool, GlobalLpPool, GlobalMaxPool},
            {kNeverFolded, nullptr, globalPoolAxes, {}, globalPool});
  table.add({ChannelsLast},
            {.traits = kNeverFolded, .types = shaped<ofChannelsLast>, .kernel = channelsLast});
}

}  // namespace ops
}  // namespace cellfuse
