// Holds the axis map to what the interpreter does.

#include "ops/axes.h"

#include <gtest/gtest.h>

#include "graph_text.h"
#include "ops/definition.h"
#include "ops/trial.h"
#include "rewrite/move_axes.h"

namespace cellfuse::testing {
namespace {

using enum AxisPath::Kind;

/// One axis of an operand on its way to one result.
struct Route {
  Trial& trial;
  int result, operand, axis;

  const Node& node() const { return trial.node(); }
  const Value* source() const { return node().operand(operand); }
  const Value* target() const { return node().result(result); }
  AxisPath path() const { return pathOf(target(), operand, axis); }
  int64_t size() const { return trial.operands()[operand].dim(axis); }
  const Tensor& computed() const { return (*trial.results())[result]; }
  Changes changesAt(int64_t position) const {
    return trial.changesOf(result, operand, axis, position);
  }
};

std::ostream& operator<<(std::ostream& out, const Route& route) {
  return out << route.trial.text() << ": axis " << route.axis << " of operand " << route.operand
             << " to result " << route.result;
}

std::vector<Route> routesOf(Trial& trial) {
  std::vector<Route> routes;
  const Node& node = trial.node();
  for (int result = 0; result < node.resultCount(); ++result)
    for (int operand = 0; operand < node.operandCount(); ++operand)
      for (int axis = 0; node.operand(operand) && axis < node.operand(operand)->rank(); ++axis)
        routes.push_back({trial, result, operand, axis});
  return routes;
}

/// An open size may turn out to be 1, and then broadcasts where the map can only say Carried.
bool broadcastsAtRunTime(const Route& route) {
  const int to = route.path().to;
  return route.size() == 1 && route.computed().dim(to) != 1 &&
         !route.source()->shape()[route.axis].isConstant() &&
         !route.source()->shape()[route.axis].sameAs(route.target()->shape()[to]);
}

bool reads(const Window& window, int64_t result, int64_t position) {
  const int64_t offset = position * window.spread - (result * window.stride - window.before);
  return offset >= 0 && offset < window.reach;
}

// With ceil_mode, one more window may hang over the end.
void expectSizeFitsWindow(const Route& route, const Window& window) {
  const op::Sliding sliding(route.node());
  const int64_t room =
      (route.size() - 1) * window.spread + 1 + window.before + window.after - window.reach;
  const int64_t count = room < 0 ? 0 : room / window.stride + 1;
  const int64_t size = route.computed().dim(route.path().to);
  EXPECT_TRUE(size == count || (sliding.roundsUp() && size == count + 1))
      << route << " has " << size << " positions for " << count << " windows";
}

Tensor gathered(const Tensor& x, int axis, const Ints& positions) {
  return compute(Op::Gather, {x, Tensor::ofInts(positions)}, {{"axis", axis}});
}

TEST(AxisMap, HasAnExampleForEachOperator) {
  std::set<Op> shown;
  for (const Trial& trial : trials()) shown.insert(trial.node().op());
  for (size_t i = 0; i < kOpCount; ++i) {
    const auto op = static_cast<Op>(i);
    const bool claims = ops::definitionOf(op).axes || has(op, kBroadcasts) ||
                        axisNamingOf(op).kind != AxisNaming::Kind::Fixed;
    EXPECT_TRUE(!claims || shown.contains(op)) << nameOf(op);
  }
}

TEST(AxisMap, InferredTypesAreThoseOfTheResults) {
  for (const Trial& trial : trials()) {
    for (const Value* result : trial.node().results()) {
      const Tensor& computed = (*trial.results())[result->index()];
      EXPECT_EQ(result->dtype(), computed.dtype()) << trial.text();
      if (trial.hasOpenSize() && result->rank() < 0) continue;
      ASSERT_EQ(result->rank(), computed.rank()) << trial.text();
      for (int axis = 0; axis < result->rank(); ++axis)
        EXPECT_TRUE(!result->shape()[axis].isConstant() ||
                    result->shape()[axis].is(computed.dim(axis)))
            << trial.text() << " is " << Type::of(computed).str() << ", not "
            << result->type().str();
    }
  }
}

TEST(AxisMap, APositionChangesOnlyWhatItsPathSays) {
  for (Trial& trial : trials()) {
    bool claims = false;
    bool sawChange = false;
    for (const Route& route : routesOf(trial)) {
      const AxisPath path = route.path();
      if (path.is(Mixed)) continue;
      if (path.is(Broadcast) || (path.is(Carried) && broadcastsAtRunTime(route))) {
        EXPECT_EQ(route.size(), 1) << route;
        continue;
      }
      // A carried axis has the default window, in which a position reads itself.
      const Window window = path.is(Windowed) ? path.window : Window();
      expectSizeFitsWindow(route, window);
      claims = true;
      for (int64_t position = 0; position < route.size(); ++position) {
        const Changes changes = route.changesAt(position);
        for (const int64_t changed : changes[path.to]) {
          sawChange = true;
          EXPECT_TRUE(reads(window, changed, position))
              << route << ": position " << position << " changes " << changed;
        }
      }
    }
    EXPECT_TRUE(sawChange || !claims || trial.hasOpenSize()) << trial.text() << " shows nothing";
  }
}

// A pass that follows one operand's axis looks only for the others that are carried to it.
TEST(AxisMap, NoAxisIsCarriedToOneThatAnotherOperandMixes) {
  for (Trial& trial : trials()) {
    for (const Route& route : routesOf(trial)) {
      if (!route.path().is(Carried)) continue;
      EXPECT_TRUE(treatsPositionsAlike(route.target(), route.path().to)) << route;
    }
  }
}

TEST(AxisMap, ClaimsNoWindowThatOnnxRuntimePlacesElsewhere) {
  for (const std::string node :
       {R"(Conv(%f32[1,2,8], %f32[3,2,1]) {strides = [4], auto_pad = "SAME_UPPER"})",
        R"(MaxPool(%f32[1,2,7]) {kernel_shape = [2], dilations = [2], auto_pad = "SAME_LOWER"})"})
    EXPECT_TRUE(pathOf(Trial({node}).node().result(), 0, 2).is(Mixed)) << node;
}

// Whether each position changes the same position, and no other, on one axis of the result.
bool behavesAsCarried(const Route& route) {
  Positions candidates;
  for (int to = 0; to < route.computed().rank(); ++to)
    if (route.size() > 1 && route.computed().dim(to) == route.size()) candidates.insert(to);
  for (int64_t position = 0; position < route.size() && !candidates.empty(); ++position) {
    const Changes changes = route.changesAt(position);
    std::erase_if(candidates, [&](int64_t to) { return changes[to] != Positions{position}; });
  }
  return !candidates.empty();
}

/// Why the map may call an axis mixed that behaves as carried; null if it may not.
const char* excuseOf(const Route& route) {
  const Node& node = route.node();
  if (!ops::definitionOf(node.op()).axes) return "the operator has no map";
  if (has(node.op(), kWeighted) && !isProduct(node.op()) && route.operand > 0 &&
      (isOnnxCell(node.op()) ? route.axis == 0 : op::Sliding(node).weights() != nullptr))
    return "no pass follows the filters of a convolution, or the directions of a cell";
  if (node.is(Op::Conv) && route.axis == 1) return "each depthwise channel has its own filter";
  if (node.is(Op::GroupNormalization) && route.operand > 0) return "a group mixes its channels";
  if (axisNamingOf(node.op()).kind == AxisNaming::Kind::Trailing && route.operand > 0)
    return "the first operand is mixed on the axes of a scale or a bias";
  if (node.is(Op::MaxPool) && route.result == 1) return "indices count across all axes";
  if (node.is(Op::Einsum) && op::Product(node).equation().starts_with("ii")) return "a diagonal";
  if (node.is(Op::Resize) && op::Resize(node).sizes()) return "the sizes hold the axis's length";
  if (op::Normalization(node).isTraining()) return "training mode";
  if (op::Quantize(node).blockSize() != 0) return "quantisation in blocks";
  return nullptr;
}

// The examples of windows are of use only if the map has one for each of them.
TEST(AxisMap, SlidingOperatorsHaveWindows) {
  for (const Trial& trial : trials()) {
    const Node& node = trial.node();
    const std::set slides{Op::AveragePool, Op::Conv,    Op::ConvTranspose,
                          Op::LpPool,      Op::MaxPool, Op::STFT};
    if (trial.hasOpenSize() || !slides.contains(node.op())) continue;
    EXPECT_FALSE(pathOf(node.result(), 0, node.is(Op::STFT) ? 1 : 2).is(Mixed)) << trial.text();
  }
}

TEST(AxisMap, IsNotNeedlesslyMixed) {
  for (Trial& trial : trials()) {
    if (trial.hasOpenSize()) continue;
    for (const Route& route : routesOf(trial)) {
      if (route.path().is(Carried) || route.source()->constant()) continue;
      EXPECT_TRUE(excuseOf(route) || !behavesAsCarried(route)) << route;
    }
  }
}

TEST(AxisMap, PlacesFollowTheirPositionsThroughReshapes) {
  int merged = 0;
  for (Trial& trial : trials()) {
    if (!isReshape(trial.node().op())) continue;
    for (const Route& route : routesOf(trial)) {
      const std::optional<Place> place =
          placeAfter(route.target(), route.operand, Place::along(route.source(), route.axis));
      if (!place || !place->inner.isConstant()) continue;
      merged += place->isMerged() ? 1 : 0;
      for (int64_t position = 0; position < route.size(); ++position) {
        const Changes changes = route.changesAt(position);
        for (const int64_t changed : changes[place->axis])
          EXPECT_EQ(changed / place->inner.value() % route.size(), position) << route;
      }
    }
  }
  EXPECT_GT(merged, 0);
}

// The operands with `positions` in place of their own, on the axes that go to `axis` of `result`.
Tensors rearranged(const Trial& trial, const Value* result, int axis, const Ints& positions) {
  Tensors operands = trial.operands();
  for (int i = 0; i < std::ssize(operands); ++i)
    if (const std::optional<int> own = axisBefore(result, i, axis))
      if (operands[i].dim(*own) > 1) operands[i] = gathered(operands[i], *own, positions);
  return operands;
}

TEST(AxisMap, PositionsThatAreTreatedAlikeCanBeReordered) {
  int reordered = 0;
  for (Trial& trial : trials()) {
    for (const Value* result : trial.node().results()) {
      const Tensor& computed = (*trial.results())[result->index()];
      for (int axis = 0; axis < result->rank(); ++axis) {
        if (!treatsPositionsAlike(result, axis) || computed.dim(axis) < 2) continue;
        ++reordered;
        const Ints order = trial.shuffled(computed.dim(axis));
        const Result<Tensors> other = trial.run(rearranged(trial, result, axis, order));
        EXPECT_TRUE(other && areClose((*other)[result->index()], gathered(computed, axis, order)))
            << trial.text() << ": axis " << axis << " of result " << result->index();
      }
    }
  }
  EXPECT_GT(reordered, 0);
}

Tensors inputsOf(const Trial& trial) {
  Tensors inputs;
  for (int i = 0; i < trial.node().operandCount(); ++i)
    if (trial.node().operand(i) && trial.node().operand(i)->isArgument())
      inputs.push_back(trial.operands()[i]);
  return inputs;
}

/// A copy of a trial's graph, in which other values can be computed beside the node's.
struct Variation {
  explicit Variation(const Trial& trial)
      : graph(trial.graph().clone()), node(*graph->body().front()), inputs(inputsOf(trial)) {}

