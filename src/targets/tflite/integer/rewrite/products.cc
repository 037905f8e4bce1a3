#include <numeric>

#include "ir/indexing.h"
#include "targets/tflite/integer/rewrite/rewriter.h"

// The operators with weights.

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

constexpr double kLargestWeight = 127;
// A bias takes no more than half of a sum of 32 bits.
constexpr double kLargestBias = 0x1p30;

// For each index of `axis`, the finest scale at which its weights and its bias fit.
Floats rowScalesOf(const Tensor& weights, int axis, const Tensor* bias, double inputScale) {
  Floats scales(weights.dim(axis));
  const int64_t run = stridesOf(weights.dims())[axis];
  const std::span<const float> all = weights.data<float>();
  for (int64_t first = 0; first < weights.size(); first += run) {
    const auto [low, high] = std::ranges::minmax(all.subspan(first, run));
    float& scale = scales[first / run % std::ssize(scales)];
    scale = std::max(scale, static_cast<float>(std::max(-low, high) / kLargestWeight));
  }
  for (int64_t i = 0; bias && i < bias->size(); ++i)
    scales[i] = std::max(
        scales[i], static_cast<float>(std::abs(bias->doubleAt(i)) / (inputScale * kLargestBias)));
  return scales;
}

// A sum that counts for less than this share of the result's step could as well be 0, and XNNPACK
// refuses much less.
void raiseTinyScales(Floats& scales, double inputScale, double resultScale) {
  constexpr double kLeastMultiplier = 0x1p-26;
  for (float& scale : scales)
    scale = std::max(scale, static_cast<float>(kLeastMultiplier * resultScale / inputScale));
}

// Whether a sum of 16-bit inputs cannot leave 32 bits, with a bias of kLargestBias.
bool fitsInt32(const Tensor& levels) {
  const std::span<const int8_t> all = levels.data<int8_t>();
  for (int64_t first = 0; first < levels.size(); first += levels.dim(1)) {
    int64_t sum = 0;
    for (const int8_t level : all.subspan(first, levels.dim(1))) sum += std::abs(level);
    if (sum >= (1 << 15) - 1) return false;
  }
  return true;
}

}  // namespace

Id Rewriter::addWeights(const Tensor& weights, const Floats& scales, int axis,
                        const Tensor& partner) {
  const Id id = addConstant(seen_.levelsOf(weights, scales, axis, partner));
  slot(id).scales = scales;
  slot(id).scaledAxis = axis;
  return id;
}

Id Rewriter::addBias(const Tensor& bias, float inputScale, Floats weightScales, DType dtype) {
  Floats scales = std::move(weightScales);
  for (float& scale : scales) scale *= inputScale;
  Ints levels;
  for (int64_t i = 0; i < bias.size(); ++i)
    levels.push_back(std::llround(bias.doubleAt(i) / scales[i % std::ssize(scales)]));
  const Id id = addConstant(Tensor::fromInts(dtype, {bias.size()}, levels));
  slot(id).scales = std::move(scales);
  return id;
}

void Rewriter::addProduct(Operator op, int bits) {
  const ProductInputs places(op);
  op.inputs.resize(places.bias + 1, kAbsent);
  const Tensor& weights = source(op.inputs[ProductInputs::kWeights]).data.value();
  const int axis = op.code == DEPTHWISE_CONV_2D ? 3 : 0;
  // Kernels choose their sums by the bias's type, so there always is one.
  const Tensor bias = op.inputs[places.bias] == kAbsent
                          ? Tensor::zeros(DType::F32, {weights.dim(axis)})
                          : source(op.inputs[places.bias]).data.value();
  op.inputs[places.x] = inBits(op.inputs[places.x], bits);
  const float inputScale = gridOf(slot(op.inputs[places.x])).scale;
  Floats scales = rowScalesOf(weights, axis, &bias, inputScale);
  const float largest = std::ranges::max(scales);
  // Steps finer than those of the sums gain nothing, and overflow.
  const Grid grid =
      formats_.gridOf(wireOf(op.outputs[0]), bits)
          .withScaleWithin(std::max(1.01 * inputScale * largest, leastScaleFor(op.activation)));

  // In 16 bits, Micro's FULLY_CONNECTED has one scale. Its CONV_2D has one for each row.
  const bool hasOneScale =
      op.code == FULLY_CONNECTED && bits == 16 && flow_.runtime == Runtime::Micro;
  const double mean = std::reduce(scales.begin(), scales.end(), 0.0) / std::ssize(scales);
  const bool becomesConvolution = hasOneScale && 3 * mean < largest;
  if (hasOneScale && !becomesConvolution) scales = {largest};
  raiseTinyScales(scales, inputScale, grid.scale);
  const Id levels = op.inputs[ProductInputs::kWeights] = addWeights(weights, scales, axis, weights);

  // LiteRT is several times faster with sums of 32 bits. An old Micro would misread their bias, but
  // refuses the scale for each row before that.
  const bool isNarrow = bits == 8 || (op.code == FULLY_CONNECTED && !hasOneScale &&
                                      scales.size() > 1 && fitsInt32(slot(levels).data.value()));
  op.inputs[places.bias] = addBias(bias, inputScale, scales, isNarrow ? DType::I32 : DType::I64);
  if (becomesConvolution) return addAsConvolution(std::move(op), grid);
  appendOn(std::move(op), grid);
}

