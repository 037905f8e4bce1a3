#include <algorithm>
#include <limits>
#include <set>

#include "ir/indexing.h"
#include "read/cntk/ops/lowering.h"

namespace cellfuse::cntk {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Reduction {
  std::string_view name;
  Op op;
  /// An element that changes nothing.
  std::optional<double> neutral;
};

constexpr Reduction kReductions[] = {
    {"Sum", Op::ReduceSum, 0},
    {"Prod", Op::ReduceProd, 1},
    {"Max", Op::ReduceMax, -kInfinity},
    {"Min", Op::ReduceMin, kInfinity},
    {"Mean", Op::ReduceMean},
    {"LogSum", Op::ReduceLogSumExp, -kInfinity},
    {"Argmax", Op::ArgMax},
    {"Argmin", Op::ArgMin},
};

// Dynamic axes that are reduced always disappear.
Flows reduce(Call& call, const Reduction& reduction, const std::vector<Axis>& axes,
             bool keepsAxes) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const int rank = x.value->rank();
  int dynamicCount = 0;
  std::set<int64_t> reduced;
  for (const Axis& axis : axes) {
    if (axis.kind == Axis::Kind::All || axis.kind == Axis::Kind::AllStatic) {
      for (int i = x.dynamicRank; i < rank; ++i) reduced.insert(i);
      if (axis.kind == Axis::Kind::All) dynamicCount = x.dynamicRank;
    } else if (axis.kind == Axis::Kind::Batch || axis.kind == Axis::Kind::Sequence) {
      if (x.dynamicRank != (axis.kind == Axis::Kind::Batch ? kBatch : kSequence))
        call.unsupported("{} is not the first dynamic axis of its operand", axis.name);
      dynamicCount = std::max(dynamicCount, 1);
    } else {
      const int index = call.staticIndex(axis, x.staticRank());
      if (index < x.staticRank()) reduced.insert(rank - 1 - index);
    }
  }
  if (dynamicCount > 0 && call.isStep)
    call.unsupported("it reduces a dynamic axis inside a recurrence");
  Value* y = x.value;
  if (dynamicCount > 0 && x.lengths) {
    if (!reduction.neutral)
      call.unsupported("{} over sequences whose lengths the data decides", reduction.name);
    y = padded(b, x, *reduction.neutral);
  }
  Ints dropped = countingFrom(0, dynamicCount);
  Ints all = dropped;
  all.insert(all.end(), reduced.begin(), reduced.end());
  if (reduction.op == Op::ArgMax || reduction.op == Op::ArgMin) {
    if (all.empty() || all.back() - all.front() + 1 != std::ssize(all))
      call.unsupported("{} over axes that are not neighbours", reduction.name);
    const int first = static_cast<int>(all.front());
    y = flatten(b, y, first, static_cast<int>(all.back()) + 1);
    y = b.cast(b.add(reduction.op, {y}, {{"axis", first}}), x.value->dtype());
    y = b.squeeze(b.unsqueeze(y, countingFrom(first, std::ssize(all) - 1)),
                  keepsAxes ? dropped : all);
  } else if (!all.empty()) {
    y = b.add(reduction.op, {y, b.ints(all)}, {{"keepdims", keepsAxes ? 1 : 0}});
    if (keepsAxes) y = b.squeeze(y, dropped);
  }
  return {dynamicCount == 0 ? x.with(y) : Flow{y, x.dynamicRank - dynamicCount}};
}

Flows lowerReduceElements(Call& call) {
  const std::string name = call.text("reductionOpName");
  const Reduction* reduction = std::ranges::find(kReductions, name, &Reduction::name);
  if (reduction == std::end(kReductions)) call.unsupported("there is no reduction {}", name);
  const auto axes = call.axes(call.has("axisVec") ? "axisVec" : "axis");
  return reduce(call, *reduction, axes, call.flag("reductionKeepDimensions", true));
}

Flows lowerSumAll(Call& call) { return reduce(call, kReductions[0], {{Axis::Kind::All}}, false); }

// These treat all static axes as one.
template <Op op>
Flows overSample(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const int first = x.dynamicRank;
  Value* y = b.add(op, {flatten(b, x.value, first, x.value->rank())}, {{"axis", first}});
  return {x.with(regroup(b, y, first, first + 1, sizesOf(b, x.value, first, x.value->rank())))};
}

Flows lowerTopK(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const int64_t count = call.integer("numItems");
  if (x.staticRank() == 0 || count < 1 || provenAtMost(x.value->shape()[-1], count - 1))
    call.malformed("it cannot take {} from {}", count, x.value->shape().str());
  const Values top = b.addMany(Op::TopK, {x.value, b.ints({count})}, 2);
  return {x.with(top[0]), x.with(b.cast(top[1], x.value->dtype()))};
}

constexpr Lowering kReductionLowerings[] = {
    {Primitive::Hardmax, 1, 1, overSample<Op::Hardmax>},
    {Primitive::LogSoftmax, 1, 1, overSample<Op::LogSoftmax>},
    {Primitive::ReduceElements, 1, 1, lowerReduceElements},
    {Primitive::Softmax, 1, 1, overSample<Op::Softmax>},
    {Primitive::SumAll, 1, 1, lowerSumAll},
    {Primitive::TopK, 1, 1, lowerTopK},
};

}  // namespace

Lowerings reductionLowerings() { return kReductionLowerings; }

}  // namespace cellfuse::cntk
