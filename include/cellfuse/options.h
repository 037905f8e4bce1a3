#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace cellfuse {

/// The size of an axis: unknown, a number, or a name that stands for one number wherever it occurs.
using Size = std::variant<std::monostate, int64_t, std::string>;

struct ShapeOption {
  std::string input;
  std::vector<Size> sizes;  ///< None for a scalar.
};

using Number = std::variant<int64_t, double>;

/// The value of an input that becomes a constant. It takes the input's element type.
struct ValueOption {
  std::string input;
  /// Row-major. One number fills the input's shape.
  std::vector<Number> elements;
  /// How the elements were written: none for one number. A vector is laid out in the input's shape.
  std::vector<int64_t> sizes;
};

/// What the result is for.
enum class Target {
  Onnx,
  Tflite,       ///< LiteRT, with its builtin operators only.
  TfliteMicro,  ///< A TFLite file that holds only what TFLite Micro runs.
  OpenVino,     ///< An ONNX file without the forms that OpenVINO computes wrongly or cannot load.
  C,            ///< A C99 source file and its header, which need no runtime.
};

/// Whether the result is an ONNX file.
constexpr bool writesOnnx(Target target) {
  return target == Target::Onnx || target == Target::OpenVino;
}

/// The axis along which a stream's input is cut into chunks. A negative one counts from the end.
struct TimeAxisOption {
  std::string input;
  int64_t axis = 0;
};

/// How the result stores its weights. Int16 has int8 weights and 16-bit activations.
enum class Quantization { None, Float16, Int8, Int16 };

struct Options {
  /// The tensors at which to cut the graph. Empty: the model's own, if that is unambiguous.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Overrides what the model declares. The last entry for an input wins.
  std::vector<ShapeOption> shapes;
  /// 13 or later. By default 17, or an ONNX source's own, raised only as needed.
  std::optional<int64_t> opset;
  /// Refuse a source whose quantised kernels the result can only approximate.
  bool strict = false;
  /// Promises that every mask is true up to some step and false after it, which saves packing.
  bool assumeRightPadded = false;

  /// New names for all the inputs, or all the outputs, in order. Empty: they keep theirs.
  std::vector<std::string> renameInputs;
  std::vector<std::string> renameOutputs;
  /// Inputs and outputs of four axes that the result has channels first, where the source has them
  /// last.
  std::vector<std::string> inputsAsNchw;
  std::vector<std::string> outputsAsNchw;

  /// Of a SavedModel: the tags of the graph and the name of the signature. Empty for the usual.
  std::vector<std::string> tags;
  std::string signature;
  /// TensorFlow's PlaceholderWithDefault nodes that keep their default, or become plain inputs.
  std::vector<std::string> useDefault;
  std::vector<std::string> ignoreDefault;

  /// Called after each stage with its name and the number of nodes. May be empty.
  std::function<void(std::string_view stage, int64_t nodes)> onProgress;
  /// A folder for the graph as text after each stage, and for a list of all patches. Empty for
  /// none.
  std::string dumpFolder;

  /// By default TFLite if the output's name ends in ".tflite", and otherwise ONNX.
  std::optional<Target> target;
  /// For TFLite: writes the steps of a layer that is not fused one after the other, without a loop.
  bool unroll = false;
  Quantization quantize = Quantization::None;
  /// The result takes a sequence in chunks, and has its state as further inputs and outputs.
  bool stream = false;

  /// Fail, and write nothing, if a recurrent layer is not fused.
  bool requireFused = false;
  /// Fill Report::before and Report::after, which toHtml() draws.
  bool pictures = false;

  /// Each call starts from the saved state, where the source keeps state between calls.
  bool resetState = false;
  /// Leaves out the bound on an LSTM's cell state, where that keeps the layer from fusing.
  bool dropCellClip = false;
  /// A quantised source becomes the plain float model, without its rounding and saturation.
  bool dequantize = false;
  /// With `dumpFolder`: ends the conversion after this many patches, and writes the graph as it is.
  std::optional<int64_t> stopAfter;

  /// The weights of a Keras model's JSON description. Empty: those that lie beside it.
  std::string weights;
  /// Inputs that become constants, and leave the interface. The last entry for an input wins.
  std::vector<ValueOption> values;
  /// With `stream`: the axes of time, where the model leaves that in doubt.
  std::vector<TimeAxisOption> timeAxes;

  /// For TFLite with `quantize`: an .npz or .npy file of sample inputs. The result then computes
  /// with integers throughout.
  std::string calibration;
  /// With `calibration`: the inputs and outputs are integers too.
  bool integerIo = false;
  /// For TFLite: writes cells without fused operators or variable tensors.
  bool noFuse = false;
};

}  // namespace cellfuse
