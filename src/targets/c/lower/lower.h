#pragma once

#include "ir/graph.h"
#include "targets/lower/signal.h"

// The lowerings that C needs beyond those of targets/lower.

namespace cellfuse::c_writer {

/// Takes the Fourier transforms that the FFT can do, and every Resize, before the shared lowering
/// writes them in TFLite's way.
void lowerSignals(Graph& graph);

/// Spells out the primitives that the emitter has no instruction for.
void lowerForC(Graph& graph);

/// Unrolls the Scans of fixed length whose states change their shape.
bool unrollGrowingScans(Graph& graph);

/// The radices of the FFT's passes; none if it cannot take this length.
Ints radicesOf(int64_t length);

/// A DFT, an STFT or a product with a DFT's matrix by FFTs; nothing if that is not faster.
Values expandByFft(Builder& b, const Node& node);

}  // namespace cellfuse::c_writer
