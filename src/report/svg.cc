#include "report/svg.h"

#include <algorithm>
#include <cctype>

#include "ir/cell.h"
#include "report/layout.h"
#include "report/phrases.h"
#include "report/style.h"
#include "support/text.h"

namespace cellfuse::report {
namespace {

using Block = Picture::Block;

constexpr int kPadding = 12;
constexpr int kBadge = 26;  // The room for a layer's number.
constexpr size_t kColumns = 26;

/// The reader's fonts are unknown, so widths are generous guesses, in tenths of a pixel a column.
struct Font {
  std::string_view style;
  int columnWidth;
  int height;
  bool isMonospaced = false;
};
constexpr Font kTitle{"cf-t", 90, 20};
constexpr Font kPlain{"cf-p", 74, 17};
constexpr Font kName{"cf-n", 68, 16, true};
constexpr Font kSmall{"cf-s", 64, 16};

struct Line {
  const Font* font;
  std::string text;
  size_t number = 0;      ///< Of the layer that it heads.
  std::string_view tone;  ///< Of that number.
  bool hasRuleAbove = false;
};

struct Content {
  std::string style;
  std::vector<Line> lines;
  std::string tooltip;
  bool loops = false;
  bool isStack = false;
};

// Characters of three bytes and more may be twice as wide, but for our own arrow and dots.
int widthOf(std::string_view text, const Font& font) {
  const auto isAmong = [](char c, std::string_view set) { return set.find(c) != set.npos; };
  int tenths = 0;  // Of a column.
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x80) {
      tenths += byte > 0xE2 ? 20 : byte >= 0xC0 ? 13 : 0;
    } else if (font.isMonospaced) {
      tenths += 10;
    } else {
      tenths += isAmong(c, "mwMW@%#&+<=>^~")  ? 16
                : isAmong(c, " ,.:;/ijlrtfI") ? 7
                : std::isupper(byte) != 0     ? 13
                                              : 11;
    }
  }
  return tenths * font.columnWidth / 100;
}

std::string fitted(std::string_view text) {
  return shortened(printable(shortened(text, kLongestName)), kColumns);
}

std::string listOf(const std::vector<std::string>& labels) {
  std::string list;
  for (size_t i = 0; i < labels.size() && list.size() < kLongestName; ++i)
    list += (i == 0 ? "" : ", ") + shortened(labels[i], kLongestName);
  return list;
}

// As many labels as fit in two lines. Returns how many that is.
size_t addLabels(const std::vector<std::string>& labels, const Font& font, Content& content) {
  std::vector<std::string> lines;
  size_t count = 0;
  for (; count < labels.size(); ++count) {
    const std::string label = fitted(labels[count]);
    if (!lines.empty() && lines.back().size() + label.size() + 4 <= kColumns) {
      lines.back() += ", " + label;
    } else if (lines.size() < 2) {
      if (!lines.empty()) lines.back() += ",";
      lines.push_back(label);
    } else {
      lines.back() += ", …";
      break;
    }
  }
  for (std::string& line : lines) content.lines.push_back({&font, std::move(line)});
  return count;
}

Content portsOf(const Block& block) {
  const bool areInputs = block.kind == Block::Kind::Inputs;
  Content content{.style = "cf-port", .tooltip = listOf(block.labels)};
  if (addLabels(block.labels, kPlain, content) < block.labels.size())
    content.lines.push_back(
        {&kSmall, counted(std::ssize(block.labels), areInputs ? "input" : "output")});
  if (block.detail.empty()) return content;
  content.lines.push_back({&kName, fitted(block.detail)});
  content.tooltip += ": " + block.detail;
  return content;
}

Content operatorsOf(const Block& block, std::string_view unit) {
  Content content{.style = "cf-run", .tooltip = listOf(block.labels) + " in " + block.detail};
  addLabels(block.labels, kPlain, content);
  if (block.nodes > 1) {
    content.lines.push_back({&kSmall, counted(block.nodes, unit)});
  } else if (!block.detail.empty() && block.detail != block.labels.front()) {
    content.lines.push_back({&kName, fitted(block.detail)});
  }
  return content;
}

