#include <algorithm>

#include "ir/cell.h"
#include "read/cntk/ops/lowering.h"

// OptimizedRNNStack keeps all weights in cuDNN's layout: W and R of each layer and direction, and
// after all those the two biases of each.

namespace cellfuse::cntk {
namespace {

using Kind = Activation::Kind;

struct StackKind {
  std::string_view name;
  CellKind cell;
  /// cuDNN's number of each of our gates. Its orders are i f g o and r z n.
  Ints gates;
  std::vector<Activation> activations;
};

/// Reads one block of gates after another.
class BlobReader {
 public:
  BlobReader(const Tensor& blob, const StackKind& kind, int64_t units, int64_t start)
      : blob_(blob), gates_(kind.gates), units_(units), position_(start) {}

  /// [gates * units, columns], with the gates in our order.
  Tensor take(int64_t columns) {
    const int64_t gateSize = units_ * columns;
    const size_t gateBytes = byteSizeOf(blob_.dtype(), gateSize);
    Tensor block = Tensor::uninitialized(blob_.dtype(), {std::ssize(gates_) * units_, columns});
    for (size_t i = 0; i < gates_.size(); ++i)
      blob_.bytes().copy(block.mutableBytes() + i * gateBytes, gateBytes,
                         byteSizeOf(blob_.dtype(), position_ + gates_[i] * gateSize));
    position_ += block.size();
    return block;
  }

 private:
  const Tensor& blob_;
  const Ints& gates_;
  int64_t units_;
  int64_t position_;
};

// A GRU's reset gate scales the second bias of the candidate, so that one stays apart.
void setBiases(CellSpec& spec, const Tensor& first, const Tensor& second) {
  const int64_t summed = first.size() - (spec.resetAfter ? spec.units() : 0);
  std::vector<double> sums = first.toDoubles();
  const std::vector<double> others = second.toDoubles();
  for (int64_t i = 0; i < summed; ++i) sums[i] += others[i];
  spec.bias = Tensor::fromDoubles(first.dtype(), {first.size()}, sums);
  if (spec.resetAfter)
    spec.recurrentBias =
        Tensor::fromDoubles(first.dtype(), {spec.units()}, {others.begin() + summed, others.end()});
}

Flows lowerRnnStack(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const std::string name = call.text("recurrentOp");
  const int64_t units = call.integer("hiddenSize");
  const int64_t layers = call.integer("numLayers");
  const int64_t directions = call.flag("bidirectional") ? 2 : 1;
  const StackKind kinds[] = {
      {"lstm", CellKind::Lstm, {0, 3, 1, 2}, {{Kind::Sigmoid}, {Kind::Tanh}, {Kind::Tanh}}},
      {"gru", CellKind::Gru, {1, 0, 2}, {{Kind::Sigmoid}, {Kind::Tanh}}},
      {"rnnTanh", CellKind::Rnn, {0}, {{Kind::Tanh}}},
      {"rnnReLU", CellKind::Rnn, {0}, {{Kind::Relu}}},
  };
  const StackKind* kind = std::ranges::find(kinds, name, &StackKind::name);
  if (kind == std::end(kinds)) call.unsupported("there is no recurrentOp {}", name);
  if (!x.isSequence() || x.staticRank() != 1 || !x.value->shape()[-1].isConstant())
    call.unsupported("its input, {}, is not a sequence of vectors of a fixed size",
                     x.value->shape().str());
  const Tensor* blob = call[1].value->constant();
  if (!blob) call.unsupported("its weights are not constant");

  // Dim's arithmetic cannot overflow.
  const Dim rows = Dim(directions * std::ssize(kind->gates)) * units;
  const Dim columns =
      x.value->shape()[-1] + Dim(layers - 1) * directions * units + Dim(layers) * units;
  const Dim needed = rows * (columns + 2 * layers);
  if (units < 1 || layers < 1 || !needed.is(blob->size()))
    call.malformed("it has {} weights, and its sizes need {}", blob->size(), needed.str());
  BlobReader matrices(*blob, *kind, units, 0);
  BlobReader biases(*blob, *kind, units, (rows * columns).value());

  Value* mask = x.lengths ? b.add(Op::LengthMask, {x.lengths, b.sizeOf(x.value, 0)}) : nullptr;
  Value* y = x.value;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layers > 1) b.setLoc(fmt::format("{}/layer{}", call.function.location(), layer));
    Values outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      Cell cell{.spec = {.kind = kind->cell,
                         .w = matrices.take(y->shape()[-1].value()),
                         .r = matrices.take(units),
                         .activations = kind->activations,
                         .resetAfter = kind->cell == CellKind::Gru,
                         .reverse = direction == 1},
                .x = y,
                .mask = mask};
      const Tensor first = biases.take(1);
      setBiases(cell.spec, first, biases.take(1));
      outputs.push_back(b.cell(cell)->result());
    }
    y = b.concat(outputs, 2);
  }
  return {x.with(y)};
}

constexpr Lowering kRnnStackLowerings[] = {{Primitive::OptimizedRNNStack, 2, 2, lowerRnnStack}};

}  // namespace

Lowerings rnnStackLowerings() { return kRnnStackLowerings; }

}  // namespace cellfuse::cntk
