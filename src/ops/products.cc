#include "ops/products.h"

#include <cstring>
#include <numeric>
#include <set>

#include <map>
#include "ops/definition.h"
#include "ops/matrix.h"

namespace cellfuse {

std::optional<EinsumLabels> parseEinsum(std::string_view equation, const std::vector<int>& ranks) {
  constexpr std::string_view kBatchLabels = "0123456789";
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  EinsumLabels labels{{""}, {}};
  for (const char c : text.substr(0, arrow)) {
    if (c == ',') {
      labels.operands.emplace_back();
    } else {
      labels.operands.back() += c;
    }
  }
  if (labels.operands.size() != ranks.size()) return std::nullopt;

  std::string batch;
  std::string all;
  for (size_t i = 0; i < ranks.size(); ++i) {
    std::string& term = labels.operands[i];
    if (const size_t dots = term.find("..."); dots != std::string::npos) {
      const int64_t count = ranks[i] - (std::ssize(term) - 3);
      if (count < 0 || count > std::ssize(kBatchLabels)) return std::nullopt;
      const std::string_view own = kBatchLabels.substr(kBatchLabels.size() - count);
      term.replace(dots, 3, own);
      if (own.size() > batch.size()) batch = own;
    }
    if (std::ssize(term) != ranks[i]) return std::nullopt;
    all += term;
  }
  if (arrow == std::string::npos) {
    labels.result = batch;
    std::ranges::sort(all);
    for (const char c : all)
      if (std::isalpha(static_cast<unsigned char>(c)) && std::ranges::count(all, c) == 1)
        labels.result += c;
  } else {
    labels.result = text.substr(arrow + 2);
    if (const size_t dots = labels.result.find("..."); dots != std::string::npos)
      labels.result.replace(dots, 3, batch);
  }
  const auto isLabel = [](unsigned char c) { return std::isalnum(c) != 0; };
  if (!std::ranges::all_of(all, isLabel)) return std::nullopt;
  for (const char c : labels.result)
    if (all.find(c) == std::string::npos || std::ranges::count(labels.result, c) > 1)
      return std::nullopt;
  return labels;
}

std::optional<EinsumLabels> labelsOfMatMul(int leftRank, int rightRank) {
  constexpr std::string_view kBatchLabels = "0123456789";
  const auto batchOf = [&](int rank) {
    return std::string(kBatchLabels.substr(kBatchLabels.size() - std::max(rank - 2, 0)));
  };
  const int rank = std::max(leftRank, rightRank);
  if (std::min(leftRank, rightRank) < 1 || rank - 2 > std::ssize(kBatchLabels)) return std::nullopt;
  const std::string rows = leftRank > 1 ? "i" : "";
  const std::string columns = rightRank > 1 ? "k" : "";
  return EinsumLabels{{batchOf(leftRank) + rows + "j", batchOf(rightRank) + "j" + columns},
                      batchOf(rank) + rows + columns};
}

namespace ops {
namespace {

Shape ofMatMul(const Node& node) {
  const Shape& a = node.operand(0)->shape();
  const Shape& b = node.operand(1)->shape();
  if (a.rank() < 1 || b.rank() < 1) return {};
  const auto batchOf = [](const Shape& shape) {
    return Dims(shape.dims().begin(), shape.dims().end() - std::min(shape.rank(), 2));
  };
  Dims dims = broadcastShapes(batchOf(a), batchOf(b)).dims();
  if (a.rank() > 1) dims.push_back(a[-2]);
  if (b.rank() > 1) dims.push_back(b[-1]);
  return dims;
}

Shape ofGemm(const Node& node) {
  const op::Gemm gemm(node);
  return Dims{gemm.a()->shape()[gemm.transposesA() ? 1 : 0],
              gemm.b()->shape()[gemm.transposesB() ? 0 : 1]};
}

Shape ofEinsum(const Node& node) {
  const std::optional<EinsumLabels> labels = op::Product(node).labels();
  if (!labels) return {};
  std::map<char, Dim> sizes;
  for (int i = 0; i < node.operandCount(); ++i) {
    for (int axis = 0; axis < node.operand(i)->rank(); ++axis) {
      Dim& size = sizes.try_emplace(labels->operands[i][axis], 1).first->second;
      size = broadcast(size, node.operand(i)->shape()[axis]);
    }
  }
  Dims dims;
  for (const char label : labels->result) dims.push_back(sizes[label]);
  return dims;
}

AxisPath productAxes(const AxisQuery& query) {
  if (query.node.is(Op::Gemm) && query.operand == 2) return alignedAxes(query);
  const std::optional<EinsumLabels> labels = op::Product(query.node).labels();
  if (!labels) return {};
  const char label = labels->operands[query.operand][query.axis];
  const size_t to = labels->result.find(label);
  if (to == std::string::npos) return {};
  // A diagonal ties the positions down for the other factors too.
  const auto isDiagonal = [&](const std::string& own) {
    return std::ranges::count(own, label) > 1;
  };
  return AxisPath::carriedIf(std::ranges::none_of(labels->operands, isDiagonal),
                             static_cast<int>(to));
}

// Sums of narrower floats are taken in float32, and those of integers in doubles.
DType sumTypeOf(const Call& call, DType dtype) {
  call.requireAgreement(dtype == DType::F32 || dtype == DType::F16, "runtimes sum this type apart");
  return isFloat(dtype) && dtype != DType::F64 ? DType::F32 : DType::F64;
}

// Both have two axes or more. The result has their sumTypeOf().
Tensor productOf(const Call& call, const Tensor& left, const Tensor& right, bool transposeRight) {
  require(left.dtype() == right.dtype(), "the element types differ");
  require(left.dim(-1) == right.dim(transposeRight ? -1 : -2), "the inner sizes differ");
  const DType dtype = sumTypeOf(call, left.dtype());
  const auto batchOf = [](const Tensor& x) { return Ints(x.dims().begin(), x.dims().end() - 2); };
  const Ints batch = broadcastDims(batchOf(left), batchOf(right));
  const auto batched = [&](int64_t rows, int64_t columns) {
    Ints dims = batch;
    dims.insert(dims.end(), {rows, columns});
    return dims;
  };
  const int64_t inner = left.dim(-1);
  const int64_t columns = right.dim(transposeRight ? -2 : -1);
  Tensor result = call.allocate(dtype, batched(left.dim(-2), columns));
  call.spend(static_cast<double>(result.size()) * static_cast<double>(inner));
  if (result.size() == 0) return result;
  std::memset(result.mutableBytes(), 0, result.bytes().size());
  const Tensor a = broadcastTo(call, left, batched(left.dim(-2), inner)).cast(dtype);
  const bool isShared = right.rank() == 2;
  const Tensor b =
      (isShared ? right : broadcastTo(call, right, batched(right.dim(-2), right.dim(-1))))
          .cast(dtype);
  const int64_t rows = isShared ? result.size() / columns : left.dim(-2);
  const auto multiply = [&]<class T>(T) {
    for (int64_t i = 0; i * rows * columns < result.size(); ++i)
      addProduct<T>({a.data<T>().data() + i * rows * inner, rows, inner},
                    {b.data<T>().data() + i * inner * columns, b.dim(-2), b.dim(-1)},
                    transposeRight, result.mutableData<T>().data() + i * rows * columns);
  };
  dtype == DType::F32 ? multiply(float{}) : multiply(double{});
  return result;
}

Tensors matMul(const Call& call) {
  const Tensor& a = numeric(call.operand(0));
  const Tensor& b = numeric(call.operand(1));
  require(a.rank() > 0 && b.rank() > 0, "an operand is a scalar");
  const Tensor product = productOf(call, a.rank() == 1 ? a.reshaped({1, a.size()}) : a,
                                   b.rank() == 1 ? b.reshaped({b.size(), 1}) : b, false);
  Ints dims = product.dims();
  if (a.rank() == 1) dims.erase(dims.end() - 2);
  if (b.rank() == 1) dims.pop_back();
  return {product.reshaped(dims).cast(a.dtype())};
}

Tensors gemm(const Call& call) {
  const op::Gemm given(call);
  const Tensor& a = numeric(given.a());
  require(a.rank() == 2 && numeric(given.b()).rank() == 2, "an operand is no matrix");
  const Tensor product = productOf(call, given.transposesA() ? transposed(call, a, {1, 0}) : a,
                                   *given.b(), given.transposesB());
  const double alpha = given.alpha();
  const double beta = given.beta();
  Doubles sums = product.toDoubles();
  const Doubles bias = given.c() && beta != 0
                           ? broadcastTo(call, numeric(given.c()), product.dims()).toDoubles()
                           : Doubles(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = alpha * sums[i] + beta * bias[i];
  return {call.make(a.dtype(), product.dims(), sums)};
}

/// A tensor with a label for each axis.
struct Factor {
  Tensor tensor;
  std::string labels;

  int64_t sizeOf(char label) const {
    const size_t axis = labels.find(label);
    return axis == std::string::npos ? 1 : tensor.dims()[axis];
  }
};

// One axis for each of `order`, of size 1 if the factor lacks it. Other labels are summed over, and
// one that occurs twice takes the diagonal.
Tensor arranged(const Call& call, const Factor& factor, std::string order) {
  const auto kept = std::ssize(order);
  for (const char label : factor.labels)
    if (order.find(label) == std::string::npos) order += label;
  Ints dims;
  for (const char label : order) dims.push_back(factor.sizeOf(label));
  Ints strides(order.size());
  const Ints own = stridesOf(factor.tensor.dims());
  for (int axis = 0; axis < factor.tensor.rank(); ++axis) {
    require(factor.tensor.dim(axis) == factor.sizeOf(factor.labels[axis]),
            "a diagonal's sizes differ");
    strides[order.find(factor.labels[axis])] += own[axis];
  }
  Tensor all = strided(call, factor.tensor, dims, 0, strides);
  if (kept == std::ssize(order)) return all;
  const Tensor summed = Tensor::ofInts(countingFrom(kept, std::ssize(order) - kept));
  return call.run(Op::ReduceSum, {&all, &summed}, {{"keepdims", 0}});
}

// As one batch of matrix products. The result keeps the labels that are `needed`.
Factor multiplied(const Call& call, const Factor& a, const Factor& b, const std::string& needed) {
  std::string batch, rows, inner, columns;
  for (const char label : std::set(needed.begin(), needed.end())) {
    const bool isLeft = a.labels.find(label) != std::string::npos;
    const bool isRight = b.labels.find(label) != std::string::npos;
    if (isLeft || isRight) (!isRight ? rows : !isLeft ? columns : batch) += label;
  }
  for (const char label : std::set(a.labels.begin(), a.labels.end()))
    if (needed.find(label) == std::string::npos && a.sizeOf(label) != 1 && b.sizeOf(label) != 1)
      inner += label;
  const auto matrices = [&](const Factor& factor, const std::string& first,
                            const std::string& second) {
    Ints dims;
    for (const char label : batch) dims.push_back(factor.sizeOf(label));
    for (const std::string* group : {&first, &second}) {
      dims.push_back(1);
      for (const char label : *group) dims.back() *= factor.sizeOf(label);
    }
    return withDims(arranged(call, factor, batch + first + second), dims);
  };
  const Tensor product =
      productOf(call, matrices(a, rows, inner), matrices(b, inner, columns), false);
  Ints dims(product.dims().begin(), product.dims().end() - 2);
  for (const char label : rows) dims.push_back(a.sizeOf(label));
  for (const char label : columns) dims.push_back(b.sizeOf(label));
  return {product.reshaped(dims), batch + rows + columns};
}

Tensors einsum(const Call& call) {
  const DType dtype = numeric(call.operand(0)).dtype();
  const std::optional<EinsumLabels> labels = op::Product(call).labels();
  if (!labels) throw CannotRun("the equation does not fit", true);
  const auto factorAt = [&](int i) {
    return Factor{numeric(call.operand(i)).cast(sumTypeOf(call, dtype)), labels->operands[i]};
  };
  Factor product = factorAt(0);
  for (int i = 1; i < call.operandCount(); ++i) {
    const std::string needed =
        std::accumulate(labels->operands.begin() + i + 1, labels->operands.end(), labels->result);
    product = multiplied(call, product, factorAt(i), needed);
  }
  return {arranged(call, product, labels->result).cast(dtype)};
}

}  // namespace

void defineProducts(Definitions& table) {
  using enum Op;
  constexpr uint32_t kTraits = kProduct | kWeighted;
  table.add({MatMul}, {kTraits, shaped<ofMatMul>, productAxes, {}, matMul});
  table.add({Gemm}, {kTraits, shaped<ofGemm>, productAxes, {}, gemm});
  table.add({Einsum}, {kTraits, shaped<ofEinsum>, productAxes, {}, einsum});
  table.add({Attention}, {kWeighted});
}

}  // namespace ops
}  // namespace cellfuse
