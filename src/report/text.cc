#include "report/text.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/cell.h"
#include "report/integers.h"
#include "report/phrases.h"
#include "report/states.h"
#include "report/stream.h"
#include "support/text.h"

namespace cellfuse {
namespace {

using namespace report;

// Parameters of the terminal's "select graphic rendition".
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kYellow = "1;33";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kCyan = "36";

std::string name(std::string_view text) { return printable(shortened(text, kLongestName)); }
std::string prose(std::string_view text) { return printable(shortened(text, kLongestLine)); }

class Printer {
 public:
  Printer(const Report& report, Colour colour) : report_(report), colour_(colour) {}

  std::string summary() const {
    std::string text =
        fmt::format("model   {} ({})\n", prose(report_.sourcePath), name(report_.sourceFormat));
    for (const TensorInfo& input : report_.inputs) text += "input   " + lineOf(input);
    for (const TensorInfo& output : report_.outputs) text += "output  " + lineOf(output);
    if (report_.stream) text += stream(*report_.stream);
    if (!report_.states.empty()) text += states();
    for (const Layer& layer : report_.layers)
      if (!layer.refusal) text += fused(layer);
    for (const Layer& layer : report_.layers)
      if (layer.refusal) text += notFused(layer, *layer.refusal);
    for (const QuantizedLayer& layer : report_.quantized)
      text += fmt::format("int8    {}: {}, {} -> {} bytes, error {:.1e}\n", name(layer.name),
                          layer.kind, layer.floatBytes, layer.bytes, layer.error);
    if (report_.quantizationError)
      text += fmt::format("int8    the whole model: error {:.1e}\n", *report_.quantizationError);
    if (report_.integer) text += integers(*report_.integer);
    if (report_.check) text += "check   " + prose(checkOf(*report_.check)) + "\n";
    if (report_.footprint) text += footprint(*report_.footprint);
    return report_.error ? text : text + outcome();
  }

  std::string problems() const {
    std::string text;
    for (const Diagnostic& warning : report_.warnings)
      text += linesOf(paint("warning", kYellow), warning);
    if (report_.error) text += linesOf(paint("error", kRed), *report_.error);
    return text;
  }

 private:
  std::string paint(std::string_view text, std::string_view rendition) const {
    if (colour_ == Colour::Off) return std::string(text);
    return fmt::format("\x1b[{}m{}\x1b[0m", rendition, text);
  }

  std::string placeOf(const std::string& node) const {
    return prose(report_.sourcePath) + (node.empty() ? "" : ": " + name(node));
  }

  std::string linesOf(const std::string& verdict, const Diagnostic& diagnostic) const {
    std::string text = fmt::format("{}: {} [{}]\n  {}\n", placeOf(diagnostic.node), verdict,
                                   codeOf(diagnostic.reason), prose(diagnostic.message));
    for (const std::string& note : diagnostic.notes)
      text += fmt::format("  {} {}\n", paint("note:", kCyan), prose(note));
    return text;
  }

  static std::string lineOf(const TensorInfo& tensor) {
    const std::string type = typeOf(tensor);
    return name(tensor.name) + (type.empty() ? "" : ": " + name(type)) + "\n";
  }

  std::string stream(const StreamInfo& stream) const {
    std::string text = fmt::format("stream  {}\n", prose(howStreamIsFed(report_)));
    for (const StreamOutput& output : stream.outputs)
      text += fmt::format("  {}: {}\n", name(output.name), whatStreamGives(stream, output));
    return text;
  }

  static std::string footprint(const Footprint& footprint) {
    std::string text =
        fmt::format("size    {}\nneeds   {} or later, with {}\n", counted(footprint.bytes, "byte"),
                    footprint.oldestRuntime, operatorsOf(footprint));
    if (footprint.arenaBytes)
      text += fmt::format("arena   {}\n", counted(*footprint.arenaBytes, "byte"));
    return text;
  }

