#pragma once

#include <unordered_map>

#include "ir/graph.h"
#include "ops/stream_layout.h"
#include "targets/c/elements.h"
#include "targets/c/program.h"

// From a lowered graph to a Program. The emitter works out every size for itself, and checks what
// it cannot prove, at run time if need be. So no mistake in a model can lead outside a buffer.

namespace cellfuse::c_writer {

using Arrays = std::vector<Array>;

/// Throws Refused. Each call of a stream must be a multiple of `layout.chunk`.
Program emitGraph(const Graph& graph, const StreamLayout& layout);

class Emitter {
 public:
  explicit Emitter(Program& program) : program_(program) {}

  // Values.

  /// Emits the nodes of a region whose arguments are bound.
  void emit(const Region& region);
  Array operator()(const Value* value);
  /// Also learns what the graph's names for the value's sizes stand for.
  void bind(const Value* value, const Array& array);
  /// The layer of the steps that follow.
  const Location& loc() const { return loc_; }
  void setLoc(Location loc) { loc_ = std::move(loc); }

  // Sizes, in emit/sizes.cc.

  Sizes& sizes() { return program_.sizes; }
  std::string text(const Dim& size) { return sizes().text(size); }
  /// One of the graph's sizes in the program's symbols; unknown if it depends on the data.
  Dim translate(const Dim& size) const { return substituted(size, meanings_); }
  void define(const Dim& theirs, const Dim& ours);
  /// An element of a small tensor of whole numbers; unknown unless sizes alone decide it.
  Dim numberOf(const Element& element);
  /// All of them, or nothing.
  std::optional<Dims> numbersOf(const Value* value);
  /// What an element comes to as a rule, for Sizes::expect().
  Dim likelyNumberOf(const Element& element) const;
  /// The most that a count can be, or 0 if that is more. Unknown if sizes do not bound it.
  Dim limitOf(const Value* count);
  /// These refuse the node at hand if there are none.
  Dims requireNumbers(const Value* value);
  Dims requireSizes(const Value* value);
  [[noreturn]] void refuseForSizes() const;
  /// A size that is not negative, with a name if its formula is long.
  Dim checkedSize(const Dim& size);
  /// A variable in place of the formula for a size that is not negative, unless the data or a step
  /// decides it.
  Dim namedSize(const Dim& size);
  /// The same for a number of either sign.
  Dim named(const Dim& number);
  /// Only if its formula is long.
  Dim shortened(const Dim& number);
  /// A variable in place of a long formula that the data decides, from 0 to `limit`.
  Dim keptShort(const Dim& size, const Dim& limit);
  /// `formula` of the operands, or of their names if the result would be too long for a Dim.
  Dim computed(Dims operands, const std::function<Dim(const Dims&)>& formula);
  /// `yes` if the flag is 1, and `no` if it is 0.
  Dim chosen(const Dim& flag, const Dim& yes, const Dim& no);
  /// The same sizes, with names for the long ones, and for all if their product would be long.
  Dims withShortProduct(Dims list);
  void requireEqual(const Dim& a, const Dim& b);
  void requireAtMost(const Dim& a, const Dim& b);
  /// x with another formula for the size of an axis, which a run checks.
  Array withSize(const Array& x, int axis, const Dim& size);
  /// Reads an integer scalar, and limits it to the range from 0 to `limit`.
  Dim readSize(const Array& number, const Dim& limit);

  // Arrays, in emit/arrays.cc.

  /// A kernel may use `slack` elements past the end.
  Array allocate(DType dtype, const Dims& sizes, int64_t slack = 0);
  Array addBuffer(Buffer buffer, const Dims& sizes);
  /// In a buffer, even if all its elements are equal.
  Array table(const Tensor& tensor);
  /// The same for one that was made under this key before, or else by `make`.
  Array table(const std::string& key, const std::function<Tensor()>& make);
  std::optional<Tensor> constantOf(const Array& x) const;
  bool isConstant(const Array& x) const;
  /// These compute or copy x unless it has the property.
  Array stored(const Array& x);
  Array dense(const Array& x);
  Array trivial(const Array& x);
  Array copy(const Array& x, int64_t slack = 0);
  Array broadcast(Array x, const Dims& sizes);
  Array reshape(const Array& x, const Dims& sizes);
  /// With the filler, a scalar, in front of and behind each axis.
  Array pad(const Array& x, const Dims& before, const Dims& after, const Array& filler);
  /// An element-wise operator. The result has the last operand's type unless another is given.
  Array apply(Op op, Arrays operands, DType dtype = DType::Unknown);
  Array cast(const Array& x, DType dtype);
  /// Combines the elements along the last `axes` axes by Add, Mul, Max or Min.
  Array reduce(Op op, const Array& x, int axes);

