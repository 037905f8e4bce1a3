#pragma once

#include "ir/graph.h"
#include "targets/lower/signal.h"

// The lowerings that C needs beyond those of targets/lower.

namespace cellfuse::c_writer {

/// Takes the Fourier transforms, every Resize and the Pads that shift by data, before the shared
/// lowering writes them in TFLite's way.
void lowerSignals(Graph& graph);

/// Spells out the primitives that the emitter has no instruction for.
void lowerForC(Graph& graph);

/// Unrolls the Scans of fixed length whose states change their shape.
bool unrollGrowingScans(Graph& graph);

/// The radices of the FFT's passes; none if it cannot take this length.
Ints radicesOf(int64_t length);

/// A DFT, an STFT or a product with a DFT's matrix by FFTs; nothing if that is not faster.
Values expandByFft(Builder& b, const Node& node);

/// A Pad in the mode Reflect that crops nothing, as gathers; null for any other.
Value* reflected(Builder& b, const Node& pad);

/// A Pad whose amounts depend on the data though its result's size does not, as gathers.
Values expandShiftingPad(Builder& b, const Node& node);

}  // namespace cellfuse::c_writer
