#include "ir/indexing.h"

#include <algorithm>

#include "ops/infer/infer.h"
#include "ops/query.h"
#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

// For each element of `like`, its position along `axis`.
Value* coordinate(Builder& b, Value* like, int axis) {
  return b.add(Op::Expand,
               {along(positions(sizeOf(b, like, axis)), axis, like->rank()), b.shapeOf(like)});
}

// The indices of GatherElements or ScatterElements as those of GatherND or ScatterND.
Value* fullIndices(Builder& b, Value* indices, int indexedAxis) {
  const int rank = indices->rank();
  if (rank == 1) return b.unsqueeze(indices, {1});
  Values parts;
  for (int axis = 0; axis < rank; ++axis)
    parts.push_back(b.unsqueeze(
        axis == indexedAxis ? b.cast(indices, DType::I64) : coordinate(b, indices, axis), {rank}));
  return b.concat(parts, rank);
}

Value* elements(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Value* indices = node.operand(1);
  const std::optional<int> axis = axisOf(node);
  if (!axis || indices->rank() != x->rank()) return nullptr;
  if (node.is(Op::GatherElements))
    return x->rank() == 1 ? b.add(Op::Gather, {x, indices})
                          : b.add(Op::GatherND, {x, fullIndices(b, indices, *axis)});
  Attributes attrs = node.attrs();
  attrs.erase("axis");
  return b.add(Op::ScatterND, {x, fullIndices(b, indices, *axis), op::Scatter(node).updates()},
               attrs);
}

Value* batchedGather(Builder& b, const Node& node) {
  Value* indices = node.operand(1);
  const int64_t batchAxes = op::GatherND(node).batchAxes();
  if (batchAxes <= 0 || indices->rank() <= batchAxes) return nullptr;
  const int last = indices->rank() - 1;
  Values parts;
  for (int axis = 0; axis < batchAxes; ++axis)
    parts.push_back(coordinate(b, b.slice(indices, last, 0, 1), axis));
  parts.push_back(indices);
  return b.add(Op::GatherND, {node.operand(0), b.concat(parts, last)});
}

// A ScatterND with the axes that it indexes merged into one, and its updates in one list.
struct RowUpdates {
  Value* x;
  Value* updates;
  /// The row of x for each update.
  Term rows;
  Term rowCount;
  Term updateCount;
};

RowUpdates rowUpdatesOf(Builder& b, const Node& node, int64_t depth) {
  Value* x = node.operand(0);
  const Term indices(b, node.operand(1));
  Term updateCount(b, b.intScalar(1));
  for (int axis = 0; axis + 1 < indices->rank(); ++axis)
    updateCount = updateCount * sizeOf(b, indices, axis);
  const Term coordinates(b, reshapeTo(b, indices.cast(DType::I64), {updateCount, b.ints({depth})}));
  Term rowCount(b, b.intScalar(1));
  Term rows(b, depth == 0 ? b.fill(b.shapeFrom({updateCount}), DType::I64, 0) : nullptr);
  for (int64_t axis = 0; axis < depth; ++axis) {
    const Term size = sizeOf(b, x, axis);
    const Term position(b, b.pick(coordinates, 1, axis));
    const Term wrapped = position + (position < 0).cast(DType::I64) * size;
    rows = axis == 0 ? wrapped : rows * size + wrapped;
    rowCount = rowCount * size;
  }
  Value* rest = b.slice(b.shapeOf(x), 0, depth, x->rank());
  Value* merged = reshapeTo(b, x, {rowCount, rest});
  Value* updates = reshapeTo(b, op::Scatter(node).updates(), {updateCount, rest});
  return {merged, updates, rows, rowCount, updateCount};
}

// The rows that the updates are for, if they are constant, valid, and among not too many.
std::optional<Ints> constantRowsOf(const RowUpdates& flat) {
  constexpr int64_t kMostRows = 1 << 20;
  const int64_t count = constantInt(flat.rowCount).value_or(0);
  std::optional<Ints> rows = constantInts(flat.rows);
  const auto isValid = [&](int64_t row) { return row >= 0 && row < count; };
  if (!rows || count < 1 || count > kMostRows || !std::ranges::all_of(*rows, isValid))
    return std::nullopt;
  return rows;
}

