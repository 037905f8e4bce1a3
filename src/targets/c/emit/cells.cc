// Cells, as calls of kernels/cells.h.

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/cell.h"
#include "ops/interpreter.h"
#include "targets/c/emit/emitter.h"
#include "targets/c/print/expressions.h"

namespace cellfuse::c_writer {
namespace {

// In the order of Activation::Kind.
constexpr const char* kActivationNames[] = {
    "cf_sigmoid_row",     "cf_tanh_row",         "cf_relu_row",
    "cf_affine_row",      "cf_leaky_relu_row",   "cf_thresholded_relu_row",
    "cf_scaled_tanh_row", "cf_hard_sigmoid_row", "cf_elu_row",
    "cf_softsign_row",    "cf_softplus_row"};

// The rows whose input products are computed together. Weights that stay in the cache anyway need
// few, which saves memory. Large ones should be fetched seldom.
int64_t blockOf(const CellSpec& spec, const Dim& steps, const Dim& batch) {
  constexpr int64_t kSmall = 8 << 10;
  constexpr int64_t kLarge = 96 << 10;
  const int64_t weights = spec.w.size() + spec.r.size();
  int64_t block = weights <= kSmall ? 6 : weights <= kLarge ? 48 : 192;
  if (!batch.isConstant() || batch.value() > 1) block = std::max<int64_t>(block, 48);
  const Dim rows = minOf(steps * batch, block);
  return rows.isConstant() ? std::max<int64_t>(rows.value(), 1) : block;
}

// Writes the fields of a cf_cell, and notes the tables that they point to.
class CellConstant {
 public:
  CellConstant(Emitter& e, const CellSpec& spec, int64_t block) : e_(e) {
    const int64_t units = spec.units();
    const bool resetsFirst = spec.kind == CellKind::Gru && !spec.resetAfter;
    const bool isNormalized = spec.layerNorm.has_value();
    field("inputs, units, outputs",
          {number(spec.inputSize()), number(units), number(spec.outputSize())});
    field("width, block", {number(wholePanels(spec.w.dim(0))), number(block)});
    field("input weights, bias", {matrix(spec.w), vector(isNormalized ? std::nullopt : spec.bias)});
    field("recurrent weights", {matrix(resetsFirst ? spec.r.rows(0, 2 * units) : spec.r)});
    field("second weights, bias",
          {matrix(resetsFirst ? spec.r.rows(2 * units, units) : spec.projection),
           vector(secondBiasOf(spec))});
    const Tensor normBias = spec.bias.value_or(Tensor::zeros(DType::F32, {spec.w.dim(0)}));
    field("peepholes, layer norm", {vector(spec.peepholes), vector(spec.layerNorm),
                                    vector(isNormalized ? std::optional(normBias) : std::nullopt)});
    for (size_t i = 0; const char* role : {"gates", "candidate", "output"}) {
      const Activation& f = spec.activations[std::min(i++, spec.activations.size() - 1)];
      field(role, {fmt::format("{{{}, {}, {}}}", kActivationNames[static_cast<size_t>(f.kind)],
                               floatLiteral(f.alpha), floatLiteral(f.beta))});
    }
    field("clips", {floatLiteral(spec.clip.value_or(-1)), floatLiteral(spec.cellClip.value_or(-1)),
                    floatLiteral(spec.projectionClip.value_or(-1))});
  }

  std::string text;
  Arrays tables;

 private:
  static std::string number(int64_t value) { return std::to_string(value); }

  static std::optional<Tensor> secondBiasOf(const CellSpec& spec) {
    if (!spec.recurrentBias) return spec.projectionBias;
    return compute(Op::Concat,
                   {Tensor::zeros(DType::F32, {2 * spec.units()}), *spec.recurrentBias});
  }

  void field(std::string_view comment, const Strings& values) {
    text += fmt::format("      {}, /* {} */\n", fmt::join(values, ", "), comment);
  }
  std::string pointerTo(const Tensor& tensor) {
    return e_.address(tables.emplace_back(e_.table(tensor)));
  }
  std::string matrix(const std::optional<Tensor>& rows) {
    return rows ? pointerTo(packed(compute(Op::Transpose, {*rows}))) : "NULL";
  }
  std::string vector(const std::optional<Tensor>& elements) {
    return elements ? pointerTo(paddedToPanels(*elements, kPanel)) : "NULL";
  }

