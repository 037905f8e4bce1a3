#include "read/common/tensorflow/schema/node_def.h"

#include <algorithm>
#include <unordered_map>

#include "read/common/tensorflow/schema/messages.pb.h"
#include "read/common/tensorflow/schema/parse.h"

namespace cellfuse::tf {
namespace {

using proto::AttrValue;

/// The bytes that repeating a string may take.
constexpr size_t kLargestRepetition = size_t{1} << 26;

// A list that is shorter than the tensor repeats its last element; an empty one means zeros.
template <class Element, class List>
Tensor fromList(DType dtype, Ints dims, const List& list, int64_t partsPerElement = 1) {
  Tensor tensor = Tensor::zeros(dtype, std::move(dims));
  auto* elements = reinterpret_cast<Element*>(tensor.mutableBytes());
  const int64_t given = std::min<int64_t>(list.size(), tensor.size());
  for (int i = 0; i < given; ++i) elements[i] = static_cast<Element>(list[i]);
  if (given < partsPerElement) return tensor;
  for (int64_t i = given; i < tensor.size(); ++i) elements[i] = elements[i - partsPerElement];
  return tensor;
}

Tensor fromLists(DType dtype, Ints dims, const proto::Tensor& tensor) {
  switch (dtype) {
    case DType::F32:
      return fromList<float>(dtype, dims, tensor.float_val());
    case DType::F64:
      return fromList<double>(dtype, dims, tensor.double_val());
    case DType::F16:
    case DType::BF16:
      return fromList<uint16_t>(dtype, dims, tensor.half_val());
    case DType::Bool:
      return fromList<bool>(dtype, dims, tensor.bool_val());
    case DType::I8:
    case DType::U8:
      return fromList<uint8_t>(dtype, dims, tensor.int_val());
    case DType::I16:
    case DType::U16:
      return fromList<uint16_t>(dtype, dims, tensor.int_val());
    case DType::I32:
      return fromList<int32_t>(dtype, dims, tensor.int_val());
    case DType::U32:
      return fromList<uint32_t>(dtype, dims, tensor.uint32_val());
    case DType::I64:
      return fromList<int64_t>(dtype, dims, tensor.int64_val());
    case DType::U64:
      return fromList<uint64_t>(dtype, dims, tensor.uint64_val());
    default:
      dims.push_back(2);
      return dtype == DType::Complex64
                 ? fromList<float>(DType::F32, dims, tensor.scomplex_val(), 2)
                 : fromList<double>(DType::F64, dims, tensor.dcomplex_val(), 2);
  }
}

FunctionDef functionFrom(const proto::Function& function, const SharedBytes& file) {
  FunctionDef view{.name = function.signature().name()};
  for (const auto& argument : function.signature().input_arg())
    view.arguments.push_back(argument.name());
  for (const proto::Node& node : function.node_def()) view.nodes.emplace_back(node, file);
  std::unordered_map<std::string, std::string> returned;
  for (const auto& binding : function.ret()) returned[binding.key()] = binding.value();
  for (const auto& result : function.signature().output_arg())
    view.results.push_back(returned[result.name()]);
  for (const auto& binding : function.control_ret()) view.effects.push_back(binding.value());
  std::ranges::sort(view.effects);  // A map is saved in any order.
  return view;
}

void store(proto::AttrValue& to, int64_t value) { to.set_i(value); }
void store(proto::AttrValue& to, bool value) { to.set_b(value); }
void store(proto::AttrValue& to, float value) { to.set_f(value); }
void store(proto::AttrValue& to, const std::string& value) { to.set_s(value); }

void store(proto::AttrValue& to, const Ints& values) {
  to.mutable_list()->mutable_i()->Add(values.begin(), values.end());
}

void store(proto::AttrValue& to, DType dtype) {
  int code = proto::DT_UINT64;
  while (code > proto::DT_INVALID && dtypeFromCode(code) != dtype) --code;
  to.set_type(static_cast<proto::ElementType>(code));
}

}  // namespace

DType dtypeFromCode(int code) {
  constexpr int kReference = 100;
  // clang-format off
  switch (code > kReference ? code - kReference : code) {
    case proto::DT_FLOAT: return DType::F32;
    case proto::DT_DOUBLE: return DType::F64;
    case proto::DT_HALF: return DType::F16;
    case proto::DT_BFLOAT16: return DType::BF16;
    case proto::DT_INT8: return DType::I8;
    case proto::DT_INT16: return DType::I16;
    case proto::DT_INT32: return DType::I32;
    case proto::DT_INT64: return DType::I64;
    case proto::DT_UINT8: return DType::U8;
    case proto::DT_UINT16: return DType::U16;
    case proto::DT_UINT32: return DType::U32;
    case proto::DT_UINT64: return DType::U64;
    case proto::DT_BOOL: return DType::Bool;
    case proto::DT_STRING: return DType::String;
    case proto::DT_COMPLEX64: return DType::Complex64;
    case proto::DT_COMPLEX128: return DType::Complex128;
    default: return DType::Unknown;
  }
  // clang-format on
}

Shape shapeFrom(const proto::Shape& shape) {
  if (shape.unknown_rank()) return {};
  Dims dims;
  for (const auto& axis : shape.dim()) dims.push_back(axis.size() < 0 ? Dim() : Dim(axis.size()));
  return dims;
}

Tensor viewElements(DType dtype, Ints dims, const SharedBytes& bytes) {
  if (isComplex(dtype)) {
    dtype = partTypeOf(dtype);
    dims.push_back(2);
  }
  const std::optional<int64_t> count = checkedElementCount(dims);
  if (!count || byteSizeOf(dtype, *count) != bytes.view.size())
    malformed("{} bytes do not make a tensor {}", bytes.view.size(),
              Type{dtype, Shape::of(dims)}.str());
  return Tensor::view(dtype, std::move(dims), bytes.view, bytes.owner);
}

Tensor tensorFrom(const proto::Tensor& tensor, const SharedBytes& file) {
  const DType dtype = dtypeFromCode(tensor.dtype());
  if (dtype == DType::Unknown)
    unsupported("a constant has the type {}", proto::ElementType_Name(tensor.dtype()));
  const std::optional<Ints> dims = shapeFrom(tensor.tensor_shape()).constant();
  const std::optional<int64_t> count = dims ? checkedElementCount(*dims) : std::nullopt;
  if (!count) malformed("a constant has an impossible shape");

  if (dtype == DType::String) {
    Strings elements(tensor.string_val().begin(), tensor.string_val().end());
    const size_t each = sizeof(std::string) + (elements.empty() ? 0 : elements.back().size());
    if (*count - std::ssize(elements) > static_cast<int64_t>(kLargestRepetition / each))
      reject(Reason::Limit, {}, "a constant repeats a string {} times", *count);
    elements.resize(*count, elements.empty() ? std::string() : std::string(elements.back()));
    return Tensor::ofStrings(*dims, std::move(elements));
  }
  if (tensor.mapped_size() > 0 && tensor.mapped_offset() <= file.view.size())
    return viewElements(
        dtype, *dims, {file.view.substr(tensor.mapped_offset(), tensor.mapped_size()), file.owner});
  if (!tensor.tensor_content().empty())
    return viewElements(dtype, *dims, {tensor.tensor_content(), nullptr});
  return fromLists(dtype, *dims, tensor);
}

const std::string& NodeDef::name() const { return node_->name(); }
const std::string& NodeDef::op() const { return node_->op(); }
Strings NodeDef::inputNames() const { return {node_->input().begin(), node_->input().end()}; }

const AttrValue* NodeDef::find(std::string_view name) const {
  if (!node_) return nullptr;
  for (const auto& attr : node_->attr())
    if (attr.key() == name) return &attr.value();
  return nullptr;
}

Strings NodeDef::attrNames() const {
  Strings names;
  if (node_)
    for (const auto& attr : node_->attr()) names.push_back(attr.key());
  return names;
}

bool NodeDef::isGeneric() const {
  return node_ && std::ranges::any_of(node_->attr(), [](const proto::Node::Attr& attr) {
           return attr.value().value_case() == AttrValue::kPlaceholder;
         });
}

int64_t NodeDef::intAttr(std::string_view name, int64_t otherwise) const {
  const AttrValue* value = find(name);
  return value && value->value_case() == AttrValue::kI ? value->i() : otherwise;
}

float NodeDef::floatAttr(std::string_view name, float otherwise) const {
  const AttrValue* value = find(name);
  return value && value->value_case() == AttrValue::kF ? value->f() : otherwise;
}

bool NodeDef::boolAttr(std::string_view name, bool otherwise) const {
  const AttrValue* value = find(name);
  return value && value->value_case() == AttrValue::kB ? value->b() : otherwise;
}

std::string NodeDef::stringAttr(std::string_view name, std::string_view otherwise) const {
  const AttrValue* value = find(name);
  return value && value->value_case() == AttrValue::kS ? value->s() : std::string(otherwise);
}

Ints NodeDef::intsAttr(std::string_view name) const {
  const AttrValue* value = find(name);
  return value ? Ints(value->list().i().begin(), value->list().i().end()) : Ints();
}

std::vector<double> NodeDef::floatsAttr(std::string_view name) const {
  const AttrValue* value = find(name);
  if (!value) return {};
  return {value->list().f().begin(), value->list().f().end()};
}

Strings NodeDef::stringsAttr(std::string_view name) const {
  const AttrValue* value = find(name);
  return value ? Strings(value->list().s().begin(), value->list().s().end()) : Strings();
}

DType NodeDef::typeAttr(std::string_view name, DType otherwise, int index) const {
  const AttrValue* value = find(name);
  if (!value) return otherwise;
  if (value->value_case() == AttrValue::kType) return dtypeFromCode(value->type());
  return index < value->list().type_size() ? dtypeFromCode(value->list().type(index)) : otherwise;
}

Shape NodeDef::shapeAttr(std::string_view name, int index) const {
  const AttrValue* value = find(name);
  if (!value) return {};
  if (value->has_shape()) return shapeFrom(value->shape());
  return index < value->list().shape_size() ? shapeFrom(value->list().shape(index)) : Shape();
}

Strings NodeDef::functionsAttr(std::string_view name) const {
  const AttrValue* value = find(name);
  if (!value) return {};
  if (value->has_func()) return {value->func().name()};
  Strings names;
  for (const auto& function : value->list().func()) names.push_back(function.name());
  return names;
}

Tensor NodeDef::tensorAttr(std::string_view name) const {
  const AttrValue* value = find(name);
  if (!value || !value->has_tensor()) malformed("the attribute {} holds no tensor", name);
  return tensorFrom(value->tensor(), *file_);
}

std::optional<Tensor> NodeDef::findTensorAttr(std::string_view name) const {
  try {
    return tensorAttr(name);
  } catch (const Rejected&) {
    return std::nullopt;
  }
}

GraphDef::GraphDef(const proto::Graph& graph, const SharedBytes& file)
    : producerVersion(graph.versions().producer()) {
  for (const proto::Node& node : graph.node()) nodes.emplace_back(node, file);
  for (const proto::Function& function : graph.library().function())
    functions.push_back(functionFrom(function, file));
}

OwnedNodeDef::OwnedNodeDef(std::string_view op, const NodeAttributes& attributes)
    : node_(std::make_shared<proto::Node>()) {
  node_->set_op(std::string(op));
  for (const NodeAttribute& attribute : attributes) {
    proto::Node::Attr& attr = *node_->add_attr();
    attr.set_key(std::string(attribute.name));
    std::visit([&](const auto& value) { store(*attr.mutable_value(), value); }, attribute.value);
  }
}

std::optional<OwnedNodeDef> OwnedNodeDef::parse(std::string_view bytes) {
  OwnedNodeDef def({}, {});
  if (!parseBinary(bytes, *def.node_)) return std::nullopt;
  return def;
}

NodeDef OwnedNodeDef::view() const {
  static const SharedBytes kNoFile;
  return {*node_, kNoFile};
}

}  // namespace cellfuse::tf