  // Steps.

  void store(const Array& target, const Array& value, Nest::Order order = Nest::Order::Any);
  void add(Step::Kind kind, std::string text, const Arrays& reads = {}, const Arrays& writes = {});
  /// A call of a kernel.
  void call(std::string_view kernel, const Strings& arguments, const Arrays& reads,
            const Arrays& writes);
  /// A pointer to the first element of a stored array.
  std::string address(const Array& x);
  /// Opens a loop of `count` steps, and returns its counter.
  Dim beginLoop(const Dim& count);
  void end() { add(Step::Kind::End, {}); }
  /// Runs `emitBlock` for a body or a branch, whose sizes mean nothing afterwards, and returns its
  /// steps for append().
  std::vector<Step> block(const std::function<void()>& emitBlock);
  void append(std::vector<Step> steps);
  void markRecurrent() { program_.isRecurrent = true; }

 private:
  void emit(const Node& node);
  void findChains(const Region& region);
  bool staysFormula(const Value* value) const;
  void followNumbers(const Node& node);
  void require(const std::string& fault, const Dims& involved);
  void addNest(Nest nest);

  Program& program_;
  Location loc_;
  int depth_ = 0;
  std::unordered_map<const Value*, Array> arrays_;
  /// For the result of an element-wise node, the last value that all its uses flow into.
  std::unordered_map<const Value*, const Value*> chainEnds_;
  std::unordered_map<const Value*, Dims> numbers_;
  std::map<std::string, Dim> meanings_;
  std::set<std::string> checked_;
  std::unordered_multimap<size_t, BufferId> tables_;
  std::map<std::string, Array> tablesByKey_;
};

inline Array scalarOf(DType dtype, double value) {
  return Array::filled(Tensor::scalar(dtype, value), {});
}

/// x with its first axes replaced by positions that `indices`, one for each of them and all of one
/// shape, give. x must be stored.
Array indexed(Emitter& e, const Array& x, const Arrays& indices);

/// left [batch..., rows..., depth...] times right [batch..., depth..., columns], plus a bias
/// [columns] if there is one.
Array contract(Emitter& e, Array left, const Array& right, int batchAxes,
               const std::optional<Array>& bias = std::nullopt);
/// The operand of an Add that is a product, and has taken the other operand for its bias; or null.
const Value* biasedProductOf(const Node& add);
/// The matrices [..., depth, columns] in panels, as kernels/product.h reads them.
Tensor packed(const Tensor& matrices);
/// Zeros follow the elements up to a multiple of the panel, and `slack` more.
Tensor paddedToPanels(const Tensor& vector, int64_t slack = 0);
inline constexpr int64_t kPanel = 16;
inline int64_t wholePanels(int64_t columns) { return (columns + kPanel - 1) / kPanel * kPanel; }

// Each returns the node's results, or nothing if it is not of its kind or cannot be written.
Arrays emitArithmetic(Emitter& e, const Node& node);
Arrays emitMovement(Emitter& e, const Node& node);
Arrays emitIndexing(Emitter& e, const Node& node);
Arrays emitProduct(Emitter& e, const Node& node);
Arrays emitWindows(Emitter& e, const Node& node);
Arrays emitFourier(Emitter& e, const Node& node);
Arrays emitCell(Emitter& e, const Node& node);
Arrays emitControlFlow(Emitter& e, const Node& node);

/// Gives states their next values, all at once.
void assignStates(Emitter& e, const Arrays& states, Arrays next);

/// The uses that read its elements, and not only its shape.
std::vector<const Node*> readersOf(const Value* value);

}  // namespace cellfuse::c_writer
