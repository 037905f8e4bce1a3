#include <algorithm>

#include "ir/indexing.h"
#include "ops/piece.h"
#include "ops/query.h"
#include "ops/views.h"
#include "passes/rules.h"
#include "rewrite/pattern.h"

namespace cellfuse::passes {
namespace {

// Drops the axes that a Slice takes whole, and turns those that it takes backwards into cf.Flip.
Result<Patch> trimSlice(Node& root) {
  Value* x = root.operand(0);
  const op::Slice slice(root);
  const std::optional<Ints> axes = slice.axes();
  const std::optional<Ints> steps = slice.steps();
  if (!axes || !steps || steps->size() != axes->size()) return noMatch();
  Ints kept;
  Ints flipped;
  for (int i = 0; i < std::ssize(*axes); ++i) {
    const int64_t axis = (*axes)[i];
    const int64_t step = (*steps)[i];
    const bool isWhole =
        (step == 1 || step == -1) && x->shape()[axis].sameAs(root.result()->shape()[axis]);
    if (!isWhole) kept.push_back(i);
    if (isWhole && step == -1) flipped.push_back(axis);
  }
  if (kept.size() == axes->size() && !kept.empty()) return noMatch();

  Patch patch(root);
  if (!kept.empty()) {
    Values operands{x};
    for (Value* list : {slice.starts(), slice.ends(), patch.ints(*axes), patch.ints(*steps)})
      operands.push_back(patch.add(Op::Gather, {patch.cast(list, DType::I64), patch.ints(kept)}));
    x = patch.add(Op::Slice, operands);
  }
  for (const int64_t axis : flipped) x = patch.flip(x, static_cast<int>(axis));
  patch.replace(root.result(), x);
  return patch;
}

// Squeeze(x[i : i + 1])  =>  Gather(x, i). The Squeeze proves that i is in range.
Result<Patch> gatherInsteadOfSlice(Node& root) {
  const Node* slice = root.operand(0)->producer(Op::Slice);
  if (!slice) return noMatch();
  const std::optional<int> axis = op::Slice(*slice).loneAxis();
  const std::optional<Ints> dropped = constantAxes(root.operand(1), root.operand(0)->rank());
  if (!axis || dropped != Ints{*axis}) return noMatch();
  const Dim start = scalarContents(slice->operand(1));
  const Dim end = scalarContents(op::Slice(*slice).ends());
  const bool takesOne = (end - start).is(1) || (start.is(-1) && provenAtMost(kFarIndex, end));
  if (!takesOne) return noMatch();
  Patch patch(root);
  patch.replace(root.result(),
                patch.add(Op::Gather, {slice->operand(0), patch.squeeze(slice->operand(1), {0})},
                          {{"axis", *axis}}));
  return patch;
}

// Gathering a whole axis, forwards or backwards, or its only entry.
Result<Patch> dropRegularGather(Node& root) {
  Value* x = root.operand(0);
  const std::optional<int> axis = axisOf(root);
  if (!axis) return noMatch();
  const Dim size = x->shape()[*axis];
  Patch patch(root);
  if (root.operand(1)->rank() == 0 && size.is(1) && constantInt(root.operand(1))) {
    patch.replace(root.result(), patch.squeeze(x, {*axis}));
    return patch;
  }
  const std::optional<Progression> indices = progressionOf(root.operand(1));
  if (!indices || !indices->count.sameAs(size)) return noMatch();
  const bool isBackwards =
      indices->countsDownToZero() || (indices->start.is(-1) && indices->step == -1);
  if (!indices->countsUpFromZero() && !isBackwards) return noMatch();
  // The indices may have unit axes around their long one.
  const Dims& dims = root.operand(1)->shape().dims();
  const auto longAxis = std::ranges::find(dims, size);
  if (longAxis == dims.end()) return noMatch();
  Ints units = countingFrom(*axis, std::ssize(dims));
  units.erase(units.begin() + (longAxis - dims.begin()));
  patch.replace(root.result(), patch.unsqueeze(isBackwards ? patch.flip(x, *axis) : x, units));
  return patch;
}

// The number that all elements of an integer tensor are.
Dim commonElementOf(const Value* integers) {
  while (!integers->contents() && !integers->constant()) {
    const Node* node = integers->producer();
    const bool widens = node && node->is(Op::Cast) && integers->dtype() == DType::I64;
    if (!node || (!widens && !has(node->op(), kSelects))) return {};
    integers = node->operand(0);
  }
  if (!isInteger(integers->dtype())) return {};
  if (const std::optional<Ints> all = constantInts(integers); all && !all->empty())
    return std::ranges::count(*all, all->front()) == std::ssize(*all) ? all->front() : Dim();
  const Dims all = integers->contents().value_or(Dims());
  return !all.empty() && std::ranges::count(all, all.front()) == std::ssize(all) ? all.front()
                                                                                 : Dim();
}

// tf2onnx reverses an axis as rows that all have its whole length.
Result<Patch> flipInsteadOfReversing(Node& root) {
  const op::ReverseSequence reverse(root);
  Value* x = root.operand(0);
  if (!reverse.hasValidAxes() || x->rank() < 2 ||
      !commonElementOf(reverse.lengths()).sameAs(x->shape()[reverse.timeAxis()]))
    return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.flip(x, static_cast<int>(reverse.timeAxis())));
  return patch;
}

// Where(n > 1, Range(n), 0)  =>  Range(n). tf.vectorized_map lets inputs of one row broadcast so.
Result<Patch> dropGuardOfRange(Node& root) {
  using namespace pattern;
  Capture count, indices;
  CF_TRY(match(root, Where(Either(Greater(count, Is(1)), Less(Is(1), count)), indices, Is(0))));
  const std::optional<Progression> range = progressionOf(*indices);
  if (!range || !range->countsUpFromZero() || !range->count.sameAs(scalarContents(*count)) ||
      !haveSameShape(*indices, root.result()))
    return noMatch();
  return replaceWith(root, *indices);
}

Result<Patch> dropFlipOfOne(Node& root) {
  if (!root.result()->shape()[statedAxisOf(root)].is(1)) return noMatch();
  return replaceWith(root, root.operand(0));
}

// One index of a flipped axis is the mirrored index of the plain one.
Result<Patch> gatherBeforeFlip(Node& root) {
  const Node* flip = root.operand(0)->producer(Op::Flip);
  const std::optional<int64_t> index = constantInt(root.operand(1));
  const std::optional<int> axis = axisOf(root);
  if (!flip || !index || !axis || root.operand(1)->rank() != 0 || axisOf(*flip) != axis)
    return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.pick(flip->operand(0), *axis, -1 - *index));
  return patch;
}

