#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cellfuse {

/// Why a conversion failed, a layer was left alone, or a warning was given.
/// Programs may rely on the enumerators and on their codes; new ones are added at the end.
enum class Reason {
  // The conversion fails.
  Usage,                ///< An option is malformed or contradicts another.
  Io,                   ///< A file cannot be read or written.
  UnknownFormat,        ///< The file is not a model in a format that we read.
  MalformedModel,       ///< The model breaks its own format's rules.
  UnsupportedOperator,  ///< The outputs need operators that we cannot convert.
  UnsupportedFeature,   ///< A known operator or container is used in a way that we cannot convert.
  UnknownTensor,        ///< An option names a tensor that the model lacks.
  AmbiguousInterface,   ///< The inputs or outputs must be named.
  UnknownRank,          ///< A rank is needed that neither the file nor its uses settle.
  Opset,                ///< The requested opset cannot express the model.
  Limit,                ///< The model is past a documented limit.
  Internal,             ///< A bug in cellfuse.

  // A recurrent layer is converted, but not fused.
  DataDependentExit,  ///< The loop's condition reads computed state.
  IrregularLoop,      ///< The loop is counted, but does not walk over a sequence step by step.
  NotACell,           ///< The step computes something other than an LSTM, a GRU or an RNN.
  VariableWeights,    ///< The weights are not constants.
  CellClip,           ///< The cell state is clipped.
  Activation,         ///< The target has no such activation, or no such mix of them.
  StateEscapes,       ///< A value from inside the cell is needed at every step.
  Mask,               ///< Steps are skipped in a way that a fused operator cannot follow.
  Precision,          ///< The target has no fused kernel for the element type.
  CheckFailed,        ///< The result disagreed with the original: a bug in cellfuse.
  CheckInconclusive,  ///< The original could not be run, so the fusion could not be checked.

  // The conversion fails.
  StateReset,  ///< The source's state cannot be kept, and `resetState` was not given.

  // Warnings.
  CellClipDropped,  ///< `dropCellClip` took the clip off a cell state.
  Dequantized,      ///< Quantised kernels are computed in float. An error with `strict`.

  // A recurrent layer is converted, but not fused.
  LayerNorm,        ///< The gates are normalised, which the target's operator cannot do.
  NoFusedOperator,  ///< The target has no operator for this kind of cell.

  // Warnings about choices that the options left open.
  BatchAssumed,  ///< The target needs a batch size, and 1 was taken.
  NotQuantized,  ///< A layer stays in float.

  // The conversion fails.
  LooksAhead,  ///< A layer needs later steps, so the model cannot stream.

  // A recurrent layer is converted, but not fused.
  SearchLimit,  ///< The search for a cell was cut off, so the layer may well be one.

  // The conversion fails.
  Stopped,  ///< `stopAfter` ended it.

  // A recurrent layer is converted, but not fused.
  Slower,  ///< The fused operator would multiply by so many zeros that it takes longer.

  // A warning.
  LiveDropout,  ///< The result drops values at random, as in training.

  // The conversion fails.
  Calibration,  ///< The calibration data does not fit the model.

  // A recurrent layer is converted, but not fused.
  NoFuse,  ///< `noFuse` or an open batch asks for plain operators.

  // A warning.
  Narrowed,  ///< A port of 64-bit integers has 32 bits in the result.
};

/// The stable code of a reason, such as "cell-clip".
std::string_view codeOf(Reason reason);

/// An error, a warning or a refusal to fuse: a code, a place in the model, and what was found.
struct Diagnostic {
  Reason reason = Reason::Internal;
  std::string node;  ///< The name in the source model; empty when the whole file is meant.
  std::string message;
  std::vector<std::string> notes;  ///< Further findings and advice, one line each.
  bool advisesOption = false;      ///< A note names the option that helps.
};

}  // namespace cellfuse
