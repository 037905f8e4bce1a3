#include <fmt/core.h>

#include "cellfuse/report.h"
#include "report/phrases.h"
#include "support/text.h"

namespace cellfuse {
namespace {

using namespace report;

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

std::string textOf(const TensorInfo& tensor) {
  const std::string type = typeOf(tensor);
  return type.empty() ? tensor.name : tensor.name + ": " + type;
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
    const std::string what = !layer.isRecurrent   ? "is not a recurrent layer; it"
                             : layer.kind.empty() ? "layer"
                                                  : cellOf(layer);
    text += line(fmt::format("{}: note: this {} {} and gives the same results",
                             placeOf(report, layer.name), what, fateOf(layer, report.isUnrolled)));
  }
  for (const QuantizedLayer& layer : report.quantized)
    text += line(fmt::format("int8    {}: {}, {} -> {} bytes, error {:.1e}", layer.name, layer.kind,
                             layer.floatBytes, layer.bytes, layer.error));
  if (report.error) return text;
  const std::string format = resultFormatOf(report);
  if (report.resultPath.empty())
    return text + line(fmt::format("would write {}: {}", format, tallyOf(report.layers)));
  const std::string weights =
      report.externalDataPath.empty() ? "" : ", weights in " + report.externalDataPath;
  return text + line(fmt::format("wrote   {} ({}{}): {}", report.resultPath, format, weights,
                                 tallyOf(report.layers)));
}

std::string problemsOf(const Report& report) {
  std::string text;
  for (const Diagnostic& warning : report.warnings) text += textOf(report, "warning", warning);
  if (report.error) text += textOf(report, "error", *report.error);
  return text;
}

}  // namespace cellfuse
