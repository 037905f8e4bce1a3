#pragma once

#include "cellfuse/report.h"
#include "ir/cell.h"
#include "targets/tflite/kernels.h"

// Results that compute with integers. docs/internals/integer.md has the plan of it.

namespace cellfuse::tflite_writer::integer {

/// Of the cells that fuse in float, these refuse those that the integer LSTM would get wrong in
/// LiteRT, in Micro or with CMSIS-NN.
Status acceptCellKind(const CellSpec& spec, const Location& where, const Options& options);
Status acceptCell(const Node& node, const Options& options);

/// Spells out the primitives that have no integer kernel, where others have.
void lowerForIntegers(Graph& graph, bool isForMicro);

struct Request {
  const Options& options;
  Runtime runtime;
  /// The lowered graph.
  const Graph& graph;
  /// Lowers a changed copy of it again, and gives its float Program.
  std::function<Result<Program>(Graph&)> emit;
};

/// Replaces the float `program` by one on integers, and says in `report` what that costs.
Status convertToIntegers(Program& program, const Request& request, Report& report);

/// The quantised inputs and outputs of the first subgraph.
std::vector<IntegerPort> integerPortsOf(const Program& program);

}  // namespace cellfuse::tflite_writer::integer
