#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace cellfuse {

struct Cell;

/// Maps old values to their stand-ins while cloning. A value without an entry stands for itself.
class ValueMap {
 public:
  void set(const Value* from, Value* to) { map_[from] = to; }
  bool contains(const Value* from) const { return map_.contains(from); }
  Value* operator()(Value* from) const;
  Values operator()(const Values& from) const;

 private:
  std::unordered_map<const Value*, Value*> map_;
};

/// Makes nodes at one place in a region, and infers their types. An operator on constants is folded
/// at once, unless it is a matrix product or its result would be much larger than its operands.
class Builder {
 public:
  /// Appends to `region`.
  explicit Builder(Region& region, Location loc = {});
  /// Inserts in front of `position`, with its location.
  explicit Builder(Node& position);

  Graph& graph() const { return position_->graph(); }
  Region& region() const { return *position_->parent(); }
  /// The node in front of which it inserts.
  const Node& position() const { return *position_; }
  const Location& loc() const { return loc_; }
  /// The location of the nodes made from now on.
  void setLoc(Location loc) { loc_ = std::move(loc); }

  /// An operator with one result.
  Value* add(Op op, const Values& operands, Attributes attrs = {});
  Values addMany(Op op, const Values& operands, int resultCount, Attributes attrs = {});
  /// Always makes a node. Fill the regions first, each with a Builder of its own.
  Node* addNode(Op op, const Values& operands, int resultCount, Attributes attrs = {},
                Regions regions = {});
  Node* addWithBody(Op op, const Values& operands, int resultCount, std::unique_ptr<Region> body,
                    Attributes attrs = {});
  Node* addIf(Value* condition, std::unique_ptr<Region> then, std::unique_ptr<Region> otherwise);
  /// The body takes the states, then an element of each sequence.
  Node* addScan(const Values& states, const Values& sequences, std::unique_ptr<Region> body);
  Node* cell(const Cell& cell);
  std::unique_ptr<Region> newRegion() const { return std::make_unique<Region>(graph()); }

  /// Copies a node with its regions and location, reading through `map` and adding its results.
  Values clone(const Node& node, ValueMap& map);
  /// Copies a region's nodes to here and returns its results. Map its arguments first.
  Values inlineRegion(const Region& source, ValueMap& map);

  // Constants.
  Value* constant(const Tensor& tensor) const { return graph().constant(tensor); }
  Value* scalar(DType dtype, double value) const;
  Value* intScalar(int64_t value) const;  ///< i64[]
  Value* ints(const Ints& values) const;  ///< i64[n]

  // Shorthands. Each returns x itself where it would change nothing.
  Value* cast(Value* x, DType dtype);
  Value* transpose(Value* x, const Ints& perm);
  /// Needs x's rank. Both axes count from the front.
  Value* moveAxis(Value* x, int from, int to);
  Value* unsqueeze(Value* x, const Ints& axes);
  Value* squeeze(Value* x, const Ints& axes);
  /// With ONNX's meaning of 0 (copy the size) and -1 (the rest).
  Value* reshape(Value* x, const Ints& shape);
  Value* concat(const Values& parts, int64_t axis);
  Value* slice(Value* x, int64_t axis, int64_t start, int64_t end);
  /// `start` and `end` are i64 scalars.
  Value* sliceBetween(Value* x, int64_t axis, Value* start, Value* end);
  /// One index along `axis`, which disappears.
  Value* pick(Value* x, int64_t axis, int64_t index);
  Value* flip(Value* x, int axis);
  /// Joins `axis` and the next one. Needs x's rank.
  Value* mergeAxes(Value* x, int axis);
  /// Parts `axis` into two of these sizes. Needs x's rank.
  Value* splitAxis(Value* x, int axis, int64_t outer, int64_t inner);
  /// `count` copies of x along a new axis 0.
  Value* repeat(Value* x, Value* count);

  // Sizes at run time, which are constants where the type knows them.
  Value* shapeOf(Value* x);               ///< i64[rank]
  Value* sizeOf(Value* x, int64_t axis);  ///< i64[]
  /// Joins i64 scalars and vectors into one vector.
  Value* shapeFrom(const Values& parts);
  /// A tensor of the run-time `shape` in which every element is `value`.
  Value* fill(Value* shape, DType dtype, double value);
  /// For an i64 `number`.
  Value* plus(Value* number, int64_t offset);
  /// 0, 1, ..., count - 1, in the dtype of the scalar `count`.
  Value* iota(Value* count);

 private:
  /// Reshapes `count` axes from `axis` on into `sizes`.
  Value* regroup(Value* x, int axis, int count, const Values& sizes);

  Node* position_;
  Location loc_;
};

/// The results of an operator whose operands are all constant, if it is deterministic, has a kernel
/// and does not blow small operands up into a large result.
std::optional<Values> foldConstants(Graph& graph, Op op, const Values& operands, int resultCount,
                                    const Attributes& attrs);

}  // namespace cellfuse
