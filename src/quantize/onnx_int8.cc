#include "quantize/onnx_int8.h"

#include <algorithm>
#include <map>

#include "cells/cells.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "ops/interpreter.h"
#include "ops/quantized_lstm.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "quantize/error.h"
#include "quantize/weights.h"
#include "rewrite/patch.h"
#include "rewrite/term.h"

namespace cellfuse {
namespace quantize {
namespace {

// Below this many weights, rounding the input costs more than the product saves.
constexpr int64_t kFewestWeights = 1024;

const Tensor* largeMatrixOf(const Value* value) {
  const Tensor* tensor = value->constant();
  const bool fits = tensor && tensor->dtype() == DType::F32 && tensor->rank() == 2;
  return fits && tensor->size() >= kFewestWeights ? tensor : nullptr;
}

/// An LSTM's W or R as DynamicQuantizeLSTM takes it.
struct Stacked {
  Value* values;  ///< [directions, k, 4*H]
  Value* scales;  ///< [directions, 4*H]
  Value* zeroPoints;
};

Stacked stack(Builder& b, const std::vector<Int8Rows>& directions) {
  std::vector<Tensor> values;
  std::vector<Tensor> scales;
  for (const Int8Rows& rows : directions) {
    const int64_t count = rows.values.dim(0);
    values.push_back(
        compute(Op::Transpose, {rows.values}).reshaped({1, rows.values.dim(1), count}));
    scales.push_back(rows.scales.reshaped({1, count}));
  }
  const Tensor allScales = compute(Op::Concat, scales);
  return {b.constant(compute(Op::Concat, values)), b.constant(allScales),
          b.constant(Tensor::zeros(DType::I8, allScales.dims()))};
}

// The runtime takes one range from all of x, so what lies behind the lengths must not widen it.
Value* withoutPadding(Builder& b, Value* x, Value* lengths) {
  Value* steps = b.unsqueeze(b.iota(b.sizeOf(x, 0)), {1, 2});
  Value* isValid = b.add(Op::Less, {steps, b.unsqueeze(b.cast(lengths, DType::I64), {1})});
  return b.add(Op::Where, {isValid, x, b.scalar(DType::F32, 0)});
}

// A GRU or an RNN whose input is multiplied beforehand must still multiply it, by an identity. That
// pays only if its own matrix is much wider, too large for the cache, and read for few rows.
// Without VNNI, ONNX Runtime multiplies many rows no faster in int8.
bool gainsFromInputProduct(const Node& node) {
  constexpr int64_t kFewestWeightsOfInput = 1 << 19;
  constexpr int64_t kLeastWidening = 3;
  constexpr int64_t kMostRows = 2;
  const std::vector<CellSpec> directions = specsOfOnnxCell(node);
  const op::OnnxCell cell(node);
  // The padding of a masked layer would widen the range of x.
  if (directions.size() != 1 || directions[0].reverse || cell.lengths()) return false;
  const Tensor& w = directions[0].w;
  const Shape x = unpinned(cell.x()->shape());
  const Dim rows = x[1].isConstant() ? x[0] * x[1] : x[0];
  return rows.isConstant() && rows.value() <= kMostRows && w.size() >= kFewestWeightsOfInput &&
         w.dim(1) >= kLeastWidening * w.dim(0);
}

Node& takeOutInputProduct(Node& node) {
  const op::OnnxCell cell(node);
  const Tensor& w = *cell.w()->constant();
  const int64_t rows = w.dim(1);
  Builder b(node);
  Value* matrix = b.constant(compute(Op::Transpose, {w.reshaped({rows, w.dim(2)})}));
  Node* product = b.addNode(Op::MatMul, {cell.x(), matrix}, 1);
  // The runtime computes the identity as it loads the model.
  Value* square = b.addNode(Op::ConstantOfShape, {b.ints({rows, rows})}, 1)->result();
  Value* identity = b.addNode(Op::EyeLike, {square}, 1)->result();
  node.setOperand(cell.kX, product->result());
  node.setOperand(cell.kW, b.addNode(Op::Unsqueeze, {identity, b.ints({0})}, 1)->result());
  return *product;
}

class Quantizer {
 public:
  Quantizer(Target target, std::vector<Diagnostic>& warnings)
      : target_(target), warnings_(warnings) {}

