#include "write/tflite/lower/term.h"

#include "ir/indexing.h"
#include "ir/query.h"

namespace cellfuse::tflite_writer {

Term positions(const Term& count) {
  constexpr int64_t kLongestConstant = 1 << 20;
  Builder& b = count.builder();
  const int64_t known = constantInt(count).value_or(-1);
  return {b,
          known >= 0 && known <= kLongestConstant ? b.ints(countingFrom(0, known)) : b.iota(count)};
}

Term along(const Term& line, int axis, int rank) {
  return line.unsqueeze(countingFrom(1, rank - 1 - axis));
}

Value* reshapeTo(Builder& b, Value* x, const Values& sizes) {
  Value* shape = b.shapeFrom(sizes);
  if (shape->contents() && Shape(*shape->contents()).sameAs(x->shape())) return x;
  return b.add(Op::Reshape, {x, shape}, {{"allowzero", 1}});
}

}  // namespace cellfuse::tflite_writer
