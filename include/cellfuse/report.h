#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cellfuse/diagnostic.h"
#include "cellfuse/layer.h"
#include "cellfuse/options.h"
#include "cellfuse/picture.h"

namespace cellfuse {

/// An input or output of the converted model.
struct TensorInfo {
  std::string name;
  /// "tensor", "sequence", "optional-tensor", "optional-sequence" or "other".
  std::string kind;
  std::string dtype;                       ///< "f32", "i64", ...; empty if unknown.
  std::optional<std::vector<Size>> shape;  ///< Nothing if the rank is unknown.
  bool hasDefault = false;                 ///< Callers may leave this input out.
};

/// A layer whose weights the result holds as int8.
struct QuantizedLayer {
  std::string name;        ///< In the source.
  std::string kind;        ///< "LSTM", "product" or "embedding".
  int64_t floatBytes = 0;  ///< Of those weights before.
  int64_t bytes = 0;       ///< Of those weights now, with their scales.
  /// The largest difference from the float layer on random inputs, as a share of its largest
  /// output.
  double error = 0;
};

/// A tensor that lasts from one call of the result to the next.
struct StateInfo {
  std::string layer;  ///< The layer or variable of the source that it belongs to.
  /// The ports through which the caller passes it on. Empty if the result keeps it inside.
  std::string input;
  std::string output;
  std::string dtype;
  std::vector<Size> shape;
  /// It is a fused TFLite operator's, which keeps state also for a layer that had none in Keras.
  bool mayBeUnintended = false;
  /// It is inside the result, where resetting the interpreter's variables does not reach it.
  bool outlastsReset = false;
};

/// How the whole result compares with its source, on generated inputs.
struct ModelCheck {
  /// The largest difference at an output; nothing if the model could not be run.
  std::optional<double> error;
  /// Why it could not be run, or why the error says little. Empty otherwise.
  std::string limitation;
};

/// An input of a stream that is cut into chunks.
struct StreamInput {
  std::string name;
  int64_t axis = 0;  ///< Of time.
};

struct StreamOutput {
  std::string name;
  /// Of time. Nothing if the output is the answer for the input so far.
  std::optional<int64_t> axis;
  /// The steps that one chunk gives; 0 without time.
  int64_t stepsPerChunk = 0;
  /// The steps that the stream gives before the source's first. Without time: the chunks after
  /// which there is no answer yet.
  int64_t delay = 0;
  /// `axis` has outer * steps * inner entries, in that order. In [B*T,F], `outer` is B.
  Size outer = int64_t{1};
  Size inner = int64_t{1};
};

/// How a stream is fed.
struct StreamInfo {
  /// The fewest steps of a call. Each call takes a multiple of it.
  int64_t chunk = 1;
  /// The last steps of the input so far that an output without time leaves out. There are some
  /// where a source of fixed length ends within a chunk.
  int64_t unusedSteps = 0;
  std::vector<StreamInput> inputs;
  std::vector<StreamOutput> outputs;
};

/// One kind of builtin operator in a TFLite result.
struct OperatorUse {
  std::string name;     ///< "FULLY_CONNECTED"
  int64_t version = 1;  ///< The highest that occurs.
  int64_t count = 0;
};

/// What a device needs for a TFLite result.
struct Footprint {
  int64_t bytes = 0;  ///< Of the flatbuffer.
  /// Of all subgraphs, by name.
  std::vector<OperatorUse> operators;
  /// The oldest that has those: "TensorFlow Lite 2.9", or "TFLite Micro of March 2025".
  std::string oldestRuntime;
  /// For Micro: the size of an arena that is enough for its reference kernels.
  std::optional<int64_t> arenaBytes;
};

/// An input or output of integers. Each stands for scale * (integer - zeroPoint).
struct IntegerPort {
  std::string name;
  std::string dtype;
  double scale = 1;
  int64_t zeroPoint = 0;
};

// Each `error` below is the root mean square of the differences from the float model, as a share of
// that of the float model's output.

struct IntegerOutput {
  std::string name;
  double error = 0;
  double largestDifference = 0;
};

struct IntegerLayer {
  std::string name;  ///< In the source.
  std::string kind;  ///< "LSTM", "dense", "convolution", ...
  /// Of its activations; 0 if it computes in float only.
  int bits = 0;
  /// At the model's outputs, if no other layer rounds.
  double error = 0;
  /// Its operators that stay in float, and why.
  std::vector<std::string> floatOperators;
  std::string whyFloat;
};

/// A result that computes with integers.
struct IntegerInfo {
  /// The samples behind the ranges and the outputs' errors. With none, the source's own integers
  /// were kept.
  int64_t samples = 0;
  /// Of all outputs, which count alike.
  double error = 0;
  std::vector<IntegerOutput> outputs;
  std::vector<IntegerLayer> layers;
  /// The one of `layers` with the largest error. Empty if none has any.
  std::string worstLayer;
  std::vector<IntegerPort> ports;
};

/// What a conversion did, as far as it got.
struct Report {
  std::string sourcePath;
  std::string sourceFormat;      ///< "onnx", "tensorflow-graphdef", ...; empty if it was not read.
  std::string resultPath;        ///< Empty if nothing was written.
  std::string externalDataPath;  ///< Empty unless the weights are in a second file.
  int64_t opset = 0;             ///< Of the result; 0 for TFLite, and after an error.

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<Layer> layers;
  std::vector<Diagnostic> warnings;
  /// Why the model cannot be converted; nothing on success.
  std::optional<Diagnostic> error;

  Target target = Target::Onnx;
  /// The layers that would be loops were written step by step.
  bool isUnrolled = false;
  std::vector<QuantizedLayer> quantized;

  /// With Options::pictures: the model as it was read, and as it is written, if it got that far.
  std::optional<Picture> before;
  std::optional<Picture> after;

  std::vector<StateInfo> states;
  /// Each call takes a chunk of one long sequence, as Options::stream asks.
  bool isStream = false;
  /// Nothing if the conversion did not get that far.
  std::optional<ModelCheck> check;
  /// Nothing unless the result is a stream whose calls may be cut at any chunk.
  std::optional<StreamInfo> stream;
  /// Empty unless the result is source code.
  std::string headerPath;
  /// What quantising costs the whole model: the largest difference at an output, as a share of that
  /// output's largest value. Nothing if no layer is quantised, or the model could not be run.
  std::optional<double> quantizationError;
  /// Nothing unless the result is TFLite.
  std::optional<Footprint> footprint;
  /// Nothing unless the result computes with integers.
  std::optional<IntegerInfo> integer;
};

/// The report in the JSON format of docs/report.md.
std::string toJson(const Report& report);

/// The report as one page, which loads nothing and runs no script. It has the pictures of the model
/// if Options::pictures was set.
std::string toHtml(const Report& report);
/// The same as one element, for a notebook or another page. Its styles apply to it alone, and it
/// takes its text colour and background from the page around it.
std::string toHtmlFragment(const Report& report);

// Text for a terminal, with control characters escaped. Each line ends in a newline.

/// The interface, the layers, and what was written.
std::string summaryOf(const Report& report);
/// The warnings and the error.
std::string problemsOf(const Report& report);

}  // namespace cellfuse
