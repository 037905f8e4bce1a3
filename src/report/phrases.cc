#include "report/phrases.h"

#include <fmt/core.h>

#include <algorithm>
#include "ir/cell.h"

namespace cellfuse::report {
namespace {

std::string textOf(const Size& size) {
  if (const auto* number = std::get_if<int64_t>(&size)) return std::to_string(*number);
  if (const auto* name = std::get_if<std::string>(&size)) return *name;
  return "?";
}

}  // namespace

std::string shortened(std::string_view text, size_t most) {
  if (text.size() <= most) return std::string(text);
  // The start of each character. Bytes that continue none count as characters.
  std::vector<size_t> starts;
  for (size_t i = 0; i < text.size(); ++i)
    if ((static_cast<unsigned char>(text[i]) & 0xC0U) != 0x80 || starts.empty() ||
        i - starts.back() >= 4)
      starts.push_back(i);
  if (starts.size() <= most) return std::string(text);
  // Names that are paths differ most at their ends.
  const size_t head = most / 3;
  return fmt::format("{}…{}", text.substr(0, starts[head]),
                     text.substr(starts[starts.size() - (most - head - 1)]));
}

std::string grouped(int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > (number < 0 ? 1 : 0); at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::string typeOf(const TensorInfo& tensor) {
  if (tensor.kind == "other") return {};
  std::string sizes = tensor.shape ? "" : "*";
  if (tensor.shape)
    for (const Size& size : *tensor.shape) sizes += (sizes.empty() ? "" : ",") + textOf(size);
  return fmt::format("{}{}[{}]{}", tensor.kind == "tensor" ? "" : tensor.kind + " of ",
                     tensor.dtype.empty() ? "?" : tensor.dtype, sizes,
                     tensor.hasDefault ? ", has a default" : "");
}

std::string cellOf(const Layer& layer) {
  if (layer.hiddenSize == 0) return layer.kind;
  const std::string input = layer.inputSize == 0 ? "?" : std::to_string(layer.inputSize);
  return fmt::format("{} {} -> {}", layer.kind, input, layer.hiddenSize);
}

std::string titleOf(const Layer& layer) {
  if (layer.kind.empty()) return layer.isRecurrent ? "Recurrent layer" : "Loop";
  std::string kind = (layer.direction == "bidirectional" ? "Bi" : "") + layer.kind;
  if (layer.cells.size() == 1 && layer.cells.front().isReversed) kind = "Reverse " + kind;
  if (layer.hiddenSize == 0) return kind;
  if (layer.inputSize == 0) return kind + ", " + counted(layer.hiddenSize, "unit");
  return fmt::format("{} {} → {}", kind, layer.inputSize, layer.hiddenSize);
}

bool isUnfused(const Layer& layer) { return layer.isRecurrent && layer.refusal; }

std::string_view fateOf(const Layer& layer, bool isUnrolled) {
  // A cell that only the target lacks is a loop, whatever it was in the source.
  if (formNamed(layer.form) != CellForm::Loop && formNamed(layer.form) != CellForm::Operator &&
      !layer.error)
    return "stays as it is";
  if (std::ranges::count(layer.features, "one-step") > 0) return "is one step in plain operators";
  if (std::ranges::count(layer.features, "unrolled") > 0) return "is unrolled";
  const bool hasSteps = layer.refusal && layer.refusal->reason != Reason::DataDependentExit &&
                        layer.refusal->reason != Reason::IrregularLoop;
  return isUnrolled && hasSteps ? "is unrolled" : "stays a loop";
}

std::string tallyOf(const std::vector<Layer>& layers) {
  const auto recurrent = std::ranges::count_if(layers, &Layer::isRecurrent);
  if (recurrent == 0) return "no recurrent layers";
  const auto fused = std::ranges::count_if(layers, [](const Layer& l) { return !l.refusal; });
  return fmt::format("{} of {} recurrent layer{} fused", fused, recurrent,
                     recurrent == 1 ? "" : "s");
}

std::string resultFormatOf(const Report& report) {
  if (writesOnnx(report.target)) return fmt::format("opset {}", report.opset);
  if (report.target == Target::C) return "C";
  return report.target == Target::Tflite ? "TFLite" : "TFLite Micro";
}

std::string operatorsOf(const Footprint& footprint) {
  std::string text;
  for (const OperatorUse& use : footprint.operators) {
    text += (text.empty() ? "" : ", ") + use.name;
    if (use.count > 1) text += fmt::format(" ({})", grouped(use.count));
  }
  return text;
}

std::string checkOf(const ModelCheck& check) {
  if (!check.error) return "the whole model could not be run: " + check.limitation;
  return fmt::format("the whole model against its source: error {:.1e}{}{}", *check.error,
                     check.limitation.empty() ? "" : "; ", check.limitation);
}

}  // namespace cellfuse::report
