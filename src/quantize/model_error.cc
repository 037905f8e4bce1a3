#include "quantize/model_error.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>

#include "check/calls.h"
#include "check/inputs.h"
#include "ir/kept_state.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/view.h"
#include "support/limits.h"

namespace cellfuse::quantize {
namespace {

constexpr double kLargeError = 0.1;
constexpr Budget kBudget{.elements = 1 << 26, .operations = 1e10, .isFolding = false};

// The rows of the smallest table that `input` picks from; nothing if it holds no tokens.
std::optional<int64_t> vocabularyOf(const Value* input) {
  std::optional<int64_t> fewest;
  std::unordered_set<const Value*> seen;
  for (std::vector<const Value*> pending{input}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      const Node& user = *use.user;
      const Tensor* table = user.is(Op::Gather) ? user.operand(0)->constant() : nullptr;
      if (table && table->rank() > 1 && axisOf(user) == 0) {
        fewest = std::min(fewest.value_or(INT64_MAX), table->dim(0));
      } else if (user.is(Op::Cast) || (use.operand == 0 && has(user.op(), kSelects))) {
        for (const Value* result : user.results())
          if (seen.insert(result).second) pending.push_back(result);
      }
    }
  }
  return fewest;
}

// The number, such as a sample rate, that an input of one element is compared with.
std::optional<double> expectedNumberOf(const Value* input) {
  if (!input->shape().elementCount().is(1)) return std::nullopt;
  for (const Use& use : input->uses())
    if (use.user->is(Op::Equal)) return constantScalar(use.user->operand(1 - use.operand));
  return std::nullopt;
}

// The check's own tokens are so few that they would try only the first rows of a table.
void makeTypical(const Graph& graph, Tensors& inputs, unsigned seed) {
  std::mt19937 random(seed);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* input = graph.body().arguments()[i];
    if (!isNumeric(inputs[i].dtype())) continue;
    if (const std::optional<double> number = expectedNumberOf(input))
      inputs[i] = Tensor::filled(inputs[i].dtype(), inputs[i].dims(), *number);
    const int64_t count = vocabularyOf(input).value_or(0);
    if (count == 0) continue;
    inputs[i] = Tensor::uninitialized(inputs[i].dtype(), inputs[i].dims());
    for (int64_t k = 0; k < inputs[i].size(); ++k)
      inputs[i].setDouble(k, static_cast<double>(random() % count));
  }
}

// Nothing if the float model's own output is not finite.
std::optional<double> shareOfDifference(const Tensor& exact, const Tensor& rough) {
  if (!isNumeric(exact.dtype()) || exact.size() == 0) return 0;
  if (exact.dims() != rough.dims()) return 1;
  // Narrow integers stand for quantised numbers.
  const bool isAmount =
      isFloat(exact.dtype()) || (isInteger(exact.dtype()) && bitsOf(exact.dtype()) <= 16);
  double largest = 0;
  double difference = 0;
  double changed = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    const double a = exact.doubleAt(i);
    const double b = rough.doubleAt(i);
    if (std::isnan(a)) return std::nullopt;
    if (std::isfinite(a)) largest = std::max(largest, std::abs(a));
    if (a == b) continue;
    if (!std::isfinite(a - b)) return 1;
    difference = std::max(difference, std::abs(a - b));
    ++changed;
  }
  if (!isAmount) return changed / static_cast<double>(exact.size());
  return largest > 0 ? difference / largest : difference;
}

std::optional<double> largestShare(const Tensors& exact, const Tensors& rough) {
  double largest = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    const std::optional<double> share = shareOfDifference(exact[i], rough[i]);
    if (!share) return std::nullopt;
    largest = std::max(largest, *share);
  }
  return largest;
}

}  // namespace

std::optional<double> modelError(const Graph& exact, const Graph& rough,
                                 const Interpreter::Observer& round) try {
  constexpr unsigned kCallsWithState = 8;
  for (const Node* node : exact.body().nodes())
    if (node->isUsed() && !isDeterministic(*node)) return std::nullopt;
  const size_t outputs = ownPortCount(exact.outputs);
  const unsigned callCount = outputs < exact.outputs.size() ? kCallsWithState : 1;
  const check::InputMaker maker(exact, exact, {}, {});
  // Errors grow with the steps, so a longer sequence comes first.
  std::vector<check::Recipe> recipes = check::recipes();
  recipes.insert(recipes.begin(), {2, 32, false, true, 1, 5});
  Interpreter interpreter(kBudget);
  for (const check::Recipe& recipe : recipes) {
    std::vector<Tensors> calls;
    for (unsigned call = 0; call < callCount; ++call) {
      Result<Tensors> inputs = maker.make(recipe, call);
      if (inputs) makeTypical(exact, calls.emplace_back(std::move(*inputs)), call);
    }
    if (calls.empty()) continue;
    const Result<Tensors> want = check::runCalls(interpreter, exact, calls, outputs);
    if (!want) continue;
    Interpreter rounding({kBudget.elements, 4 * kBudget.operations, false}, round);
    const Result<Tensors> got = check::runCalls(rounding, rough, calls, outputs);
    if (!got) return std::nullopt;
    if (const std::optional<double> share = largestShare(*want, *got)) return share;
  }
  return std::nullopt;
} catch (const Refused&) {
  return std::nullopt;  // A limit on measuring is no reason to give the conversion up.
}

std::optional<Warning> warningOfError(const Report& report) {
  const auto worst = std::ranges::max_element(report.quantized, {}, &QuantizedLayer::error);
  if (worst == report.quantized.end()) return std::nullopt;
  const double error = report.quantizationError.value_or(worst->error);
  if (error < kLargeError) return std::nullopt;
  return warning(Reason::Precision, worst->name,
                 "on random inputs, int8 weights change {} by {:.0f}% of its largest value; of all "
                 "layers, this one has the largest error",
                 report.quantizationError ? "an output of the model" : "this layer's output",
                 100 * error);
}

}  // namespace cellfuse::quantize
