#include "cellfuse/report.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "report/advice.h"
#include "report/equations.h"
#include "report/layout.h"
#include "report/markup.h"
#include "report/phrases.h"
#include "support/suggest.h"

namespace cellfuse::report {
namespace {

bool holds(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(Page, SaysWhatWouldFixEachReason) {
  for (int code = 0; code <= static_cast<int>(Reason::LooksAhead); ++code) {
    for (const Target target : {Target::Onnx, Target::Tflite, Target::TfliteMicro}) {
      const Diagnostic refusal{static_cast<Reason>(code), "culprit", "what was found"};
      const std::string_view advice = adviceFor(refusal.reason, target);
      EXPECT_TRUE(advice.ends_with('.')) << codeOf(refusal.reason);
      EXPECT_EQ(std::ranges::count(advice, '`') % 2, 0) << advice;
      const std::string page = toHtml(
          {.layers = {{.name = "rnn", .form = "loop", .refusal = refusal}}, .target = target});
      EXPECT_TRUE(holds(page, "At <code>culprit</code>: what was found"));
      EXPECT_TRUE(holds(page, Markup::text(advice.substr(0, advice.find('`'))).str())) << advice;
    }
  }
}

TEST(Page, HoldsTheNotebooksElement) {
  const Report report{.sourcePath = "model.onnx"};
  EXPECT_TRUE(toHtmlFragment(report).starts_with("<div class=\"cellfuse-report"));
  EXPECT_TRUE(holds(toHtml(report), toHtmlFragment(report)));
  EXPECT_FALSE(holds(toHtml(report), "<svg"));
}

TEST(Equations, NormaliseAfterThePeepholeAndBeforeTheBias) {
  const std::vector<Equation> equations =
      equationsOf("LSTM", {.activations = {{"Sigmoid"}, {"Tanh"}, {"Tanh"}},
                           .hasBias = true,
                           .hasPeepholes = true,
                           .hasLayerNorm = true,
                           .projectionSize = 2,
                           .projectionClip = 0.5});
  EXPECT_EQ(equations.at(4).right,
            "σ(γ_{o} ⊙ norm(W_{o} x_{t} + R_{o} h_{t−1} + p_{o} ⊙ c_{t}) + b_{o})");
  EXPECT_EQ(equations.at(5).right, "clip(P (o_{t} ⊙ tanh(c_{t})), ±0.5)");
}

TEST(Shortening, CutsBetweenCharacters) {
  EXPECT_EQ(shortened("ééééééé", 7), "ééééééé");
  EXPECT_EQ(shortened("aéééééébc", 6), "aé…ébc");
  EXPECT_LT(shortened(std::string(10000, '\x80'), 30).size(), 130U);
}

std::vector<Box> randomBoxes(std::mt19937& random) {
  std::vector<Box> boxes(1 + random() % 30);
  for (size_t i = 0; i < boxes.size(); ++i) {
    boxes[i] = {.width = static_cast<int>(70 + random() % 100 * 2),
                .height = static_cast<int>(30 + random() % 60)};
    for (size_t input = 0; input < i; ++input)
      if (random() % (i + 1) < 2) boxes[i].inputs.push_back(input);
  }
  return boxes;
}

bool overlaps(const Box& box, Point a, Point b) {
  return std::min(a.x, b.x) < box.corner.x + box.width && std::max(a.x, b.x) > box.corner.x &&
         a.y < box.corner.y + box.height && b.y > box.corner.y;
}

TEST(Layout, KeepsBoxesAndRoutesApart) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<Box> boxes = randomBoxes(random);
    const Layout layout = layOut(boxes);
    for (const Box& box : boxes) {
      const Point end{box.corner.x + box.width, box.corner.y + box.height};
      ASSERT_TRUE(box.corner.x >= 0 && end.x <= layout.width && end.y <= layout.height) << seed;
      const auto meetsBox = [&](const Box& other) { return overlaps(other, box.corner, end); };
      ASSERT_EQ(std::ranges::count_if(boxes, meetsBox), 1) << seed;
      for (const Route& route : layout.routes)
        for (size_t i = 1; i < route.size(); ++i)
          ASSERT_TRUE(route[i - 1].y <= route[i].y && !overlaps(box, route[i - 1], route[i]))
              << seed;
    }
  }
}

std::string suggestionFor(std::string_view typed, std::initializer_list<std::string_view> names) {
  Suggestions suggestions(typed);
  for (const std::string_view name : names) suggestions.consider(name);
  const Refusal refusal = suggestions.addTo({});
  return refusal.notes.empty() ? "" : refusal.notes.front();
}

TEST(Suggestions, AreTheClosestNames) {
  EXPECT_EQ(suggestionFor("lgoits", {"labels", "logits", "logic"}), "did you mean 'logits'?");
  EXPECT_EQ(suggestionFor("X", {"x:0", "y:0"}), "did you mean 'x:0'?");
  EXPECT_EQ(suggestionFor("logit", {"net/head/logits:0"}), "did you mean 'net/head/logits:0'?");
  EXPECT_EQ(suggestionFor("h2", {"h0", "h1", "h0", "c0"}), "did you mean 'h0' or 'h1'?");
  EXPECT_EQ(suggestionFor("x", {"serving_default_x:0", "max"}),
            "did you mean 'serving_default_x:0'?");
  EXPECT_EQ(suggestionFor("z", {"x", "y"}), "");
  EXPECT_EQ(suggestionFor("audio", {"features", "logits"}), "");
}

}  // namespace
}  // namespace cellfuse::report
