#include "formats/onnx/types.h"

#include "ir/size_names.h"
#include "support/text.h"

#include <algorithm>
#include <array>

namespace cellfuse::onnx_format {
namespace {

// Exporters put these on every dynamic axis, so they say nothing about any.
bool isPlaceholder(const std::string& name) {
  static constexpr std::array<std::string_view, 10> kPlaceholders{
      "", "-1", "*", "None", "none", "unk", "unknown", "dynamic", "Dynamic", "null"};
  return name.starts_with('?') || std::ranges::find(kPlaceholders, name) != kPlaceholders.end();
}

Dim dimFromOnnx(const onnx::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value()) return dim.dim_value() >= 0 ? Dim(dim.dim_value()) : Dim();
  return isPlaceholder(dim.dim_param()) ? Dim() : Dim::symbol(dim.dim_param());
}

Type elementType(const onnx::TypeProto& proto, Type::Kind kind) {
  if (!proto.has_tensor_type()) return Type::opaque();
  const auto& tensor = proto.tensor_type();
  Type type{dtypeFromOnnx(tensor.elem_type()), {}, kind};
  if (tensor.has_shape()) {
    Dims dims;
    for (const auto& dim : tensor.shape().dim()) dims.push_back(dimFromOnnx(dim));
    type.shape = std::move(dims);
  }
  return type;
}

}  // namespace

DType dtypeFromOnnx(int64_t number) {
  const bool defined = number > 0 && number <= onnx::TensorProto::DataType_MAX;
  return defined ? static_cast<DType>(number) : DType::Unknown;
}

Type typeFromOnnx(const onnx::TypeProto& proto) {
  using enum Type::Kind;
  if (proto.has_sequence_type()) return elementType(proto.sequence_type().elem_type(), Sequence);
  if (!proto.has_optional_type()) return elementType(proto, Tensor);
  const onnx::TypeProto& held = proto.optional_type().elem_type();
  return held.has_sequence_type() ? elementType(held.sequence_type().elem_type(), OptionalSequence)
                                  : elementType(held, OptionalTensor);
}

onnx::TypeProto typeToOnnx(const Type& type) {
  using enum Type::Kind;
  onnx::TypeProto proto;
  if (type.kind == Opaque || type.dtype == DType::Unknown) return proto;
  onnx::TypeProto* inner = &proto;
  if (type.kind == OptionalTensor || type.kind == OptionalSequence)
    inner = inner->mutable_optional_type()->mutable_elem_type();
  if (type.kind == Sequence || type.kind == OptionalSequence)
    inner = inner->mutable_sequence_type()->mutable_elem_type();
  auto* tensor = inner->mutable_tensor_type();
  tensor->set_elem_type(static_cast<int32_t>(type.dtype));
  if (!type.shape.hasRank()) return proto;

  auto* shape = tensor->mutable_shape();
  for (const Dim& size : type.shape.dims()) {
    auto* dim = shape->add_dim();
    if (size.isConstant() && size.value() >= 0) dim->set_dim_value(size.value());
    if (const auto name = publicNameOf(size)) dim->set_dim_param(validUtf8(*name));
  }
  return proto;
}

onnx::TypeProto::Tensor* tensorTypeIn(onnx::TypeProto& proto) {
  if (proto.has_optional_type())
    return tensorTypeIn(*proto.mutable_optional_type()->mutable_elem_type());
  if (proto.has_sequence_type())
    return tensorTypeIn(*proto.mutable_sequence_type()->mutable_elem_type());
  return proto.has_tensor_type() ? proto.mutable_tensor_type() : nullptr;
}

}  // namespace cellfuse::onnx_format
