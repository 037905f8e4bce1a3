#include "read/cntk/interface.h"

#include <map>

#include "read/cntk/schedule.h"
#include "support/suggest.h"

namespace cellfuse::cntk {
namespace {

std::string listOf(const Variables& variables) {
  Strings names;
  for (const Variable* v : variables)
    names.push_back(v->name.empty() ? v->uid : fmt::format("{} ({})", v->name, v->uid));
  return listed(names, kNamesShown);
}

bool isInBlock(const Variable& variable) {
  return variable.kind == Variable::Kind::Argument ||
         (variable.producer && variable.producer->block);
}

/// By a variable's uid, a function's uid, or a name. Names outside blocks hide those inside.
Variable* lookUp(Network& network, const std::string& text) {
  if (const auto found = network.variableByUid.find(text); found != network.variableByUid.end())
    return found->second;
  Variables outside;
  Variables inside;
  Variables named;
  for (Variable& variable : network.variables) {
    if (variable.kind == Variable::Kind::Argument || text.empty()) continue;
    if (variable.name == text || (variable.producer && variable.producer->uid == text))
      (isInBlock(variable) ? inside : outside).push_back(&variable);
    if (!variable.name.empty() && !isInBlock(variable) &&
        (variable.producer || variable.kind == Variable::Kind::Input))
      named.push_back(&variable);
  }
  Variables found = outside.empty() ? inside : outside;
  for (const Function& function : network.functions)
    if (found.empty() && !text.empty() && (function.name == text || function.uid == text))
      found = function.results;
  if (found.size() == 1) return found.front();
  if (!found.empty())
    reject(refuse(Reason::AmbiguousInterface, text, "several variables have this name")
               .note("give one by its uid: " + listOf(found)));
  Refusal refusal = refuse(Reason::UnknownTensor, text, "no variable has this name or uid")
                        .note("the model's outputs are " + listOf(network.root->results));
  if (!named.empty()) refusal.notes.push_back("its names are " + listOf(named));
  Suggestions suggestions(text);
  for (const Variable& variable : network.variables)
    if (variable.kind != Variable::Kind::Argument)
      suggestions.consider(variable.name).consider(variable.uid);
  for (const Function& function : network.functions)
    suggestions.consider(function.name).consider(function.uid);
  reject(suggestions.addTo(refusal));
}

Variables ownOutputs(Network& network, std::vector<Diagnostic>& warnings) {
  if (network.root->results.empty()) malformedAt(network.root->uid, "the model has no outputs");
  if (!isRootedAtLoss(network)) return network.root->results;
  const Predictions predictions = findPredictions(network);
  if (!predictions.areCertain) {
    Refusal refusal = refuse(Reason::AmbiguousInterface, {},
                             "the model ends in a loss; name its prediction with --outputs");
    if (!predictions.variables.empty())
      refusal.notes.push_back("the loss reads " + listOf(predictions.variables));
    reject(std::move(refusal).note("the model's outputs are " + listOf(network.root->results)));
  }
  warnings.push_back(
      Diagnostic{Reason::AmbiguousInterface,
                 {},
                 fmt::format("the model ends in a loss, so its prediction is converted: {}",
                             listOf(predictions.variables)),
                 {"--outputs takes any other variable, by name or uid"}});
  return predictions.variables;
}

/// The inputs that `outputs` need, in the file's order.
Variables neededInputs(Network& network, const Variables& outputs, const VariableSet& cuts) {
  Variables sources;
  for (const Variable* output : outputs) sources.push_back(output->source);
  const VariableSet read = variablesBehind(sources, cuts);
  Variables inputs;
  for (Variable& variable : network.variables)
    if (variable.kind == Variable::Kind::Input && read.contains(&variable) &&
        !cuts.contains(&variable))
      inputs.push_back(&variable);
  return inputs;
}

Variables lookUpAll(Network& network, const Strings& texts) {
  Variables variables;
  for (const std::string& text : texts) variables.push_back(lookUp(network, text));
  return variables;
}

}  // namespace

Interface chooseInterface(Network& network, const ReadOptions& options) {
  Interface interface;
  Variables outputs = options.outputs.empty() ? ownOutputs(network, interface.warnings)
                                              : lookUpAll(network, options.outputs);
  VariableSet distinct;
  if (options.outputs.empty())
    std::erase_if(outputs, [&](const Variable* v) { return !distinct.insert(v).second; });
  Variables inputs = lookUpAll(network, options.inputs);
  VariableSet cuts;
  for (const Variable* input : inputs)
    if (!cuts.insert(input->source).second)
      reject(Reason::Usage, input->label(), "--inputs names this variable twice");
  const Variables others = neededInputs(network, outputs, cuts);
  if (!inputs.empty() && !others.empty())
    reject(Reason::AmbiguousInterface, others.front()->label(),
           "the outputs need inputs that --inputs leaves out: {}", listOf(others));
  if (inputs.empty()) inputs = others;

  // Names need not be unique in CNTK; where two ports share one, both go by their uids.
  std::map<std::string, VariableSet> bearers;
  for (const Variables* ports : {&inputs, &outputs})
    for (const Variable* variable : *ports) bearers[variable->label()].insert(variable);
  const auto named = [&](const Variables& variables, const Strings& given) {
    std::vector<NamedVariable> ports;
    for (const Variable* variable : variables) {
      const bool isUnique = bearers[variable->label()].size() == 1;
      const std::string& own = isUnique ? variable->label() : variable->uid;
      ports.push_back({given.empty() ? own : given[ports.size()], variable->source});
    }
    return ports;
  };
  interface.inputs = named(inputs, options.inputs);
  interface.outputs = named(outputs, options.outputs);
  return interface;
}

}  // namespace cellfuse::cntk
