#pragma once

#include <optional>
#include <set>
#include <unordered_map>

#include "read/tensorflow/files/checkpoint.h"
#include "read/tensorflow/files/model.h"
#include "read/tensorflow/flow/flow_graph.h"

namespace cellfuse::tf {

/// Gives variables their values as TensorFlow's own loader does: the graph's restore operation says
/// which entry of the checkpoint each one gets, and a SavedModel's initialising operation may then
/// change it. A variable's name says nothing about that.
class SavedVariables {
 public:
  /// The prefix is empty if there is no checkpoint. Nothing is opened before a value is asked for.
  SavedVariables(const Model& model, CheckpointPlace place)
      : model_(model), place_(std::move(place)) {}

  Tensor valueOf(const Vertex& variable);

 private:
  Tensor restoredValueOf(const Vertex& variable);
  Tensor initializedValueOf(const Vertex& variable);
  Tensor restored(const Edge& result);
  Tensor computed(const std::string& key);

  const Model& model_;
  CheckpointPlace place_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<FlowGraph> restoration_;
  /// What the restore operation assigns, by variableKey().
  std::unordered_map<std::string, Edge> assigned_;
  /// The keys of the variables that the initialising operation touches.
  std::optional<std::set<std::string>> initialized_;
};

}  // namespace cellfuse::tf
