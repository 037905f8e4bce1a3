#include "convert/open_batch.h"

#include <algorithm>

#include "ir/control_flow.h"
#include "ir/query.h"

namespace cellfuse {
namespace {

constexpr std::string_view kBatch = "?batch";

bool isBatch(const std::string& symbol) { return symbol.starts_with(kBatch); }

bool mentionsBatch(const Dim& size) { return std::ranges::any_of(size.symbols(), isBatch); }

struct Survey {
  /// Sizes that may be the batch: that of each fused operator, and those of the loops' states.
  Dims rows;
  int fusedCount = 0;
  int regionCount = 0;

  explicit Survey(const Graph& graph) {
    walk(graph.body(), [&](const Node& node) {
      regionCount += static_cast<int>(node.regions().size());
      if (node.is(Op::LSTM) || node.is(Op::GRU) || node.is(Op::RNN)) {
        ++fusedCount;
        rows.push_back(node.operand(0)->shape()[1]);
      }
      if (!node.is(Op::Scan) && !node.is(Op::Loop)) return;
      for (const Carried& state : node.is(Op::Scan) ? ScanView(node).states : LoopView(node).states)
        if (state.last->type().isTensor() && isFloat(state.last->dtype()))
          for (int axis = 0; axis + 1 < state.last->rank(); ++axis)
            rows.push_back(state.last->shape()[axis]);
    });
  }
};

/// For each input, the axis that is taken for the batch, or -1.
using Axes = std::vector<int>;

struct Guess {
  Axes axes;
  /// All the axes have one symbol. That fuses more, but holds only if they are edited alike.
  bool areAlike = false;
  bool operator==(const Guess&) const = default;
};

// The batch is one of the first two axes. Where both have its size, the first such input takes
// `firstChoice`, and later ones, which are usually states, `laterChoice`.
Axes guessAxes(const std::vector<InputShape>& inputs, int64_t size, int firstChoice,
               int laterChoice) {
  Axes axes;
  int choice = firstChoice;
  for (const auto& [name, shape] : inputs) {
    const bool isFirst = shape[0].is(size);
    const bool isSecond = shape[1].is(size) && (shape.rank() > 2 || !isFirst);
    // The last axis holds features, unless the input has none, as a matrix of words has none.
    const bool mayBeSecond =
        shape.rank() > 2 || axes.empty() || (axes[0] == 1 && shape[0].sameAs(inputs[0].shape[0]));
    axes.push_back(isFirst && isSecond       ? std::exchange(choice, laterChoice)
                   : isFirst                 ? 0
                   : isSecond && mayBeSecond ? 1
                                             : -1);
  }
  return axes;
}

// An input of one element is more often a parameter than a batch of one.
Axes withoutParameters(Axes axes, const std::vector<InputShape>& inputs) {
  for (size_t i = 0; i < axes.size(); ++i)
    if (inputs[i].shape.elementCount().is(1)) axes[i] = -1;
  return axes;
}

std::vector<Guess> guessesFor(const std::vector<InputShape>& inputs, Dims sizes) {
  constexpr size_t kMostGuesses = 8;
  sizes.push_back(inputs.front().shape[0]);
  std::vector<Guess> guesses;
  const auto add = [&](const Axes& axes, bool areAlike) {
    const int64_t count = std::ssize(axes) - std::ranges::count(axes, -1);
    const Guess guess{axes, areAlike && count > 1};
    if (count > 0 && std::ranges::count(guesses, guess) == 0 && guesses.size() < kMostGuesses)
      guesses.push_back(guess);
  };
  for (const Dim& size : sizes) {
    if (!size.isConstant()) continue;
    for (const auto& [first, later] : {std::pair(0, 0), {1, 1}, {0, 1}}) {
      const Axes axes = guessAxes(inputs, size.value(), first, later);
      add(axes, false);
      add(withoutParameters(axes, inputs), false);
      add(withoutParameters(axes, inputs), true);
    }
  }
  return guesses;
}

/// Whether `open` is `fixed` when the batch is `size`, as far as both are known.
bool specializesTo(const Value* open, int64_t size, const Value* fixed) {
  if (open->rank() != fixed->rank() || open->dtype() != fixed->dtype()) return false;
  for (int axis = 0; axis < open->rank(); ++axis) {
    const Dim own = open->shape()[axis];
    const Dim wanted = fixed->shape()[axis];
    if (!wanted.isConstant() || !own.isKnown() || !std::ranges::all_of(own.symbols(), isBatch))
      continue;
    if (own.evaluate([&](const std::string&) { return size; }) != wanted.value()) return false;
  }
  return true;
}

/// A stream opens its axis of time, and must not take the batch for that.
bool opensSameAxes(const Value* open, const Value* fixed) {
  const auto isOtherwiseOpen = [](const Dim& size) {
    return !size.isConstant() && !mentionsBatch(size);
  };
  return std::ranges::equal(open->shape().dims(), fixed->shape().dims(), {}, isOtherwiseOpen,
                            isOtherwiseOpen);
}

bool isAsGood(const Conversion& open, int64_t size, const Graph& fixed, const Survey& before,
              const std::vector<Layer>& layers) {
  const Survey after(*open.graph);
  const Values& inputs = open.graph->body().arguments();
  const Values& outputs = open.graph->body().results();
  const auto isUnfused = [](const Layer& layer) { return layer.refusal.has_value(); };
  const auto hasBatch = [](const Value* output) {
    return std::ranges::any_of(output->shape().dims(), mentionsBatch);
  };
  const auto agree = [&](const Value* a, const Value* b) { return specializesTo(a, size, b); };
  return after.fusedCount == before.fusedCount && after.regionCount <= before.regionCount &&
         std::ranges::count_if(open.layers, isUnfused) <=
             std::ranges::count_if(layers, isUnfused) &&
         (before.rows.empty() ? std::ranges::any_of(outputs, hasBatch)
                              : std::ranges::any_of(after.rows, mentionsBatch)) &&
         std::ranges::equal(outputs, fixed.body().results(), agree) &&
         std::ranges::equal(inputs, fixed.body().arguments(), agree) &&
         std::ranges::equal(inputs, fixed.body().arguments(), opensSameAxes);
}

/// Only the interface gets the fixed size back; what lies between keeps its symbol.
void declareLike(Graph& graph, const Graph& fixed) {
  graph.inputs = fixed.inputs;
  graph.outputs = fixed.outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    if (Value* output = graph.body().results()[i]; !output->constant())
      output->setType(fixed.body().results()[i]->type());
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    graph.body().arguments()[i]->setType(fixed.body().arguments()[i]->type());
}

}  // namespace

std::optional<Conversion> withOpenBatch(const Graph& fixed, const std::vector<Layer>& layers,
                                        const std::vector<InputShape>& inputs,
                                        const Reconvert& reconvert) {
  const Survey before(fixed);
  if (inputs.empty() || !std::ranges::all_of(before.rows, &Dim::isConstant)) return std::nullopt;
  for (const auto& [axes, areAlike] : guessesFor(inputs, before.rows)) {
    std::vector<InputShape> shapes;
    int64_t size = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axes[i] < 0) continue;
      Dims dims = inputs[i].shape.dims();
      size =
          std::exchange(dims[axes[i]], Dim::symbol(fmt::format("{}{}", kBatch, areAlike ? 0 : i)))
              .value();
      shapes.push_back({inputs[i].name, dims});
    }
    Result<Conversion> open = reconvert(shapes);
    if (!open || !isAsGood(*open, size, fixed, before, layers)) continue;
    declareLike(*open->graph, fixed);
    return std::move(*open);
  }
  return std::nullopt;
}

}  // namespace cellfuse