// Slices of x and of the updates, if a few will do. Otherwise a Gather from both.
Value* overwrittenAt(Builder& b, const RowUpdates& flat, const Ints& rows) {
  constexpr size_t kMostSlices = 8;
  const int64_t count = constantInt(flat.rowCount).value_or(0);
  Ints sources = countingFrom(0, count);
  for (int64_t i = 0; i < std::ssize(rows); ++i) sources[rows[i]] = count + i;
  Ints starts{0};
  for (int64_t row = 1; row < count; ++row)
    if (sources[row] != sources[row - 1] + 1 || sources[row] == count) starts.push_back(row);
  if (starts.size() > kMostSlices)
    return b.add(Op::Gather, {b.concat({flat.x, flat.updates}, 0), b.ints(sources)});
  Values parts;
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const int64_t source = sources[starts[i]];
    const int64_t first = source < count ? source : source - count;
    parts.push_back(b.slice(source < count ? flat.x : flat.updates, 0, first,
                            first + entryOf(starts, i + 1, count) - starts[i]));
  }
  return b.concat(parts, 0);
}

// In each round, every row gathers one of its updates, or else zeros.
Value* addedAt(Builder& b, const RowUpdates& flat, const Ints& rows) {
  constexpr int64_t kMostRounds = 32;
  const int64_t count = constantInt(flat.rowCount).value_or(0);
  std::vector<Ints> rounds;
  Ints taken(count);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const int64_t round = taken[rows[i]]++;
    if (round == kMostRounds) return nullptr;
    if (round == std::ssize(rounds)) rounds.emplace_back(count, std::ssize(rows));
    rounds[round][rows[i]] = i;
  }
  Ints pads(2 * static_cast<size_t>(flat.updates->rank()));
  pads[flat.updates->rank()] = 1;
  Value* withZeros = b.add(Op::Pad, {flat.updates, b.ints(pads)});
  Term sum(b, flat.x);
  for (const Ints& sources : rounds) sum = sum + b.add(Op::Gather, {withZeros, b.ints(sources)});
  return sum;
}

// Every update is compared with every row.
Value* scatteredByComparing(Builder& b, const RowUpdates& flat, op::Combine combine) {
  constexpr int64_t kMostElements = 1 << 20;
  const int rank = flat.x->rank();
  const Term x(b, flat.x);
  const Term updates(b, flat.updates);
  const Term rows = along(positions(flat.rowCount), 0, rank);
  const std::optional<int64_t> count = constantInt(flat.updateCount);
  if (combine == op::Combine::Overwrite)
    return count == 1 ? updates.keptWhere(equal(rows, flat.rows), x) : x.with(nullptr);
  if (!count || !provenAtMost(x->shape().elementCount() * *count, kMostElements)) return nullptr;
  const Term hits = equal(along(flat.rows, 0, rank + 1), rows);
  const auto combined = [&](Op reduction, Value* neutral) {
    return updates.unsqueeze({1}).keptWhere(hits, neutral).reduce(reduction, {0}, false);
  };
  if (combine == op::Combine::Add) return x + combined(Op::ReduceSum, x.number(0));
  if (combine == op::Combine::Max) return x.apply(Op::Max, combined(Op::ReduceMax, x));
  return nullptr;
}

// SCATTER_ND adds up the updates of one place, of which the last must win. So each place gathers
// from the rows of x followed by the updates, at the highest position that is meant for it.
Value* overwritten(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Value* indices = node.operand(1);
  const Dim given = indices->shape()[-1];
  if (op::Scatter(node).combine() != op::Combine::Overwrite || !given.isConstant() ||
      given.value() > x->rank() || indices->shape().constant() == Ints{1, 1})
    return nullptr;
  const RowUpdates flat = rowUpdatesOf(b, node, given.value());
  if (const std::optional<Ints> rows = constantRowsOf(flat))
    return reshapeTo(b, overwrittenAt(b, flat, *rows), {b.shapeOf(x)});
  Value* all = b.concat({flat.x, flat.updates}, 0);
  const Term own = positions(flat.rowCount).cast(DType::I32);
  const Term added = (positions(flat.updateCount) + flat.rowCount).cast(DType::I32);
  Value* sources = b.add(Op::ScatterND, {own, flat.rows.unsqueeze({1}), added},
                         {{"reduction", std::string("max")}});
  return reshapeTo(b, b.add(Op::Gather, {all, sources}), {b.shapeOf(x)});
}

// An Unsqueeze whose axes are computed, as a Reshape.
Value* unsqueezed(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  const int rank = node.result()->rank();
  if (rank < 0 || constantInts(node.operand(1))) return nullptr;
  const Term axes(b, b.reshape(node.operand(1), {-1, 1}));
  const Term wrapped = axes + (axes < 0).cast(DType::I64) * rank;
  const Term places(b, b.ints(countingFrom(0, rank)));
  const auto count = [](const Term& flags) {
    return flags.cast(DType::I64).reduce(Op::ReduceSum, {0}, false);
  };
  // An old axis has moved by the count of new ones before it, and a new one takes the leading 1.
  const Term old = places + 1 - count(wrapped < places);
  Value* sizes = b.shapeFrom({b.ints({1}), b.shapeOf(x)});
  return reshapeTo(b, x, {b.add(Op::Gather, {sizes, old * (1 - count(equal(wrapped, places)))})});
}

