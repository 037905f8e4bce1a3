#pragma once

#include <map>
#include <string>

#include "formats/onnx/schema.h"
#include "ir/graph.h"

// Which operators and types ONNX Runtime's CPU provider runs.

namespace cellfuse::onnx_writer {

/// The element type that each of a schema's type variables stands for.
using Bindings = std::map<std::string, DType>;

/// The newest opset that the runtime loads.
int64_t newestRuntimeOpset();

/// Those of the node's tensors, without optional results that are unused.
Bindings bindingsOf(const Node& node, const onnx_format::Schema& schema);

/// Whether the runtime would run `node` with these types.
bool hasKernel(const Node& node, int64_t opset, const Bindings& bindings);

/// Refuses a node of the default domain that the runtime cannot run, with Reason::Opset.
Status checkKernel(const Node& node, int64_t opset);

/// Whether `opset` allows the node's types, and ONNX Runtime has a kernel for them.
bool runsAsItIs(const Node& node, int64_t opset);

/// Replaces the node with one that runs, in types that hold all values of its own, between casts.
/// Returns whether there are such types.
bool widen(Node& node, int64_t opset);

}  // namespace cellfuse::onnx_writer
