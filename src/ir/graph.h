#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/attributes.h"
#include "ir/op.h"
#include "ir/type.h"
#include "support/result.h"

// The IR: SSA values with use lists, and nodes in nested regions. A region may use any value that
// is defined before its owner. Constants belong to the graph and may be used anywhere.
//
// Constness is shallow: nodes and values are handled through plain pointers. Rules only read them
// and describe their edits in a Patch (rewrite/patch.h).

namespace cellfuse {

class Graph;
class Node;
class Region;
class Value;
struct Remark;

/// An operand list may hold nullptr, for an optional operand that is absent.
using Values = std::vector<Value*>;
using Regions = std::vector<std::unique_ptr<Region>>;
using Metadata = std::vector<std::pair<std::string, std::string>>;

struct Use {
  Node* user;
  int operand;
};

/// A node's result, a region's argument, or a constant.
class Value {
 public:
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  ~Value() = default;

  /// Unique in the graph, and the same on every run: order by this, never by address.
  uint32_t id() const { return id_; }
  /// Null for arguments and constants.
  Node* producer() const { return producer_; }
  /// The producer, if it is an `op`.
  Node* producer(Op op) const;
  /// The position among the producer's results or the region's arguments.
  int index() const { return index_; }
  /// Where it is defined. Null for constants.
  Region* region() const;
  bool isArgument() const { return argumentOf_ != nullptr; }
  /// Null unless this is a constant. Equal constants are one value.
  const Tensor* constant() const { return constant_ ? &*constant_ : nullptr; }

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  /// -1 if unknown.
  int rank() const { return type_.shape.rank(); }
  void setType(Type type) { type_ = std::move(type); }

  /// The elements of a small integer or bool tensor, as far as inference follows them. Small
  /// constants have them too.
  const std::optional<Dims>& contents() const { return contents_; }
  void setContents(std::optional<Dims> contents) { contents_ = std::move(contents); }

  /// In no particular order. A region's results are uses by its Yield.
  const std::vector<Use>& uses() const { return uses_; }
  bool isUsed() const { return !uses_.empty(); }
  void replaceAllUsesWith(Value* other);

  /// The name in the source. Only a hint: writers make names unique.
  std::string name;

 private:
  friend class Graph;
  friend class Node;
  friend class Region;
  explicit Value(uint32_t id) : id_(id) {}

  uint32_t id_;
  int index_ = 0;
  Node* producer_ = nullptr;
  Region* argumentOf_ = nullptr;
  std::optional<Tensor> constant_;
  Type type_;
  std::optional<Dims> contents_;
  std::vector<Use> uses_;
};

/// Whether Value::contents() follows tensors of this type.
bool canHaveContents(const Type& type);

/// Names an Op::Foreign.
struct ForeignOp {
  std::string domain;
  std::string name;
  std::string overload;
  /// The attribute that holds each of the node's regions.
  Strings regionNames;
  bool operator==(const ForeignOp&) const = default;
};

/// One operation. Regions: If has (then, else); Loop, Scan and SequenceMap have their body, with
/// ONNX's arguments and results. ir/control_flow.h has typed views.
class Node {
 public:
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Op op() const { return op_; }
  bool is(Op op) const { return op_ == op; }
  /// The operator's name as users know it, for foreign operators too.
  std::string opName() const;
  /// Null unless the op is Op::Foreign.
  const ForeignOp* foreign() const { return foreign_.get(); }
  void setForeign(ForeignOp foreign);

  const Location& loc() const { return loc_; }
  void setLoc(Location loc) { loc_ = std::move(loc); }
  const Attributes& attrs() const { return attrs_; }
  Attributes& attrs() { return attrs_; }

  const Values& operands() const { return operands_; }
  int operandCount() const { return static_cast<int>(operands_.size()); }
  /// Null if the operand is absent or past the end.
  Value* operand(int index) const { return index < operandCount() ? operands_[index] : nullptr; }
  void setOperand(int index, Value* value);
  void setOperands(const Values& operands);

  /// Never null: an optional result that the source omits is one without uses.
  const Values& results() const { return results_; }
  int resultCount() const { return static_cast<int>(results_.size()); }
  Value* result(int index = 0) const { return results_.at(index); }
  /// Whether any result has a use.
  bool isUsed() const;

  const Regions& regions() const { return regions_; }
  Region& region(int index = 0) const { return *regions_.at(index); }

