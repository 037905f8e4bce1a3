#pragma once

#include <optional>
#include <unordered_map>

#include "read/tensorflow/files/checkpoint.h"
#include "read/tensorflow/files/model.h"
#include "read/tensorflow/flow/flow_graph.h"

namespace cellfuse::tf {

/// Gives variables their values as TensorFlow's own loader does: the graph's restore operation says
/// which entry of the checkpoint each one gets. A variable's name says nothing about that.
class SavedVariables {
 public:
  /// `prefix` is empty if there is no checkpoint. Nothing is opened before a value is asked for.
  SavedVariables(const Model& model, std::string prefix)
      : model_(model), prefix_(std::move(prefix)) {}

  Result<Tensor> valueOf(const Vertex& variable);

 private:
  struct Entry {
    std::string key;
    std::string slice;
  };

  Status open();
  static std::optional<Entry> entryBehind(Edge value);

  const Model& model_;
  std::string prefix_;
  std::optional<Checkpoint> checkpoint_;
  std::unordered_map<std::string, Entry> entries_;  // By variableKey().
};

}  // namespace cellfuse::tf
