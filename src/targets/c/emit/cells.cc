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

// How a batch of one goes through the weights, as cf_order has it.
enum class Order : uint8_t { Forwards, ToAndFro, Sharing };
constexpr const char* kOrderNames[] = {"CF_FORWARDS", "CF_TO_AND_FRO", "CF_SHARING"};

struct Layout {
  int64_t pitch;
  int64_t width;
  int64_t block;
  /// Set if kernels/lone.h takes a batch of one.
  std::optional<Order> lone;
};

// Those kernels need whole panels for each gate. The zeros must not cost much flash.
bool suitsLoneKernels(const CellSpec& spec) {
  constexpr int64_t kFewZeros = 2 << 10;
  const int64_t zeros = (wholePanels(spec.units()) - spec.units()) * gateCountOf(spec.kind) *
                        (spec.inputSize() + spec.units());
  const bool hasOneProduct = spec.kind == CellKind::Lstm ? !spec.projection : spec.resetAfter;
  return hasOneProduct && spec.units() > 0 && !spec.peepholes && !spec.layerNorm &&
         zeros <= std::max(kFewZeros, (spec.w.size() + spec.r.size()) / 8);
}

// In floats: what a first-level cache holds, and what is so much more that sharing pays.
Order orderOf(const CellSpec& spec, const Dim& steps) {
  constexpr int64_t kCached = 8 << 10;
  constexpr int64_t kFarMore = 24 << 10;
  const int64_t ofStep = spec.r.size() + (provenAtMost(2, steps) ? 0 : spec.w.size());
  if (spec.r.size() >= kFarMore) return Order::Sharing;
  return ofStep > kCached ? Order::ToAndFro : Order::Forwards;
}

Layout layoutOf(const CellSpec& spec, const Dim& steps, const Dim& batch) {
  const bool mayBeLone = (batch.is(1) || !batch.isConstant()) && suitsLoneKernels(spec);
  const int64_t pitch = mayBeLone ? wholePanels(spec.units()) : spec.units();
  return {pitch, wholePanels(pitch * gateCountOf(spec.kind)), blockOf(spec, steps, batch),
          mayBeLone ? std::optional(orderOf(spec, steps)) : std::nullopt};
}

// The floats that cf_lone() keeps from run to run.
int64_t keptSizeOf(const Layout& layout) {
  if (layout.lone == Order::Sharing) return kPanel + layout.pitch + layout.width;
  return layout.lone == Order::ToAndFro ? 1 : 0;
}

// `gates` has the units of one gate after those of the other, along its first axis.
Tensor withPitch(const Tensor& gates, int64_t units, int64_t pitch) {
  if (pitch == units) return gates;
  Ints sizes = gates.dims();
  const int64_t count = sizes[0] / units;
  const Tensor byGate = gates.reshaped({count, units, gates.size() / sizes[0]});
  const Tensor pads = Tensor::fromInts(DType::I64, {6}, Ints{0, 0, 0, 0, pitch - units, 0});
  sizes[0] = count * pitch;
  return compute(Op::Pad, {byGate, pads}).reshaped(sizes);
}

// Writes the fields of a cf_cell, and notes the tables that they point to.
class CellConstant {
 public:
  CellConstant(Emitter& e, const CellSpec& spec, const Layout& layout) : e_(e) {
    const int64_t units = spec.units();
    const auto spaced = [&](const std::optional<Tensor>& gates) {
      return gates ? std::optional(withPitch(*gates, units, layout.pitch)) : std::nullopt;
    };
    const bool resetsFirst = spec.kind == CellKind::Gru && !spec.resetAfter;
    const bool isNormalized = spec.layerNorm.has_value();
    field("inputs, units, outputs",
          {number(spec.inputSize()), number(units), number(spec.outputSize())});
    field("pitch, width, block, order",
          {number(layout.pitch), number(layout.width), number(layout.block),
           kOrderNames[static_cast<size_t>(layout.lone.value_or(Order::Forwards))]});
    field("input weights, bias",
          {matrix(spaced(spec.w)), vector(isNormalized ? std::nullopt : spaced(spec.bias))});
    field("recurrent weights", {matrix(spaced(resetsFirst ? spec.r.rows(0, 2 * units) : spec.r))});
    field("second weights, bias",
          {matrix(resetsFirst ? spec.r.rows(2 * units, units) : spec.projection),
           vector(spec.recurrentBias ? spaced(resetBiasOf(spec)) : spec.projectionBias)});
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

  static Tensor resetBiasOf(const CellSpec& spec) {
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

std::string callOf(CellKind kind, const Layout& layout) {
  const std::string call =
      fmt::format("cf_{}(&cell, &sequence);\n", kind == CellKind::Lstm  ? "lstm"
                                                : kind == CellKind::Gru ? "gru"
                                                                        : "rnn");
  if (!layout.lone) return "  " + call;
  return "  if (CF_LANES > 1 && sequence.batch == 1) cf_lone(&cell, &sequence);\n  else " + call;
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
  const Layout layout = layoutOf(spec, steps, batch);
  const int64_t secondWidth = spec.kind == CellKind::Gru       ? layout.width
                              : spec.projection || layout.lone ? wholePanels(spec.outputSize())
                                                               : 0;
  const Array sums =
      e.allocate(DType::F32, {minOf(steps * batch, layout.block), layout.width}, kPanel);
  const Array second = e.allocate(DType::F32, {minOf(batch, layout.block), secondWidth}, kPanel);
  Arrays updated = states;
  std::string kept = "NULL";
  if (const int64_t size = keptSizeOf(layout); size > 0)
    kept = e.address(updated.emplace_back(e.addBuffer({Buffer::Role::State, DType::F32}, {size})));

  const CellConstant constant(e, spec, layout);
  const std::string text = fmt::format(
      "{{\n  static const cf_cell cell = {{\n{}  }};\n  const cf_sequence sequence = {{\n"
      "      {}, {}, /* steps, batch */\n      {}, /* x */\n      {}, /* mask */\n      {}, /* y "
      "*/\n"
      "      {}, {}, /* h, c */\n      {}, {}, {}, /* scratch, kept */\n  }};\n{}}}",
      constant.text, e.text(steps), e.text(batch), walkOf(e, x, spec.reverse),
      walkOf(e, mask, spec.reverse), walkOf(e, y, spec.reverse), e.address(states[0]),
      states.size() > 1 ? e.address(states[1]) : "NULL", e.address(sums), e.address(second), kept,
      callOf(spec.kind, layout));
  Arrays reads = constant.tables;
  Arrays writes{sums, second};
  reads.push_back(x);
  if (mask) reads.push_back(*mask);
  if (y) writes.push_back(*y);
  for (Arrays* used : {&reads, &writes}) used->insert(used->end(), updated.begin(), updated.end());
  e.add(Step::Kind::Call, text, reads, writes);

  Arrays results{y.value_or(Array())};
  for (const Array& state : states) {
    const bool isUsed = node.result(static_cast<int>(results.size()))->isUsed();
    results.push_back(spec.zeroWhenEmpty && isUsed ? zeroWhereEmpty(e, state, steps, mask) : state);
  }
  return results;
}

}  // namespace cellfuse::c_writer
