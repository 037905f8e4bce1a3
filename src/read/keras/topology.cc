#include "read/keras/topology.h"

#include <algorithm>
#include <ranges>

namespace cellfuse::keras {
namespace {

using Operand = Topology::Operand;
using enum Config::Kind;

/// [layer, node, result], perhaps with the call's keywords after them.
bool isReference(const Config& value) {
  const auto& items = value.items();
  return value.is(List) && (items.size() == 3 || items.size() == 4) && items[0].is(Text) &&
         items[1].is(Integer) && (items[2].is(Integer) || items[0].says("_CONSTANT_VALUE"));
}

void collectSources(const std::vector<Operand>& operands, std::vector<Endpoint>& sources) {
  for (const Operand& operand : operands) {
    if (operand.source) sources.push_back(*operand.source);
    collectSources(operand.items, sources);
  }
}

std::vector<Endpoint> sourcesOf(const Topology::Node& node) {
  std::vector<Endpoint> sources;
  collectSources(node.positional, sources);
  collectSources(node.keywords, sources);
  return sources;
}

KerasTensors resultsAt(Endpoint endpoint, const Topology::Results& results,
                       const Context& context) {
  KerasTensors tensors;
  for (auto entry = results.lower_bound({endpoint.node, std::max(endpoint.index, 0)});
       entry != results.end() && entry->first.node == endpoint.node; ++entry)
    if (endpoint.index == kAllResults || entry->first == endpoint) tensors.push_back(entry->second);
  if (tensors.empty()) malformed("it reads result {} of a layer that has fewer", endpoint.index);
  for (KerasTensor& tensor : tensors)
    if (context.unmasked.contains(tensor.value)) tensor.mask = nullptr;
  return tensors;
}

std::vector<Argument> resolve(const std::vector<Operand>& operands,
                              const Topology::Results& results, const Context& context) {
  std::vector<Argument> arguments;
  for (const Operand& operand : operands) {
    arguments.push_back(
        operand.source
            ? Argument::of(resultsAt(*operand.source, results, context))
            : Argument{.plain = operand.plain, .items = resolve(operand.items, results, context)});
    arguments.back().key = operand.key;
  }
  return arguments;
}

}  // namespace

/// Reads the `inbound_nodes` of a Functional model's layers.
class FunctionalParser {
 public:
  FunctionalParser(Topology& topology, const LayerSpec& model, Version version)
      : topology_(topology), model_(model), version_(version) {}

  void run() {
    for (const auto& child : model_.children) {
      const std::string name = (*child.entry)["name"].text(child.layer->name);
      const size_t calls = (*child.entry)["inbound_nodes"].items().size();
      const size_t count = child.layer->className == "InputLayer" ? 1 : calls;
      const Calls entry{static_cast<int>(topology_.nodes_.size()), static_cast<int>(count),
                        child.layer->isModel(), child.layer->className == "Functional"};
      if (!layers_.emplace(name, entry).second) malformed("two layers are named {}", name);
      topology_.nodes_.insert(topology_.nodes_.end(), count, {name, child.layer.get()});
    }
    // The first pass finds out how the calls of nested models are numbered.
    for (const bool isFinal : {false, true}) {
      isFinal_ = isFinal;
      parseCalls();
      topology_.inputs_ = portsOf(model_.config().at("input_layers"));
      topology_.outputs_ = portsOf(model_.config().at("output_layers"));
    }
  }

 private:
  struct Calls {
    int firstNode;
    int count;
    bool isModel;
    bool isFunctional;
    /// Most releases count a nested model's own construction as its call 0.
    bool countsFromOne = false;
  };

  void parseCalls() {
    int next = 0;
    for (const auto& child : model_.children) {
      if (child.layer->className == "InputLayer") {
        ++next;
        continue;
      }
      for (const Config& call : (*child.entry)["inbound_nodes"].items()) {
        Topology::Node& node = topology_.nodes_[next++];
        at(node.name, [&] { parseCall(call, node); });
      }
    }
  }

  void parseCall(const Config& call, Topology::Node& node) {
    if (call.has("args")) {
      node.positional = operandOf(call["args"]).items;
      node.keywords = operandOf(call["kwargs"]).items;
      return;
    }
    // Before Keras 3: the first argument, with the others repeated in each of its references.
    const Config* first = &call;
    while (!isReference(*first) && !first->items().empty()) first = &first->items().front();
    if (first->items().size() == 4) node.keywords = operandOf(first->items()[3]).items;
    const bool isLone = !node.layer->isOperation && call.items().size() == 1;
    node.positional = {operandOf(isLone ? call.items()[0] : call)};
  }

  Operand operandOf(const Config& value) {
    Operand operand;
    if (value["class_name"].says("__keras_tensor__")) {
      operand.source = endpointOf(value["config"].at("keras_history"), false);
    } else if (isReference(value) && value.items()[0].says("_CONSTANT_VALUE")) {
      operand = operandOf(value.items()[2]);
    } else if (isReference(value) && layers_.contains(value.items()[0].text())) {
      operand.source = endpointOf(value, false);
    } else if (isReference(value)) {
      malformed("it reads {}, which is not a layer of the model", value.items()[0].text());
    } else {
      operand.plain = &value;
      // An array holds no tensors, and may be large.
      if (!value["class_name"].says("__numpy__") && !value["class_name"].says("__tensor__"))
        for (const Config& item : value.items()) operand.items.push_back(operandOf(item));
    }
    operand.key = value.key();
    return operand;
  }

