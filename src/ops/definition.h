#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/indexing.h"
#include "ops/kernel.h"
#include "ops/views.h"

// All that is known about an operator. Each family has a header with its views, and a source file
// with its definitions. docs/extending.md adds one.

namespace cellfuse::ops {

using Types = std::vector<Type>;

/// One axis of one operand, on its way to one result. Both are tensors with a rank.
struct AxisQuery {
  const Node& node;
  const Value& result;
  int operand;
  int axis;

  int rank() const { return node.operand(operand)->rank(); }
  /// Where broadcasting puts the axis.
  int aligned() const { return axis + result.rank() - rank(); }
};

struct Definition {
  uint32_t traits = 0;
  /// It may leave sizes unknown, and give more types than there are results. Without a function,
  /// or where that gives nothing, ONNX's own inference is asked.
  std::optional<Types> (*types)(const Node&) = nullptr;
  /// Without a function, every axis is mixed.
  AxisPath (*axes)(const AxisQuery&) = nullptr;
  AxisNaming naming;
  /// Without a kernel, a model with this operator converts but is not checked as a whole.
  std::function<Tensors(const Call&)> kernel;
};

const Definition& definitionOf(Op op);

class Definitions {
 public:
  void add(std::initializer_list<Op> ops, const Definition& definition);

 private:
  friend const Definition& definitionOf(Op op);
  std::vector<Definition> byOp_ = std::vector<Definition>(kOpCount);
};

void defineElementwise(Definitions& table);
void defineReshapes(Definitions& table);
void defineLayout(Definitions& table);
void defineIndexing(Definitions& table);
void defineReductions(Definitions& table);
void defineNormalization(Definitions& table);
void defineProducts(Definitions& table);
void defineWindows(Definitions& table);
void defineImages(Definitions& table);
void defineSignal(Definitions& table);
void defineQuantization(Definitions& table);
void defineRandom(Definitions& table);
void defineRecurrent(Definitions& table);
void defineLists(Definitions& table);

// Types that many operators share.

/// One result of this shape, with the first operand's dtype.
template <auto kShapeOf>
std::optional<Types> shaped(const Node& node) {
  const std::optional<Shape> shape = kShapeOf(node);
  if (!shape) return std::nullopt;
  return Types{{node.operand(0)->dtype(), *shape}, {DType::I64, *shape}};  // MaxPool has indices.
}
std::optional<Types> likeFirstOperand(const Node& node);
Shape broadcastShapes(const Shape& a, const Shape& b);
/// The elements of a vector of integers, each as far as it is known.
Shape listed(const Value* vector);

// Paths that many operators share.

inline AxisPath alignedAxes(const AxisQuery& query) { return AxisPath::carried(query.aligned()); }
/// The first operand's axes stay where they are, and the attribute "axis" is mixed.
AxisPath allButNamedAxis(const AxisQuery& query);
/// The first operand's axis 0 is a batch, and its other axes are mixed.
AxisPath onlyBatchAxis(const AxisQuery& query);
/// The first operand's `axes` are mixed, and perhaps dropped.
AxisPath allBut(const AxisQuery& query, const std::optional<Ints>& axes, bool keepsThem = true);
/// The first operand's axes make room for `added` ones.
AxisPath afterInserting(const AxisQuery& query, std::optional<Ints> added);

inline constexpr AxisNaming kNamesAxis{AxisNaming::Kind::Attribute};
inline constexpr AxisNaming kNamesAxisOrLast{.kind = AxisNaming::Kind::Attribute, .otherwise = -1};
inline constexpr AxisNaming kListsAxes{AxisNaming::Kind::List};

}  // namespace cellfuse::ops
