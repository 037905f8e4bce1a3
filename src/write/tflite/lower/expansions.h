#pragma once

#include <span>

#include "rewrite/driver.h"

// The parts of the lowerings in lower.h.

namespace cellfuse::tflite_writer {

// Each returns the node's results in simpler operators, which may be expanded in their turn;
// nothing if the node is primitive, is not of its kind, or cannot be expanded. Unused results at
// the end may be left out.
Values expandElementwise(Builder& b, const Node& node);
Values expandProduct(Builder& b, const Node& node);
Values expandReduction(Builder& b, const Node& node);
Values expandIndexing(Builder& b, const Node& node);
Values expandSignal(Builder& b, const Node& node);
Values expandQuantized(Builder& b, const Node& node);
Values expandRandom(Builder& b, const Node& node);
Values expandForMicro(Builder& b, const Node& node);
// These make cf.ChannelsLast between Transposes.
Values expandConvolution(Builder& b, const Node& node);
Values expandPool(Builder& b, const Node& node);
Values expandImage(Builder& b, const Node& node);

/// A DFT as a product with a constant, even where RFFT2D would do; null if that is too large.
Value* fourierByMatrix(Builder& b, const Node& dft);

/// For an expansion of one result, which is null if there is none.
inline Values only(Value* result) { return result ? Values{result} : Values{}; }

/// Computes in float32 what was float16. Inputs and outputs keep their types.
void widenHalfPrecision(Graph& graph);

/// Moves the Transposes that follow a cf.ChannelsLast towards the outputs, until they cancel.
void sinkLayoutTransposes(Graph& graph);

/// Bring scales, biases and activations next to their convolution or product, and fold the first
/// two.
std::span<const Rule> epilogueRules();

}  // namespace cellfuse::tflite_writer