  Endpoint endpointOf(const Config& reference, bool isPort) {
    if (!isReference(reference)) malformed("a reference to a layer is malformed");
    const std::string& name = reference.items()[0].text();
    const auto found = layers_.find(name);
    if (found == layers_.end()) malformed("{} is not a layer of the model", name);
    Calls& calls = found->second;
    int64_t call = reference.items()[1].integer();
    const int64_t index = reference.items()[2].integer();
    if (isPort && version_.generation >= 3) {
      call -= calls.isFunctional && call > 0 ? 1 : 0;
    } else if (calls.isModel) {
      calls.countsFromOne |= call == calls.count;
      call -= calls.countsFromOne ? 1 : 0;
    }
    // Early releases of Keras 3 also counted the calls that were made outside the model.
    if (calls.count == 1) call = 0;
    if (isFinal_ && (call < 0 || call >= calls.count || index < 0))
      malformed("{} has no call number {}", name, call);
    return {calls.firstNode + static_cast<int>(call), static_cast<int>(index)};
  }

  std::vector<Endpoint> portsOf(const Config& ports) {
    if (isReference(ports)) return {endpointOf(ports, true)};
    std::vector<Endpoint> endpoints;
    for (const Config& item : ports.items())
      for (const Endpoint& endpoint : portsOf(item)) endpoints.push_back(endpoint);
    return endpoints;
  }

  Topology& topology_;
  const LayerSpec& model_;
  Version version_;
  std::map<std::string, Calls> layers_;
  bool isFinal_ = false;
};

Topology::Topology(const LayerSpec& model, Version version) {
  if (model.className == "Sequential") {
    chain(model);
  } else {
    FunctionalParser(*this, model, version).run();
  }
  if (outputs_.empty()) malformed("the model has no outputs");
  for (const Endpoint& input : inputs_)
    if (!nodes_[input.node].isInput()) malformed("{} is not an input", nodes_[input.node].name);
}

void Topology::chain(const LayerSpec& model) {
  if (model.children.empty()) malformed("the model has no layers");
  const LayerSpec& first = *model.children[0].layer;
  if (first.className != "InputLayer") nodes_.push_back({first.name + "_input"});
  for (const auto& child : model.children) {
    Node node{child.layer->name, child.layer.get()};
    if (!nodes_.empty())
      node.positional = {{.source = Endpoint{static_cast<int>(nodes_.size()) - 1, kAllResults}}};
    nodes_.push_back(std::move(node));
  }
  inputs_ = {{0, 0}};
  outputs_ = {{static_cast<int>(nodes_.size()) - 1, kAllResults}};
}

std::vector<int> Topology::schedule(const std::vector<Endpoint>& wanted,
                                    const std::function<bool(Endpoint)>& isGiven) const {
  enum class State : uint8_t { Unseen, Open, Done };
  std::vector<State> states(nodes_.size());
  std::vector<int> order;
  std::vector<std::pair<int, bool>> stack;  // A node, and whether its operands are done.
  const auto push = [&](const std::vector<Endpoint>& endpoints) {
    for (auto endpoint = endpoints.rbegin(); endpoint != endpoints.rend(); ++endpoint)
      if (!isGiven({endpoint->node, std::max(endpoint->index, 0)}))
        stack.emplace_back(endpoint->node, false);
  };
  push(wanted);
  while (!stack.empty()) {
    const auto [node, isReady] = stack.back();
    stack.pop_back();
    if (isReady) {
      states[node] = State::Done;
      order.push_back(node);
    } else if (states[node] == State::Open) {
      malformed("{} depends on itself", nodes_[node].name);
    } else if (states[node] == State::Unseen) {
      states[node] = State::Open;
      stack.emplace_back(node, true);
      push(sourcesOf(nodes_[node]));
    }
  }
  return order;
}

// Keras runs first the nodes that are furthest from the outputs. It matters only where a layer
// takes the mask off its input.
std::vector<int> Topology::inKerasOrder(std::vector<int> scheduled) const {
  std::vector<int> depths(nodes_.size());
  for (const int node : std::views::reverse(scheduled))
    for (const Endpoint& source : sourcesOf(nodes_[node]))
      depths[source.node] = std::max(depths[source.node], depths[node] + 1);
  std::ranges::sort(scheduled, {}, [&](int node) { return std::pair(-depths[node], node); });
  return scheduled;
}

std::vector<KerasTensors> Topology::evaluate(Builder& b, Context& context,
                                             const std::vector<Endpoint>& wanted, Results results,
                                             const std::string& prefix, bool training) const {
  for (const int number :
       inKerasOrder(schedule(wanted, [&](Endpoint e) { return results.contains(e); }))) {
    const Node& node = nodes_[number];
    const Location where = prefix + node.name;
    if (node.isInput()) malformed("the outputs need {}, which is not among the inputs", where);
    const Arguments arguments = at(where, [&] {
      Arguments resolved{resolve(node.positional, results, context),
                         resolve(node.keywords, results, context), training};
      for (const Argument& keyword : resolved.keywords)
        if (keyword.key == "training") resolved.training = keyword.config().flag(training);
      return resolved;
    });
    int index = 0;
    for (const KerasTensor& result : applyLayer(b, context, *node.layer, arguments, where))
      results.try_emplace({number, index++}, result);
  }
  std::vector<KerasTensors> tensors;
  tensors.reserve(wanted.size());
  for (const Endpoint& endpoint : wanted) tensors.push_back(resultsAt(endpoint, results, context));
  return tensors;
}

}  // namespace cellfuse::keras
