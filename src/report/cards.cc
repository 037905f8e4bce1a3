#include "report/cards.h"

#include <algorithm>
#include <cctype>

#include "ir/cell.h"
#include "report/advice.h"
#include "report/equations.h"
#include "report/phrases.h"
#include "report/style.h"

namespace cellfuse::report {
namespace {

Markup withCode(std::string_view text) {
  Markup markup;
  for (bool isCode = false; !text.empty(); isCode = !isCode) {
    const std::string_view part = text.substr(0, text.find('`'));
    markup += isCode ? Markup::of("<code>{}</code>", part) : Markup::text(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return markup;
}

// A letter that stands alone is a variable.
Markup formulaOf(std::string_view text) {
  const auto isLetter = [](char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; };
  const auto isSpecial = [&](char c) { return isLetter(c) || c == '_'; };
  Markup markup;
  while (!text.empty()) {
    size_t length = 0;
    if (text.starts_with("_{")) {
      length = std::min(text.find('}'), text.size() - 1) + 1;
      markup += Markup::of("<sub>{}</sub>", formulaOf(text.substr(2, length - 3)));
    } else if (isLetter(text.front())) {
      length = std::ranges::find_if_not(text, isLetter) - text.begin();
      markup += length == 1 ? Markup::of("<i>{}</i>", text.substr(0, 1))
                            : Markup::text(text.substr(0, length));
    } else {
      length = std::ranges::find_if(text.substr(1), isSpecial) - text.begin();
      markup += Markup::text(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
  return markup;
}

Markup tableOf(const std::string& kind, const CellInfo& cell) {
  Markup rows;
  for (const Equation& equation : equationsOf(kind, cell))
    rows += Markup::of("<tr><td>{}</td><td>= {}</td><td>{}</td></tr>\n", formulaOf(equation.left),
                       formulaOf(equation.right), equation.meaning);
  return Markup::of(R"(<div class="cf-scroll"><table class="cf-equations">{}</table></div>)", rows);
}

Markup mathOf(const Layer& layer) {
  if (layer.cells.empty()) return {};
  const Markup first = tableOf(layer.kind, layer.cells.front());
  if (layer.cells.size() == 1)
    return Markup::of(R"(<div class="cf-math"><h4>Equations</h4>{}</div>)", first);
  CellInfo turned = layer.cells.back();
  turned.isReversed = false;
  const Markup second =
      tableOf(layer.kind, turned) == first
          ? Markup::of(R"(<p class="cf-soft">Backward: the same from the last step to the first, )"
                       "with weights of its own.</p>")
          : Markup::of("<h4>Backward</h4>{}", tableOf(layer.kind, layer.cells.back()));
  return Markup::of(R"(<div class="cf-math"><h4>Equations, forward</h4>{}{}</div>)", first, second);
}

// In the matrices, without biases. Nothing if a size is unknown.
std::optional<int64_t> weightCountOf(const Layer& layer) {
  constexpr int64_t kLargestSize = 1 << 24;  // Sizes that a file only declares may be anything.
  if (std::min(layer.inputSize, layer.hiddenSize) <= 0 || layer.cells.empty() ||
      std::max(layer.inputSize, layer.hiddenSize) > kLargestSize)
    return std::nullopt;
  int64_t count = 0;
  for (const CellInfo& cell : layer.cells) {
    const int gates = layer.kind == "RNN" ? 1 : layer.kind == "GRU" || cell.hasCoupledGates ? 3 : 4;
    const int64_t state = cell.projectionSize > 0 ? cell.projectionSize : layer.hiddenSize;
    count += layer.hiddenSize * (gates * (layer.inputSize + state) + cell.projectionSize);
  }
  return count;
}

std::string_view sourceFormOf(const Report& report, const Layer& layer) {
  if (report.sourceFormat.starts_with("keras")) return "a Keras layer";
  if (formNamed(layer.form) == CellForm::Loop) return "a loop";
  if (formNamed(layer.form) == CellForm::Unrolled) return "unrolled steps";
  if (formNamed(layer.form) == CellForm::Step) return "a single step";
  return "a fused operator";
}

Markup factsOf(const Report& report, const Layer& layer) {
  Markup facts;
  const auto add = [&](std::string_view term, const auto& value) {
    facts += Markup::of("<dt>{}</dt><dd>{}</dd>\n", term, value);
  };
  if (layer.inputSize > 0) add("Input size", grouped(layer.inputSize));
  if (layer.hiddenSize > 0) add("Hidden size", grouped(layer.hiddenSize));
  if (!layer.cells.empty() && layer.cells.front().projectionSize > 0)
    add("Projected to", grouped(layer.cells.front().projectionSize));
  if (const auto count = weightCountOf(layer)) add("Weights", grouped(*count) + " in its matrices");
  if (!layer.direction.empty()) add("Direction", layer.direction);
  if (layer.cells.size() == 2 && layer.cells.back().name != layer.name)
    add("Backward half", nameOf(layer.cells.back().name));
  std::string features;
  for (const std::string& feature : layer.features)
    features += (features.empty() ? "" : ", ") + feature;
  if (!features.empty()) add("Has", features);
  add("In the source", sourceFormOf(report, layer));
  if (layer.error) {
    add("Measured error", *layer.error == 0 ? "0" : fmt::format("{:.1e}", *layer.error));
  } else if (!layer.refusal) {
    add("Measured error", "none; it was fused already");
  }
  return Markup::of("<dl>{}</dl>", facts);
}

Markup refusalOf(const Report& report, const Layer& layer) {
  if (layer.isFasterUnfused) return Markup::of(R"(<p class="cf-soft">{}.</p>)", kFasterUnfused);
  if (!layer.refusal) return {};
  const std::string_view fate = fateOf(layer, report.isUnrolled);
  if (!layer.isRecurrent)
    return Markup::of(R"(<p class="cf-soft">No state of this loop passes through weights, an )"
                      "activation or a gate, so there is nothing to fuse. It {} and gives the same "
                      "results.</p>",
                      fate);
  return noteOf(*layer.refusal, fmt::format("It {} and gives the same results", fate), "cf-warn",
                adviceFor(layer.refusal->reason, report.target));
}

}  // namespace

Markup nameOf(std::string_view name) {
  return Markup::of("<code>{}</code>", shortened(name, kLongestName));
}

Markup noteOf(const Diagnostic& diagnostic, std::string_view heading, std::string_view tone,
              std::string_view advice) {
  Markup body =
      Markup::of("<p><b>{}</b> <code>{}</code></p>\n", heading, codeOf(diagnostic.reason));
  body += diagnostic.node.empty()
              ? Markup::of("<p>{}</p>\n", diagnostic.message)
              : Markup::of("<p>At {}: {}</p>\n", nameOf(diagnostic.node), diagnostic.message);
  Markup notes;
  for (const std::string& note : diagnostic.notes) notes += Markup::of("<li>{}</li>\n", note);
  if (!notes.empty()) body += Markup::of("<ul>{}</ul>", notes);
  if (!advice.empty())
    body += Markup::of(R"(<p class="cf-fix"><b>What would fix it.</b> {}</p>)", withCode(advice));
  return Markup::of("<div class=\"cf-note {}\">{}</div>\n", tone, body);
}

Markup cardOf(const Report& report, size_t position, bool isOpen) {
  const Layer& layer = report.layers[position];
  const std::string_view verdict = !layer.refusal      ? "fused"
                                   : layer.isRecurrent ? "not fused"
                                                       : "not recurrent";
  const Markup details =
      layer.kind.empty() ? Markup() : Markup::of("{}{}", mathOf(layer), factsOf(report, layer));
  return Markup::of(R"(<details class="cf-card {}"{}><summary><span class="cf-badge">{}</span>)"
                    R"(<h3>{}</h3>{}<span class="cf-verdict">{}</span></summary>)"
                    "\n<div class=\"cf-body\">{}{}</div></details>\n",
                    toneOf(layer), isOpen ? " open" : "", position + 1, titleOf(layer),
                    nameOf(layer.name), verdict, refusalOf(report, layer), details);
}

}  // namespace cellfuse::report
