#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "ir/graph.h"

// State that a source keeps between calls. With ReadOptions::stream, a reader hands it out as
// ports that follow all of the model's own: the k-th such output is the next value of the k-th such
// input. src/stream turns them into the result's state.

namespace cellfuse {

/// Makes `input` the value that `owner`, a variable or a layer, holds when a call starts. Before
/// the first call it holds `saved`, or else zeros.
void markKeptInput(Port& input, const Location& owner, std::optional<Tensor> saved);
/// Makes `output` the value that it holds when the call ends.
void markKeptOutput(Port& output);

/// Adds a port and marks it.
Value* addKeptInput(Graph& graph, const Location& owner, Type type, std::optional<Tensor> saved);
void addKeptOutput(Graph& graph, Value* next);

/// The number of ports in front of those for kept state.
size_t ownPortCount(const std::vector<Port>& ports);
/// Requires a port that markKeptInput() has marked.
const Location& keeperOf(const Port& input);

}  // namespace cellfuse
