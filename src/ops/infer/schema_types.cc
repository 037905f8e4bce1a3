#include <onnx/defs/schema.h>

#include <map>

#include "ops/infer/rules.h"
#include "ops/query.h"
#include "ops/views.h"

namespace cellfuse::shapes {
namespace {

// Inference reads sizes, axes and scales, never weights.
constexpr int64_t kLargestOperand = 64;

onnx::TensorProto toProto(const Tensor& tensor) {
  onnx::TensorProto proto;
  proto.set_data_type(static_cast<int32_t>(tensor.dtype()));
  for (const int64_t size : tensor.dims()) proto.add_dims(size);
  proto.set_raw_data(std::string(tensor.bytes()));
  return proto;
}

onnx::AttributeProto toProto(const std::string& name, const Attribute& attribute) {
  onnx::AttributeProto proto;
  if (const auto* opaque = std::get_if<OpaqueAttribute>(&attribute))
    proto.ParseFromString(opaque->bytes);
  proto.set_name(name);
  if (const auto* number = std::get_if<int64_t>(&attribute)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*number);
  } else if (const auto* real = std::get_if<float>(&attribute)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* numbers = std::get_if<Ints>(&attribute)) {
    proto.set_type(onnx::AttributeProto::INTS);
    proto.mutable_ints()->Add(numbers->begin(), numbers->end());
  } else if (const auto* reals = std::get_if<Floats>(&attribute)) {
    proto.set_type(onnx::AttributeProto::FLOATS);
    proto.mutable_floats()->Add(reals->begin(), reals->end());
  } else if (const auto* texts = std::get_if<Strings>(&attribute)) {
    proto.set_type(onnx::AttributeProto::STRINGS);
    for (const std::string& entry : *texts) proto.add_strings(entry);
  } else if (const auto* tensor = std::get_if<Tensor>(&attribute)) {
    proto.set_type(onnx::AttributeProto::TENSOR);
    *proto.mutable_t() = toProto(*tensor);
  }
  return proto;
}

// Shows one node to ONNX's inference. Symbolic sizes travel as named dimensions.
class NodeContext final : public onnx::InferenceContext {
 public:
  explicit NodeContext(const Node& node) : node_(node) {
    for (const auto& [name, attribute] : node.attrs()) attributes_[name] = toProto(name, attribute);
    // The IR leaves this to the number of results.
    if (node.is(Op::Split) && !node.operand(1))
      attributes_["num_outputs"] = toProto("num_outputs", int64_t{node.resultCount()});
    for (const Value* operand : node.operands()) {
      inputs_.push_back(operand ? typeProto(operand->type()) : onnx::TypeProto());
      data_.emplace_back();
      if (!operand) continue;
      const std::optional<Ints> dims = operand->shape().constant();
      if (operand->constant() && operand->constant()->size() <= kLargestOperand) {
        data_.back() = toProto(*operand->constant());
      } else if (const auto numbers = operand->constant() ? std::nullopt : constantInts(operand);
                 numbers && dims) {
        data_.back() = toProto(Tensor::fromInts(operand->dtype(), *dims, *numbers));
      }
    }
    // Some operators behave differently when their optional results are asked for.
    int wanted = node.resultCount();
    while (node.is(Op::BatchNormalization) && wanted > 1 && !node.result(wanted - 1)->isUsed() &&
           !op::Normalization(node).isTraining())
      --wanted;
    outputs_.resize(wanted);
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? nullptr : &found->second;
  }
  size_t getNumInputs() const override { return inputs_.size(); }
  const onnx::TypeProto* getInputType(size_t index) const override {
    const onnx::TypeProto& type = inputs_.at(index);
    return node_.operand(static_cast<int>(index)) ? &type : nullptr;
  }
  const onnx::TensorProto* getInputData(size_t index) const override {
    return data_.at(index).has_data_type() ? &data_[index] : nullptr;
  }
  size_t getNumOutputs() const override { return outputs_.size(); }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override {
    return nullptr;
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*index*/) const override {
    return nullptr;
  }
  const onnx::TensorShapeProto* getSymbolicInput(size_t /*index*/) const override {
    return nullptr;
  }

  Types results() const {
    Types types;
    for (const onnx::TypeProto& output : outputs_) types.push_back(typeOf(output));
    return types;
  }

 private:
  onnx::TypeProto typeProto(const Type& type) {
    using enum Type::Kind;
    onnx::TypeProto proto;
    if (type.kind == Opaque) return proto;
    onnx::TypeProto* inner = &proto;
    if (type.kind == OptionalTensor || type.kind == OptionalSequence)
      inner = inner->mutable_optional_type()->mutable_elem_type();
    if (type.kind == Sequence || type.kind == OptionalSequence)
      inner = inner->mutable_sequence_type()->mutable_elem_type();
    inner->mutable_tensor_type()->set_elem_type(static_cast<int32_t>(type.dtype));
    if (!type.shape.hasRank()) return proto;
    onnx::TensorShapeProto* shape = inner->mutable_tensor_type()->mutable_shape();
    for (const Dim& size : type.shape.dims()) {
      auto* dim = shape->add_dim();
      if (size.isConstant()) {
        dim->set_dim_value(size.value());
      } else if (size.isKnown()) {
        dim->set_dim_param(symbols_.emplace(size.str(), size).first->first);
      }
    }
    return proto;
  }

