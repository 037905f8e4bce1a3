#pragma once

#include "read/source.h"
#include "read/tflite/model.h"

namespace cellfuse::lite {

/// The part of a subgraph that becomes the model.
struct Interface {
  const Subgraph* graph = nullptr;
  Indices inputs;
  Indices outputs;
};

/// Lowers what the outputs need into `source.graph`, which has its inputs already, and returns the
/// outputs' values, then those of the kept states. It fills in the warnings and what `source` says
/// about quantisation.
Values importInterface(const Model& model, const Interface& interface, const ReadOptions& options,
                       Source& source);

/// Whether it has a lowering, or the importer handles it itself.
bool isSupported(const OperatorEntry& op);

}  // namespace cellfuse::lite
