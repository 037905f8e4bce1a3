#pragma once

#include <map>
#include <set>

#include "ir/kept_state.h"
#include "read/tflite/model.h"
#include "read/tflite/schedule.h"
#include "rewrite/builder.h"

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
Handle handleOf(const OperatorEntry& varHandle);
std::optional<Handle> handleIn(const Value* value);
/// By tensor, the handles that the subgraph's own VAR_HANDLEs make.
std::map<int, Handle> handlesIn(const Subgraph& graph);

/// A tensor that holds state, and that `graph` reads before it writes it; null if there is none.
const TensorEntry* stateReadFirstIn(const Subgraph& graph);

/// A variable that becomes a pair of ports.
struct KeptVariable {
  Keeper keeper;
  /// Of a variable tensor that follows the batch size. Without a rank, that of the saved value.
  Shape shape;
};
using KeptVariables = std::map<Handle, KeptVariable>;

/// Follows a model's variables through one call.
class VariableStore {
 public:
  /// The variables in `handedOut` become inputs of `graph`.
  VariableStore(const Model& model, Graph& graph, KeptVariables handedOut)
      : model_(model), graph_(graph), handedOut_(std::move(handedOut)) {}

  /// What computes `outputs`, and the last values of the variables that are handed out.
  Schedule scheduleFor(const Subgraph& graph, const Indices& inputs, Indices outputs) const;

  /// Gives the tensors that hold state their zeros.
  void resetStates();
  /// LiteRT clears those of a subgraph each time that an operator starts to run it.
  void resetStatesOf(const Subgraph& graph, Builder& b);
  /// Makes inputs of those that have just been given their first value.
  void handOut();
  /// At the end: what they hold, in the order of the inputs.
  Values lastValues();

  Value* read(const Handle& handle);
  void write(const Handle& handle, Value* value);
  /// A last write is not lowered, but the next call would see it. `values` are by tensor.
  void noteSkippedWrites(const Subgraph& graph, const Values& values, const Schedule& schedule);
  /// At the end: the variables through which one call affects the next.
  KeptVariables kept() const;

  Variables current;
  /// What is written meanwhile is a saved value, not the work of a call.
  bool isInitializing = false;

 private:
  Shape keptShapeOf(const Value* last) const;

  const Model& model_;
  Graph& graph_;
  KeptVariables handedOut_;
  std::set<Handle> tensors_;
  std::vector<Handle> inputOrder_;
  std::set<Handle> readFromLastCall_;
  std::set<Handle> written_;
};

/// The variables of the signature that starts at `entry` through which signatures affect each
/// other: another one uses them too, and one of them may assign them.
std::set<Handle> variablesSharedBy(const Model& model, const Subgraph& entry);

}  // namespace cellfuse::lite
