#pragma once

#include "ir/kept_state.h"
#include "targets/tflite/emit/emitter.h"

// State that stays inside the model between calls, and that resetting the interpreter's variables
// starts again.
//
// What one fused operator alone reads and writes is that operator's variable tensor. Any other
// state is a resource variable, read when a call starts and assigned when it ends.

namespace cellfuse::tflite_writer {

class KeptStates {
 public:
  /// Emits the reads. The graph's own inputs must be bound already.
  KeptStates(Emitter& e, const Graph& graph, Program& program);

  /// Emits the assignments, after all else.
  void assign();

 private:
  struct Assignment {
    Id handle;
    Type type;
    const Value* next;
  };

  Id handleOf(const std::string& key, const Type& type, std::optional<Tensor> saved = {});
  Id read(const KeptState& state);
  Id wasCalledSinceReset();
  Id wasResized();

  Emitter& e_;

  Program& program_;
  /// The shapes of the inputs that a caller may resize.
  Ids openShapes_;
  std::vector<Assignment> assignments_;
  Id wasCalled_ = kAbsent;
  Id wasCalledOrResized_ = kAbsent;
};

/// Refuses a state that no variable can hold.
Status checkKeptStates(const Graph& graph);

/// Gives the resource variables their first values, once all signatures are emitted.
void addInitializer(Program& program, Runtime runtime);

}  // namespace cellfuse::tflite_writer