  Emitter& e_;
};

// A mask or a state may have one row for all.
Dim batchOf(Emitter& e, const Cell& cell) {
  Dim batch = e(cell.x).sizes()[1];
  for (const Value* other : {cell.mask, cell.h0, cell.c0})
    if (other)
      if (const Dim both = broadcast(batch, e(other).sizes().at(other == cell.mask ? 1 : 0));
          both.isKnown())
        batch = both;
  return batch;
}

// A pointer to a sequence's first step, and the strides of its steps and rows.
std::string walkOf(Emitter& e, const std::optional<Array>& sequence, bool isReversed) {
  if (!sequence) return "NULL, 0, 0";
  const Dim steps = sequence->sizes()[0];
  const Array x = isReversed ? sequence->sliced(0, maxOf(steps - 1, 0), steps, -1) : *sequence;
  return fmt::format("{}, {}, {}", e.address(x), e.text(x.stride(0)), e.text(x.stride(1)));
}

Array zeroWhereEmpty(Emitter& e, const Array& state, const Dim& steps,
                     const std::optional<Array>& mask) {
  const Array hasSteps = mask ? e.reduce(Op::Max, mask->permuted({1, 0}), 1).repeated(1, 1)
                              : e.cast(Array::number(steps), DType::Bool);
  return e.apply(Op::Where, {hasSteps, state, scalarOf(DType::F32, 0)});
}

}  // namespace

Arrays emitCell(Emitter& e, const Node& node) {
  if (!isCell(node.op())) return {};
  const Cell cell = Cell::of(node);
  const CellSpec& spec = cell.spec;
  e.markRecurrent();
  Array x = e(cell.x);
  const Dim steps = x.sizes()[0];
  const Dim batch = batchOf(e, cell);
  e.requireEqual(x.sizes()[2], spec.inputSize());
  if (!x.isStored() || (!x.stride(2).is(1) && spec.inputSize() > 1)) x = e.copy(x);
  x = e.broadcast(x.sliced(2, 0, spec.inputSize()), {steps, batch, spec.inputSize()});
  std::optional<Array> mask;
  if (cell.mask) mask = e.broadcast(e.stored(e(cell.mask)), {steps, batch});
  std::optional<Array> y;
  if (node.result(0)->isUsed()) y = e.allocate(DType::F32, {steps, batch, spec.outputSize()});

  const auto firstState = [&](const Value* given, int64_t size) {
    return e.copy(e.broadcast(given ? e(given) : scalarOf(DType::F32, 0), {batch, size}), kPanel);
  };
  Arrays states{firstState(cell.h0, spec.outputSize())};
  if (spec.kind == CellKind::Lstm) states.push_back(firstState(cell.c0, spec.units()));
  const int64_t block = blockOf(spec, steps, batch);
  const int64_t width = wholePanels(spec.w.dim(0));
  const int64_t secondWidth = spec.kind == CellKind::Gru ? width
                              : spec.projection          ? wholePanels(spec.outputSize())
                                                         : 0;
  const Array sums = e.allocate(DType::F32, {minOf(steps * batch, block), width}, kPanel);
  const Array second = e.allocate(DType::F32, {minOf(batch, block), secondWidth}, kPanel);

  const CellConstant constant(e, spec, block);
  const std::string text = fmt::format(
      "{{\n  static const cf_cell cell = {{\n{}  }};\n  const cf_sequence sequence = {{\n"
      "      {}, {}, /* steps, batch */\n      {}, /* x */\n      {}, /* mask */\n      {}, /* y "
      "*/\n"
      "      {}, {}, /* h, c */\n      {}, {}, /* scratch */\n  }};\n  cf_{}(&cell, "
      "&sequence);\n}}",
      constant.text, e.text(steps), e.text(batch), walkOf(e, x, spec.reverse),
      walkOf(e, mask, spec.reverse), walkOf(e, y, spec.reverse), e.address(states[0]),
      states.size() > 1 ? e.address(states[1]) : "NULL", e.address(sums), e.address(second),
      spec.kind == CellKind::Lstm  ? "lstm"
      : spec.kind == CellKind::Gru ? "gru"
                                   : "rnn");
  Arrays reads = constant.tables;
  Arrays writes{sums, second};
  reads.push_back(x);
  if (mask) reads.push_back(*mask);
  if (y) writes.push_back(*y);
  for (Arrays* used : {&reads, &writes}) used->insert(used->end(), states.begin(), states.end());
  e.add(Step::Kind::Call, text, reads, writes);

  Arrays results{y.value_or(Array())};
  for (const Array& state : states) {
    const bool isUsed = node.result(static_cast<int>(results.size()))->isUsed();
    results.push_back(spec.zeroWhenEmpty && isUsed ? zeroWhereEmpty(e, state, steps, mask) : state);
  }
  return results;
}

}  // namespace cellfuse::c_writer
