#pragma once

#include "ir/cell.h"
#include "ops/view.h"

namespace cellfuse::op {

/// What cells (ir/cell.h) and cf.Hold share.
template <class Site>
struct Masked {
  const Site& site;
  auto sequence() const { return site.operand(0); }
  auto mask() const { return site.operand(1); }
  auto firstState() const { return site.operand(2); }
};

template <class Site>
struct LengthMask {
  const Site& site;
  auto lengths() const { return site.operand(0); }
  auto steps() const { return site.operand(1); }
  bool isInRange() const { return site.attrs().getInt("in_range") != 0; }
  /// The lengths count the valid steps of another mask, which were moved to the front.
  bool isPacked() const { return site.attrs().getInt("packed") != 0; }
};

enum class Direction : uint8_t { Forward, Reverse, Bidirectional, Other };

/// ONNX's LSTM, GRU and RNN.
template <class Site>
struct OnnxCell {
  const Site& site;
  enum Operand : uint8_t { kX, kW, kR, kBias, kLengths, kH0, kC0, kPeepholes };

  auto x() const { return site.operand(kX); }
  auto w() const { return site.operand(kW); }
  auto r() const { return site.operand(kR); }
  auto bias() const { return site.operand(kBias); }
  auto lengths() const { return site.operand(kLengths); }
  auto h0() const { return site.operand(kH0); }
  auto c0() const { return site.operand(kC0); }
  auto peepholes() const { return site.operand(kPeepholes); }
  bool isBatchFirst() const { return site.attrs().getInt("layout") != 0; }
  bool couplesGates() const { return site.attrs().getInt("input_forget") != 0; }
  bool resetsAfter() const { return site.attrs().getInt("linear_before_reset") != 0; }
  std::optional<float> clip() const { return floatOf(site.attrs(), "clip"); }
  Strings activationNames() const { return site.attrs().getStrings("activations"); }
  Dim units() const {
    return site.attrs().has("hidden_size") ? Dim(site.attrs().getInt("hidden_size"))
                                           : sizeAlong(r(), 2);
  }
  Direction direction() const {
    return choiceOf<Direction>(site.attrs(), "direction", {"forward", "reverse", "bidirectional"});
  }
  int directionCount() const { return direction() == Direction::Bidirectional ? 2 : 1; }
  CellKind kind() const {
    return site.op() == Op::LSTM  ? CellKind::Lstm
           : site.op() == Op::GRU ? CellKind::Gru
                                  : CellKind::Rnn;
  }

  /// For all directions, one after the other. Nothing if runtimes read them in different ways,
  /// unless `bySpecification` settles that.
  std::optional<std::vector<cellfuse::Activation>> activations(bool bySpecification = false) const;
  /// Whether the weights are constants, of sizes that fit each other.
  bool hasPlainWeights() const;
  /// What each direction computes, but for coupled gates and the layout. Empty unless it has plain
  /// weights and activations.
  std::vector<CellSpec> specs(bool bySpecification = false) const;
};

}  // namespace cellfuse::op