Value* partOfConcat(Builder& b, const Piece& piece) {
  // An assignment to a slice is exported between two Transposes.
  if (const Node* transpose = piece.source->producer(Op::Transpose); transpose && piece.keepsAxis) {
    const Ints perm = permutationOf(*transpose);
    if (std::ssize(perm) <= piece.axis) return nullptr;
    Value* part = partOfConcat(
        b, {transpose->operand(0), static_cast<int>(perm[piece.axis]), piece.start, piece.size});
    return part ? b.transpose(part, perm) : nullptr;
  }
  const Node* concat = piece.source->producer(Op::Concat);
  if (!concat || axisOf(*concat) != piece.axis) return nullptr;
  int64_t start = piece.start;
  for (Value* part : concat->operands()) {
    const Dim size = part->shape()[piece.axis];
    if (!size.isConstant() || start < 0) return nullptr;
    if (start + piece.size <= size.value() && piece.size > 0)
      return piece.keepsAxis ? b.slice(part, piece.axis, start, start + piece.size)
                             : b.pick(part, piece.axis, start);
    start -= size.value();
  }
  return nullptr;
}

// A piece of a Concat that lies within one of its parts is a piece of that part.
Result<Patch> readThroughConcat(Node& root) {
  const Node* transpose = root.operand(0)->producer(Op::Transpose);
  if (!(transpose ? *transpose : root).operand(0)->producer(Op::Concat)) return noMatch();
  Patch patch(root);
  for (Value* result : root.results()) {
    if (!result->isUsed()) continue;
    const std::optional<Piece> piece = pieceOf(result);
    Value* part = piece ? partOfConcat(patch, *piece) : nullptr;
    if (!part) return noMatch();
    patch.replace(result, part);
  }
  return patch;
}

Result<Patch> dropLoneSplit(Node& root) {
  if (root.resultCount() != 1) return noMatch();
  return replaceWith(root, root.operand(0));
}

// Drops empty parts, and takes in the parts of an inner Concat that nothing else reads.
Result<Patch> flattenConcat(Node& root) {
  const std::optional<int> axis = axisOf(root);
  Values parts;
  for (Value* part : root.operands()) {
    const Node* inner = part->producer(Op::Concat);
    if (axis && inner && axisOf(*inner) == axis && part->uses().size() == 1 &&
        inner->parent() == root.parent()) {
      parts.insert(parts.end(), inner->operands().begin(), inner->operands().end());
    } else if (!axis || !part->shape()[*axis].is(0)) {
      parts.push_back(part);
    }
  }
  if (parts.empty() || (parts == root.operands() && parts.size() > 1)) return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.concat(parts, statedAxisOf(root)));
  return patch;
}

// Concat(Split(x))  =>  x
Result<Patch> rejoinPieces(Node& root) {
  Value* source = nullptr;
  int64_t next = 0;
  for (const Value* part : root.operands()) {
    const Node* unsqueeze = part->producer(Op::Unsqueeze);
    const std::optional<Piece> piece = pieceOf(unsqueeze ? unsqueeze->operand(0) : part);
    if (!piece) return noMatch();
    const bool hasAxis =
        unsqueeze ? !piece->keepsAxis &&
                        constantAxes(unsqueeze->operand(1), part->rank()) == Ints{piece->axis}
                  : piece->keepsAxis;
    if (!hasAxis || axisOf(root) != piece->axis || piece->start != next ||
        (source && piece->source != source))
      return noMatch();
    source = piece->source;
    next += piece->size;
  }
  if (!haveSameShape(source, root.result())) return noMatch();
  return replaceWith(root, source);
}

constexpr Rule kSliceRules[] = {
    {"trim-slice", on<Op::Slice>, trimSlice},
    {"gather-instead-of-slice", on<Op::Squeeze>, gatherInsteadOfSlice},
    {"drop-regular-gather", on<Op::Gather>, dropRegularGather},
    {"flip-instead-of-reversing", on<Op::ReverseSequence>, flipInsteadOfReversing},
    {"drop-guard-of-range", on<Op::Where>, dropGuardOfRange},
    {"drop-flip-of-one", on<Op::Flip>, dropFlipOfOne},
    {"gather-before-flip", on<Op::Gather>, gatherBeforeFlip},
    {"read-through-concat", on<Op::Gather, Op::Slice, Op::Split>, readThroughConcat},
    {"drop-lone-split", on<Op::Split>, dropLoneSplit},
    {"flatten-concat", on<Op::Concat>, flattenConcat},
    {"rejoin-pieces", on<Op::Concat>, rejoinPieces},
};

}  // namespace

std::span<const Rule> sliceRules() { return kSliceRules; }

}  // namespace cellfuse::passes