// In ONNX a 0 in the target copies a size. A 0 among sizes means that a tensor is empty anyway.
Value* reshapeWithoutCopies(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  const Term target(b, node.operand(1));
  const int rank = node.result()->rank();
  const bool isOfSizes =
      target->contents() && std::ranges::all_of(*target->contents(), [](const Dim& size) {
        return size.isConstant() || isMadeOfSizes(size);
      });
  if (op::Reshape(node).allowsZero() || rank < 0 || isOfSizes || target->constant() ||
      std::ranges::count(node.result()->shape().dims(), false, &Dim::isConstant) <= 1)
    return nullptr;
  Value* own = b.slice(b.shapeFrom({b.shapeOf(x), b.ints(Ints(rank))}), 0, 0, rank);
  return reshapeTo(b, x, {where(equal(target, target.number(0)), own, target)});
}

Value* oneHot(Builder& b, const Node& node) {
  const int rank = node.operand(0)->rank() + 1;
  const std::optional<int> axis = op::OneHot(node).axis();
  if (!axis) return nullptr;
  const Term depth(b, b.reshape(b.cast(node.operand(1), DType::I64), {}));
  // Comparing with both names of each position needs no arithmetic on the indices, which Micro
  // lacks.
  const DType dtype = node.operand(0)->dtype() == DType::I32 ? DType::I32 : DType::I64;
  const Term given = Term(b, node.operand(0)).cast(dtype).unsqueeze({*axis});
  const auto matches = [&](const Term& places) {
    return equal(given, along(places.cast(dtype), *axis, rank));
  };
  const Term isHot = matches(positions(depth)).apply(Op::Or, matches(positions(depth) - depth));
  return where(isHot, b.pick(op::OneHot(node).offAndOn(), 0, 1),
               b.pick(op::OneHot(node).offAndOn(), 0, 0));
}

Value* compress(Builder& b, const Node& node) {
  Value* x = !op::Compress(node).flattens() ? node.operand(0) : b.reshape(node.operand(0), {-1});
  Value* kept = b.squeeze(b.add(Op::NonZero, {node.operand(1)}), {0});
  return b.add(Op::Gather, {x, kept}, {{"axis", statedAxisOf(node)}});
}

// How far each element of a matrix lies above the diagonal.
Term diagonalNumbers(Builder& b, Value* x) {
  return positions(sizeOf(b, x, x->rank() - 1)) -
         positions(sizeOf(b, x, x->rank() - 2)).unsqueeze({1});
}

Value* triangle(const Term& x, const Node& node) {
  Builder& b = x.builder();
  const Term k(b, node.operand(1) ? b.reshape(node.operand(1), {}) : b.intScalar(0));
  const Term numbers = diagonalNumbers(b, x);
  return where(op::Trilu(node).keepsUpper() ? numbers < k : k < numbers, x.number(0), x);
}

bool isNeverNegative(const Value* pads) {
  if (const std::optional<Ints> known = constantInts(pads))
    return std::ranges::all_of(*known, [](int64_t pad) { return pad >= 0; });
  const Node* bound = pads->producer(Op::Max);
  if (bound && isZeros(bound->operand(1))) return true;
  return pads->contents() && std::ranges::all_of(*pads->contents(), [](const Dim& pad) {
           return provenAtMost(0, pad);
         });
}

Value* padEveryAxis(Builder& b, const Node& node) {
  const int rank = node.operand(0)->rank();
  const std::optional<Ints> axes = constantAxes(op::Pad(node).axisList(), rank);
  if (!axes) return nullptr;
  const int64_t count = std::ssize(*axes);
  Ints sources(2 * static_cast<size_t>(rank), 2 * count);
  for (int64_t i = 0; i < count; ++i) {
    sources[(*axes)[i]] = i;
    sources[(*axes)[i] + rank] = i + count;
  }
  Value* pads = b.add(Op::Gather, {b.concat({node.operand(1), b.ints({0})}, 0), b.ints(sources)});
  return b.add(Op::Pad, {node.operand(0), pads, op::Pad(node).value()}, node.attrs());
}

// x without what the negative `pads` take away.
Value* cropped(Builder& b, Value* x, Value* pads) {
  const int rank = x->rank();
  for (int axis = 0; axis < rank; ++axis) {
    const Term start = atLeast(-Term(b, b.pick(pads, 0, axis)), 0);
    const Term cut = atLeast(-Term(b, b.pick(pads, 0, axis + rank)), 0);
    const std::optional<int64_t> first = constantInt(start);
    const std::optional<int64_t> fromEnd = constantInt(cut);
    x = first && fromEnd ? b.slice(x, axis, *first, *fromEnd == 0 ? kFarIndex : -*fromEnd)
                         : b.sliceBetween(x, axis, start, sizeOf(b, x, axis) - cut);
  }
  return x;
}