void Rewriter::addAsConvolution(Operator op, const Grid& grid) {
  Slot& weights = slot(op.inputs[ProductInputs::kWeights]);
  const int64_t units = weights.data.value().dim(0);
  const int64_t depth = weights.data->dim(1);
  weights.data = weights.data->reshaped({units, 1, 1, depth});
  weights.type = Type::of(*weights.data);
  const Shape& shape = source(op.outputs[0]).type.shape;
  const int64_t rows = shape.elementCount().value() / units;
  op.inputs[0] = reshaped(op.inputs[0], Dims{1, 1, rows, depth});
  const Id sums = append(CONV_2D, op.inputs, Dims{1, 1, rows, units}, grid,
                         {{"strides", Ints{1, 1}}, {"dilations", Ints{1, 1}}});
  result_.operators.back().activation = op.activation;
  holders_[op.outputs[0]] = reshaped(sums, shape);
}

// It is cleared before each run if the float one is.
Id Rewriter::addState(Id variable, const Grid& grid) {
  const auto clears = [&](const Operator& op) { return op.outputs == Ids{variable}; };
  const Id state = addTensor(source(variable).type.shape, grid);
  slot(state).isVariable = true;
  if (std::ranges::any_of(result_.operators, clears))
    result_.operators.emplace_back(clearingOf(result_, state, flow_.runtime)).loc = loc_;
  return state;
}

void Rewriter::addLstm(Operator op, int bits) {
  using In = LstmInputs;
  constexpr double kScaleOfSums = 0x1p-12;
  constexpr double kMostMultiplier = 16;
  const Ids given = op.inputs;
  const auto data = [&](int place) -> const Tensor& { return source(given[place]).data.value(); };

  // An input so large that a multiplier would overflow saturates the gates anyway.
  double largest = 0;
  for (int gate = 0; gate < In::kGates; ++gate)
    largest = std::max(largest, Interval::of(data(In::kFirstW + gate)).magnitude());
  const Grid ofX =
      gridOf(slot(inBits(given[0], bits)))
          .withScaleWithin(0, kMostMultiplier * kScaleOfSums * kLargestWeight / largest);
  op.inputs[0] = on(given[0], ofX);
  // The product of two gates is shifted down, never up.
  const Grid ofH = formats_.gridOf(wireOf(op.outputs[0]), bits).withScaleWithin(0x1p-29);
  for (int gate = 0; gate < In::kGates; ++gate) {
    const auto addMatrix = [&](int first, const Tensor* bias, float inputScale) {
      Floats scales{std::ranges::max(rowScalesOf(data(first + gate), 0, bias, inputScale))};
      raiseTinyScales(scales, inputScale, kScaleOfSums);
      op.inputs[first + gate] = addWeights(data(first + gate), scales, 0, data(first));
      return scales;
    };
    const Tensor& bias = data(In::kFirstBias + gate);
    const Floats scales = addMatrix(In::kFirstW, &bias, ofX.scale);
    addMatrix(In::kFirstR, nullptr, ofH.scale);
    op.inputs[In::kFirstBias + gate] =
        addBias(bias, ofX.scale, scales, bits == 8 ? DType::I32 : DType::I64);
  }

  // c has a scale of 2^-15 to 2^-9, here with room for twice what was seen.
  const double most = seen_.histogramOf(wireOf(given[In::kC]))->seen().magnitude();
  const Grid ofC{16, static_cast<float>(
                         std::exp2(std::ceil(std::log2(std::clamp(2 * most, 1.0, 64.0))) - 15))};
  op.inputs[In::kH] = addState(given[In::kH], ofH);
  op.inputs[In::kC] = addState(given[In::kC], ofC);
  // CMSIS-NN always clips, and would take 0 at its word.
  if (op.options.getFloat("cell_clip") <= 0)
    op.options.set("cell_clip", static_cast<float>(ofC.span().high));
  // LiteRT wants five, and takes the scale of h from the last.
  for (int gate = 0; gate <= In::kGates; ++gate)
    op.intermediates.push_back(
        addTensor(Dims{0}, gate < In::kGates ? Grid{16, static_cast<float>(kScaleOfSums)} : ofH));
  appendOn(std::move(op), ofH);
}

}  // namespace cellfuse::tflite_writer::integer
