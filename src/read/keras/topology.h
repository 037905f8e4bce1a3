#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "read/keras/call.h"

namespace cellfuse::keras {

/// One result of one node of a Topology.
struct Endpoint {
  int node = 0;
  int index = 0;  ///< kAllResults where a Sequential hands on whatever a layer returns.
  auto operator<=>(const Endpoint&) const = default;
};
inline constexpr int kAllResults = -1;

/// How a model's layers are connected.
class Topology {
 public:
  /// An Argument whose tensors are not computed yet.
  struct Operand {
    std::string key;
    std::optional<Endpoint> source;
    const Config* plain = nullptr;
    std::vector<Operand> items;
  };
  /// One call of a layer, or an input.
  struct Node {
    std::string name;
    const LayerSpec* layer = nullptr;  ///< Null for the input that a Sequential leaves implicit.
    std::vector<Operand> positional;
    std::vector<Operand> keywords;

    bool isInput() const { return !layer || layer->className == "InputLayer"; }
  };
  /// What has been computed, or is given.
  using Results = std::map<Endpoint, KerasTensor>;

  Topology(const LayerSpec& model, Version version);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Endpoint>& inputs() const { return inputs_; }
  const std::vector<Endpoint>& outputs() const { return outputs_; }

  /// The nodes that `wanted` need beyond what is `given`, each after those that it reads. Inputs
  /// are among them.
  std::vector<int> schedule(const std::vector<Endpoint>& wanted,
                            const std::function<bool(Endpoint)>& isGiven) const;

  /// Adds the nodes that `wanted` need. Locations start with `prefix`.
  std::vector<KerasTensors> evaluate(Builder& b, Context& context,
                                     const std::vector<Endpoint>& wanted, Results results,
                                     const std::string& prefix, bool training) const;

 private:
  friend class FunctionalParser;
  void chain(const LayerSpec& model);
  std::vector<int> inKerasOrder(std::vector<int> scheduled) const;

  std::vector<Node> nodes_;
  std::vector<Endpoint> inputs_;
  std::vector<Endpoint> outputs_;
};

}  // namespace cellfuse::keras
