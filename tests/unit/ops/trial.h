#pragma once

#include <random>
#include <set>

#include "ops/axis_examples.h"
#include "ops/interpreter.h"

namespace cellfuse::testing {

using Positions = std::set<int64_t>;
/// For each axis of a result, the positions at which something changed.
using Changes = std::vector<Positions>;

/// An example's node, and random tensors for its operands.
class Trial {
 public:
  /// Every size `open` of the inputs is declared as one symbol, and is `present` in the tensors.
  explicit Trial(const AxisExample& example, int64_t open = -1, int64_t present = -1);

  const std::string& text() const { return text_; }
  Graph& graph() const { return *graph_; }
  Node& node() const { return *node_; }
  bool hasOpenSize() const { return hasOpenSize_; }
  /// An absent one is Tensor().
  const Tensors& operands() const { return operands_; }
  /// A refusal if the present size does not suit the node.
  const Result<Tensors>& results() const { return results_; }

  Result<Tensors> run(const Tensors& operands) const;
  /// What other numbers at one position of an operand change, in several draws of all inputs.
  Changes changesOf(int result, int operand, int axis, int64_t position);
  /// A random order of `count` things, which is not their own if there are several.
  Ints shuffled(int64_t count);

 private:
  double draw(DType dtype);
  void drawInputs(Tensors& operands);

  std::mt19937 random_{1};
  std::string text_;
  bool hasOpenSize_ = false;
  std::unique_ptr<Graph> graph_;
  Node* node_ = nullptr;
  Tensors operands_;
  Result<Tensors> results_ = noMatch();
};

/// Each example as it is written, and with each of its sizes open: as it is, one more, and 1.
std::vector<Trial>& trials();

int64_t positionAlong(const Tensor& tensor, int axis, int64_t index);
/// Up to the rounding of sums in another order.
bool areClose(const Tensor& a, const Tensor& b);

}  // namespace cellfuse::testing
