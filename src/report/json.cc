#include <nlohmann/json.hpp>

#include "cellfuse/report.h"

#include "report/stream.h"
#include "support/text.h"

namespace cellfuse {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

/// Null for an empty string or a zero, which stand for "not known".
template <class T>
Json orNull(const T& value) {
  return value == T{} ? Json() : Json(value);
}

Json jsonOf(const Size& size) {
  if (const auto* number = std::get_if<int64_t>(&size)) return *number;
  if (const auto* name = std::get_if<std::string>(&size)) return *name;
  return nullptr;
}

Json jsonOf(const Diagnostic& diagnostic) {
  return {{"code", codeOf(diagnostic.reason)},
          {"node", orNull(diagnostic.node)},
          {"message", diagnostic.message},
          {"notes", diagnostic.notes}};
}

Json jsonOf(const Layer& layer) {
  return {{"name", layer.name},
          {"form", layer.form},
          {"kind", orNull(layer.kind)},
          {"fused", !layer.refusal},
          {"direction", orNull(layer.direction)},
          {"input_size", orNull(layer.inputSize)},
          {"hidden_size", orNull(layer.hiddenSize)},
          {"features", layer.features},
          {"error", layer.error ? Json(*layer.error) : Json()},
          {"refusal", layer.refusal ? jsonOf(*layer.refusal) : Json()},
          {"recurrent", layer.isRecurrent},
          {"faster_unfused", layer.isFasterUnfused}};
}

Json jsonOf(const QuantizedLayer& layer) {
  return {{"name", layer.name},
          {"kind", layer.kind},
          {"float_bytes", layer.floatBytes},
          {"bytes", layer.bytes},
          {"error", layer.error}};
}

Json jsonOf(const StreamInput& input) { return {{"name", input.name}, {"axis", input.axis}}; }

Json jsonOf(const StreamOutput& output) {
  return {{"name", output.name},
          {"axis", output.axis ? Json(*output.axis) : Json()},
          {"steps_per_chunk", orNull(output.stepsPerChunk)},
          {"delay", output.delay},
          {"outer", jsonOf(output.outer)},
          {"inner", jsonOf(output.inner)}};
}

Json jsonOf(const OperatorUse& use) {
  return {{"name", use.name}, {"version", use.version}, {"count", use.count}};
}

Json jsonOf(const IntegerPort& port) {
  return {{"name", port.name},
          {"dtype", port.dtype},
          {"scale", port.scale},
          {"zero_point", port.zeroPoint}};
}

Json jsonOf(const IntegerOutput& output) {
  return {{"name", output.name},
          {"error", output.error},
          {"largest_difference", output.largestDifference}};
}

Json jsonOf(const IntegerLayer& layer) {
  return {{"name", layer.name},
          {"kind", layer.kind},
          {"bits", orNull(layer.bits)},
          {"error", layer.error},
          {"float_operators", layer.floatOperators},
          {"why_float", orNull(layer.whyFloat)}};
}

Json jsonOf(const TensorInfo& tensor);
Json jsonOf(const StateInfo& state);

template <class T>
Json listOf(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(jsonOf(item));
  return list;
}

Json jsonOf(const TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"kind", tensor.kind},
          {"dtype", orNull(tensor.dtype)},
          {"shape", tensor.shape ? listOf(*tensor.shape) : Json()},
          {"has_default", tensor.hasDefault}};
}

Json jsonOf(const ModelCheck& check) {
  return {{"error", check.error ? Json(*check.error) : Json()},
          {"limitation", orNull(check.limitation)}};
}

Json jsonOf(const StateInfo& state) {
  return {{"layer", state.layer},           {"input", orNull(state.input)},
          {"output", orNull(state.output)}, {"dtype", state.dtype},
          {"shape", listOf(state.shape)},   {"outlasts_reset", state.outlastsReset}};
}

Json jsonOf(const Footprint& footprint) {
  return {{"bytes", footprint.bytes},
          {"operators", listOf(footprint.operators)},
          {"oldest_runtime", footprint.oldestRuntime},
          {"arena_bytes", footprint.arenaBytes ? Json(*footprint.arenaBytes) : Json()}};
}

Json jsonOf(const IntegerInfo& integer) {
  return {{"samples", integer.samples},
          {"error", integer.error},
          {"outputs", listOf(integer.outputs)},
          {"layers", listOf(integer.layers)},
          {"worst_layer", orNull(integer.worstLayer)},
          {"ports", listOf(integer.ports)}};
}

Json jsonOf(const StreamInfo& stream) {
  return {{"chunk", stream.chunk},
          {"unused_steps", stream.unusedSteps},
          {"inputs", listOf(stream.inputs)},
          {"outputs", listOf(stream.outputs)}};
}

}  // namespace

std::string report::streamMetadataOf(const Report& report) {
  Json json = jsonOf(report.stream.value_or(StreamInfo()));
  json["states"] = listOf(report.states);
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string toJson(const Report& report) {
  const Json result = {{"path", orNull(report.resultPath)},
                       {"format", writesOnnx(report.target)    ? "onnx"
                                  : report.target == Target::C ? "c"
                                                               : "tflite"},
                       {"opset", orNull(report.opset)},
                       {"external_data", orNull(report.externalDataPath)},
                       {"header", orNull(report.headerPath)}};
  const Json json = {
      {"format_version", kFormatVersion},
      {"cellfuse_version", CELLFUSE_VERSION},
      {"source", {{"path", report.sourcePath}, {"format", orNull(report.sourceFormat)}}},
      {"result", report.error ? Json() : result},
      {"footprint", report.footprint ? jsonOf(*report.footprint) : Json()},
      {"inputs", listOf(report.inputs)},
      {"outputs", listOf(report.outputs)},
      {"states", listOf(report.states)},
      {"stream", report.stream ? jsonOf(*report.stream) : Json()},
      {"layers", listOf(report.layers)},
      {"quantized", listOf(report.quantized)},
      {"quantization_error", report.quantizationError ? Json(*report.quantizationError) : Json()},
      {"integer", report.integer ? jsonOf(*report.integer) : Json()},
      {"check", report.check ? jsonOf(*report.check) : Json()},
      {"warnings", listOf(report.warnings)},
      {"error", report.error ? jsonOf(*report.error) : Json()}};
  return printableJson(json.dump(2, ' ', false, Json::error_handler_t::replace)) + "\n";
}

}  // namespace cellfuse
