#pragma once

#include <span>

#include "ops/views.h"
#include "rewrite/builder.h"
#include "rewrite/driver.h"
#include "rewrite/term.h"

// The parts of the lowerings in lower.h.

namespace cellfuse::lowering {

// Each returns the node's results in simpler operators, which may be expanded in their turn;
// nothing if the node is primitive, is not of its kind, or cannot be expanded. Unused results at
// the end may be left out.
using Expansion = Values (*)(Builder& b, const Node& node);
Values expandElementwise(Builder& b, const Node& node);
Values expandProduct(Builder& b, const Node& node);
Values expandReduction(Builder& b, const Node& node);
Values expandIndexing(Builder& b, const Node& node);
Values expandSignal(Builder& b, const Node& node);
Values expandQuantized(Builder& b, const Node& node);
Values expandRandom(Builder& b, const Node& node);

// These make cf.ChannelsLast between Transposes.
Values expandConvolution(Builder& b, const Node& node);
Values expandPool(Builder& b, const Node& node);
Values expandImage(Builder& b, const Node& node);

/// Replaces the root by the first of the expansions that has results.
Result<Patch> expandWith(Node& root, std::initializer_list<Expansion> expansions);

/// A DFT as a product with a constant, even where RFFT2D would do; null if that is too large.
Value* fourierByMatrix(Builder& b, const Node& dft);

/// A ScatterND as a ScatterElements; null if a rank or the last size of its indices is open.
Value* scatterByElements(Builder& b, const Node& node);

/// A primitive ScatterND in slices, gathers and comparisons; null if those would be too large.
Value* scatterWithoutKernel(Builder& b, const Node& node);

/// 0, 1, ..., count - 1 as i64: a constant of any length if `count` is one.
Term positions(const Term& count);
/// The vector `line` with the unit axes that make it broadcast along `axis` of `rank` axes.
inline Term along(const Term& line, int axis, int rank) {
  return line.unsqueeze(countingFrom(1, rank - 1 - axis));
}
/// `sizes` are i64 scalars and vectors, in which 0 means 0.
Value* reshapeTo(Builder& b, Value* x, const Values& sizes);

/// For an expansion of one result, which is null if there is none.
inline Values only(Value* result) { return result ? Values{result} : Values{}; }

/// Computes in float32 what was float16. Inputs and outputs keep their types.
void widenHalfPrecision(Graph& graph);

/// Moves the Transposes that follow a cf.ChannelsLast towards the outputs, until they cancel.
void sinkLayoutTransposes(Graph& graph);

/// Bring scales, biases and activations next to their convolution or product, and fold the first
/// two.
std::span<const Rule> epilogueRules();

/// The node's first result in simpler operators, by a formula that is exact for every float type.
/// Null if there is none, or if another result is needed.
Value* formulaFor(Builder& b, const Node& node);

}  // namespace cellfuse::lowering