  void visit(Node& node) {
    const bool isForOpenVino = target_ == Target::OpenVino;
    if (node.is(Op::LSTM) && !isForOpenVino) {
      if (const Status done = quantizeLstm(node); !done) warnings_.push_back(done.error());
    } else if (isOnnxCell(node.op())) {
      const bool isInPart = !isForOpenVino && gainsFromInputProduct(node);
      if (isInPart) quantizeProduct(takeOutInputProduct(node));
      warnings_.push_back(warning(Reason::NotQuantized, node.loc(),
                                  "this layer stays in float{}: {} has no quantised {}",
                                  isInPart ? ", but for the product of its input" : "",
                                  isForOpenVino ? "ONNX itself" : "ONNX Runtime", node.opName()));
    } else if (node.is(Op::MatMul) || node.is(Op::Gemm)) {
      quantizeProduct(node);
    } else if (node.is(Op::Gather)) {
      quantizeLookup(node);
    }
  }

  std::vector<QuantizedLayer> layers() && { return std::move(layers_); }

 private:
  struct Matrix {
    Value* values;
    Value* scales;
  };
  enum class Role : uint8_t { Factor, TransposedFactor, Table };

  static void apply(Patch patch) {
    const Status applied = std::move(patch).apply();
    CF_ASSERT(applied);
  }

  Status quantizeLstm(Node& node) {
    const auto staysFloat = [&](std::string_view why) {
      return refuse(Reason::NotQuantized, node.loc(), "this layer stays in float: {}", why);
    };
    const std::vector<CellSpec> directions = specsOfOnnxCell(node);
    if (directions.empty()) return staysFloat("it is no plain LSTM with constant float32 weights");
    QuantizedLayer layer{.name = node.loc(), .kind = "LSTM"};
    std::vector<Int8Rows> ws;
    std::vector<Int8Rows> rs;
    for (const CellSpec& spec : directions) {
      const std::optional<Int8Rows> w = quantizeRows(spec.w, RowUse::DotProduct);
      const std::optional<Int8Rows> r = quantizeRows(spec.r, RowUse::DotProduct);
      if (!w || !r) return staysFloat("a weight is not finite");
      CellSpec rough = spec;
      rough.w = w->restored();
      rough.r = r->restored();
      layer.error = std::max(layer.error, cellError(spec, rough));
      layer.floatBytes += std::ssize(spec.w.bytes()) + std::ssize(spec.r.bytes());
      layer.bytes += w->bytes() + r->bytes() + 2 * spec.w.dim(0);  // With the zero points.
      ws.push_back(*w);
      rs.push_back(*r);
    }

    Patch patch(node);
    const Stacked w = stack(patch, ws);
    const Stacked r = stack(patch, rs);
    Values operands = node.operands();
    operands.resize(8);
    if (operands[4]) operands[0] = withoutPadding(patch, operands[0], operands[4]);
    operands[1] = w.values;
    operands[2] = r.values;
    operands.insert(operands.end(), {w.scales, w.zeroPoints, r.scales, r.zeroPoints});
    Attributes attrs = node.attrs();
    attrs.erase("layout");
    attrs.set("hidden_size", directions.front().units());
    Node* quantized = patch.addNode(Op::Foreign, operands, node.resultCount(), attrs);
    quantized->setForeign({kRuntimeDomain, kQuantizedLstm});
    for (const Value* result : node.results())
      quantized->result(result->index())->setType(result->type());
    patch.replaceResults(node, quantized->results());
    auto& opsets = node.graph().opsets;
    if (std::ranges::none_of(opsets, [](const auto& set) { return set.first == kRuntimeDomain; }))
      opsets.emplace_back(kRuntimeDomain, 1);
    apply(std::move(patch));
    layers_.push_back(std::move(layer));
    return ok();
  }

