#include "targets/tflite/int8_error.h"

#include <algorithm>
#include <map>

#include "ir/walk.h"
#include "ops/views.h"
#include "quantize/error.h"
#include "quantize/model_error.h"
#include "rewrite/patch.h"
#include "targets/lower/cells.h"

namespace cellfuse::tflite_writer {
namespace {

using quantize::Int8Rows;

// The cell with `round` applied to each tensor that the fused operator takes as int8.
CellSpec withRoundedGates(CellSpec spec, const std::function<Tensor(const Tensor&)>& round) {
  const int64_t units = spec.units();
  for (Tensor* all : {&spec.w, &spec.r, spec.peepholes ? &*spec.peepholes : nullptr}) {
    Tensors gates;
    for (int64_t first = 0; all && first < all->dim(0); first += units)
      gates.push_back(round(all->rows(first, units)));
    if (all) *all = compute(Op::Concat, gates);
  }
  if (spec.projection) spec.projection = round(*spec.projection);
  return spec;
}

/// Makes a copy of a graph compute as the hybrid kernels will.
class HybridTwin {
 public:
  HybridTwin(const Graph& graph, const RoundedWeights& rounded)
      : graph_(graph.clone()), rounded_(rounded) {
    walk(graph_->body(), [&](Node& node) { visit(node); });
  }

  const Graph& graph() const { return *graph_; }
  const std::vector<QuantizedLayer>& layers() const { return layers_; }

  void round(const Node& node, Tensor& x) const {
    const auto found = roundsImages_.find(&node);
    if (found == roundsImages_.end() || x.size() == 0) return;
    x = quantize::roundedToBytes(x, found->second ? x.size() / x.dim(0) : x.dim(-1));
  }

 private:
  const Int8Rows* find(const Tensor& weights) const {
    const auto found = rounded_.find(weights);
    return found == rounded_.end() ? nullptr : &found->second;
  }

  void visit(Node& node) {
    if (isCell(node.op())) return roundCell(node);
    const bool isTable = node.is(Op::Gather);
    const bool isConvolution =
        node.is(Op::ChannelsLast) && op::ChannelsLast(node).operation() == Op::Conv;
    if (!isTable && !isConvolution && !node.is(Op::MatMul)) return;
    const int position = isTable ? 0 : 1;
    const Value* given = node.operand(position);
    if (!given->constant()) return;
    const auto turned = [&](const Tensor& tensor) {
      return node.is(Op::MatMul) ? compute(Op::Transpose, {tensor}) : tensor;
    };
    // Weights that several nodes share are reported once.
    const auto [entry, isNew] = replacements_.try_emplace({given->id(), node.op()});
    const Tensor weights = isNew ? turned(*given->constant()) : Tensor();
    if (const Int8Rows* stored = isNew ? find(weights) : nullptr) {
      const Ints matrix{weights.dim(0), weights.size() / weights.dim(0)};
      const Tensor exact = weights.reshaped(matrix);
      const Tensor rough = stored->restored().reshaped(matrix);
      const char* kind = isTable ? "embedding" : isConvolution ? "convolution" : "product";
      layers_.push_back({node.loc(), kind, std::ssize(weights.bytes()), stored->bytes(),
                         (isTable ? quantize::lookupError : quantize::productError)(exact, rough)});
      entry->second = graph_->constant(turned(rough.reshaped(weights.dims())));
    }
    if (!entry->second) return;
    node.setOperand(position, entry->second);
    if (!isTable) roundInputOf(node, isConvolution);
  }

  void roundInputOf(Node& product, bool isImage) {
    Node* marker = Builder(product).addNode(Op::Identity, {product.operand(0)}, 1, {});
    product.setOperand(0, marker->result());
    roundsImages_[marker] = isImage;
  }

  // The two directions of a layer have one name, and one entry.
  void addCell(QuantizedLayer layer, bool isReversed) {
    const auto forward = std::ranges::find_if(layers_, [&](const QuantizedLayer& other) {
      return isReversed && other.name == layer.name && other.kind == layer.kind;
    });
    if (forward == layers_.end()) return layers_.push_back(std::move(layer));
    forward->floatBytes += layer.floatBytes;
    forward->bytes += layer.bytes;
    forward->error = std::max(forward->error, layer.error);
  }