  std::string states() const {
    std::string text = fmt::format("state   {}\n", howStateIsKept(report_));
    for (const auto& [layer, tensors] : statesByLayer(report_))
      text += fmt::format("  {}: {}\n", name(layer), prose(tensors));
    const std::string_view advice = whenToResetState(report_);
    return advice.empty() ? text : text + fmt::format("  {} {}\n", paint("note:", kCyan), advice);
  }

  std::string integers(const IntegerInfo& integer) const {
    std::string text = fmt::format("integer {}\n", outcomeOf(integer));
    for (const IntegerOutput& output : integer.outputs)
      text += fmt::format("  output {}: error {}, off by {:.2g} at most\n", name(output.name),
                          shareOf(output.error), output.largestDifference);
    for (const IntegerLayer& layer : integer.layers) {
      text += fmt::format("  layer {}: {}, {}", name(layer.name), layer.kind, arithmeticOf(layer));
      if (layer.bits != 0) text += ", error " + shareOf(layer.error);
      const bool isWorst = layer.name == integer.worstLayer && integer.layers.size() > 1;
      text += isWorst ? fmt::format("; {}\n", paint("loses most", kYellow)) : "\n";
    }
    for (const IntegerPort& port : integer.ports)
      text += fmt::format("  port {}: {}\n", name(port.name), encodingOf(port));
    return text;
  }

  std::string fused(const Layer& layer) const {
    std::string text = fmt::format("{}   {}: {}, {}", paint("fused", kGreen), name(layer.name),
                                   cellOf(layer), name(layer.direction));
    for (const std::string& feature : layer.features) text += ", " + feature;
    text += formNamed(layer.form) == CellForm::Operator ? "; an operator in the source"
            : formNamed(layer.form) == CellForm::Loop   ? "; from a loop"
            : formNamed(layer.form) == CellForm::Step   ? "; from a single step"
                                                        : "; from unrolled steps";
    if (layer.error) text += fmt::format(", error {:.1e}", *layer.error);
    if (layer.isFasterUnfused)
      text += fmt::format("\n  {} {}", paint("note:", kCyan), kFasterUnfused);
    return text + "\n";
  }

  std::string notFused(const Layer& layer, const Diagnostic& refusal) const {
    const std::string what = !layer.isRecurrent   ? "is not a recurrent layer; it"
                             : layer.kind.empty() ? "layer"
                                                  : cellOf(layer);
    return linesOf(layer.isRecurrent ? paint("not fused", kYellow) : "not fused", refusal) +
           fmt::format("{}: {} this {} {}{}\n", placeOf(layer.name), paint("note:", kCyan), what,
                       fateOf(layer, report_.isUnrolled),
                       report_.integer ? "" : " and gives the same results");
  }

  std::string outcome() const {
    const std::string tally = paint(
        tallyOf(report_.layers), std::ranges::any_of(report_.layers, isUnfused) ? kYellow : kGreen);
    if (report_.resultPath.empty())
      return fmt::format("would write {}: {}\n", resultFormatOf(report_), tally);
    const std::string weights = !report_.headerPath.empty() ? ", with " + prose(report_.headerPath)
                                : report_.externalDataPath.empty()
                                    ? ""
                                    : ", weights in " + prose(report_.externalDataPath);
    return fmt::format("wrote   {} ({}{}): {}\n", prose(report_.resultPath),
                       resultFormatOf(report_), weights, tally);
  }

  const Report& report_;
  Colour colour_;
};

}  // namespace

std::string summaryOf(const Report& report, Colour colour) {
  return Printer(report, colour).summary();
}

std::string problemsOf(const Report& report, Colour colour) {
  return Printer(report, colour).problems();
}

std::string summaryOf(const Report& report) { return summaryOf(report, Colour::Off); }
std::string problemsOf(const Report& report) { return problemsOf(report, Colour::Off); }

}  // namespace cellfuse
