#include <algorithm>

#include "cellfuse/report.h"
#include "report/advice.h"
#include "report/cards.h"
#include "report/integers.h"
#include "report/phrases.h"
#include "report/require_fused.h"
#include "report/states.h"
#include "report/stream.h"
#include "report/style.h"
#include "report/svg.h"

namespace cellfuse {
namespace {

using namespace report;

std::string headlineOf(const Report& report) {
  if (report.error && !failedOnlyToFuse(report)) return "The model was not converted";
  std::string tally = tallyOf(report.layers);
  if (tally.front() == 'n') tally.front() = 'N';
  return tally;
}

Markup headerOf(const Report& report) {
  const std::string_view tone = report.error                                    ? "cf-bad"
                                : std::ranges::any_of(report.layers, isUnfused) ? "cf-warn"
                                                                                : "cf-good";
  Markup files = nameOf(report.sourcePath);
  if (!report.sourceFormat.empty()) files += Markup::of(" ({})", report.sourceFormat);
  const std::string format = (writesOnnx(report.target) ? "ONNX, " : "") + resultFormatOf(report);
  if (report.error) {
    files += Markup::text(". Nothing was written.");
  } else if (report.resultPath.empty()) {
    files += Markup::of(" → {}", format);
  } else {
    files += Markup::of(" → {} ({})", nameOf(report.resultPath), format);
  }
  if (!report.externalDataPath.empty())
    files += Markup::of(", weights in {}", nameOf(report.externalDataPath));
  return Markup::of("<header class=\"{}\"><h4>cellfuse {}</h4><h1>{}</h1><p>{}</p></header>\n",
                    tone, CELLFUSE_VERSION, headlineOf(report), files);
}

// General advice would only distract from a diagnostic that names the option to give.
std::string_view adviceOn(const Diagnostic& diagnostic, Target target) {
  return diagnostic.advisesOption ? "" : adviceFor(diagnostic.reason, target);
}

// With these codes, a warning is about something else than an error is.
bool isOnlyInformation(const Diagnostic& warning) {
  return warning.reason == Reason::Usage || warning.reason == Reason::UnsupportedFeature;
}

Markup problemsIn(const Report& report) {
  Markup problems;
  if (report.error)
    problems +=
        noteOf(*report.error, "Error", "cf-bad",
               failedOnlyToFuse(report) ? "See each layer below. Without `--require-fused`, a "
                                          "layer that is not fused is no error."
                                        : adviceOn(*report.error, report.target));
  Markup warnings;
  for (const Diagnostic& warning : report.warnings)
    warnings += noteOf(warning, "Warning", "cf-warn",
                       isOnlyInformation(warning) ? "" : adviceOn(warning, report.target));
  // Many would push all else out of sight.
  if (report.warnings.size() > 3)
    warnings = Markup::of(R"(<h2>Warnings</h2><details class="cf-card cf-warn"><summary><h3>{})"
                          R"(</h3><span class="cf-verdict">show</span></summary>)"
                          R"(<div class="cf-body">{}</div></details>)",
                          counted(std::ssize(report.warnings), "warning"), warnings);
  return problems += warnings;
}

Markup figureOf(const Report& report, const Picture& picture, bool isResult) {
  const Drawing drawing = draw(report, picture, isResult);
  return Markup::of(R"(<figure style="--least:{}px"><figcaption><h3>{}</h3>)"
                    R"(<span class="cf-soft">{}</span></figcaption><div class="cf-scroll">{}</div>)"
                    "</figure>\n",
                    std::max(drawing.width * 8 / 10 + 30, 280), isResult ? "After" : "Before",
                    counted(picture.nodes, unitOf(report, isResult)), drawing.svg);
}

Markup picturesIn(const Report& report) {
  if (!report.before) return {};
  Markup figures = figureOf(report, *report.before, false);
  if (report.after) figures += figureOf(report, *report.after, true);
  auto undrawn = std::ssize(report.layers);
  for (const Picture::Block& block : report.before->blocks) undrawn -= std::ssize(block.layers);
  std::string legend =
      "Arrows carry data. Operators have ONNX's names. Nodes that only compute sizes or constants "
      "are in the totals, but in no block.";
  if (report.after && !writesOnnx(report.target))
    legend += fmt::format(" The result is shown before its operators become {}.",
                          report.target == Target::C ? "C" : "TFLite's builtins");
  if (undrawn > 0)
    legend += fmt::format(" No block of their own: {} of the {} layers below.", grouped(undrawn),
                          grouped(std::ssize(report.layers)));
  return Markup::of(
      "<h2>The model</h2><div class=\"cf-figures\">{}</div>\n<p class=\"cf-foot\">{}</p>\n",
      figures, legend);
}

Markup layersIn(const Report& report) {
  constexpr int kMostOpen = 6;
  if (report.layers.empty()) return {};
  Markup cards;
  int open[2] = {0, 0};  // Fused layers leave room for those that need attention.
  for (size_t i = 0; i < report.layers.size(); ++i) {
    const Layer& layer = report.layers[i];
    cards += cardOf(report, i, layer.isRecurrent && ++open[layer.refusal ? 1 : 0] <= kMostOpen);
  }
  const bool isMeasured = std::ranges::any_of(
      report.layers, [](const Layer& layer) { return layer.error.has_value(); });
  return Markup::of("<h2>Layers</h2>\n{}<p class=\"cf-foot\">{}</p>\n", cards,
                    isMeasured ? "The measured error is the largest difference between one step of "
                                 "the source and of the cell, on random inputs and states."
                               : "");
}

Markup quantizedIn(const Report& report) {
  Markup rows;
  for (const QuantizedLayer& layer : report.quantized)
    rows += Markup::of(R"(<tr><td>{}</td><td class="cf-tight">{}</td><td>{} → {}</td>)"
                       "<td class=\"cf-tight\">{:.2f}%</td></tr>\n",
                       nameOf(layer.name), layer.kind, grouped(layer.floatBytes),
                       grouped(layer.bytes), 100 * layer.error);
  if (rows.empty()) return {};
  if (report.quantizationError)
    rows +=
        Markup::of(R"(<tr><td colspan="3">The whole model</td><td class="cf-tight">{:.2f}%</td>)"
                   "</tr>\n",
                   100 * *report.quantizationError);
  return Markup::of(
      R"(<h2>Stored as int8</h2><table class="cf-table"><tr><th>Layer</th>)"
      "<th>Kind</th><th>Bytes</th><th>Error</th></tr>\n{}</table><p class=\"cf-foot\">"
      "The error is the largest difference from the float layer on random inputs, as "
      "a share of its largest output.</p>\n",
      rows);
}

Markup integersIn(const Report& report) {
  if (!report.integer) return {};
  const IntegerInfo& integer = *report.integer;
  Markup page = Markup::of("<h2>Integers</h2><p>The whole model: {}.</p>", outcomeOf(integer));
  Markup rows;
  for (const IntegerLayer& layer : integer.layers)
    rows +=
        Markup::of(R"(<tr><td>{}</td><td class="cf-tight">{}</td><td>{}</td><td>{}{}</td></tr>)",
                   nameOf(layer.name), layer.kind, arithmeticOf(layer), shareOf(layer.error),
                   layer.name == integer.worstLayer ? ", the most" : "");
  for (const IntegerOutput& output : integer.outputs)
    rows +=
        Markup::of(R"(<tr><td>{}</td><td class="cf-tight">output</td><td></td><td>{}</td></tr>)",
                   nameOf(output.name), shareOf(output.error));
  if (!rows.empty())
    page += Markup::of(
        R"(<table class="cf-table"><tr><th>Name</th><th>Kind</th><th>Activations</th>)"
        R"(<th>Error</th></tr>{}</table><p class="cf-foot">An error is the root mean square of )"
        "the difference from the float model's outputs, as a share of theirs. A layer's is that "
        "with all other layers in float.</p>\n",
        rows);
  Markup ports;
  for (const IntegerPort& port : integer.ports)
    ports += Markup::of("<tr><td>{}</td><td>{}</td></tr>\n", nameOf(port.name), encodingOf(port));
  if (!ports.empty()) page += Markup::of("<table class=\"cf-table cf-ports\">{}</table>\n", ports);
  return page;
}

Markup interfaceOf(const Report& report) {
  Markup rows;
  for (const auto* tensors : {&report.inputs, &report.outputs})
    for (const TensorInfo& tensor : *tensors)
      rows += Markup::of("<tr><td class=\"cf-tight cf-soft\">{}</td><td>{}</td><td>{}</td></tr>\n",
                         tensors == &report.inputs ? "input" : "output", nameOf(tensor.name),
                         nameOf(typeOf(tensor)));
  if (rows.empty()) return {};
  return Markup::of("<h2>Inputs and outputs</h2><table class=\"cf-table cf-ports\">{}</table>\n",
                    rows);
}

Markup streamIn(const Report& report) {
  if (!report.stream) return {};
  Markup rows;
  for (const StreamOutput& output : report.stream->outputs)
    rows += Markup::of("<tr><td>{}</td><td>{}</td></tr>\n", nameOf(output.name),
                       whatStreamGives(*report.stream, output));
  return Markup::of("<h2>Stream</h2><p>Here {}.</p><table class=\"cf-table cf-ports\">{}</table>\n",
                    shortened(howStreamIsFed(report), kLongestLine), rows);
}

Markup statesIn(const Report& report) {
  if (report.states.empty()) return {};
  Markup rows;
  for (const auto& [layer, tensors] : statesByLayer(report))
    rows += Markup::of("<tr><td>{}</td><td>{}</td></tr>\n", nameOf(layer), nameOf(tensors));
  const std::string_view advice = whenToResetState(report);
  return Markup::of(
      "<h2>State</h2><table class=\"cf-table cf-ports\">{}</table>\n"
      "<p class=\"cf-foot\">The state is {}.{}</p>\n",
      rows, howStateIsKept(report), advice.empty() ? "" : fmt::format(" Note: {}.", advice));
}

Markup footprintIn(const Report& report) {
  if (!report.footprint) return {};
  const Footprint& footprint = *report.footprint;
  Markup rows;
  const auto add = [&](std::string_view what, const std::string& text) {
    rows += Markup::of("<tr><td class=\"cf-tight cf-soft\">{}</td><td>{}</td></tr>\n", what, text);
  };
  add("size", counted(footprint.bytes, "byte"));
  add("runtime", footprint.oldestRuntime + " or later");
  add("operators", operatorsOf(footprint));
  if (footprint.arenaBytes)
    add("arena", counted(*footprint.arenaBytes, "byte") + ", for the reference kernels");
  return Markup::of("<h2>On the device</h2><table class=\"cf-table\">{}</table>\n", rows);
}

Markup checkIn(const Report& report) {
  return report.check ? Markup::of("<h2>Check</h2><p>{}</p>\n",
                                   shortened(checkOf(*report.check), kLongestLine))
                      : Markup();
}

// The other classes keep a notebook from reading the dollars in a name as TeX.
Markup elementOf(const Report& report) {
  return Markup::of(
      "<div class=\"cellfuse-report tex2jax_ignore mathjax_ignore\" lang=\"en\">"
      "<style>{}</style>\n{}{}{}{}{}{}{}{}{}{}{}</div>\n",
      trusted(reportStyle()), headerOf(report), problemsIn(report), picturesIn(report),
      layersIn(report), checkIn(report), quantizedIn(report), integersIn(report),
      interfaceOf(report), streamIn(report), statesIn(report), footprintIn(report));
}

}  // namespace

std::string toHtmlFragment(const Report& report) { return elementOf(report).str(); }

std::string toHtml(const Report& report) {
  return Markup::of(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}: {}</title>
<style>{}</style></head><body>
{}</body></html>
)",
                    shortened(report.sourcePath, 80), headlineOf(report), trusted(pageStyle()),
                    elementOf(report))
      .str();
}

}  // namespace cellfuse