  Type typeOf(const onnx::TypeProto& proto) const {
    using enum Type::Kind;
    if (proto.has_optional_type() || proto.has_sequence_type()) {
      const bool isOptional = proto.has_optional_type();
      Type type = typeOf(isOptional ? proto.optional_type().elem_type()
                                    : proto.sequence_type().elem_type());
      type.kind = type.kind == Tensor                   ? (isOptional ? OptionalTensor : Sequence)
                  : type.kind == Sequence && isOptional ? OptionalSequence
                                                        : Opaque;
      return type;
    }
    Type type{static_cast<DType>(proto.tensor_type().elem_type())};
    if (!proto.tensor_type().has_shape()) return type;
    Dims dims;
    for (const auto& dim : proto.tensor_type().shape().dim()) {
      const auto symbol = symbols_.find(dim.dim_param());
      dims.push_back(dim.has_dim_value()        ? Dim(dim.dim_value())
                     : symbol != symbols_.end() ? symbol->second
                                                : Dim());
    }
    type.shape = dims;
    return type;
  }

  const Node& node_;
  std::map<std::string, onnx::AttributeProto> attributes_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TensorProto> data_;
  std::vector<onnx::TypeProto> outputs_;
  std::map<std::string, Dim> symbols_;
};

const onnx::OpSchema* schemaOf(const Node& node) {
  return onnx::OpSchemaRegistry::Schema(node.opName(), onnx::ONNX_DOMAIN);
}

const onnx::OpSchema::FormalParameter& parameterOf(const onnx::OpSchema& schema, int operand) {
  return schema.inputs()[std::min<size_t>(operand, schema.inputs().size() - 1)];
}

bool mixesTypes(const Node& node, const onnx::OpSchema& schema) {
  std::map<std::string_view, DType> bound;
  for (int i = 0; i < node.operandCount(); ++i) {
    const auto& parameter = parameterOf(schema, i);
    // The IR has indices of any width.
    if (!node.operand(i) || !parameter.GetIsHomogeneous() || parameter.GetTypeStr() != "T")
      continue;
    const DType dtype = node.operand(i)->dtype();
    if (bound.try_emplace(parameter.GetTypeStr(), dtype).first->second != dtype) return true;
  }
  return false;
}

}  // namespace

Types schemaTypes(const Node& node) {
  const onnx::OpSchema* schema = schemaOf(node);
  if (!schema || !schema->has_type_and_shape_inference_function()) return {};
  NodeContext context(node);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception&) {
    // The operands contradict each other, as they may in a branch that never runs.
    Types types = context.results();
    for (Type& type : types) type.shape = {};
    return types;
  }
  return context.results();
}

std::optional<std::string> schemaFaultOfForm(const Node& node) {
  const onnx::OpSchema* schema = schemaOf(node);
  if (!schema) return "ONNX has no such operator";
  if (node.operandCount() < schema->min_input() || node.operandCount() > schema->max_input())
    return fmt::format("it cannot have {} operands", node.operandCount());
  if (node.resultCount() < std::max(schema->min_output(), 1) ||
      node.resultCount() > schema->max_output())
    return fmt::format("it cannot have {} results", node.resultCount());
  for (int i = 0; i < node.operandCount(); ++i)
    if (!node.operand(i) && parameterOf(*schema, i).GetOption() != onnx::OpSchema::Optional)
      return fmt::format("it lacks its operand {}", parameterOf(*schema, i).GetName());
  for (const auto& [name, setting] : schema->attributes()) {
    const Attribute* attribute = node.attrs().find(name);
    if (attribute ? toProto(name, *attribute).type() != setting.type : setting.required)
      return fmt::format("its attribute {} is missing or of the wrong type", name);
  }
  return std::nullopt;
}

std::optional<std::string> schemaFaultOfTypes(const Node& node) {
  const auto isVague = [](const Value* value) { return value && value->dtype() == DType::Unknown; };
  const onnx::OpSchema* schema = schemaOf(node);
  if (!schema || std::ranges::any_of(node.operands(), isVague)) return std::nullopt;
  if (mixesTypes(node, *schema)) return "its operands differ in type";
  if (!schema->has_type_and_shape_inference_function()) return std::nullopt;
  NodeContext context(node);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception& error) {
    const std::string_view finding = error.what();
    return std::string(finding.substr(finding.starts_with('[') ? finding.find(' ') + 1 : 0));
  }
  return std::nullopt;
}

}  // namespace cellfuse::shapes
