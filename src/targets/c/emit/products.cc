// Matrix products, which convolutions use too.

#include <fmt/ranges.h>

#include <algorithm>

#include "ops/views.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// With fewer columns most of a panel would be zeros, and with fewer rows packing does not pay.
constexpr int64_t kFewestColumns = 4;
constexpr int64_t kFewestRowsToPack = 3;

Dims partOf(const Dims& sizes, int first, int end) {
  return {sizes.begin() + first, sizes.begin() + end};
}

Dim productOf(const Dims& sizes) { return Shape(sizes).elementCount(); }

// Where the rows and the depth lie among the axes of the left operand.
struct Axes {
  int rows;
  int depth;
  int end;
};

Array sumOfProducts(Emitter& e, const Array& left, Array right, const Axes& axes) {
  right = e.trivial(right).withAxisMoved(right.rank() - 1, axes.rows);
  const Dim columns = right.sizes()[axes.rows];
  for (int axis = axes.rows; axis < axes.depth; ++axis)
    right = right.repeated(axis, left.sizes()[axis]);
  const Array terms = e.apply(
      Op::Mul, {(columns.is(1) ? left : e.trivial(left)).repeated(axes.depth, columns), right});
  return axes.depth == axes.end ? terms : e.reduce(Op::Add, terms, axes.end - axes.depth);
}

// The kernel reads the depth as evenly spaced runs of neighbours.
bool hasRuns(const Array& left, const Axes& axes) {
  const Array joined = left.coalesced(axes.depth, axes.end);
  const int levels = joined.rank() - axes.depth;
  return left.isStored() && levels <= 2 && (levels == 0 || joined.stride(joined.rank() - 1).is(1));
}

// `right` is [depth..., columns].
Array packedAtRunTime(Emitter& e, const Array& right, const Dim& depth) {
  const Dim columns = right.sizes().back();
  const Array matrix = e.reshape(right, {depth, columns});
  const Array panels =
      e.allocate(DType::F32, {floorDiv(columns + kPanel - 1, kPanel), depth, kPanel});
  e.call("cf_pack",
         {e.text(depth), e.text(columns), e.address(matrix), e.text(matrix.stride(0)),
          e.text(matrix.stride(1)), e.address(panels)},
         {matrix}, {panels});
  return panels;
}

// [batch..., all of a matrix's panels]
std::optional<Array> packedInAdvance(Emitter& e, const Array& right, int batchAxes) {
  if (!e.isConstant(right) || !right.isStored()) return std::nullopt;
  std::string key = fmt::format("packed {} {}", batchAxes, e.address(right));
  for (int axis = 0; axis < right.rank(); ++axis)
    key += fmt::format(" {}:{}", right.sizes()[axis].str(), right.stride(axis).str());
  Dims sizes = partOf(right.sizes(), 0, batchAxes);
  const int64_t depth = productOf(partOf(right.sizes(), batchAxes, right.rank() - 1)).value();
  const int64_t columns = right.sizes().back().value();
  const Array panels = e.table(key, [&] {
    const Ints shape{productOf(sizes).value(), depth, columns};
    return packed(e.constantOf(right).value_or(Tensor::zeros(DType::F32, shape)).reshaped(shape));
  });
  sizes.emplace_back(depth * wholePanels(columns));
  return e.reshape(panels, sizes);
}

// A guess, where sizes are open: one that is outermost is a batch, and any other is a length.
int longestOf(const Dims& sizes) {
  int longest = 0;
  int64_t most = 0;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const int64_t length = sizes[axis].isConstant() ? sizes[axis].value() : most <= 1 ? 2 : 32;
    if (length >= most) longest = axis;
    most = std::max(most, length);
  }
  return longest;
}

// One call for the longest axis of rows, in loops over the others. `whole` is dense.
void multiply(Emitter& e, Array left, int depthAxis, const Array& panels,
              const std::optional<Array>& bias, const Array& whole) {
  left = left.coalesced(depthAxis, left.rank());
  while (left.rank() < depthAxis + 2) left = left.repeated(depthAxis, 1);
  left = left.coalesced(0, depthAxis).repeated(0, 1);
  const int rowAxes = left.rank() - 2;
  Dims sizes = partOf(left.sizes(), 0, rowAxes);
  const int longest = longestOf(sizes);
  sizes.push_back(whole.sizes().back());
  Array result = whole.reshaped(sizes).value().withAxisMoved(longest, rowAxes - 1);
  left = left.withAxisMoved(longest, rowAxes - 1);
  // Each loop adds a stride's formula to the offset.
  for (Array* array : {&left, &result})
    *array = array->respelled([&](const Dim& number) { return e.shortened(number); });
  int loops = 0;
  while (left.rank() > 3) {
    const bool isLoop = !left.sizes()[0].is(1);
    const Dim index = isLoop ? e.beginLoop(left.sizes()[0]) : 0;
    loops += isLoop;
    left = left.picked(0, index);
    result = result.picked(0, index);
  }
  const Strings arguments{
      e.text(left.sizes()[0]), e.text(result.sizes()[1]), e.text(left.sizes()[1]),
      e.text(left.sizes()[2]), e.address(left),           e.text(left.stride(0)),
      e.text(left.stride(1)),  e.address(panels),         bias ? e.address(*bias) : "NULL",
      e.address(result),       e.text(result.stride(0))};
  Arrays reads{left, panels};
  if (bias) reads.push_back(*bias);
  e.add(Step::Kind::Product, fmt::format("cf_multiply({}, ", fmt::join(arguments, ", ")), reads,
        {result});
  while (loops-- > 0) e.end();
}

