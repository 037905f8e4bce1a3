#pragma once

#include <map>
#include <unordered_map>

#include "ir/graph.h"
#include "targets/tflite/kernels.h"

namespace cellfuse::tflite_writer {

/// Fills `program` from a graph of primitives (lower/lower.h) whose Loops have states only.
Status emitGraph(const Graph& graph, Program& program, Runtime runtime);

/// Appends operators to one subgraph.
class Emitter {
 public:
  /// Starts a subgraph. The nodes that have no builtin are added to `unsupported`.
  Emitter(Program& program, Runtime runtime, std::vector<const Node*>& unsupported,
          std::string name);
  /// The same for a subgraph that `outer` calls.
  Emitter(const Emitter& outer, const std::string& role);

  int index() const { return index_; }
  bool isHybrid() const { return program_.isHybrid; }
  bool isForIntegers() const { return program_.isInteger; }
  Runtime runtime() const { return runtime_; }
  Slot& slot(Id id) const { return subgraph_.tensors[id]; }
  const Type& type(Id id) const { return slot(id).type; }
  const Shape& shape(Id id) const { return type(id).shape; }

  /// The location of the operators that follow, until a node is emitted.
  void setLoc(Location loc) { loc_ = std::move(loc); }

  Id addInput(const Type& type);
  /// A tensor that starts as zeros, for a fused operator to keep its state in.
  Id addVariable(const Type& type) { return addSlot({.type = type, .isVariable = true}); }
  /// An output has a tensor of its own, unless it is the input at the same position and `mayPass`.
  Id addOutput(Id id, bool mayPass = false);
  /// Each node is emitted once, however often it is asked for.
  void emit(const std::vector<Node*>& nodes);

  /// The tensor of a value that was emitted, or of a constant; kAbsent for null.
  Id operator()(const Value* value);
  bool has(const Value* value) const { return !value || value->constant() || ids_.contains(value); }
  void bind(const Value* value, Id id);

  /// Computes in a wider type if the kernel lacks the data's.
  Ids addMany(Builtin code, Ids inputs, std::vector<Type> results, Attributes options = {});
  Id add(Builtin code, Ids inputs, Type result, Attributes options = {});
  /// With broadcasting, to a result of `dtype`, or else of the last input's.
  Id elementwise(Builtin code, Ids inputs, DType dtype = DType::Unknown);
  Operator& lastOperator() const { return subgraph_.operators.back(); }

  Id constant(const Tensor& tensor);
  Id scalar(DType dtype, double value) { return constant(Tensor::scalar(dtype, value)); }
  /// i32[n]; numbers beyond its range become its limits.
  Id ints(const Ints& numbers);

  Id cast(Id x, DType dtype);
  /// Integers that are known to fit, as i32. What led to them is computed in i32 too, as far as
  /// `depth` operators back.
  Id narrow(Id x, int depth = 16);
  /// The same for integers that may not fit, and then count as the nearest that does.
  Id saturated(Id x);
  /// `positions` along axes of these `sizes`, as i32 and none negative.
  Id wrapped(Id positions, Id sizes);
  Id shapeOf(Id x);  ///< i32[rank]
  /// Some sizes of x: i32[last - first].
  Id sizesOf(Id x, int first, int last);
  Id concat(const Ids& parts, int axis);
  /// Each of `sizes` is constant, or a size of x, but for one; or else `given` has it at run time.
  Id reshape(Id x, const Dims& sizes, Id given = kAbsent);
  Id transpose(Id x, const Ints& perm);
  Id flip(Id x, int axis);
  /// One index along `axis`, which disappears.
  Id pick(Id x, int axis, int64_t index);
  /// x[first:last] along `axis`, whose size is constant.
  Id slice(Id x, int axis, int64_t first, int64_t last);

  bool isNonNegative(Id x) const { return facts_[x].isNonNegative; }
  bool fitsInt32(Id x) const { return facts_[x].fitsInt32; }
  void markNonNegative(Id x) { facts_[x].isNonNegative = true; }
  /// Whether a runtime may compute x once, while it prepares the model.
  bool isFixed(Id x) const { return facts_[x].isFixed; }

 private:
  struct Facts {
    int producer = -1;
    bool fitsInt32 = false;
    bool isNonNegative = false;
    bool isFixed = false;
    bool fitsInt16 = false;  // Signed or not.
  };

  /// Micro has int32 in place of int64.
  DType stored(DType dtype) const {
    return runtime_ == Runtime::Micro && dtype == DType::I64 ? DType::I32 : dtype;
  }
  Id addSlot(Slot slot);
  Ids append(Builtin code, const Ids& inputs, const std::vector<Type>& results, Attributes options);
  Facts factsOf(const Operator& op, DType result) const;
  DType workingType(const Kernel& kernel, const Ids& inputs) const;
  /// x[first:last] along `axis`, to a result of these `sizes`, which may lack that axis.
  Id stridedSlice(Id x, int axis, int64_t first, int64_t last, const Dims& sizes);

  Program& program_;
  Runtime runtime_;
  std::vector<const Node*>& unsupported_;
  int index_;
  Subgraph& subgraph_;
  Location loc_;
  std::unordered_map<const Value*, Id> ids_;
  std::vector<Facts> facts_;
  std::map<std::pair<Id, DType>, Id> casts_;
  std::map<Ints, Id> vectors_;
  std::map<std::pair<Id, Ints>, Id> transposed_;  // Constants only.
};

// Each returns the tensors of a node's first results; none if the node is not of its kind, or is
// past what the builtins can say.
Ids emitArithmetic(Emitter& e, const Node& node);
Ids emitMovement(Emitter& e, const Node& node);
Ids emitNetwork(Emitter& e, const Node& node);
Ids emitControlFlow(Emitter& e, const Node& node);
Ids emitCell(Emitter& e, const Node& node);

}  // namespace cellfuse::tflite_writer
