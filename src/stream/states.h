#pragma once

#include <map>
#include <string>

#include "rewrite/builder.h"

namespace cellfuse::stream {

/// The ports that carry state from one call to the next. All zeros is the start of a stream.
class States {
 public:
  struct State {
    size_t index;
    Value* value;  ///< When the call starts.
  };

  explicit States(Graph& graph) : graph_(graph) {}

  /// A state that starts from `initial`, which is broadcast to `type`, or from zeros if it is null.
  State add(Builder& b, const Type& type, Value* initial = nullptr);
  void setNext(const State& state, Value* next) { next_.at(state.index) = next; }
  /// Adds the outputs. Refuses if the model has a port of the same name as one of ours.
  Status finish();

 private:
  State addPort(const Type& type);
  Value* hasStarted(Builder& b, const Shape& stateShape);

  Graph& graph_;
  Values next_;
  std::map<std::string, Value*> flags_;
};

}  // namespace cellfuse::stream