  // As a loop, because the state is rounded at every step.
  void roundCell(Node& node) {
    Cell cell = Cell::of(node);
    QuantizedLayer layer{.name = node.loc(), .kind = std::string(nameOf(cell.spec.kind))};
    const CellSpec exact = cell.spec;
    cell.spec = withRoundedGates(exact, [&](const Tensor& weights) {
      const Int8Rows* stored = find(weights);
      if (!stored) return weights;
      layer.floatBytes += std::ssize(weights.bytes());
      layer.bytes += stored->bytes();
      return stored->restored().reshaped(weights.dims());
    });
    if (layer.bytes == 0) return;
    layer.error = quantize::cellError(exact, cell.spec);
    addCell(std::move(layer), cell.spec.reverse);

    Builder b(node);
    const Values results = lowering::expandCell(b, cell);
    const auto isOperand = [&](const Value* value) {
      return std::ranges::count(node.operands(), value) > 0;
    };
    const auto roundProduct = [&](Node& added) {
      if (added.is(Op::MatMul) || added.is(Op::Gemm)) roundInputOf(added, false);
    };
    for (Node* added : nodesBehind(results, *node.parent(), isOperand)) {
      roundProduct(*added);
      if (added->is(Op::Scan)) walk(added->region(0), roundProduct);
    }
    for (Value* result : node.results()) result->replaceAllUsesWith(results[result->index()]);
    eraseIfDead(node);
  }

  std::unique_ptr<Graph> graph_;
  const RoundedWeights& rounded_;
  std::vector<QuantizedLayer> layers_;
  std::map<std::pair<uint32_t, Op>, Value*> replacements_;
  /// For each node that stands for rounding: whether each image has one range, or each row.
  std::map<const Node*, bool> roundsImages_;
};

}  // namespace

Status checkScalesOfGates(const Node& cell) {
  constexpr double kTolerableError = 0.2;
  constexpr double kWorthALoop = 2;
  const CellSpec spec = Cell::of(cell).spec;
  if (spec.w.size() + spec.r.size() < kFewestForInt8) return ok();
  const auto errorWith = [&](bool hasScalesByRow) {
    return quantize::cellError(
        spec, withRoundedGates(spec, [&](const Tensor& weights) {
          const int64_t rows = hasScalesByRow ? weights.dim(0) : 1;
          const std::optional<Int8Rows> stored = quantize::quantizeRows(
              weights.reshaped({rows, weights.size() / rows}), quantize::RowUse::Plain);
          return stored ? stored->restored().reshaped(weights.dims()) : weights;
        }));
  };
  const double byGate = errorWith(false);
  if (byGate < kTolerableError) return ok();
  const double byRow = errorWith(true);
  if (!(byGate > kWorthALoop * byRow)) return ok();
  return refuse(
             Reason::Precision, cell.loc(),
             "the fused operator has one int8 scale for each gate, and an error of {:.0f}%; with "
             "one for each row it is {:.0f}%",
             100 * byGate, 100 * byRow)
      .advise("--require-fused keeps the fused operator");
}

void reportInt8Errors(const std::vector<Graph*>& graphs, const RoundedWeights& rounded,
                      Report& report) {
  for (const Graph* graph : graphs) {
    const HybridTwin twin(*graph, rounded);
    if (twin.layers().empty()) continue;
    std::ranges::copy(twin.layers(), std::back_inserter(report.quantized));
    const std::optional<double> error =
        quantize::modelError(*graph, twin.graph(), std::bind_front(&HybridTwin::round, &twin));
    report.quantizationError = std::max(report.quantizationError, error);
  }
  if (std::optional<Warning> large = quantize::warningOfError(report))
    report.warnings.push_back(
        std::move(*large).advise("try it on your own data; --quantize float16 loses far less"));
}

}  // namespace cellfuse::tflite_writer