// The constant vector that the product's only reader adds to each row.
const Value* biasAfter(const Node& product) {
  const std::vector<const Node*> readers = readersOf(product.result());
  if (readers.size() != 1 || !readers[0]->is(Op::Add)) return nullptr;
  const Value* other = readers[0]->operand(readers[0]->operand(0) == product.result() ? 1 : 0);
  const Tensor* bias = other->constant();
  const bool fits = bias && bias->rank() > 0 && bias->rank() <= product.result()->rank() &&
                    bias->dim(-1) == bias->size() && product.result()->shape()[-1].is(bias->size());
  return fits ? other : nullptr;
}

Array product(Emitter& e, const Node& node, const Value* bias) {
  Array left = e(node.operand(0));
  Array right = e(node.operand(1));
  const int rank = std::max(left.rank(), right.rank());
  e.requireEqual(left.sizes().back(), right.sizes()[right.rank() - 2]);
  left = left.sliced(left.rank() - 1, 0, right.sizes()[right.rank() - 2]);
  while (right.rank() > 2 && right.sizes()[0].is(1)) right = right.picked(0, 0);
  if (right.rank() > 2) {
    while (left.rank() < rank) left = left.repeated(0, 1);
    while (right.rank() < rank) right = right.repeated(0, 1);
    Dims sizes = left.sizes();
    for (int axis = 0; axis < rank - 2; ++axis)
      if (const Dim both = broadcast(sizes[axis], right.sizes()[axis]); both.isKnown())
        sizes[axis] = both;
    left = e.broadcast(left, sizes);
    std::copy(right.sizes().end() - 2, right.sizes().end(), sizes.end() - 2);
    right = e.broadcast(right, sizes);
  }
  std::optional<Array> vector;
  if (bias) vector = e.reshape(e(bias), {right.sizes().back()});
  Array result = contract(e, left, right, right.rank() - 2, vector);
  while (result.rank() < node.result()->rank()) result = result.repeated(0, 1);
  return result;
}

}  // namespace

Tensor packed(const Tensor& matrices) {
  const int64_t depth = matrices.dim(-2);
  const int64_t columns = matrices.dim(-1);
  const int64_t count = matrices.size() / std::max<int64_t>(depth * columns, 1);
  Tensor panels = Tensor::zeros(DType::F32, {count * depth * wholePanels(columns)});
  const float* from = matrices.data<float>().data();
  float* to = panels.mutableData<float>().data();
  for (int64_t matrix = 0; matrix < count; ++matrix, from += depth * columns)
    for (int64_t first = 0; first < columns; first += kPanel)
      for (int64_t row = 0; row < depth; ++row, to += kPanel)
        std::copy_n(from + row * columns + first, std::min(kPanel, columns - first), to);
  return panels;
}

Tensor paddedToPanels(const Tensor& vector, int64_t slack) {
  Tensor longer = Tensor::zeros(DType::F32, {wholePanels(vector.size()) + slack});
  std::ranges::copy(vector.data<float>(), longer.mutableData<float>().begin());
  return longer;
}

Array contract(Emitter& e, Array left, const Array& right, int batchAxes,
               const std::optional<Array>& bias) {
  const int depthAxes = right.rank() - 1 - batchAxes;
  const Axes axes{batchAxes, left.rank() - depthAxes, left.rank()};
  const Dim columns = right.sizes().back();
  const Dim depth = productOf(partOf(left.sizes(), axes.depth, axes.end));
  const Dim rows = productOf(partOf(left.sizes(), axes.rows, axes.depth));
  const auto plusBias = [&](const Array& sum) {
    return bias ? e.apply(Op::Add, {sum, *bias}) : sum;
  };
  if (left.dtype() != DType::F32 || provenAtMost(columns, kFewestColumns - 1) || depth.is(0) ||
      (!e.isConstant(right) && provenAtMost(rows, kFewestRowsToPack - 1)))
    return plusBias(sumOfProducts(e, left, right, axes));

  if (!hasRuns(left, axes)) left = e.copy(left);
  std::optional<Array> panels = packedInAdvance(e, right, batchAxes);
  Array matrices = panels ? *panels : e.stored(right);
  std::optional<Array> start;
  if (const std::optional<Tensor> constant = bias ? e.constantOf(*bias) : std::nullopt)
    start = e.table(paddedToPanels(*constant));
  Dims sizes = partOf(left.sizes(), 0, axes.depth);
  sizes.push_back(columns);
  const Array whole = e.allocate(DType::F32, sizes);
  Array result = whole;
  int loops = 0;
  for (int axis = 0; axis < batchAxes; ++axis) {
    const Dim index = sizes[axis].is(1) ? 0 : e.beginLoop(sizes[axis]);
    loops += !sizes[axis].is(1);
    for (Array* array : {&left, &matrices, &result}) *array = array->picked(0, index);
  }
  multiply(e, left, axes.depth - batchAxes, panels ? matrices : packedAtRunTime(e, matrices, depth),
           start, result);
  while (loops-- > 0) e.end();
  return start ? whole : plusBias(whole);
}

Arrays emitProduct(Emitter& e, const Node& node) {
  if (!node.is(Op::MatMul) || node.operand(0)->rank() < 1 || node.operand(1)->rank() < 2 ||
      node.operand(0)->dtype() == DType::F16)
    return {};
  return {product(e, node, biasAfter(node))};
}

const Value* biasedProductOf(const Node& add) {
  for (const Value* operand : add.operands())
    if (const Node* product = operand->producer(Op::MatMul); product && biasAfter(*product))
      return operand;
  return nullptr;
}

}  // namespace cellfuse::c_writer
