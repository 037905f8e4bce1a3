#include <algorithm>
#include <cmath>

#include "eval/kernel.h"
#include "eval/matrix.h"
#include "ir/indexing.h"

namespace cellfuse::kernels {
namespace {

// Sums are taken in doubles, which hold small integers exactly.
void requireExact(const Tensor& tensor, double number) {
  require(isFloat(tensor.dtype()) || std::abs(number) < 0x1p53, "an integer is too large");
  requireInRange(tensor.dtype(), number);
}

Tensor reduceAxis(const Call& call, const Tensor& x, int axis) {
  Ints dims = x.dims();
  dims[axis] = 1;
  Tensor result = call.allocate(x.dtype(), dims);
  const AroundAxis around(x.dims(), axis);
  const bool multiplies = call.op == Op::ReduceProd;
  require(around.size > 0 || multiplies || call.op == Op::ReduceSum, "the axis is empty");
  for (int64_t cell = 0; cell < result.size(); ++cell) {
    double total = multiplies ? 1 : 0;
    for (int64_t k = 0; k < around.size; ++k) {
      const double next = x.doubleAt(around.at(cell / around.inner, k, cell % around.inner));
      require(!std::isnan(next), "runtimes disagree about NaN");
      total = k == 0                     ? next
              : call.op == Op::ReduceMax ? std::max(total, next)
              : call.op == Op::ReduceMin ? std::min(total, next)
              : multiplies               ? total * next
                                         : total + next;
      requireExact(x, total);
    }
    result.setDouble(cell,
                     call.op == Op::ReduceMean ? total / static_cast<double>(around.size) : total);
  }
  return result;
}

Tensors reduce(const Call& call) {
  Tensor result = call.numeric(0);
  require(call.op != Op::ReduceMean || isFloat(result.dtype()), "it does not take integers");
  Ints axes = call.has(1) ? call.ints(1) : Ints();
  if (axes.empty() && call.attrs.getInt("noop_with_empty_axes") == 0)
    axes = countingFrom(0, result.rank());
  for (int64_t& axis : axes) axis = checkedAxis(axis, result.rank());
  Ints dims;
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (contains(axes, axis)) result = reduceAxis(call, result, axis);
    if (!contains(axes, axis) || call.attrs.getInt("keepdims", 1) != 0)
      dims.push_back(result.dim(axis));
  }
  return {result.reshaped(dims)};
}

// The sums of magnitudes or of squares, and the roots of the latter, over `axes`, which stay.
Tensor normsOver(const Call& call, const Ints& axes, bool isSquared, bool takesRoot) {
  const Tensor& x = call.numeric(0);
  require(isFloat(x.dtype()) && x.size() > 0, "it takes floats, and at least one");
  Ints dims = x.dims();
  for (const int64_t axis : axes) dims[checkedAxis(axis, x.rank())] = 1;
  const Ints strides = stridesOf(x.dims());
  const Ints resultStrides = stridesOf(dims);
  Tensor result = call.allocate(x.dtype(), dims);
  std::vector<double> sums(result.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    int64_t cell = 0;
    for (int axis = 0; axis < x.rank(); ++axis)
      cell += i / strides[axis] % dims[axis] * resultStrides[axis];
    sums[cell] += isSquared ? x.doubleAt(i) * x.doubleAt(i) : std::abs(x.doubleAt(i));
  }
  for (int64_t cell = 0; cell < result.size(); ++cell) {
    result.setDouble(cell, sums[cell]);
    require(std::isnormal(static_cast<float>(result.doubleAt(cell))) || sums[cell] == 0,
            "runtimes disagree about a sum that leaves its type's range");
    if (takesRoot) result.setDouble(cell, std::sqrt(sums[cell]));
  }
  return result;
}

Tensors reduceNorm(const Call& call) {
  Ints axes = call.has(1) ? call.ints(1) : Ints();
  require(!axes.empty() || call.attrs.getInt("noop_with_empty_axes") == 0,
          "runtimes disagree about a norm over no axes");
  if (axes.empty()) axes = countingFrom(0, call[0].rank());
  for (int64_t& axis : axes) axis = checkedAxis(axis, call[0].rank());
  const Tensor norms = normsOver(call, axes, call.op != Op::ReduceL1, call.op == Op::ReduceL2);
  Ints dims;
  for (int axis = 0; axis < norms.rank(); ++axis)
    if (!contains(axes, axis) || call.attrs.getInt("keepdims", 1) != 0)
      dims.push_back(norms.dim(axis));
  return {norms.reshaped(dims)};
}

Tensors lpNormalization(const Call& call) {
  const Tensor& x = call[0];
  const int64_t p = call.attrs.getInt("p", 2);
  require(p == 1 || p == 2, "p is 1 or 2");
  const int axis = checkedAxis(call.attrs.getInt("axis", -1), x.rank());
  const Tensor norms = normsOver(call, {axis}, p == 2, p == 2);
  const AroundAxis around(x.dims(), axis);
  Tensor result = call.allocate(x.dtype(), x.dims());
  for (int64_t cell = 0; cell < norms.size(); ++cell) {
    const double norm = norms.doubleAt(cell);
    for (int64_t k = 0; k < around.size; ++k) {
      const int64_t at = around.at(cell / around.inner, k, cell % around.inner);
      result.setDouble(at, norm == 0 ? 0 : x.doubleAt(at) / norm);
    }
  }
  return {result};
}

Tensors layerNormalization(const Call& call) {
  const Tensor& x = call[0];
  require(isFloat(x.dtype()) && x.size() > 0, "it takes floats, and at least one");
  const int axis = checkedAxis(call.attrs.getInt("axis", -1), x.rank());
  const int64_t count = x.dim(axis) * AroundAxis(x.dims(), axis).inner;
  const Tensor scale = broadcastTo(call, call.numeric(1), x.dims());
  const Tensor bias =
      broadcastTo(call, call.has(2) ? call.numeric(2) : Tensor::scalar(x.dtype(), 0), x.dims());
  Tensor result = call.allocate(x.dtype(), x.dims());
  for (int64_t first = 0; first < x.size(); first += count) {
    const auto meanOf = [&](auto function) {
      double sum = 0;
      for (int64_t i = first; i < first + count; ++i) sum += function(x.doubleAt(i));
      return sum / static_cast<double>(count);
    };
    const double mean = meanOf([](double v) { return v; });
    const double variance = meanOf([&](double v) { return (v - mean) * (v - mean); });
    const double deviation = std::sqrt(variance + call.attrs.getFloat("epsilon", 1e-5F));
    for (int64_t i = first; i < first + count; ++i)
      result.setDouble(i,
                       (x.doubleAt(i) - mean) / deviation * scale.doubleAt(i) + bias.doubleAt(i));
  }
  return {result};
}

Tensor productOf(const Call& call, const Tensor& left, const Tensor& right, bool transposeRight) {
  require(left.dtype() == DType::F32 || left.dtype() == DType::F16, "the type has no kernel");
  require(left.dtype() == right.dtype(), "the element types differ");
  require(left.dim(-1) == right.dim(transposeRight ? -1 : -2), "the inner sizes differ");
  const auto batchOf = [](const Tensor& x) { return Ints(x.dims().begin(), x.dims().end() - 2); };
  const Ints batch = broadcastDims(batchOf(left), batchOf(right));
  const auto batched = [&](int64_t rows, int64_t columns) {
    Ints dims = batch;
    dims.insert(dims.end(), {rows, columns});
    return dims;
  };
  const int64_t rows = left.dim(-2);
  const int64_t columns = right.dim(transposeRight ? -2 : -1);
  Tensor result = call.allocate(DType::F32, batched(rows, columns));
  std::ranges::fill(result.mutableData<float>(), 0.0F);
  const Tensor a = broadcastTo(call, left, batched(rows, left.dim(-1))).cast(DType::F32);
  const Tensor b =
      (right.rank() == 2 ? right : broadcastTo(call, right, batched(right.dim(-2), right.dim(-1))))
          .cast(DType::F32);
  const auto matrixAt = [](const Tensor& x, int64_t index) -> MatrixView {
    const int64_t offset = x.rank() == 2 ? 0 : index * x.dim(-2) * x.dim(-1);
    return {x.data<float>().data() + offset, x.dim(-2), x.dim(-1)};
  };
  for (int64_t i = 0; i * rows * columns < result.size(); ++i)
    addProduct(matrixAt(a, i), matrixAt(b, i), transposeRight,
               result.mutableData<float>().data() + i * rows * columns);
  return result;
}

Tensors matMul(const Call& call) {
  const Tensor& a = call[0];
  const Tensor& b = call[1];
  require(a.rank() > 0 && b.rank() > 0, "an operand is a scalar");
  const Tensor product = productOf(call, a.rank() == 1 ? a.reshaped({1, a.size()}) : a,
                                   b.rank() == 1 ? b.reshaped({b.size(), 1}) : b, false);
  Ints dims = product.dims();
  if (a.rank() == 1) dims.erase(dims.end() - 2);
  if (b.rank() == 1) dims.pop_back();
  return {product.reshaped(dims).cast(a.dtype())};
}

Tensors gemm(const Call& call) {
  Tensor a = call[0];
  require(a.rank() == 2 && call[1].rank() == 2, "an operand is no matrix");
  if (call.attrs.getInt("transA") != 0)
    a = strided(call, a, {a.dim(1), a.dim(0)}, 0, {1, a.dim(1)});
  Tensor result = productOf(call, a, call[1], call.attrs.getInt("transB") != 0);
  const double alpha = call.attrs.getFloat("alpha", 1);
  const double beta = call.attrs.getFloat("beta", 1);
  const bool hasBias = call.has(2) && beta != 0;
  const Tensor bias =
      broadcastTo(call, hasBias ? call.numeric(2) : Tensor::scalar(DType::F32, 0), result.dims());
  for (int64_t i = 0; i < result.size(); ++i)
    result.setDouble(i, alpha * result.doubleAt(i) + beta * bias.doubleAt(i));
  return {result.cast(a.dtype())};
}

// Visits every combination of the labels: slow, but the check runs it on one step only.
Tensors einsum(const Call& call) {
  std::vector<int> ranks(call.count());
  for (int i = 0; i < call.count(); ++i) ranks[i] = call.numeric(i).rank();
  const std::optional<EinsumLabels> parsed = parseEinsum(call.attrs.getString("equation"), ranks);
  if (!parsed || !isFloat(call[0].dtype())) throw Unsuitable("the equation does not fit");
  std::string order = parsed->result;
  for (const std::string& term : parsed->operands)
    for (const char label : term)
      if (order.find(label) == std::string::npos) order += label;

  Ints sizes(order.size(), 1);
  std::vector<Ints> strides(call.count(), Ints(order.size()));
  for (int i = 0; i < call.count(); ++i) {
    const Ints own = stridesOf(call[i].dims());
    for (int axis = 0; axis < ranks[i]; ++axis) {
      const size_t label = order.find(parsed->operands[i][axis]);
      sizes[label] = broadcastDims({sizes[label]}, {call[i].dim(axis)})[0];
      if (call[i].dim(axis) != 1) strides[i][label] += own[axis];
    }
  }
  const int64_t combinations = checkedElementCount(sizes).value_or(0);
  require(combinations > 0 && combinations <= int64_t{1} << 28, "it is empty or too large");
  Tensor result =
      call.allocate(call[0].dtype(), {sizes.begin(), sizes.begin() + std::ssize(parsed->result)});
  Ints position(order.size());
  Ints offsets(call.count());
  for (int64_t cell = 0; cell < result.size(); ++cell) {
    double sum = 0;
    for (int64_t k = 0; k < combinations / result.size(); ++k) {
      double product = 1;
      for (int i = 0; i < call.count(); ++i) product *= call[i].doubleAt(offsets[i]);
      sum += product;
      for (int64_t label = std::ssize(order) - 1; label >= 0; --label) {
        const int64_t move = position[label] + 1 < sizes[label] ? 1 : -position[label];
        for (int i = 0; i < call.count(); ++i) offsets[i] += move * strides[i][label];
        position[label] += move;
        if (move == 1) break;
      }
    }
    result.setDouble(cell, sum);
  }
  return {result};
}

constexpr Kernel kReductionKernels[] = {
    {Op::Einsum, einsum},
    {Op::Gemm, gemm},
    {Op::MatMul, matMul},
    {Op::LpNormalization, lpNormalization},
    {Op::ReduceL1, reduceNorm},
    {Op::ReduceL2, reduceNorm},
    {Op::ReduceSumSquare, reduceNorm},
    {Op::ReduceMax, reduce},
    {Op::ReduceMean, reduce},
    {Op::ReduceMin, reduce},
    {Op::ReduceProd, reduce},
    {Op::ReduceSum, reduce},
    {Op::LayerNormalization, layerNormalization},
};

}  // namespace

std::span<const Kernel> reductionKernels() { return kReductionKernels; }

}  // namespace cellfuse::kernels
