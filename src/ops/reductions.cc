#include "ops/reductions.h"

#include <numeric>

#include "ops/definition.h"
#include "ops/query.h"

namespace cellfuse::ops {
namespace {

using Lane = std::span<const double>;

// The Reduce operators

Shape ofReduction(const Node& node) {
  const op::Reduce reduce(node);
  const Shape& shape = reduce.x()->shape();
  const bool keeps = reduce.keepsAxes();
  const bool listsNone = !reduce.axisList() || constantInts(reduce.axisList()) == Ints();
  if (listsNone && reduce.ignoresEmptyList()) return shape;
  if (listsNone && !keeps) return Shape::scalar();
  if (!shape.hasRank()) return {};
  const std::optional<Ints> axes = reduce.axes();
  if (!axes) return keeps ? Shape::ofRank(shape.rank()) : Shape();
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (keeps || !contains(*axes, axis)) dims.push_back(contains(*axes, axis) ? 1 : shape[axis]);
  return dims;
}

AxisPath reducedAxes(const AxisQuery& query) {
  return allBut(query, op::Reduce(query.node).axes(), op::Reduce(query.node).keepsAxes());
}

// One number for each lane along `axes`.
Tensors reduceLanes(const Call& call, const Ints& axes, bool keepsAxes, DType dtype,
                    const std::function<double(Lane)>& function) {
  const Tensor result = mapLanes(
      call, call[0], axes, Ints(axes.size(), 1), dtype, [&](Lane lane, std::span<double> to) {
        call.requireAgreement(std::ranges::none_of(lane, [](double x) { return std::isnan(x); }),
                              "runtimes disagree about NaN");
        to[0] = function(lane);
      });
  Ints dims;
  for (int axis = 0; axis < result.rank(); ++axis)
    if (keepsAxes || !contains(axes, axis)) dims.push_back(result.dim(axis));
  return {result.reshaped(dims)};
}

Definition reduction(double (*function)(Lane)) {
  return {
      kReduction, shaped<ofReduction>, reducedAxes, kListsAxes, [=](const Call& call) {
        const op::Reduce reduce(call);
        const Tensor& x = numeric(reduce.x());
        const Ints axes = checkedAxes(reduce.axes());
        const Op op = call.op();
        const bool isPlain = op == Op::ReduceSum || op == Op::ReduceProd;
        const bool picks = op == Op::ReduceMax || op == Op::ReduceMin;
        call.requireAgreement(
            isPlain || (x.size() > 0 && (picks || (isFloat(x.dtype()) && !axes.empty()))),
            "runtimes disagree about integers, and about no numbers at all");
        return reduceLanes(call, axes, reduce.keepsAxes(), x.dtype(), [&](Lane lane) {
          const double result = function(lane);
          // Runtimes sum the squares in the operand's own type.
          const double inner = op == Op::ReduceL2 ? result * result : result;
          call.requireAgreement(
              isPlain || picks || inner == 0 ||
                  std::isnormal(static_cast<float>(Tensor::scalar(x.dtype(), inner).doubleAt(0))),
              "runtimes disagree about a sum that leaves its type's range");
          if (isFloat(x.dtype())) return result;
          return std::isinf(result)
                     ? Tensor::scalar(x.dtype(),
                                      std::max(result, x.dtype() == DType::Bool ? 0 : result))
                           .doubleAt(0)
                     : std::trunc(result);
        });
      }};
}

template <class Term>
double sumOf(Lane lane, Term term) {
  return std::accumulate(lane.begin(), lane.end(), 0.0,
                         [&](double sum, double x) { return sum + term(x); });
}

double sum(Lane lane) {
  return lane.empty() ? 0 : std::accumulate(lane.begin() + 1, lane.end(), lane[0]);
}

double sumOfSquares(Lane lane) {
  return sumOf(lane, [](double x) { return x * x; });
}
double largest(Lane lane) { return lane.empty() ? -HUGE_VAL : std::ranges::max(lane); }

double logSumExp(Lane lane) {
  const double shift = std::isfinite(largest(lane)) ? largest(lane) : 0;
  return std::log(sumOf(lane, [&](double x) { return std::exp(x - shift); })) + shift;
}

// ArgMax, ArgMin and TopK

AxisPath searchedAxes(const AxisQuery& query) {
  const std::optional<int> axis = axisOf(query.node);
  return axis ? allBut(query, Ints{*axis}, op::ArgExtreme(query.node).keepsAxis()) : AxisPath();
}

Tensors argExtreme(const Call& call) {
  const double sign = call.op() == Op::ArgMax ? 1 : -1;
  const bool takesLast = op::ArgExtreme(call).takesLast();
  return reduceLanes(
      call, {call.axis()}, op::ArgExtreme(call).keepsAxis(), DType::I64, [&](Lane lane) {
        require(!lane.empty(), "the axis is empty");
        size_t best = 0;
        for (size_t i = 1; i < lane.size(); ++i)
          if (sign * lane[i] > sign * lane[best] || (takesLast && lane[i] == lane[best])) best = i;
        return static_cast<double>(best);
      });
}

Tensors topK(const Call& call) {
  const int axis = call.axis();
  const double count = number(op::TopK(call).count());
  require(count >= 0 && count <= static_cast<double>(call[0].dim(axis)), "k is out of range");
  const double sign = op::TopK(call).takesLargest() ? -1 : 1;
  const Tensor places = mapLanes(call, call[0], {axis}, {static_cast<int64_t>(count)}, DType::I64,
                                 [&](Lane lane, std::span<double> to) {
                                   Ints order = countingFrom(0, std::ssize(lane));
                                   std::ranges::stable_sort(order, {}, [&](int64_t i) {
                                     return std::isnan(lane[i]) ? HUGE_VAL : sign * lane[i];
                                   });
                                   std::copy_n(order.begin(), to.size(), to.begin());
                                 });
  return {call.run(Op::GatherElements, {&call[0], &places}, {{"axis", axis}}), places};
}

// CumSum and CumProd

AxisPath cumulatedAxes(const AxisQuery& query) {
  return allBut(query, op::Cumulative(query.node).axes());
}

Tensors cumulate(const Call& call) {
  const op::Cumulative given(call);
  const bool multiplies = call.op() == Op::CumProd;
  const bool isReversed = given.isReversed();
  const bool isExclusive = given.isExclusive();
  const Tensor& x = numeric(given.x());
  return {mapLanes(call, x, checkedAxes(given.axes()), [&](Lane lane, std::span<double> to) {
    double total = multiplies ? 1 : 0;
    for (size_t k = 0; k < lane.size(); ++k) {
      const size_t i = isReversed ? lane.size() - 1 - k : k;
      const double before = std::exchange(total, multiplies ? total * lane[i] : total + lane[i]);
      to[i] = isExclusive ? before : total;
    }
  })};
}

}  // namespace

void defineReductions(Definitions& table) {
  using enum Op;
  table.add({ReduceSum}, reduction(sum));
  table.add({ReduceMean}, reduction([](Lane x) { return sum(x) / static_cast<double>(x.size()); }));
  table.add({ReduceMax}, reduction(largest));
  table.add({ReduceMin},
            reduction([](Lane x) { return x.empty() ? HUGE_VAL : std::ranges::min(x); }));
  table.add({ReduceProd}, reduction([](Lane x) {
              return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies());
            }));
  table.add({ReduceL1},
            reduction([](Lane x) { return sumOf(x, [](double y) { return std::abs(y); }); }));
  table.add({ReduceL2}, reduction([](Lane x) { return std::sqrt(sumOfSquares(x)); }));
  table.add({ReduceSumSquare}, reduction(sumOfSquares));
  table.add({ReduceLogSum}, reduction([](Lane x) { return std::log(sum(x)); }));
  table.add({ReduceLogSumExp}, reduction(logSumExp));
  table.add({ArgMax, ArgMin}, {0, nullptr, searchedAxes, kNamesAxis, argExtreme});
  table.add({TopK}, {kNeverFolded, nullptr, allButNamedAxis, kNamesAxisOrLast, topK});
  table.add({CumSum, CumProd}, {0, likeFirstOperand, cumulatedAxes, kListsAxes, cumulate});
}

}  // namespace cellfuse::ops
