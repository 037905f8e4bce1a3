#pragma once

#include <map>
#include <set>

#include "ir/graph.h"
#include "read/tflite/model.h"
#include "read/tflite/schedule.h"

namespace cellfuse::lite {

/// A resource variable, or a tensor that holds state.
struct Variable {
  Value* value = nullptr;
  /// It may still have the value that it had when the call began.
  bool isFromLastCall = false;
  bool operator==(const Variable&) const = default;
};

/// A variable's handle is a constant string: what makes it unique, then the name to show.
using Handle = Strings;
using Variables = std::map<Handle, Variable>;

Handle handleOf(const Subgraph& graph, const TensorEntry& state);
std::optional<Handle> handleIn(const Value* value);

/// Follows a model's variables through one call.
class VariableStore {
 public:
  /// The variables in `handedOut` become inputs of `graph`.
  VariableStore(const Model& model, Graph& graph, std::set<Handle> handedOut)
      : model_(model), graph_(graph), handedOut_(std::move(handedOut)) {}

  /// Gives the tensors that hold state their zeros.
  void resetStates();
  /// Makes inputs of those that have just been given their first value.
  Status handOut();
  const std::vector<Handle>& inputOrder() const { return inputOrder_; }

  Result<Value*> read(const Handle& handle);
  void write(const Handle& handle, Value* value);
  /// A last write is not lowered, but the next call would see it. `values` are by tensor.
  void noteSkippedWrites(const Subgraph& graph, const Values& values, const Schedule& schedule);
  /// At the end: the variables through which one call affects the next.
  std::set<Handle> kept() const;

  Variables current;
  /// What is written meanwhile is a saved value, not the work of a call.
  bool isInitializing = false;

 private:
  const Model& model_;
  Graph& graph_;
  std::set<Handle> handedOut_;
  std::vector<Handle> inputOrder_;
  std::set<Handle> readFromLastCall_;
  std::set<Handle> written_;
};

}  // namespace cellfuse::lite