Value* pad(Builder& b, const Node& node) {
  if (op::Pad(node).axisList()) return padEveryAxis(b, node);
  Value* x = node.operand(0);
  Value* pads = node.operand(1);
  const int rank = x->rank();
  if (isZeros(pads) || rank == 0) return x;
  const auto entry = [&](int index) { return Term(b, b.pick(pads, 0, index)); };

  const op::PadMode mode = op::Pad(node).mode();
  if (!isNeverNegative(pads)) {
    const auto grown = [&](Value* part) {
      return b.add(Op::Pad, {part, atLeast(Term(b, pads), 0), op::Pad(node).value()}, node.attrs());
    };
    // A crop may reach into the constant at the other end. The other modes repeat what is left.
    return mode == op::PadMode::Constant ? cropped(b, grown(x), pads) : grown(cropped(b, x, pads));
  }

  if (mode != op::PadMode::Edge && mode != op::PadMode::Wrap) return nullptr;
  for (int axis = 0; axis < rank; ++axis) {
    const Term added = entry(axis) + entry(axis + rank);
    if (constantInt(added) == 0) continue;
    const Term size = sizeOf(b, x, axis);
    const Term places = positions(size + added) - entry(axis);
    const Term sources = mode == op::PadMode::Wrap ? places.apply(Op::Mod, size)
                                                   : atLeast(places, 0).apply(Op::Min, size - 1);
    x = b.add(Op::Gather, {x, sources}, {{"axis", axis}});
  }
  return x;
}

}  // namespace

Value* scatterByElements(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Value* indices = node.operand(1);
  if (x->rank() < 1 || indices->rank() < 1) return nullptr;
  const Dim depth = indices->shape()[-1];
  if (!depth.isConstant() || depth.value() > x->rank()) return nullptr;
  const RowUpdates flat = rowUpdatesOf(b, node, depth.value());
  const int rank = x->rank() + 1 - static_cast<int>(depth.value());
  Value* rows = b.add(Op::Expand, {along(flat.rows, 0, rank), b.shapeOf(flat.updates)});
  Value* all = b.add(Op::ScatterElements, {flat.x, rows, flat.updates}, node.attrs());
  return reshapeTo(b, all, {b.shapeOf(x)});
}

Value* scatterWithoutKernel(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  const Dim depth = node.operand(1)->shape()[-1];
  if (!depth.isConstant() || depth.value() > x->rank()) return nullptr;
  const RowUpdates flat = rowUpdatesOf(b, node, depth.value());
  const op::Combine combine = op::Scatter(node).combine();
  const std::optional<Ints> rows = constantRowsOf(flat);
  Value* result = !rows                               ? nullptr
                  : combine == op::Combine::Overwrite ? overwrittenAt(b, flat, *rows)
                  : combine == op::Combine::Add       ? addedAt(b, flat, *rows)
                                                      : nullptr;
  if (!result) result = scatteredByComparing(b, flat, combine);
  return result ? reshapeTo(b, result, {b.shapeOf(x)}) : nullptr;
}

Values expandIndexing(Builder& b, const Node& node) {
  if (!node.operand(0) || node.operand(0)->rank() < 0) return {};
  const Term x(b, node.operand(0));
  const bool isMatrix = x->rank() >= 2 && isNumeric(x->dtype());
  switch (node.op()) {
    case Op::Compress:
      return {compress(b, node)};
    case Op::EyeLike: {
      const op::EyeLike eye(node);
      if (!isMatrix) return {};
      return {equal(diagonalNumbers(b, x), b.intScalar(eye.diagonal())).cast(eye.dtype())};
    }
    case Op::GatherElements:
    case Op::ScatterElements:
      return only(elements(b, node));
    case Op::GatherND:
      return only(batchedGather(b, node));
    case Op::LengthMask:
      return {positions({b, node.operand(1)}).cast(x->dtype()).unsqueeze({1}) < x};
    case Op::OneHot:
      return only(oneHot(b, node));
    case Op::Pad:
      return only(pad(b, node));
    case Op::Reshape:
      return only(reshapeWithoutCopies(b, node));
    case Op::ScatterND:
      return only(overwritten(b, node));
    case Op::Size:
      if (x->rank() == 0) return {b.intScalar(1)};
      return {b.add(Op::ReduceProd, {b.shapeOf(x), b.ints({0})}, {{"keepdims", 0}})};
    case Op::Trilu:
      return only(isMatrix ? triangle(x, node) : nullptr);
    case Op::Unsqueeze:
      return only(unsqueezed(b, node));
    default:
      return {};
  }
}

}  // namespace cellfuse::lowering