// A reader may spell one operator of the source, or a Keras layer, as a loop.
bool isLoop(const Report& report, const Block& block, bool isResult) {
  return block.loops > 0 &&
         (isResult || (unitOf(report, false) == "node" && block.nodes > block.loops));
}

std::string formOf(const Report& report, const Block& block, bool isResult) {
  if (unitOf(report, isResult) != "node") return "a Keras layer";
  const Layer& first = report.layers.at(block.layers.front());
  const std::string nodes = counted(block.nodes, "node");
  if (isLoop(report, block, isResult)) {
    if (isResult && fateOf(first, report.isUnrolled) == "is unrolled")
      return "unrolled, " + counted(block.nodes - block.loops, "node") + " a step";
    return block.loops == 1 ? "a loop of " + nodes : counted(block.loops, "loop") + ", " + nodes;
  }
  if (block.steps == 1) return "one step, " + nodes;
  if (block.steps > 1) return counted(block.steps, "step") + " unrolled, " + nodes;
  if (block.nodes <= 1) return "one operator";
  // The TFLite writer has yet to decide whether they are one operator or two.
  if (isResult && first.direction == "bidirectional") return "both directions";
  return first.refusal && formNamed(first.form) != CellForm::Operator
             ? nodes
             : counted(block.nodes, "operator");
}

std::string_view toneIn(const Layer& layer, bool isResult) {
  return isResult || !layer.isRecurrent ? toneOf(layer) : "cf-found";
}

Content layersOf(const Report& report, const Block& block, bool isResult) {
  Content content{.isStack = block.steps > 1 && block.loops == 0};
  // The block looks like its layer that most needs attention.
  const Layer* worst = &report.layers.at(block.layers.front());
  for (size_t i = 0; i < block.layers.size(); ++i) {
    const Layer& layer = report.layers.at(block.layers[i]);
    if (isUnfused(layer) || (layer.isRecurrent && !worst->isRecurrent)) worst = &layer;
    content.lines.push_back(
        {&kTitle, titleOf(layer), block.layers[i] + 1, toneIn(layer, isResult), i > 0});
    // Layers that share a loop have its name.
    if (i + 1 < block.layers.size() && report.layers.at(block.layers[i + 1]).name == layer.name)
      continue;
    content.lines.push_back({&kName, fitted(layer.name)});
    content.tooltip += (content.tooltip.empty() ? "" : ", ") + shortened(layer.name, kLongestName);
  }
  content.style = fmt::format("cf-layer {}", toneIn(*worst, isResult));
  content.loops = isLoop(report, block, isResult) &&
                  !(isResult && fateOf(*worst, report.isUnrolled) == "is unrolled");
  const std::string_view verdict = !isResult || !worst->isRecurrent ? ""
                                   : !worst->refusal ? (block.loops > 0 ? "fused, in " : "fused: ")
                                                     : "not fused: ";
  content.lines.push_back({&kSmall, fmt::format("{}{}", verdict, formOf(report, block, isResult))});
  return content;
}

// The room beside and below a block, for its loop's arrow or the steps behind it.
Point fringeOf(const Content& content) {
  return content.loops ? Point{16, 0} : content.isStack ? Point{6, 6} : Point{};
}

Box boxOf(const Content& content, const Block& block) {
  Box box{.width = 48, .height = 14, .inputs = block.inputs};
  for (const Line& line : content.lines) {
    box.width =
        std::max(box.width, widthOf(line.text, *line.font) + (line.number > 0 ? kBadge : 0));
    box.height += line.font->height + (line.hasRuleAbove ? 8 : 0);
  }
  box.width += box.width % 2 + 2 * kPadding + 2 * fringeOf(content).x;
  box.height += fringeOf(content).y;
  return box;
}

