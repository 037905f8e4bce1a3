#include "formats/onnx/schema.h"

#include <onnx/defs/data_type_utils.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "formats/onnx/types.h"

namespace cellfuse::onnx_format {
namespace {

std::optional<std::string> spellingOf(const Type& type) {
  const onnx::TypeProto proto = typeToOnnx({type.dtype, {}, type.kind});
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return std::nullopt;
  return *onnx::Utils::DataTypeUtils::ToType(proto);
}

std::vector<Schema::Parameter> parametersOf(
    const std::vector<onnx::OpSchema::FormalParameter>& formals) {
  std::vector<Schema::Parameter> parameters;
  for (const auto& formal : formals) {
    Schema::Parameter& parameter = parameters.emplace_back();
    parameter.name = formal.GetName();
    if (formal.GetIsHomogeneous()) parameter.typeVariable = formal.GetTypeStr();
    for (const std::string* type : formal.GetTypes()) parameter.types.push_back(*type);
    parameter.optional = formal.GetOption() == onnx::OpSchema::Optional;
    parameter.variadic = formal.GetOption() == onnx::OpSchema::Variadic;
  }
  return parameters;
}

std::optional<Attribute> defaultOf(const onnx::AttributeProto& proto) {
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return proto.i();
    case onnx::AttributeProto::FLOAT:
      return proto.f();
    case onnx::AttributeProto::STRING:
      return proto.s();
    default:
      return std::nullopt;
  }
}

Schema summarize(const onnx::OpSchema& source) {
  Schema schema{.since = source.since_version(),
                .deprecated = source.Deprecated(),
                .operands = parametersOf(source.inputs()),
                .results = parametersOf(source.outputs()),
                .leastOperands = source.min_input(),
                .leastResults = source.min_output()};
  for (const auto& [name, attribute] : source.attributes())
    schema.attributes.push_back(
        {name, attribute.type, attribute.required, defaultOf(attribute.default_value)});
  std::ranges::sort(schema.attributes, {}, &Schema::Setting::name);
  return schema;
}

const Schema::Parameter* parameterAt(const std::vector<Schema::Parameter>& parameters, int index) {
  if (index < std::ssize(parameters)) return &parameters[index];
  return !parameters.empty() && parameters.back().variadic ? &parameters.back() : nullptr;
}

}  // namespace

int64_t newestOpset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

bool Schema::Parameter::allows(const Type& type) const {
  const auto spelling = spellingOf(type);
  return !spelling || std::ranges::find(types, *spelling) != types.end();
}

const Schema::Parameter* Schema::operand(int index) const { return parameterAt(operands, index); }
const Schema::Parameter* Schema::result(int index) const { return parameterAt(results, index); }

const Schema::Setting* Schema::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Setting::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::optional<std::string> Schema::misfitOf(const Values& values) const {
  if (std::ssize(values) < leastOperands)
    return fmt::format("needs at least {} inputs, but has {}", leastOperands, values.size());
  std::map<std::string_view, DType> bound;
  for (int i = 0; i < std::ssize(values); ++i) {
    const Parameter* parameter = operand(i);
    if (!parameter)
      return fmt::format("takes at most {} inputs, but has {}", operands.size(), values.size());
    if (!values[i]) {
      if (parameter->optional) continue;
      return fmt::format("lacks its input {}", parameter->name);
    }
    const Type& type = values[i]->type();
    if (!parameter->allows(type))
      return fmt::format("cannot take {} as its input {}", *spellingOf(type), parameter->name);
    if (parameter->typeVariable.empty() || type.dtype == DType::Unknown) continue;
    const DType first = bound.try_emplace(parameter->typeVariable, type.dtype).first->second;
    if (first != type.dtype)
      return fmt::format("mixes inputs of {} and {}", nameOf(first), nameOf(type.dtype));
  }
  return std::nullopt;
}

const Schema* schemaOf(std::string_view op, int64_t opset) {
  const onnx::OpSchema* source =
      onnx::OpSchemaRegistry::Schema(std::string(op), static_cast<int>(opset));
  if (!source) return nullptr;
  static std::mutex mutex;
  static std::map<const onnx::OpSchema*, Schema> summaries;
  const std::scoped_lock lock(mutex);
  auto found = summaries.find(source);
  if (found == summaries.end()) found = summaries.emplace(source, summarize(*source)).first;
  return &found->second;
}

}  // namespace cellfuse::onnx_format
