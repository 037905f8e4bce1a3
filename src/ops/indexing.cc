#include "ops/indexing.h"

#include <map>
#include <set>

#include "ops/definition.h"
#include "ops/query.h"

namespace cellfuse::ops {
namespace {

// Gather

Shape ofGather(const Node& node) {
  const Shape& indices = node.operand(1)->shape();
  const std::optional<int> axis = axisOf(node);
  if (!axis || !indices.hasRank()) return {};
  Dims dims = node.operand(0)->shape().dims();
  dims.insert(dims.erase(dims.begin() + *axis), indices.dims().begin(), indices.dims().end());
  return dims;
}

AxisPath gatheredAxes(const AxisQuery& query) {
  const std::optional<int> picked = axisOf(query.node);
  const int indexRank = query.node.operand(1)->rank();
  if (!picked || indexRank < 0) return {};
  if (query.operand == 1) return AxisPath::carried(*picked + query.axis);
  if (query.axis == *picked) return {};
  return AxisPath::carried(query.axis < *picked ? query.axis : query.axis + indexRank - 1);
}

Tensors gather(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.axis();
  Ints dims = x.dims();
  dims.insert(dims.erase(dims.begin() + axis), call[1].dims().begin(), call[1].dims().end());
  Tensor result = call.allocate(x.dtype(), dims);
  const AroundAxis around(x.dims(), axis);
  const Ints indices = integers(call.operand(1));
  int64_t at = 0;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (const int64_t index : indices) {
      copyElements(result, at, x, around.at(o, checkedIndex(index, around.size), 0), around.inner);
      at += around.inner;
    }
  }
  return {result};
}

// GatherElements, GatherND and the scatters

Shape likeIndices(const Node& node) { return node.operand(1)->shape(); }

/// The runs of x's elements that some indices point to.
struct Runs {
  Ints starts;
  int64_t length = 1;
  Ints dims;  ///< Of all the runs together.
};

Runs runsOfElements(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.axis();
  Runs runs{integers(call.operand(1)), 1, call[1].dims()};
  require(call[1].rank() == x.rank(), "the indices have another rank");
  const Ints strides = stridesOf(x.dims());
  Ints position(x.rank());
  for (int64_t& start : runs.starts) {
    const int64_t index = std::exchange(start, 0);
    for (int i = 0; i < x.rank(); ++i)
      start += checkedIndex(i == axis ? index : position[i], x.dim(i)) * strides[i];
    advance(position, runs.dims);
  }
  return runs;
}

Runs runsOfTuples(const Call& call) {
  const Tensor& x = call[0];
  const Ints indices = integers(call.operand(1));
  const int64_t first = op::GatherND(call).batchAxes();
  require(first >= 0 && first < call[1].rank(), "the indices have too few axes");
  const int64_t depth = call[1].dim(-1);
  require(depth > 0 && first + depth <= x.rank() &&
              std::equal(x.dims().begin(), x.dims().begin() + first, call[1].dims().begin()),
          "the indices do not fit");
  const Ints strides = stridesOf(x.dims());
  Runs runs{Ints(indices.size() / depth), strides[first + depth - 1], call[1].dims()};
  runs.dims.pop_back();
  runs.dims.insert(runs.dims.end(), x.dims().begin() + first + depth, x.dims().end());
  const int64_t perBatch = first == 0 ? INT64_MAX : stridesOf(call[1].dims())[first - 1] / depth;
  for (int64_t i = 0; i < std::ssize(runs.starts); ++i) {
    runs.starts[i] = first == 0 ? 0 : i / perBatch * strides[first - 1];
    for (int64_t k = 0; k < depth; ++k)
      runs.starts[i] +=
          checkedIndex(indices[i * depth + k], x.dims()[first + k]) * strides[first + k];
  }
  return runs;
}

template <auto kRunsOf>
Tensors gatherRuns(const Call& call) {
  const Runs runs = kRunsOf(call);
  Tensor result = call.allocate(call[0].dtype(), runs.dims);
  for (int64_t i = 0; i < std::ssize(runs.starts); ++i)
    copyElements(result, i * runs.length, call[0], runs.starts[i], runs.length);
  return {result};
}

// An element counts beside its updates. Integers round down.
Tensors scatterMeans(const Call& call, const Runs& runs) {
  Doubles sums = call[0].toDoubles();
  Doubles counts(sums.size(), 1);
  for (int64_t i = 0; i < call[2].size(); ++i) {
    const int64_t at = runs.starts[i / runs.length] + i % runs.length;
    sums[at] += call[2].doubleAt(i);
    ++counts[at];
  }
  const DType dtype = call[0].dtype();
  for (size_t i = 0; i < sums.size(); ++i) {
    requireSupport(isFloat(dtype) || std::abs(sums[i]) < 0x1p53, "an integer is too large");
    sums[i] = isFloat(dtype) ? sums[i] / counts[i] : std::floor(sums[i] / counts[i]);
  }
  return {call.make(dtype, call[0].dims(), sums)};
}

template <auto kRunsOf>
Tensors scatterRuns(const Call& call) {
  using enum op::Combine;
  const Runs runs = kRunsOf(call);
  const Tensor& updates = numeric(op::Scatter(call).updates());
  const op::Combine how = op::Scatter(call).combine();
  require(updates.dims() == runs.dims && updates.dtype() == call[0].dtype() && how != Other,
          "the updates do not fit");
  call.requireAgreement(
      how == Overwrite &&
          std::set(runs.starts.begin(), runs.starts.end()).size() == runs.starts.size(),
      "the order of the updates matters");
  if (how == Mean) return scatterMeans(call, runs);
  Tensor result = call.allocate(updates.dtype(), call[0].dims());
  copyElements(result, 0, call[0], 0, result.size());
  for (int64_t i = 0; i < updates.size(); ++i) {
    const int64_t at = runs.starts[i / runs.length] + i % runs.length;
    const double a = result.doubleAt(at);
    const double b = updates.doubleAt(i);
    if (how == Overwrite) {
      copyElements(result, at, updates, i);
    } else {
      result.setDouble(at, how == Add   ? a + b
                           : how == Mul ? a * b
                           : how == Max ? std::max(a, b)
                                        : std::min(a, b));
    }
  }
  return {result};
}

// OneHot, Compress, NonZero, Unique, Trilu and EyeLike

AxisPath oneHotAxes(const AxisQuery& query) {
  const std::optional<int> added = op::OneHot(query.node).axis();
  return added ? afterInserting(query, Ints{*added}) : AxisPath();
}

Tensors oneHot(const Call& call) {
  const op::OneHot given(call);
  const Tensor& indices = numeric(given.indices());
  require(numeric(given.offAndOn()).size() == 2 && number(given.depth()) >= 0,
          "its parameters do not fit");
  const int64_t depth = given.depth()->intAt(0);
  const int axis = checkedAxis(statedAxisOf(call), indices.rank() + 1);
  Ints dims = indices.dims();
  dims.insert(dims.begin() + axis, depth);
  Tensor result = call.allocate(given.offAndOn()->dtype(), dims);
  const AroundAxis around(dims, axis);
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t index = indices.intAt(i / around.inner / depth * around.inner + i % around.inner);
    const bool isHot = (index < 0 ? index + depth : index) == i / around.inner % depth;
    copyElements(result, i, *given.offAndOn(), isHot ? 1 : 0);
  }
  return {result};
}

