#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "files/mapped_file.h"
#include "ir/attributes.h"
#include "ir/type.h"
#include "read/common/rejection.h"

// Light views of the parsed messages, so that few files need protobuf's headers.

namespace cellfuse::tf {

namespace proto {
class AttrValue;
class Graph;
class Node;
class Shape;
class Tensor;
}  // namespace proto

/// Unknown for resources, variants and quantised types. A reference has the type it refers to.
DType dtypeFromCode(int code);
Shape shapeFrom(const proto::Shape& shape);

inline bool isComplex(DType dtype) {
  return dtype == DType::Complex64 || dtype == DType::Complex128;
}
/// The IR holds a complex tensor as a real one of this type, with a last axis (real, imaginary).
inline DType partTypeOf(DType complex) {
  return complex == DType::Complex64 ? DType::F32 : DType::F64;
}
/// A view of little-endian elements, whose size is checked.
Tensor viewElements(DType dtype, Ints dims, const SharedBytes& bytes);

/// `file` holds the elements if the message says that they are mapped.
Tensor tensorFrom(const proto::Tensor& tensor, const SharedBytes& file);

/// A node in a file. An attribute that is missing or of another type reads as the default, which
/// must be TensorFlow's own: exporters strip attributes that have it.
class NodeDef {
 public:
  NodeDef() = default;  ///< Has no attributes, and nothing else may be asked of it.
  NodeDef(const proto::Node& node, const SharedBytes& file) : node_(&node), file_(&file) {}

  const std::string& name() const;
  const std::string& op() const;
  Strings inputNames() const;

  Strings attrNames() const;
  bool hasAttr(std::string_view name) const { return find(name) != nullptr; }
  /// Whether an attribute is left for the caller of a function to fill in.
  bool isGeneric() const;
  int64_t intAttr(std::string_view name, int64_t otherwise = 0) const;
  float floatAttr(std::string_view name, float otherwise = 0) const;
  bool boolAttr(std::string_view name, bool otherwise = false) const;
  std::string stringAttr(std::string_view name, std::string_view otherwise = {}) const;
  Ints intsAttr(std::string_view name) const;
  std::vector<double> floatsAttr(std::string_view name) const;
  Strings stringsAttr(std::string_view name) const;
  /// A type, or entry `index` of a list of types.
  DType typeAttr(std::string_view name, DType otherwise = DType::Unknown, int index = 0) const;
  /// A shape, or entry `index` of a list of shapes.
  Shape shapeAttr(std::string_view name, int index = 0) const;
  /// The name of a function, or those in a list of functions.
  Strings functionsAttr(std::string_view name) const;
  /// Refuses one that is missing or damaged.
  Tensor tensorAttr(std::string_view name) const;
  /// Like tensorAttr, but gives nothing instead of refusing.
  std::optional<Tensor> findTensorAttr(std::string_view name) const;

 private:
  const proto::AttrValue* find(std::string_view name) const;

  const proto::Node* node_ = nullptr;
  const SharedBytes* file_ = nullptr;
};

struct FunctionDef {
  std::string name;
  Strings arguments;
  std::vector<NodeDef> nodes;
  Strings results;  ///< As the nodes' inputs are written.
  Strings effects;  ///< The nodes that must run although no result needs them.
};

/// Views into a message and its file, which must both outlive it.
struct GraphDef {
  GraphDef(const proto::Graph& graph, const SharedBytes& file);

  std::vector<NodeDef> nodes;
  std::vector<FunctionDef> functions;
  int producerVersion = 0;
};

struct NodeAttribute {
  std::string_view name;
  std::variant<int64_t, bool, float, std::string, Ints, DType> value;
};
using NodeAttributes = std::vector<NodeAttribute>;

/// A node that belongs to no graph: one that a TFLite file holds, or that stands for its operator.
class OwnedNodeDef {
 public:
  OwnedNodeDef(std::string_view op, const NodeAttributes& attributes);
  /// Nothing if the bytes are damaged.
  static std::optional<OwnedNodeDef> parse(std::string_view bytes);

  /// Valid while this, or a copy of it, lives.
  NodeDef view() const;

 private:
  std::shared_ptr<proto::Node> node_;
};

/// A use of an operator. A reader derives its own nodes from it.
struct Operation {
  std::string name;
  std::string op;
  NodeDef def;
  /// Of a TensorListSetItem: an index past the end is allowed, whatever its attributes say.
  bool lengthensList = false;
};

}  // namespace cellfuse::tf
