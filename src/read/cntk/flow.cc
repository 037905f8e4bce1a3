#include "read/cntk/flow.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ops/query.h"
#include "read/common/rejection.h"
#include "rewrite/term.h"

namespace cellfuse::cntk {

Dims Flow::staticDims() const {
  const Dims& dims = value->shape().dims();
  return {dims.begin() + dynamicRank, dims.end()};
}

Flow resultOf(const Flows& operands, Value* value) {
  Flow result{value};
  for (const Flow& operand : operands) {
    result.dynamicRank = std::max(result.dynamicRank, operand.dynamicRank);
    if (!result.lengths) result.lengths = operand.lengths;
  }
  return result;
}

Value* withStaticRank(Builder& b, const Flow& x, int staticRank) {
  return b.unsqueeze(x.value,
                     countingFrom(x.dynamicRank, std::max(0, staticRank - x.staticRank())));
}

Values aligned(Builder& b, const Flows& operands) {
  int rank = 0;
  for (const Flow& x : operands) rank = std::max(rank, x.staticRank());
  Values values;
  for (const Flow& x : operands)
    values.push_back(x.dynamicRank == kNoBatch ? x.value : withStaticRank(b, x, rank));
  for (int back = 1; back <= rank + kSequence; ++back) {
    const Value* widest = nullptr;
    for (const Value* value : values) {
      const Dim size = value->shape()[-back];
      if (!size.isConstant() || size.is(1)) continue;
      if (widest && !widest->shape()[-back].sameAs(size))
        malformedAt(b.loc(), "the shapes {} and {} do not broadcast", widest->shape().str(),
                    value->shape().str());
      widest = value;
    }
  }
  return values;
}

Values sizesOf(Builder& b, Value* x, int first, int last) {
  Values sizes;
  for (int axis = first; axis < last; ++axis) sizes.push_back(b.sizeOf(x, axis));
  return sizes;
}

Value* regroup(Builder& b, Value* x, int first, int last, const Values& sizes) {
  Dims before(x->shape().dims().begin() + first, x->shape().dims().begin() + last);
  Dims after;
  for (const Value* size : sizes) after.push_back(scalarContents(size));
  if (Shape(before).sameAs(after)) return x;
  const auto areOnes = [](const Dims& dims) { return Shape(dims).elementCount().is(1); };
  if (areOnes(before) && areOnes(after))
    return b.unsqueeze(b.squeeze(x, countingFrom(first, last - first)),
                       countingFrom(first, std::ssize(after)));
  Values target{b.ints(Ints(first, 0))};
  target.insert(target.end(), sizes.begin(), sizes.end());
  for (Value* size : sizesOf(b, x, last, x->rank())) target.push_back(size);
  return b.add(Op::Reshape, {x, b.shapeFrom(target)});
}

Value* flatten(Builder& b, Value* x, int first, int last) {
  if (last == first + 1) return x;
  Value* count = b.intScalar(1);
  for (Value* size : sizesOf(b, x, first, last)) count = b.add(Op::Mul, {count, size});
  return regroup(b, x, first, last, {count});
}

Value* spread(Builder& b, Value* x, const Values& sizes) {
  Dims dims;
  for (const Value* size : sizes) dims.push_back(scalarContents(size));
  return x->shape().sameAs(dims) ? x : b.add(Op::Expand, {x, b.shapeFrom(sizes)});
}

Flow spreadLike(Builder& b, const Flow& x, const Flow& layout) {
  Values sizes = sizesOf(b, layout.value, 0, layout.dynamicRank);
  for (Value* size : sizesOf(b, x.value, x.dynamicRank, x.value->rank())) sizes.push_back(size);
  return layout.with(spread(b, x.value, sizes));
}

Value* insideRows(Builder& b, const Flow& x, int64_t ahead) {
  Value* lengths = b.add(Op::Sub, {x.lengths, b.intScalar(ahead)});
  Value* mask = b.add(Op::LengthMask, {lengths, b.sizeOf(x.value, 0)});
  return b.unsqueeze(mask, countingFrom(kSequence, x.staticRank()));
}

Value* padded(Builder& b, const Flow& x, double padding) {
  if (!x.lengths) return x.value;
  return b.add(Op::Where, {insideRows(b, x), x.value, b.scalar(x.value->dtype(), padding)});
}

Value* gatherSteps(Builder& b, Value* x, Value* indices) {
  // In the merged axis of steps and rows, a plain Gather does.
  Value* batch = b.sizeOf(x, 1);
  Value* flat = b.add(Op::Add, {b.add(Op::Mul, {indices, batch}), b.iota(batch)});
  return b.add(Op::Gather, {b.mergeAxes(x, 0), flat}, {{"axis", 0}});
}

Flow boundaryState(Builder& b, const Flow& initial, bool looksBack) {
  if (!initial.isSequence()) return initial;
  if (looksBack && initial.lengths)
    return {gatherSteps(b, initial.value, atLeast(Term(b, initial.lengths), 1) - 1), kBatch};
  return {b.pick(initial.value, 0, looksBack ? -1 : 0), kBatch};
}

}  // namespace cellfuse::cntk