Markup linesOf(const Content& content, int width) {
  Markup markup;
  int top = 7;
  for (const Line& line : content.lines) {
    if (line.hasRuleAbove) {
      markup += Markup::of(R"(<path class="cf-rule" d="M0 {}H{}"/>)", top + 4, width);
      top += 8;
    }
    const int middle = top + line.font->height / 2;
    if (line.number > 0)
      markup += Markup::of(R"(<circle class="cf-disc {}" cx="18" cy="{}" r="9"/>)"
                           R"(<text class="cf-number" x="18" y="{}">{}</text>)",
                           line.tone, middle, middle + 4, line.number);
    markup += Markup::of(R"(<text class="{}" x="{}" y="{}">{}</text>)", line.font->style,
                         (width + (line.number > 0 ? kBadge - 8 : 0)) / 2, middle + 4, line.text);
    top += line.font->height;
  }
  return markup;
}

Markup blockOf(const Content& content, const Box& box) {
  const Point fringe = fringeOf(content);
  const int width = box.width - 2 * fringe.x;
  const int height = box.height - fringe.y;
  Markup shapes = Markup::of(R"(<rect class="cf-box" width="{}" height="{}" rx="{}"/>)", width,
                             height, content.style == "cf-port" ? std::min(height / 2, 22) : 8);
  if (content.loops)
    shapes += Markup::of(R"(<path class="cf-line" d="M{0} {1}h3a12 12 0 0 0 0-24"/>)"
                         R"(<path class="cf-disc" d="M{0} {2}l7-4v8z"/>)",
                         width, height / 2 + 12, height / 2 - 12);
  for (int depth = 3; depth <= fringe.y; depth += 3)
    shapes += Markup::of(R"(<path class="cf-rule" d="M{} {}H{}a8 8 0 0 0 8-8V{}"/>)", 8 + depth,
                         height + depth, width + depth - 8, 8 + depth);
  // The inner picture clips whatever is wider than was guessed.
  return Markup::of(
      R"svg(<g class="cf-block {}" transform="translate({} {})"><title>{}</title>{})svg"
      R"(<svg width="{}" height="{}">{}</svg></g>)"
      "\n",
      content.style, box.corner.x + fringe.x, box.corner.y, content.tooltip, shapes, width, height,
      linesOf(content, width));
}

Markup arrowOf(const Route& route) {
  constexpr int kHead = 7;
  const Point end = route.back();
  Markup path = Markup::of("M{} {}", route.front().x, route.front().y);
  for (size_t i = 1; i < route.size(); ++i) {
    const Point from = route[i - 1];
    const int y = std::min(route[i].y, end.y - kHead);
    if (route[i].x != from.x) {
      path += Markup::of("C{0} {1} {2} {1} {2} {3}", from.x, (from.y + y) / 2, route[i].x, y);
    } else if (y > from.y) {
      path += Markup::of("V{}", y);
    }
  }
  return Markup::of(R"(<path class="cf-edge" d="{}"/><path class="cf-head" d="M{} {}l-4-7h8z"/>)"
                    "\n",
                    path, end.x, end.y);
}

}  // namespace

std::string_view unitOf(const Report& report, bool isResult) {
  return !isResult && report.sourceFormat.starts_with("keras") ? "layer" : "node";
}

Drawing draw(const Report& report, const Picture& picture, bool isResult) {
  std::vector<Content> contents;
  std::vector<Box> boxes;
  for (const Block& block : picture.blocks) {
    contents.push_back(block.kind == Block::Kind::Layers ? layersOf(report, block, isResult)
                       : block.kind == Block::Kind::Operators
                           ? operatorsOf(block, unitOf(report, isResult))
                           : portsOf(block));
    boxes.push_back(boxOf(contents.back(), block));
  }
  const Layout layout = layOut(boxes);
  Markup arrows;
  for (const Route& route : layout.routes) arrows += arrowOf(route);
  Markup blocks;
  for (size_t i = 0; i < boxes.size(); ++i) blocks += blockOf(contents[i], boxes[i]);
  // It shrinks to fit while its text stays legible, and then scrolls.
  return {Markup::of(R"(<svg viewBox="0 0 {0} {1}" width="{0}" height="{1}" role="img" )"
                     R"(aria-label="The model {2}" style="min-width:{3}px">)"
                     "\n<g class=\"cf-arrows\">{4}</g>{5}</svg>",
                     layout.width, layout.height, isResult ? "after" : "before",
                     layout.width * 7 / 10, arrows, blocks),
          layout.width};
}

}  // namespace cellfuse::report
