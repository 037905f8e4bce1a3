#include "ops/normalization.h"

#include <numeric>

#include "ops/definition.h"

namespace cellfuse::ops {
namespace {

using From = std::span<const double>;
using To = std::span<double>;

// Softmax, LogSoftmax, Hardmax and LpNormalization

Tensors softmax(const Call& call) {
  return {mapLanes(call, floats(call.operand(0)), {call.axis()}, [&](From from, To to) {
    const auto largest = std::ranges::max_element(from);
    // The largest term is 1. Added to the others, it would round small ones away.
    double rest = 0;
    for (auto x = from.begin(); x != from.end(); ++x)
      rest += x == largest ? *x - *largest : std::exp(*x - *largest);
    call.requireAgreement(!std::isnan(rest), "runtimes disagree about NaN");
    for (int64_t i = 0; i < std::ssize(from); ++i)
      to[i] = call.op() == Op::Hardmax   ? (i == largest - from.begin() ? 1 : 0)
              : call.op() == Op::Softmax ? std::exp(from[i] - *largest) / (1 + rest)
                                         : from[i] - *largest - std::log1p(rest);
  })};
}

Tensors lpNormalization(const Call& call) {
  const int64_t order = op::Norm(call).order();
  require(order == 1 || order == 2, "p is 1 or 2");
  const Tensor& x = floats(call.operand(0));
  const Tensor axes = Tensor::ofInts({call.axis()});
  const Tensor norms =
      broadcastTo(call, call.run(order == 1 ? Op::ReduceL1 : Op::ReduceL2, {&x, &axes}), x.dims());
  Doubles result = x.toDoubles();
  for (int64_t i = 0; i < x.size(); ++i)
    result[i] = norms.doubleAt(i) == 0 ? 0 : result[i] / norms.doubleAt(i);
  return {call.make(x.dtype(), x.dims(), result)};
}

// The operators that bring lanes to mean 0 and variance 1

// In doubles.
Tensor standardized(const Call& call, const Tensor& x, const Ints& axes) {
  const bool centres = call.op() != Op::RMSNormalization;
  const bool isPlain = call.op() != Op::MeanVarianceNormalization;
  const double epsilon =
      isPlain ? op::Normalization(call).epsilon() : op::MeanVarianceNormalization(call).epsilon();
  return mapLanes(call, x.cast(DType::F64), axes, [&](From from, To to) {
    const auto count = static_cast<double>(from.size());
    const double mean = centres ? std::accumulate(from.begin(), from.end(), 0.0) / count : 0;
    std::ranges::transform(from, to.begin(), [&](double value) { return value - mean; });
    const double variance = std::inner_product(to.begin(), to.end(), to.begin(), 0.0) / count;
    const double deviation =
        isPlain ? std::sqrt(variance + epsilon) : std::sqrt(variance) + epsilon;
    for (double& value : to) value /= deviation;
  });
}

// The mean and the variance of each lane, in doubles and with the axes kept.
Tensors momentsOf(const Call& call, const Ints& axes) {
  const Tensor x = call[0].cast(DType::F64);
  const Tensor list = Tensor::ofInts(axes);
  const Tensor mean = call.run(Op::ReduceMean, {&x, &list});
  const Tensor centred = call.run(Op::Sub, {&x, &mean});
  const Tensor squares = call.run(Op::Mul, {&centred, &centred});
  return {mean, call.run(Op::ReduceMean, {&squares, &list})};
}

// One parameter for each element of x. `isPerChannel`: it lies along axis 1.
Doubles parameterOf(const Call& call, const Tensor* given, bool isPerChannel) {
  const Tensor& x = call[0];
  if (!given) return Doubles(x.size());
  const Tensor parameter = isPerChannel ? alongAxis(floats(given), 1, x.rank()) : floats(given);
  return broadcastTo(call, parameter, x.dims()).toDoubles();
}

Tensors scaleAndShift(const Call& call, Doubles normal, bool isPerChannel) {
  const op::Normalization given(call);
  const DType dtype =
      call.op() == Op::RMSNormalization ? floats(given.scale()).dtype() : call[0].dtype();
  const Doubles scale = parameterOf(call, &floats(given.scale()), isPerChannel);
  const Doubles bias = parameterOf(call, given.bias(), isPerChannel);
  for (size_t i = 0; i < normal.size(); ++i) normal[i] = normal[i] * scale[i] + bias[i];
  return {call.make(dtype, call[0].dims(), normal)};
}

AxisPath layerAxes(const AxisQuery& query) {
  const int axis = query.aligned();
  return AxisPath::carriedIf(axis < axisOf(query.node).value_or(0), axis);
}

Tensors layerNormalization(const Call& call) {
  const Tensor& x = floats(call.operand(0));
  const Ints axes = countingFrom(call.axis(), x.rank() - call.axis());
  Tensors results =
      scaleAndShift(call, standardized(call, x, axes).toDoubles(), /*isPerChannel=*/false);
  if (call.resultCount == 1) return results;
  const op::Normalization given(call);
  const Tensors moments = momentsOf(call, axes);
  Doubles scales = moments[1].toDoubles();
  for (double& scale : scales) scale = 1 / std::sqrt(scale + given.epsilon());
  for (const Doubles& numbers : {moments[0].toDoubles(), scales})
    results.push_back(call.make(given.typeOfMoments(), moments[0].dims(), numbers));
  return results;
}

AxisPath instanceAxes(const AxisQuery& query) {
  return query.operand == 0 ? AxisPath::carriedIf(query.axis < 2, query.axis)
                            : AxisPath::carried(1);
}

Tensors groupNormalization(const Call& call) {
  const Tensor& x = floats(call.operand(0));
  require(x.rank() >= 2, "it needs two axes");
  const int64_t groups =
      call.op() == Op::GroupNormalization ? op::Normalization(call).groups() : x.dim(1);
  require(groups > 0 && x.dim(1) % groups == 0, "the groups do not fit the channels");
  const Tensor grouped =
      x.reshaped({x.dim(0), groups, x.dim(1) / groups * AroundAxis(x.dims(), 1).inner});
  return scaleAndShift(call, standardized(call, grouped, {2}).toDoubles(), /*isPerChannel=*/true);
}

Tensors meanVarianceNormalization(const Call& call) {
  const Tensor& x = floats(call.operand(0));
  const Ints axes =
      checkedAxes(normalizeAxes(op::MeanVarianceNormalization(call).axes(), x.rank()));
  return {standardized(call, x, axes).cast(x.dtype())};
}

// BatchNormalization and LRN

AxisPath batchNormalizationAxes(const AxisQuery& query) {
  if (op::Normalization(query.node).isTraining() || query.result.index() > 0) return {};
  return AxisPath::carried(query.operand == 0 ? query.axis : 1);
}

// With the batch's own moments, which also move the running ones.
Tensors trainBatchNormalization(const Call& call) {
  const op::Normalization given(call);
  Ints axes = countingFrom(0, call[0].rank());
  std::erase(axes, 1);
  Tensors results =
      scaleAndShift(call, standardized(call, call[0], axes).toDoubles(), /*isPerChannel=*/true);
  const Tensors moments = momentsOf(call, axes);
  for (const int i : {0, 1}) {
    const Tensor& running = floats(i == 0 ? given.mean() : given.variance());
    Doubles moved = withDims(moments[i], running.dims()).toDoubles();
    for (int64_t k = 0; k < running.size(); ++k)
      moved[k] = std::lerp(moved[k], running.doubleAt(k), given.momentum());
    results.push_back(call.make(running.dtype(), running.dims(), moved));
  }
  return results;
}

Tensors batchNormalization(const Call& call) {
  const op::Normalization given(call);
  requireSupport(floats(given.x()).rank() >= 2, "the kernel needs an axis of channels");
  if (given.isTraining()) return trainBatchNormalization(call);
  Doubles normal = call[0].toDoubles();
  const Doubles mean = parameterOf(call, &floats(given.mean()), /*isPerChannel=*/true);
  const Doubles variance = parameterOf(call, &floats(given.variance()), /*isPerChannel=*/true);
  const double epsilon = given.epsilon();
  for (size_t i = 0; i < normal.size(); ++i)
    normal[i] = (normal[i] - mean[i]) / std::sqrt(variance[i] + epsilon);
  return scaleAndShift(call, std::move(normal), /*isPerChannel=*/true);
}

AxisPath localResponseAxes(const AxisQuery& query) { return allBut(query, Ints{1}); }

Tensors localResponse(const Call& call) {
  const op::LRN given(call);
  const int64_t size = given.size();
  require(size > 0 && size < kFarIndex && floats(call.operand(0)).rank() >= 2,
          "its window does not fit");
  const double scale = given.alpha() / static_cast<double>(size);
  const double bias = given.bias();
  const double exponent = given.beta();
  call.spend(static_cast<double>(call[0].size()) *
             static_cast<double>(std::min(size, call[0].dim(1))));
  return {mapLanes(call, call[0], {1}, [&](From from, To to) {
    for (int64_t i = 0; i < std::ssize(from); ++i) {
      const auto first = from.begin() + std::max<int64_t>(i - (size - 1) / 2, 0);
      const auto last = from.begin() + std::min(i + size / 2 + 1, std::ssize(from));
      to[i] =
          from[i] / std::pow(bias + scale * std::inner_product(first, last, first, 0.0), exponent);
    }
  })};
}

}  // namespace

void defineNormalization(Definitions& table) {
  using enum Op;
  constexpr AxisNaming kFromAxisOn{.kind = AxisNaming::Kind::Trailing, .otherwise = -1};
  table.add({Softmax, LogSoftmax, Hardmax},
            {0, likeFirstOperand, allButNamedAxis, kNamesAxisOrLast, softmax});
  table.add({LpNormalization},
            {0, likeFirstOperand, allButNamedAxis, kNamesAxisOrLast, lpNormalization});
  table.add({LayerNormalization},
            {0, likeFirstOperand, layerAxes, kFromAxisOn, layerNormalization});
  table.add({RMSNormalization}, {0, nullptr, layerAxes, kFromAxisOn, layerNormalization});
  table.add({GroupNormalization}, {0, likeFirstOperand, onlyBatchAxis, {}, groupNormalization});
  table.add({InstanceNormalization}, {0, likeFirstOperand, instanceAxes, {}, groupNormalization});
  table.add({MeanVarianceNormalization},
            {.types = likeFirstOperand, .kernel = meanVarianceNormalization});
  table.add({BatchNormalization},
            {0, likeFirstOperand, batchNormalizationAxes, {}, batchNormalization});
  table.add({LRN}, {kNeverFolded, likeFirstOperand, localResponseAxes, {}, localResponse});
}

}  // namespace cellfuse::ops