Ints nonZeroPlaces(const Tensor* operand) {
  Ints places;
  for (int64_t i = 0; i < numeric(operand).size(); ++i)
    if (operand->doubleAt(i) != 0) places.push_back(i);
  return places;
}

Tensors compress(const Call& call) {
  const Tensor x = op::Compress(call).flattens() ? call[0].reshaped({call[0].size()}) : call[0];
  const Tensor kept = Tensor::ofInts(nonZeroPlaces(op::Compress(call).condition()));
  return {call.run(Op::Gather, {&x, &kept}, call.attrs())};
}

Tensors nonZero(const Call& call) {
  const Ints places = nonZeroPlaces(call.operand(0));
  const Ints& dims = call[0].dims();
  call.requireAgreement(!dims.empty(), "runtimes give a scalar's indices different shapes");
  const Ints strides = stridesOf(dims);
  Tensor result = call.allocate(DType::I64, {std::ssize(dims), std::ssize(places)});
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t axis = i / std::ssize(places);
    result.setInt(i, places[i % places.size()] / strides[axis] % dims[axis]);
  }
  return {result};
}

Tensors unique(const Call& call) {
  const op::Unique given(call);
  const Tensor x = given.flattens() ? numeric(given.x()).reshaped({call[0].size()}) : call[0];
  const int axis = checkedAxis(statedAxisOf(call), x.rank());
  Ints others = countingFrom(0, x.rank());
  std::erase(others, axis);
  std::map<Doubles, Ints> placesBySlice;
  int64_t next = 0;
  mapLanes(call, x, others, [&](std::span<const double> slice, std::span<double>) {
    requireSupport(std::ranges::none_of(slice, [](double y) { return std::isnan(y); }),
                   "runtimes disagree about NaN");
    placesBySlice[{slice.begin(), slice.end()}].push_back(next++);
  });
  std::vector<Ints> groups;
  for (const auto& entry : placesBySlice) groups.push_back(entry.second);
  if (!given.sorts()) std::ranges::sort(groups);
  Ints firsts, counts, groupAt(next);
  for (const Ints& places : groups) {
    for (const int64_t place : places) groupAt[place] = std::ssize(firsts);
    firsts.push_back(places.front());
    counts.push_back(std::ssize(places));
  }
  const Tensor indices = Tensor::ofInts(firsts);
  return {call.run(Op::Gather, {&x, &indices}, call.attrs()), indices, Tensor::ofInts(groupAt),
          Tensor::ofInts(counts)};
}

