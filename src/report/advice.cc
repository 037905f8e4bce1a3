#include "report/advice.h"

namespace cellfuse::report {
namespace {

std::string_view byTarget(Target target, std::string_view onnx, std::string_view tflite,
                          std::string_view micro = {}) {
  if (writesOnnx(target)) return onnx;
  return target == Target::TfliteMicro && !micro.empty() ? micro : tflite;
}

// Where TFLite's advice does not hold. C's kernels have every cell that is recognised.
std::string_view adviceInC(Reason reason) {
  switch (reason) {
    case Reason::Activation:
      return adviceFor(reason, Target::Onnx);
    case Reason::Mask:
      return "At a masked step keep every state as it was, under one mask that does not depend on "
             "them, and output zeros or the kept state.";
    case Reason::LayerNorm:
      return "Normalise each gate by itself, as TFLite's LSTM does, or normalise between the "
             "layers "
             "rather than inside the cell.";
    default:
      return {};
  }
}

}  // namespace

std::string_view adviceFor(Reason reason, Target target) {
  if (const std::string_view own = target == Target::C ? adviceInC(reason) : ""; !own.empty())
    return own;
  switch (reason) {
    case Reason::Usage:
      return "Correct the option or leave it out; `cellfuse convert --help` describes each.";
    case Reason::Io:
      return "Check the path and its permissions, that the model's other files lie beside it, and "
             "that the disk has room.";
    case Reason::UnknownFormat:
      return "Give an ONNX, TensorFlow, Keras, TFLite or CNTK model. Export a PyTorch model with "
             "`torch.onnx.export` first.";
    case Reason::MalformedModel:
      return "Copy or export the model again, and check that its own framework loads it.";
    case Reason::UnsupportedOperator:
      return "Cut that part away with `--inputs` and `--outputs`, or write it with other "
             "operators; `cellfuse ops` lists those that are read.";
    case Reason::UnsupportedFeature:
      return "Change what the message names and export the model again, or cut that part away "
             "with `--inputs` and `--outputs`.";
    case Reason::UnknownTensor:
      return "Use a name that the model has; `cellfuse inspect MODEL` shows its inputs and "
             "outputs.";
    case Reason::AmbiguousInterface:
      return "Say what to convert, with `--inputs` and `--outputs` or with `--signature`.";
    case Reason::UnknownRank:
      return "Give the input's shape, as in `--shape NAME=1,T,40`. A word stays an open size.";
    case Reason::Opset:
      return "Raise `--opset`, or leave it out to get the first that can express the model.";
    case Reason::Limit:
      return "Convert a part of the model, with `--inputs` and `--outputs`, or export it with "
             "loops rather than unrolled steps.";
    case Reason::Internal:
    case Reason::CheckFailed:
      return "This is a bug in cellfuse, not in the model. Please report it, with the model.";
    case Reason::LooksAhead:
      return "Make the layer causal, cut it away with `--inputs` and `--outputs`, or convert "
             "without `--stream`.";

    case Reason::DataDependentExit:
      return "Run a number of steps that is known before the loop starts, and cut the outputs "
             "afterwards. Or export one step, with its state as inputs and outputs, and keep the "
             "loop in your own program.";
    case Reason::IrregularLoop:
      return "Count from 0 to the sequence's length in steps of 1, and read one step each time. "
             "If the length is open, fixing it with `--shape` may be enough.";
    case Reason::NotACell:
      return "Move this node's work out of the recurrence, before the layer or behind it, or train "
             "a standard LSTM, GRU or RNN. Attention, a normalised state, zoneout and an "
             "output that is fed back have no place in a fused operator.";
    case Reason::VariableWeights:
      return "Export the weights as constants, not as inputs. In PyTorch, leave `export_params` on "
             "and `keep_initializers_as_inputs` off. A scale on the state must be a constant too. "
             "`--set` makes a constant of a small input.";
    case Reason::CellClip:
      return byTarget(
          target, "Export the model without the clip, or convert to TFLite, whose LSTM can clip.",
          "Clip only the cell state or the projection, to the same bound on both sides.",
          "Export the model without the clip, or convert for LiteRT with "
          "`--target tflite`.");
    case Reason::Activation:
      if (target == Target::OpenVino)
        return "Use one activation for all the gates, and only Sigmoid, Tanh and Relu, which are "
               "all that OpenVINO's cells have.";
      return byTarget(
          target,
          "Use one activation for all the gates, and only those that ONNX has: "
          "Sigmoid, Tanh, Relu, HardSigmoid, LeakyRelu, ThresholdedRelu, ScaledTanh, "
          "Affine, Elu, Softsign and Softplus.",
          "Train an LSTM with sigmoid gates, and either tanh or ReLU for both the "
          "candidate and the output; or an RNN with tanh, ReLU or sigmoid. ONNX's "
          "operators have more activations.",
          "Train an LSTM with sigmoid gates, and tanh for the candidate and the output.");
    case Reason::StateEscapes:
      return "Use the cell state only after the last step. If it is just an output that you do "
             "not need, leave it out with `--outputs`.";
    case Reason::Mask:
      return byTarget(
          target,
          "At a masked step keep every state as it was, under one mask that does not "
          "depend on them, and output zeros or the kept state. If the gates are clipped, "
          "or are no sigmoids, leave the final cell state unused.",
          "At a masked step keep every state as it was, and output zeros or the kept "
          "state. With layer normalisation, leave the final cell state unused.",
          "Export the model without a mask or lengths, and feed it no padding; or "
          "convert for LiteRT with `--target tflite`.");
    case Reason::Precision:
      return byTarget(target, "Export the model in float32, with no casts inside the step.",
                      "Export the model in float32, with no casts inside the step. If int8 weights "
                      "are the cause, use `--quantize float16`.");
    case Reason::CheckInconclusive:
      return "Check that the layer's weights are finite, and give the inputs' sizes with "
             "`--shape`. If that changes nothing, please report it, with the model.";
    case Reason::SearchLimit:
      return "Export the layer as a loop, or compute what reads its outputs after all the steps.";
    case Reason::Slower:
      return "Keep the layer as it is, which is faster. It fuses with fewer units, or with a full "
             "recurrent matrix for every gate.";
    case Reason::Stopped:
      return "Leave `--stop-after` out to get a result.";
    case Reason::LayerNorm:
      return byTarget(
          target,
          "Convert for LiteRT, with `-o NAME.tflite`: its LSTM can normalise its gates. Or train "
          "with the normalisation between the layers rather than inside the cell.",
          "Convert for LiteRT with `--target tflite`, whose LSTM can normalise its gates. Or train "
          "with the normalisation between the layers rather than inside the cell.");
    case Reason::NoFusedOperator:
      if (target == Target::OpenVino) return "Train an LSTM without peepholes, a GRU or an RNN.";
      return byTarget(target, "Train an LSTM, a GRU or an RNN.",
                      "Train an LSTM instead, or convert to ONNX, which has a GRU.",
                      "Train an LSTM without peepholes, which is all that TFLite Micro fuses.");
    case Reason::BatchAssumed:
      return "Give the batch size, as in `--shape NAME=1,T,40`.";

    case Reason::StateReset:
      return "Export the model with its state as inputs and outputs, and pass it on from call to "
             "call.";
    case Reason::CellClipDropped:
      return "If the cell state can reach the clip, convert without `--drop-cell-clip`.";
    case Reason::Dequantized:
      return "Convert the float model that this one was made from, if you have it. `--dequantize` "
             "computes this one in plain float.";
    case Reason::LiveDropout:
      return "Switch it off with `--set`, if an input controls it, or export the model again "
             "without its dropout.";
    case Reason::Calibration:
      return "Give an array of real samples for each input, under the input's name.";
    case Reason::NoFuse:
      return "To have it fused, leave `--no-fuse` out, and give the batch a number in `--shape`.";
    case Reason::Narrowed:
      return "Feed and read 32-bit integers. LiteRT keeps int64: convert with `--target tflite`.";
    case Reason::NotQuantized:
      return "Of the recurrent layers, only a fused LSTM can be int8. One that stays in float "
             "loses no accuracy.";
  }
  return {};
}

}  // namespace cellfuse::report
