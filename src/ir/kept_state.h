#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

// State that lasts from one call to the next. It is a pair of ports behind all of the model's own:
// the k-th such output is the next value of the k-th such input. Readers add those of the source,
// and src/stream those of a stream. They end as ports of the result, or as its variables.

namespace cellfuse {

/// What a state belongs to.
struct Keeper {
  /// A layer or a variable of the source.
  Location name;
  /// It is a variable tensor of TFLite, which starts again whenever an input is resized.
  bool isVariableTensor = false;
  /// Not empty if other signatures of the model use it too, under the same key.
  std::string sharedKey;
};

struct KeptState {
  Keeper keeper;
  Value* before;
  Value* after;
  /// What it holds before the first call; nothing for zeros.
  std::optional<Tensor> saved;
};

/// Makes `input` the value that a state has when a call starts.
void markKeptInput(Port& input, const Keeper& keeper, std::optional<Tensor> saved);
/// Makes `output` the value that it has when the call ends.
void markKeptOutput(Port& output);

/// Adds a port and marks it.
Value* addKeptInput(Graph& graph, const Keeper& keeper, Type type, std::optional<Tensor> saved);
void addKeptOutput(Graph& graph, Value* next);

/// The number of ports in front of those for kept state.
size_t ownPortCount(const std::vector<Port>& ports);
std::vector<KeptState> keptStatesOf(const Graph& graph);

/// The refusal for a state that the result cannot keep.
Refusal cannotKeep(const Location& keeper, const std::string& why);

}  // namespace cellfuse
