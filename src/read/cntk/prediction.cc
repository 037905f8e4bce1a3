#include <algorithm>

#include "read/cntk/interface.h"
#include "read/cntk/schedule.h"
#include "support/words.h"

namespace cellfuse::cntk {
namespace {

// As primitives or as blocks.
constexpr std::string_view kLosses =
    "BinaryCrossEntropy ClassificationError CrossEntropyWithSoftmax EditDistanceError "
    "ForwardBackward LambdaRank LatticeSequenceWithSoftmax Logistic NDCG SquaredError "
    "WeightedBinaryCrossEntropy";

bool isLoss(const Function* function) { return function && hasWord(kLosses, function->opName); }

/// Unlike a block, it cannot be converted, so it is never wanted beside a prediction.
bool isPrimitiveLoss(const Function* function) {
  return isLoss(function) && function->op != Primitive::Block;
}

/// The sum over a minibatch that a trainer adds to its loss or metric.
bool isAggregate(const Variable* variable) {
  return variable->producer &&
         (variable->name == "aggregateLoss" || variable->name == "aggregateEvalMetric");
}

/// `pending`, and all that primitives compute from them.
VariableSet variablesAfter(const Network& network, std::vector<const Variable*> pending) {
  std::unordered_map<const Variable*, Functions> users;
  for (const Function& function : network.functions)
    if (function.op != Primitive::Block && function.op != Primitive::Combine)
      for (const Variable* input : function.inputs) users[input->source].push_back(&function);
  VariableSet reached(pending.begin(), pending.end());
  for (size_t next = 0; next < pending.size(); ++next)
    for (const Function* user : users[pending[next]])
      for (const Variable* result : user->results)
        if (reached.insert(result).second) pending.push_back(result);
  return reached;
}

std::vector<const Variable*> ofKind(const Network& network, Variable::Kind kind) {
  std::vector<const Variable*> variables;
  for (const Variable& variable : network.variables)
    if (variable.kind == kind) variables.push_back(&variable);
  return variables;
}

/// The inputs that pass through no layer.
std::vector<const Variable*> labelsOf(const Network& network, const VariableSet& learned,
                                      const VariableSet& fed) {
  Variables layers;
  for (const Function& function : network.functions) {
    const bool multiplies = function.op == Primitive::Times ||
                            function.op == Primitive::Convolution ||
                            function.op == Primitive::OptimizedRNNStack;
    if (multiplies && std::ranges::any_of(function.inputs, [&](const Variable* input) {
          return learned.contains(input->source) && !fed.contains(input->source);
        }))
      layers.push_back(function.results.front());
  }
  const VariableSet features = variablesBehind(layers);
  std::vector<const Variable*> labels = ofKind(network, Variable::Kind::Input);
  std::erase_if(labels, [&](const Variable* input) { return features.contains(input); });
  return labels;
}

}  // namespace

bool isRootedAtLoss(const Network& network) {
  const Variables& outputs = network.root->results;
  return std::ranges::any_of(outputs, isAggregate) ||
         std::ranges::any_of(outputs, isPrimitiveLoss, &Variable::producer) ||
         std::ranges::all_of(outputs, isLoss, &Variable::producer);
}

Predictions findPredictions(const Network& network) {
  // A trainer that was given the model lists its outputs beside the loss and the metric.
  Variables offered = network.root->results;
  for (const Variable* output : network.root->results) {
    if (isAggregate(output) || isLoss(output->producer)) std::erase(offered, output);
    if (isAggregate(output))
      for (const Variable* summed : output->producer->inputs) std::erase(offered, summed);
  }
  const VariableSet learned = variablesAfter(network, ofKind(network, Variable::Kind::Parameter));
  const VariableSet fed = variablesAfter(network, ofKind(network, Variable::Kind::Input));
  const VariableSet labelled = variablesAfter(network, labelsOf(network, learned, fed));
  const auto isPrediction = [&](const Variable* variable) {
    return learned.contains(variable->source) && fed.contains(variable->source) &&
           !labelled.contains(variable->source);
  };
  if (std::ranges::any_of(offered, isPrediction)) {
    std::erase_if(offered, [&](const Variable* v) { return labelled.contains(v->source); });
    return {offered, true};
  }

  // Otherwise it is what a known loss reads, or else what first meets the labels.
  const auto readBy = [&](const auto& isReader) {
    Variables found;
    VariableSet seen;
    for (const Function& function : network.functions)
      if (!function.block && function.op != Primitive::Combine && isReader(function))
        for (Variable* input : function.inputs)
          if (isPrediction(input) && seen.insert(input->source).second) found.push_back(input);
    return found;
  };
  Variables found = readBy([](const Function& function) { return isLoss(&function); });
  if (!found.empty()) return {found, found.size() == 1};
  found = readBy([&](const Function& function) {
    return !function.results.empty() && labelled.contains(function.results.front()->source);
  });
  // A logarithm may end the model, or begin a cross entropy that is spelled by hand.
  const Function* last = found.size() == 1 ? found.front()->producer : nullptr;
  if (last && last->op == Primitive::Log && last->inputs.size() == 1)
    found.push_back(last->inputs.front());
  return {found, found.size() == 1};
}

}  // namespace cellfuse::cntk
