#include <fmt/core.h>

#include <algorithm>

#include "cellfuse/report.h"
#include "support/text.h"

namespace cellfuse {
namespace {

std::string line(const std::string& text) { return printable(text) + "\n"; }

std::string placeOf(const Report& report, const std::string& node) {
  return node.empty() ? report.sourcePath : report.sourcePath + ": " + node;
}

std::string textOf(const Report& report, std::string_view verdict, const Diagnostic& diagnostic) {
  std::string text = line(fmt::format("{}: {} [{}]", placeOf(report, diagnostic.node), verdict,
                                      codeOf(diagnostic.reason)));
  text += line("  " + diagnostic.message);
  for (const std::string& note : diagnostic.notes) text += line("  note: " + note);
  return text;
}

std::string textOf(const Size& size) {
  if (const auto* number = std::get_if<int64_t>(&size)) return std::to_string(*number);
  if (const auto* name = std::get_if<std::string>(&size)) return *name;
  return "?";
}

std::string textOf(const TensorInfo& tensor) {
  if (tensor.kind == "other") return tensor.name;
  std::string sizes = tensor.shape ? "" : "*";
  if (tensor.shape)
    for (const Size& size : *tensor.shape) sizes += (sizes.empty() ? "" : ",") + textOf(size);
  return fmt::format(
      "{}: {}{}[{}]{}", tensor.name, tensor.kind == "tensor" ? "" : tensor.kind + " of ",
      tensor.dtype.empty() ? "?" : tensor.dtype, sizes, tensor.hasDefault ? ", has a default" : "");
}

/// "LSTM 40 -> 128"
std::string cellOf(const Layer& layer) {
  if (layer.hiddenSize == 0) return layer.kind;
  const std::string input = layer.inputSize == 0 ? "?" : std::to_string(layer.inputSize);
  return fmt::format("{} {} -> {}", layer.kind, input, layer.hiddenSize);
}

std::string fusedLayer(const Layer& layer) {
  std::string text = fmt::format("fused   {}: {}, {}", layer.name, cellOf(layer), layer.direction);
  for (const std::string& feature : layer.features) text += ", " + feature;
  text += layer.form == "operator" ? "; an operator in the source"
          : layer.form == "loop"   ? "; from a loop"
          : layer.form == "step"   ? "; from a single step"
                                   : "; from unrolled steps";
  if (layer.error) text += fmt::format(", error {:.1e}", *layer.error);
  return line(text);
}

std::string tally(const std::vector<Layer>& layers) {
  if (layers.empty()) return "no recurrent layers";
  const auto fused = std::ranges::count_if(layers, [](const Layer& l) { return !l.refusal; });
  return fmt::format("{} of {} recurrent layer{} fused", fused, layers.size(),
                     layers.size() == 1 ? "" : "s");
}

}  // namespace

std::string summaryOf(const Report& report) {
  std::string text = line(fmt::format("model   {} ({})", report.sourcePath, report.sourceFormat));
  for (const TensorInfo& input : report.inputs) text += line("input   " + textOf(input));
  for (const TensorInfo& output : report.outputs) text += line("output  " + textOf(output));
  for (const Layer& layer : report.layers)
    if (!layer.refusal) text += fusedLayer(layer);
  for (const Layer& layer : report.layers) {
    if (!layer.refusal) continue;
    text += textOf(report, "not fused", *layer.refusal);
    // A cell that only the target lacks is a loop, whatever it was in the source.
    const bool isLoop = layer.form == "loop" || layer.form == "operator" || layer.error;
    text += line(
        fmt::format("{}: note: this {} {} and gives the same results", placeOf(report, layer.name),
                    layer.kind.empty() ? "layer" : cellOf(layer),
                    !isLoop ? "stays as it is"
                    : report.isUnrolled && layer.refusal->reason != Reason::DataDependentExit &&
                            layer.refusal->reason != Reason::IrregularLoop
                        ? "is unrolled"
                        : "stays a loop"));
  }
  for (const QuantizedLayer& layer : report.quantized)
    text += line(fmt::format("int8    {}: {}, {} -> {} bytes, error {:.1e}", layer.name, layer.kind,
                             layer.floatBytes, layer.bytes, layer.error));
  if (report.error) return text;
  const std::string format = report.target == Target::Onnx ? fmt::format("opset {}", report.opset)
                             : report.target == Target::Tflite ? "TFLite"
                                                               : "TFLite Micro";
  if (report.resultPath.empty())
    return text + line(fmt::format("would write {}: {}", format, tally(report.layers)));
  const std::string weights =
      report.externalDataPath.empty() ? "" : ", weights in " + report.externalDataPath;
  return text + line(fmt::format("wrote   {} ({}{}): {}", report.resultPath, format, weights,
                                 tally(report.layers)));
}

std::string problemsOf(const Report& report) {
  std::string text;
  for (const Diagnostic& warning : report.warnings) text += textOf(report, "warning", warning);
  if (report.error) text += textOf(report, "error", *report.error);
  return text;
}

}  // namespace cellfuse