  // Weights that several nodes share are quantised, and reported, once.
  const std::optional<Matrix>& matrixFor(const Node& node, const Value* weights, Role role) {
    const auto [entry, isNew] = matrices_.try_emplace({weights->id(), role});
    const Tensor* tensor = isNew ? largeMatrixOf(weights) : nullptr;
    if (!tensor) return entry->second;
    const bool isTable = role == Role::Table;
    const Tensor rows = role == Role::Factor ? compute(Op::Transpose, {*tensor}) : *tensor;
    const std::optional<Int8Rows> quantized =
        quantizeRows(rows, isTable ? RowUse::Plain : RowUse::DotProduct);
    if (!quantized) return entry->second;
    layers_.push_back({node.loc(), isTable ? "embedding" : "product", std::ssize(rows.bytes()),
                       quantized->bytes(),
                       (isTable ? lookupError : productError)(rows, quantized->restored())});
    Graph& graph = node.graph();
    entry->second = isTable ? Matrix{graph.constant(quantized->values),
                                     graph.constant(quantized->scales.reshaped({rows.dim(0), 1}))}
                            : Matrix{graph.constant(compute(Op::Transpose, {quantized->values})),
                                     graph.constant(quantized->scales)};
    return entry->second;
  }

  // In ONNX's own operators, which ONNX Runtime runs as one kernel.
  void quantizeProduct(Node& node) {
    const op::Gemm gemm(node);
    if (node.operand(0)->rank() < 1) return;
    const std::optional<Matrix>& matrix = matrixFor(
        node, node.operand(1), gemm.transposesB() ? Role::TransposedFactor : Role::Factor);
    if (!matrix) return;
    Patch b(node);

    Value* x = gemm.transposesA() ? b.transpose(node.operand(0), {1, 0}) : node.operand(0);
    const Values rounded = b.addMany(Op::DynamicQuantizeLinear, {x}, 3);
    Value* sums = b.add(Op::MatMulInteger, {rounded[0], matrix->values, rounded[2]});
    Value* scales = b.add(Op::Mul, {rounded[1], Term(b, matrix->scales) * gemm.alpha()});
    Value* y = b.add(Op::Mul, {b.cast(sums, DType::F32), scales});
    if (gemm.c()) y = Term(b, y) + Term(b, gemm.c()) * gemm.beta();
    y->setType(node.result()->type());
    b.replace(node.result(), y);
    apply(std::move(b));
  }

  void quantizeLookup(Node& node) {
    // Each row needs a scale of four bytes.
    constexpr int64_t kNarrowestRow = 4;
    const Tensor* table = largeMatrixOf(node.operand(0));
    if (!table || axisOf(node) != 0 || table->dim(1) < kNarrowestRow) return;
    const std::optional<Matrix>& matrix = matrixFor(node, node.operand(0), Role::Table);
    if (!matrix) return;
    Patch b(node);
    Value* rows = b.cast(b.add(Op::Gather, {matrix->values, node.operand(1)}), DType::F32);
    b.replace(node.result(),
              b.add(Op::Mul, {rows, b.add(Op::Gather, {matrix->scales, node.operand(1)})}));
    apply(std::move(b));
  }

  Target target_;
  std::vector<Diagnostic>& warnings_;
  std::vector<QuantizedLayer> layers_;
  std::map<std::pair<uint32_t, Role>, std::optional<Matrix>> matrices_;
};

}  // namespace
}  // namespace quantize

std::vector<QuantizedLayer> quantizeForOnnx(Graph& graph, Target target,
                                            std::vector<Diagnostic>& warnings) {
  quantize::Quantizer quantizer(target, warnings);
  walk(graph.body(), [&](Node& node) { quantizer.visit(node); });
  graph.sweep();
  return std::move(quantizer).layers();
}

}  // namespace cellfuse