// Where `keeps` accepts column - row, the elements of `source`; elsewhere zeros.
Tensors byDiagonal(const Call& call, const Tensor& source,
                   const std::function<bool(int64_t)>& keeps) {
  require(source.rank() >= 2, "it needs two axes");
  Tensor result = call.allocate(source.dtype(), source.dims());
  const Tensor zero = Tensor::scalar(source.dtype(), 0);
  for (int64_t i = 0; i < result.size(); ++i) {
    const bool isKept = keeps(i % source.dim(-1) - i / source.dim(-1) % source.dim(-2));
    copyElements(result, i, isKept ? source : zero, isKept ? i : 0);
  }
  return {result};
}

Tensors trilu(const Call& call) {
  const op::Trilu given(call);
  const double edge = given.diagonal() ? number(given.diagonal()) : 0;
  const double sign = given.keepsUpper() ? 1 : -1;
  return byDiagonal(call, numeric(given.x()),
                    [&](int64_t k) { return (static_cast<double>(k) - edge) * sign >= 0; });
}

Tensors eyeLike(const Call& call) {
  const Tensor ones =
      broadcastTo(call, call.make(op::EyeLike(call).dtype(), {}, {1}), call[0].dims());
  return byDiagonal(call, ones,
                    [edge = op::EyeLike(call).diagonal()](int64_t k) { return k == edge; });
}

// Range and ConstantOfShape

Shape ofRange(const Node& node) {
  const op::Range range(node);
  const Dim distance = scalarContents(range.limit()) - scalarContents(range.start());
  const Dim step = scalarContents(range.step());
  if (!step.isConstant() || step.is(0)) return Shape::ofRank(1);
  const Dim sign = step.value() > 0 ? 1 : -1;
  return Dims{maxOf(floorDiv((distance + step) * sign - 1, step * sign), 0)};
}

Tensors range(const Call& call) {
  const op::Range given(call);
  const double start = number(given.start());
  const double step = number(given.step());
  const DType dtype = given.start()->dtype();
  const bool isNarrow = isFloat(dtype) && bitsOf(dtype) == 16;
  call.requireAgreement(!isNarrow, "runtimes sum this type apart");
  const double count = std::max(std::ceil((number(given.limit()) - start) / step), 0.0);
  requireSupport(count < 0x1p40 && std::abs(start) + count * std::abs(step) < 0x1p53,
                 "it is too long");
  Tensor result = call.allocate(isNarrow ? DType::F32 : dtype, {static_cast<int64_t>(count)});
  // Runtimes add the step again and again, and round each time.
  for (int64_t i = 0; i < result.size(); ++i)
    result.setDouble(i, i == 0 ? start : result.doubleAt(i - 1) + step);
  return {result.cast(dtype)};
}

std::optional<Types> ofConstantOfShape(const Node& node) {
  return Types{{op::ConstantOfShape(node).value().dtype(), listed(node.operand(0))}};
}

Tensors constantOfShape(const Call& call) {
  const Tensor element = op::ConstantOfShape(call).value();
  require(element.size() == 1, "the value is no single element");
  return {broadcastTo(call, element.reshaped({}), integers(call.operand(0)))};
}

}  // namespace

void defineIndexing(Definitions& table) {
  using enum Op;
  table.add({Gather}, {kSelects, shaped<ofGather>, gatheredAxes, kNamesAxis, gather});
  table.add(
      {GatherElements},
      {.traits = kSelects, .types = shaped<likeIndices>, .kernel = gatherRuns<runsOfElements>});
  table.add({GatherND}, {.traits = kSelects, .kernel = gatherRuns<runsOfTuples>});
  table.add({ScatterElements}, {.types = likeFirstOperand, .kernel = scatterRuns<runsOfElements>});
  table.add({ScatterND}, {.types = likeFirstOperand, .kernel = scatterRuns<runsOfTuples>});
  table.add({OneHot}, {.axes = oneHotAxes, .naming = {.otherwise = -1}, .kernel = oneHot});
  table.add({Compress}, {.kernel = compress});
  table.add({NonZero}, {.kernel = nonZero});
  table.add({Unique}, {.traits = kNeverFolded, .kernel = unique});
  table.add({Trilu}, {.kernel = trilu});
  table.add({EyeLike}, {.kernel = eyeLike});
  table.add({Range}, {.types = shaped<ofRange>, .kernel = range});
  table.add({ConstantOfShape},
            {.traits = kBroadcasts, .types = ofConstantOfShape, .kernel = constantOfShape});
}

}  // namespace cellfuse::ops
