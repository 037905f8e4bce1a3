#include "read/tensorflow/interface.h"

#include <algorithm>
#include <unordered_set>

#include "read/tensorflow/declared_type.h"
#include "read/tensorflow/flow/calls.h"
#include "read/tensorflow/training/prediction.h"

namespace cellfuse::tf {
namespace {

using Ports = std::map<std::string, SignaturePort>;

// Nodes that nothing uses and that an input influences.
Vertices looseEnds(FlowGraph& graph) {
  std::unordered_map<const Vertex*, Vertices> users;
  std::unordered_set<const Vertex*> used;
  Vertices reached;
  for (Vertex& vertex : graph.vertices()) {
    for (const Edge& input : vertex.inputs) users[input.from].push_back(&vertex);
    used.insert(vertex.after.begin(), vertex.after.end());
    if (isPlaceholder(vertex)) reached.push_back(&vertex);
  }
  std::unordered_set<const Vertex*> seen;
  Vertices ends;
  for (size_t next = 0; next < reached.size(); ++next)
    for (Vertex* user : users[reached[next]]) {
      if (!seen.insert(user).second) continue;
      reached.push_back(user);
      if (users[user].empty() && !used.contains(user)) ends.push_back(user);
    }
  std::ranges::sort(ends, {}, &Vertex::id);
  return ends;
}

// What training, saving, checking and tf.cond leave lying about.
bool isByProduct(const Vertex& vertex) {
  const std::string& op = vertex.op;
  for (const char* start : {"Apply", "Assert", "Assign", "ResourceApply", "Save", "Switch"})
    if (op.starts_with(start)) return true;
  return op.ends_with("Summary") ||
         (op == "Identity" && !vertex.inputs.empty() && vertex.inputs[0].from->op == "Switch");
}

Strings namesOf(const Vertices& vertices) {
  Strings names;
  for (Vertex* vertex : vertices) names.push_back(Edge{vertex, 0}.name());
  return names;
}

// Freezing keeps only what the outputs need, so in a frozen graph they are the loose ends.
bool mayBeOutputs(Vertices ends, FlowGraph& graph) {
  const bool isPruned = std::erase_if(ends, [](Vertex* end) { return isByProduct(*end); }) == 0 &&
                        std::ranges::none_of(ends, [](const Vertex* end) {
                          return end->op == "Exit" || end->op.starts_with("Shape");
                        });
  const bool isForTraining = std::ranges::any_of(graph.vertices(), [](const Vertex& vertex) {
    return vertex.op.find("Apply") != std::string::npos;
  });
  return !ends.empty() && !isForTraining && (isPruned || ends.size() == 1) &&
         std::ranges::all_of(ends, [](const Vertex* end) { return hasOneResult(*end); });
}

Strings guessOutputs(FlowGraph& graph, std::vector<Diagnostic>& warnings) {
  const Uses uses(graph);
  Vertices ends = looseEnds(graph);
  const bool areClear = mayBeOutputs(ends, graph);
  std::erase_if(ends, [](const Vertex* end) { return isByProduct(*end); });
  // A checkpoint may have a loss and no optimiser.
  const bool hasLoss = std::ranges::count(graph.vertices(), Role::Variable, &Vertex::role) > 0 &&
                       std::ranges::any_of(ends, [&](Vertex* end) { return uses.isLoss(*end); });
  if (areClear && !hasLoss) return namesOf(ends);

  const Prediction prediction = findPrediction(graph, uses);
  const std::string others = listed(namesOf(prediction.others), kNamesShown);
  if (!prediction.outputs.empty()) {
    const Strings names = namesOf(prediction.outputs);
    warnings.push_back(
        warning(Reason::AmbiguousInterface, {},
                "the graph does not say what its outputs are, so its prediction is converted: {}",
                listed(names, kNamesShown))
            .advise("--outputs takes any other tensors" +
                    (others.empty() ? "" : ", such as " + others)));
    return names;
  }
  if (areClear && others.empty()) return namesOf(ends);
  Refusal refusal = refuse(Reason::AmbiguousInterface, {}, "name the outputs with --outputs");
  if (!others.empty()) refusal.advise("the likely ones are " + others);
  std::erase_if(ends, [&](const Vertex* end) {
    return uses.isBackward(*end) || end->op.starts_with("Shape") ||
           std::ranges::count(prediction.others, end) > 0;
  });
  if (!ends.empty())
    refusal.notes.push_back("nothing in the graph uses " + listed(namesOf(ends), kNamesShown));
  reject(refusal);
}

// A result cannot hold an iterator or a queue, so the batches that they would give become inputs.
void addExamples(FlowGraph& graph, Interface& interface) {
  for (Vertex& user : graph.vertices())
    for (const Edge& input : user.inputs) {
      if (!readsExamples(*input.from) ||
          std::ranges::count(interface.inputs, input, &NamedTensor::tensor) > 0)
        continue;
      const Type type = declaredType(input, {});
      if (isNumeric(type.dtype) && type.shape.rank() != 0)
        interface.inputs.push_back({input.name(), input, type.shape, /*isOptional=*/true});
    }
}

Refusal unknownTensor(FlowGraph& graph, const std::string& name, const Ports& ports) {
  Refusal refusal = refuse(Reason::UnknownTensor, name, "the model has no such tensor");
  Strings known;
  for (const auto& port : ports) known.push_back(port.first);
  if (!known.empty()) refusal.notes.push_back("its signature has " + listed(known, kNamesShown));
  const std::string node = name.substr(0, name.rfind(':'));
  const std::string stem = node.substr(node.rfind('/') + 1);
  Strings similar;
  for (Vertex& vertex : graph.vertices()) {
    if (graph.find(vertex.name) != &vertex) continue;
    known.push_back(Edge{&vertex, 0}.name());
    if (vertex.name.ends_with(stem)) similar.push_back(known.back());
  }
  if (!similar.empty()) refusal.notes.push_back("it has " + listed(similar, kNamesShown));
  return suggesting(name, known, refusal);
}

// A signature's key, or a tensor's name.
NamedTensor lookUp(FlowGraph& graph, const std::string& name, const Ports& ports) {
  const auto port = ports.find(name);
  if (port == ports.end()) {
    const std::optional<Edge> tensor = graph.findTensor(name);
    if (!tensor) reject(unknownTensor(graph, name, ports));
    return {tensor->name(), *tensor};
  }
  if (port->second.tensor.empty())
    reject(Reason::UnsupportedFeature, name, "the signature's tensor is sparse or ragged");
  const std::optional<Edge> tensor = graph.findTensor(port->second.tensor);
  if (!tensor)
    malformedAt(name, "the signature names {}, which is not in the graph", port->second.tensor);
  return {name, *tensor, port->second.shape};
}

void expandFor(FlowGraph& graph, const Strings& outputs, const Signature& signature) {
  Vertices roots;
  bool allFound = true;
  for (const std::string& name : outputs) {
    const auto port = signature.outputs.find(name);
    const std::optional<Edge> tensor =
        graph.findTensor(port == signature.outputs.end() ? name : port->second.tensor);
    if (tensor) roots.push_back(tensor->from);
    allFound &= tensor.has_value();
  }
  if (!allFound) {
    // An output lies in a function. The signature's functions are the first to get their names.
    for (const auto& port : signature.outputs)
      if (const auto tensor = graph.findTensor(port.second.tensor)) roots.push_back(tensor->from);
    if (signature.outputs.empty())
      for (Vertex& vertex : graph.vertices()) roots.push_back(&vertex);
  }
  expandCalls(graph, roots);
}

Edges defaultsNamed(FlowGraph& graph, const Strings& names, const Ports& ports) {
  Edges tensors;
  for (const std::string& name : names) {
    const NamedTensor named = lookUp(graph, name, ports);
    if (named.tensor.from->op != "PlaceholderWithDefault")
      reject(Reason::UnknownTensor, name, "it is a {}, not a PlaceholderWithDefault",
             named.tensor.from->op);
    tensors.push_back(named.tensor);
  }
  return tensors;
}

std::vector<NamedTensor> chooseInputs(FlowGraph& graph, const Ports& ports,
                                      const ReadOptions& options) {
  Edges taken = defaultsNamed(graph, options.useDefault, ports);
  defaultsNamed(graph, options.ignoreDefault, ports);
  std::vector<NamedTensor> inputs;
  const auto add = [&](const std::string& name, bool isOptional) {
    NamedTensor input = lookUp(graph, name, ports);
    if (std::ranges::count(taken, input.tensor) > 0) return;
    taken.push_back(input.tensor);
    input.isOptional = isOptional;
    inputs.push_back(std::move(input));
  };
  for (const std::string& name : options.inputs) add(name, false);
  const bool isCut = !options.inputs.empty() || !options.outputs.empty();
  const auto listed = std::ssize(inputs);
  for (const auto& [key, port] : ports)
    if (!isCut || !port.tensor.empty()) add(key, isCut);
  if (options.ordersInputsAsDeclared)
    std::ranges::stable_sort(inputs.begin() + listed, inputs.end(), {},
                             [](const NamedTensor& input) { return input.tensor.from->id; });
  for (const std::string& name : options.ignoreDefault) add(name, false);
  for (const InputValue& value : options.values)
    if (const std::optional<Edge> tensor = graph.findTensor(value.name);
        tensor && tensor->from->op == "PlaceholderWithDefault")
      add(value.name, false);
  return inputs;
}

}  // namespace

Interface chooseInterface(FlowGraph& graph, const Model& model, const ReadOptions& options) {
  const Signature signature = model.signature.value_or(Signature());
  Strings outputs = options.outputs;
  if (outputs.empty())
    for (const auto& port : signature.outputs) outputs.push_back(port.first);
  Interface interface;
  if (outputs.empty()) outputs = guessOutputs(graph, interface.warnings);
  expandFor(graph, outputs, signature);

  for (const std::string& name : outputs) {
    NamedTensor output = lookUp(graph, name, signature.outputs);
    if (std::ranges::count(interface.outputs, output.name, &NamedTensor::name) == 0)
      interface.outputs.push_back(std::move(output));
  }
  interface.inputs = chooseInputs(graph, signature.inputs, options);
  if (!model.signature) addExamples(graph, interface);
  return interface;
}

bool isPlaceholder(const Vertex& vertex) {
  return vertex.op == "Placeholder" || vertex.op == "PlaceholderV2";
}

}  // namespace cellfuse::tf