  Result<Tensors> compute(const Values& values) const {
    graph->body().setResults(values);
    return Interpreter().run(*graph, inputs);
  }

  std::unique_ptr<Graph> graph;
  Node& node;
  Tensors inputs;
};

TEST(AxisMap, WhatIsUniformHoldsTheSameAtAllPositions) {
  int uniform = 0;
  for (Trial& trial : trials()) {
    if (trial.hasOpenSize()) continue;
    for (const Route& route : routesOf(trial)) {
      if (route.operand != 0 || route.source()->constant()) continue;
      const Variation variation(trial);
      const Tensor repeated = gathered(trial.operands()[0], route.axis, Ints(route.size(), 0));
      variation.node.setOperand(0, variation.graph->constant(repeated));
      const Tensor y = (*variation.compute(variation.node.results()))[route.result];
      for (int axis = 0; axis < y.rank(); ++axis) {
        if (y.dim(axis) < 2 || !isUniformAlong(variation.node.result(route.result), axis)) continue;
        ++uniform;
        EXPECT_TRUE(y == gathered(y, axis, Ints(y.dim(axis), 0))) << route << ", along " << axis;
      }
    }
  }
  EXPECT_GT(uniform, 0);
}

// The operands whose axes move with the first one's. Callers of withAxesMoved() move them.
bool movesWithFirst(const Node& node, int operand) {
  return node.operand(operand) &&
         (operand == 0 || node.is(Op::Concat) || (isElementwise(node.op()) && !node.is(Op::Clip)) ||
          axisNamingOf(node.op()).kind == AxisNaming::Kind::Trailing);
}

int rankOfMoving(const Node& node) {
  return isElementwise(node.op()) ? node.result()->rank() : node.operand(0)->rank();
}

Values movingOperands(Builder& b, const Node& node, const std::function<Value*(Value*)>& move) {
  Values operands = node.operands();
  for (int i = 0; i < node.operandCount(); ++i)
    if (movesWithFirst(node, i))
      operands[i] =
          move(b.unsqueeze(operands[i], countingFrom(0, rankOfMoving(node) - operands[i]->rank())));
  return operands;
}

void expectEachNamingWasTried(const std::set<Op>& tried) {
  for (size_t i = 0; i < kOpCount; ++i) {
    const auto op = static_cast<Op>(i);
    EXPECT_EQ(tried.contains(op), axisNamingOf(op).kind != AxisNaming::Kind::Fixed) << nameOf(op);
  }
}

TEST(AxisNaming, AnOperatorWorksOnTransposedOperands) {
  std::set<Op> tried;
  for (const Trial& trial : trials()) {
    Ints perm = countingFrom(0, rankOfMoving(trial.node()));
    if (axisNamingOf(trial.node().op()).kind == AxisNaming::Kind::Fixed) continue;
    while (std::ranges::next_permutation(perm).found) {
      const Variation variation(trial);
      Builder b(variation.graph->body());
      const Values operands = movingOperands(
          b, variation.node, [&](Value* x) { return b.transpose(x, inversePermutation(perm)); });
      const Values moved = sinkTranspose(b, variation.node, operands, perm);
      if (moved.empty()) continue;
      tried.insert(trial.node().op());
      const Result<Tensors> results = variation.compute(moved);
      EXPECT_TRUE(results && std::ranges::equal(*results, *trial.results(), areClose))
          << trial.text() << " differs from " << structureOf(*variation.graph);
    }
  }
  expectEachNamingWasTried(tried);
}

// That is how a loop's body is run on all steps at once.
TEST(AxisNaming, AnOperatorWorksBehindANewAxis) {
  constexpr int64_t kSteps = 2;
  std::set<Op> tried;
  for (const Trial& trial : trials()) {
    if (axisNamingOf(trial.node().op()).kind == AxisNaming::Kind::Fixed) continue;
    const Variation variation(trial);
    Builder b(variation.graph->body());
    const int rank = rankOfMoving(trial.node());
    const Values operands = movingOperands(
        b, variation.node, [&](Value* x) { return b.repeat(x, b.intScalar(kSteps)); });
    const Values moved =
        withAxesMoved(b, variation.node, operands, countingFrom(1, rank), rank + 1);
    if (moved.empty()) continue;
    tried.insert(trial.node().op());
    const auto isRepeated = [&](const Tensor& all, const Tensor& one) {
      const Tensor step = compute(Op::Unsqueeze, {one, Tensor::ofInts({0})});
      return areClose(all, gathered(step, 0, Ints(kSteps, 0)));
    };
    const Result<Tensors> results = variation.compute(moved);
    EXPECT_TRUE(results && std::ranges::equal(*results, *trial.results(), isRepeated))
        << trial.text() << " differs from " << structureOf(*variation.graph);
  }
  expectEachNamingWasTried(tried);
}

}  // namespace
}  // namespace cellfuse::testing
