#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

// cf.Lstm, cf.Gru and cf.Rnn: one recurrent layer in one direction.
//
//   (x: [T,B,I], mask: bool[T,B]?, h0: [B,P]?, c0: [B,H]?, weights...) -> y: [T,B,P], h, c
//
// H is the number of units; P is H unless there is a projection; only an LSTM has c0 and c. An
// absent state is zero. Where the mask is false the step is skipped: the state is kept and y is
// zero. A reversed cell walks from T-1 to 0, and y stays aligned with x.
//
// With a(gate) = clip(x W' + h R' + bias) over that gate's rows, and activations (f, g, k):
//
//   RNN   h = f(a)
//   GRU   z, r = f(a(z)), f(a(r))                                 rows in the order z r n
//         n = g(clip(x W' + (r * h) R' + bias))                   or, with resetAfter,
//         n = g(clip(x W' + bias + r * (h R' + recurrentBias)))
//         h = z * h + (1 - z) * n
//   LSTM  i, u = f(a(i) + Pi * c), f(a(u) + Pu * c)               rows in the order i o u n
//         c = cellClip(u * c + i * g(a(n)))                       u is the forget gate
//         h = f(a(o) + Po * c) * k(c), then h = projectionClip(h projection' + projectionBias)
//
// Peephole terms are added before the clip. With layerNorm, a gate's sum without its bias is
// brought to mean 0 and variance 1 over the units, and then scaled; the bias is added last.

namespace cellfuse {

enum class CellKind : uint8_t { Lstm, Gru, Rnn };

/// "LSTM", "GRU" or "RNN".
std::string_view nameOf(CellKind kind);
int gateCountOf(CellKind kind);
/// Requires isCell(op).
CellKind kindOf(Op op);

/// The functions that ONNX's recurrent operators offer.
struct Activation {
  enum class Kind : uint8_t {
    Sigmoid,
    Tanh,
    Relu,
    Affine,           ///< alpha x + beta
    LeakyRelu,        ///< x < 0 ? alpha x : x
    ThresholdedRelu,  ///< x > alpha ? x : 0
    ScaledTanh,       ///< alpha tanh(beta x)
    HardSigmoid,      ///< clamp(alpha x + beta, 0, 1)
    Elu,              ///< x < 0 ? alpha (exp(x) - 1) : x
    Softsign,
    Softplus,
  };

  Kind kind = Kind::Tanh;
  float alpha = 0;  ///< 0 unless hasAlpha().
  float beta = 0;   ///< 0 unless hasBeta().

  static Activation identity() { return {Kind::Affine, 1, 0}; }
  /// By ONNX's name in any letter case, with the alpha and beta of the operator of that name.
  static std::optional<Activation> named(std::string_view name);
  std::string_view name() const;
  bool hasAlpha() const;
  bool hasBeta() const;
  float operator()(float x) const;
  bool operator==(const Activation&) const = default;
};

/// What a cell computes. The tensors have the dtype of x; G is the number of gates.
struct CellSpec {
  CellKind kind = CellKind::Lstm;
  Tensor w;                              ///< [G*H, I]
  Tensor r;                              ///< [G*H, P]
  std::optional<Tensor> bias;            ///< [G*H]
  std::optional<Tensor> recurrentBias;   ///< [H]; only with resetAfter.
  std::optional<Tensor> peepholes;       ///< [3*H], in the order i o u.
  std::optional<Tensor> projection;      ///< [P, H]
  std::optional<Tensor> projectionBias;  ///< [P]
  /// (f) for an RNN, (f, g) for a GRU, (f, g, k) for an LSTM.
  std::vector<Activation> activations;
  std::optional<float> clip;
  bool resetAfter = false;
  bool reverse = false;
  /// A row whose steps are all skipped ends in a zero state rather than in its initial one.
  bool zeroWhenEmpty = false;
  // Of an LSTM only.
  std::optional<float> cellClip;
  std::optional<float> projectionClip;
  std::optional<Tensor> layerNorm;  ///< [4*H]: the scales.

  /// What layer normalisation adds to the variance.
  static constexpr float kLayerNormEpsilon = 1e-8F;

  int64_t inputSize() const { return w.dim(1); }
  int64_t units() const { return w.dim(0) / gateCountOf(kind); }
  int64_t outputSize() const { return r.dim(1); }
};

/// What a cell node with these attributes and operands computes.
CellSpec specOf(CellKind kind, const Attributes& attrs, const std::vector<const Tensor*>& operands);
/// Nothing if all elements are zero.
std::optional<Tensor> unlessZero(const Tensor& tensor);

/// How the source spells a layer. An operator was fused there already.
enum class CellForm : uint8_t { Operator, Loop, Unrolled, Step };

/// As in Layer::form.
std::string nameOf(CellForm form);
CellForm formNamed(std::string_view name);
/// Of a cell node.
CellForm formOf(const Attributes& attrs);

/// Where a cell came from, for the report.
struct CellOrigin {
  CellForm form = CellForm::Operator;
  /// The largest difference that the numeric check saw; nothing if there was no fusion to check.
  std::optional<float> error;
  /// The size of a projection that was folded away, and the columns of x that folding it added.
  int64_t projection = 0;
  int64_t addedInputs = 0;
};

/// A cell node, unpacked. Builder::cell() packs one.
struct Cell {
  enum Operand : uint8_t {
    kX,
    kMask,
    kH0,
    kC0,
    kW,
    kR,
    kBias,
    kRecurrentBias,
    kPeepholes,
    kProjection,
    kProjectionBias,
    kLayerNorm
  };

  CellSpec spec;
  Value* x = nullptr;
  Value* mask = nullptr;
  Value* h0 = nullptr;
  Value* c0 = nullptr;
  CellOrigin origin;

  /// Requires isCell(node.op()) and a node that the verifier accepts.
  static Cell of(const Node& node);

  Op op() const;
  int resultCount() const { return spec.kind == CellKind::Lstm ? 3 : 2; }
  Values operands(Graph& graph) const;
  Attributes attributes() const;
};

/// Checks that a cell node's weights are constants whose sizes fit each other.
Status verifyCell(const Node& node);

}  // namespace cellfuse
