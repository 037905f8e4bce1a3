#pragma once

#include <functional>

#include "cellfuse/layer.h"
#include "read/source.h"

// A fixed batch size gets folded into reshapes and initial states, and the result then breaks when
// its user edits that size. So such a model is converted once more, with a symbol for the size.

namespace cellfuse {

struct Conversion {
  std::unique_ptr<Graph> graph;
  std::vector<Layer> layers;
};

/// Reads and optimises the model again, with these shapes for its inputs.
using Reconvert = std::function<Result<Conversion>(const std::vector<InputShape>&)>;

/// A conversion that declares the same inputs and outputs as `fixed` and fuses as much, but holds
/// for any batch size. Nothing if that size is open already, or the source's own operators fix it.
/// `inputs` are the inputs as the reader gave them.
std::optional<Conversion> withOpenBatch(const Graph& fixed, const std::vector<Layer>& layers,
                                        const std::vector<InputShape>& inputs,
                                        const Reconvert& reconvert);

}  // namespace cellfuse