  Graph& graph() const { return *graph_; }
  /// Null once the node is erased.
  Region* parent() const { return parent_; }
  bool isErased() const { return parent_ == nullptr; }
  Node* next() const { return next_; }
  Node* previous() const { return previous_; }
  /// Both nodes must be in one region. Amortised constant time.
  bool isBefore(const Node& other) const;

  /// Why a search for cells left this node alone (cells/remark.h). Its copies and replacements keep
  /// it.
  std::shared_ptr<const Remark> remark;

  /// Moves this node in front of `position`, in any region.
  void moveBefore(Node& position);
  /// The results must be unused. The pointer stays valid until Graph::sweep().
  void erase();

 private:
  friend class Region;
  Node(Graph& graph, Op op);
  void dropUse(int index);
  void dropAllOperands();

  Op op_;
  Graph* graph_;
  Region* parent_ = nullptr;
  Node* next_ = nullptr;
  Node* previous_ = nullptr;
  uint64_t order_ = 0;
  Values operands_;
  std::vector<uint32_t> usePositions_;  // Of each operand in its use list, for quick removal.
  Values results_;
  Regions regions_;
  Attributes attrs_;
  Location loc_;
  std::unique_ptr<ForeignOp> foreign_;
};

/// Arguments, nodes in an order in which they can run, and a Yield.
class Region {
 public:
  /// A region of its own, until it is handed to a node.
  explicit Region(Graph& graph);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  Graph& graph() const { return *graph_; }
  /// Null for the graph's body, and for a region that was not handed to a node yet.
  Node* owner() const { return owner_; }

  const Values& arguments() const { return arguments_; }
  Value* argument(int index) const { return arguments_.at(index); }
  Value* addArgument(Type type, std::string name = {});
  Value* insertArgument(int index, Type type);
  /// The argument must be unused.
  void eraseArgument(int index);

  Node& terminator() const { return *last_; }
  const Values& results() const { return last_->operands(); }
  void setResults(const Values& results) { last_->setOperands(results); }

  /// The first node, which is the Yield in an empty region.
  Node* front() const { return first_; }
  /// A snapshot without the Yield, so the region may be edited meanwhile: check isErased().
  std::vector<Node*> nodes() const;

  /// Inserts a node whose results are not typed yet. Most code wants Builder, which infers them.
  Node* insert(Node& before, Op op, const Values& operands, int resultCount, Attributes attrs = {},
               Regions regions = {});

 private:
  friend class Node;
  void link(Node* node, Node& before);
  void unlink(Node* node);
  void renumber();

  Graph* graph_;
  Node* owner_ = nullptr;
  Values arguments_;
  Node* first_ = nullptr;
  Node* last_ = nullptr;
  bool orderIsStale_ = false;
};

/// An input or output of the model, as its callers know it.
struct Port {
  std::string name;
  /// What the source declares. For an output it is only a hint; an input's type is its argument's.
  Type declared;
  /// Of an input that callers may leave out. Such an input is not a constant.
  std::optional<Tensor> defaultValue;
  /// What only the source's own format can say about the port (documentation, a map type), keyed by
  /// names that start with the format's, for a writer of the same format.
  Metadata passthrough;
};

/// A whole model. inputs[i] is body().argument(i), and outputs[i] is body().results()[i].
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// A copy of what it computes, which shares only the elements of the constants.
  std::unique_ptr<Graph> clone() const;

  Region& body() const { return *body_; }
  Value* addInput(std::string inputName, Type type);
  void addOutput(std::string outputName, Value* value);

  /// The one value that holds `tensor`.
  Value* constant(const Tensor& tensor);

  /// False only if there is no such node, at any depth.
  bool mayHave(Op op) const;

  /// Frees erased nodes and unused constants. No pointer to either may be held.
  void sweep();

  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The user's own key-value pairs.
  Metadata metadata;
  /// As Port::passthrough, for the whole model.
  Metadata passthrough;
  /// The version of each operator domain ("" is ONNX's) in a source that has them.
  std::vector<std::pair<std::string, int64_t>> opsets;

 private:
  friend class Node;
  friend class Region;
  struct Storage;
  Value* newValue();
  void copyInto(Region& copy, const Region& source, std::vector<Value*>& byId);
  void bury(Node* node);

  std::unique_ptr<Storage> storage_;
  std::unique_ptr<Region> body_;
};

}  // namespace cellfuse
