#include "targets/onnx/exporter.h"
#include "ops/quantized_lstm.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/attributes.h"
#include "formats/onnx/passthrough.h"
#include "formats/onnx/types.h"
#include "support/text.h"
#include "targets/onnx/spelling.h"

namespace cellfuse::onnx_writer {
namespace {

using namespace onnx_format;
using onnx::AttributeProto;

class UniqueNames {
 public:
  /// `wanted` in UTF-8, as ONNX demands, with a number appended if it is taken.
  std::string take(const std::string& wanted) {
    const std::string wish = validUtf8(wanted);
    std::string name = wish;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wish, ++counters_[wish]);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> counters_;
};

/// Whether the bytes are kept out of the message. Inference may need to read a list of integers.
bool isWeight(const Tensor& tensor) {
  const bool isList = isInteger(tensor.dtype()) && tensor.rank() <= 1;
  return tensor.bytes().size() > (isList ? size_t{1} << 20 : size_t{1024});
}

void describeValue(const std::string& name, const Type& type, onnx::ValueInfoProto& info) {
  info.set_name(name);
  onnx::TypeProto proto = typeToOnnx(type);
  if (proto.value_case() != onnx::TypeProto::VALUE_NOT_SET) *info.mutable_type() = std::move(proto);
}

/// The same for a value that is no port, whose names must be true: runtimes reuse buffers by them.
/// With `namesAll`, sizes that users have no name for get one too, so that inference gives none.
void describeInner(const std::string& name, const Type& type, onnx::ValueInfoProto& info,
                   bool namesAll = false) {
  describeValue(name, type, info);
  auto* tensor = info.has_type() ? tensorTypeIn(*info.mutable_type()) : nullptr;
  for (int axis = 0; tensor && axis < tensor->shape().dim_size(); ++axis) {
    auto& dim = *tensor->mutable_shape()->mutable_dim(axis);
    const Dim size = type.shape[axis];
    if (size.isKnown() && !size.isConstant() && (namesAll || dim.has_dim_param()))
      dim.set_dim_param(validUtf8(size.symbolName().value_or(size.str())));
  }
}

/// Whether a port calls one of its sizes by a name that other sizes may have too.
bool sharesName(onnx::ValueInfoProto& port, const Type& type) {
  const auto* tensor = port.has_type() ? tensorTypeIn(*port.mutable_type()) : nullptr;
  for (int axis = 0; tensor && axis < tensor->shape().dim_size(); ++axis) {
    const auto& dim = tensor->shape().dim(axis);
    if (dim.has_dim_param() && type.shape[axis].symbolName() != dim.dim_param()) return true;
  }
  return false;
}

/// Our type, with the source's documentation and denotations.
void describePort(const Port& port, const std::string& name, const Type& type, bool isInput,
                  onnx::ValueInfoProto& info) {
  info.ParseFromString(lookUp(port.passthrough, kValueInfo));
  onnx::TypeProto source = info.type();
  describeValue(name, type, info);
  if (source.has_denotation()) info.mutable_type()->set_denotation(source.denotation());
  auto* ours = tensorTypeIn(*info.mutable_type());
  const auto* theirs = tensorTypeIn(source);
  if (!ours || !theirs) return;
  if (type.dtype == DType::Unknown) ours->clear_shape();  // It is still the declared one.
  if (ours->shape().dim_size() != theirs->shape().dim_size()) return;
  for (int i = 0; i < ours->shape().dim_size(); ++i) {
    auto& dim = *ours->mutable_shape()->mutable_dim(i);
    const auto& original = theirs->shape().dim(i);
    if (original.has_denotation()) dim.set_denotation(original.denotation());
    if (isInput && original.has_dim_param() && !dim.has_dim_value() && !dim.has_dim_param())
      dim.set_dim_param(original.dim_param());
  }
}

int64_t irVersionFor(int64_t opset) {
  // The last opset of each IR version, from version 7 on.
  constexpr int64_t kLastOpsets[] = {14, 18, 20, 22, 23, 24, 27};
  return 7 + (std::ranges::lower_bound(kLastOpsets, opset) - std::begin(kLastOpsets));
}

Strings regionNamesOf(const Node& node) {
  if (node.foreign()) return node.foreign()->regionNames;
  return node.is(Op::If) ? Strings{"then_branch", "else_branch"} : Strings{"body"};
}

class Exporter {
 public:
  Exporter(const Graph& graph, int64_t opset) : graph_(graph), opset_(opset) {}

  Result<ExportedModel> run() && {
    onnx::ModelProto& model = exported_.model;
    model.ParseFromString(lookUp(graph_.passthrough, kModelHeader));
    CF_TRY(exportMainGraph(*model.mutable_graph()));

    // A newer version than the opset's is needed only for what operators that we don't know hold.
    const int64_t sourceVersion = std::min<int64_t>(model.ir_version(), onnx::IR_VERSION);
    model.set_ir_version(std::max(irVersionFor(opset_), hasUnknownOperator_ ? sourceVersion : 0));
    model.set_producer_name("cellfuse");
    model.set_producer_version(CELLFUSE_VERSION);
    addOpset("", opset_);
    for (const auto& [domain, version] : graph_.opsets)
      if (!domain.empty() && domains_.contains(domain)) addOpset(domain, version);
    std::set<std::string_view> keys;
    for (const auto& [key, value] : graph_.metadata) {
      if (!keys.insert(key).second) continue;  // The checker allows each once.
      auto* entry = model.add_metadata_props();
      entry->set_key(key);
      entry->set_value(value);
    }
    return std::move(exported_);
  }

 private:
  /// A graph that is being written. Each has its own small constants, where inference finds them.
  struct Target {
    onnx::GraphProto& proto;
    std::unordered_map<const Value*, std::string> constants;
  };

  void addOpset(const std::string& domain, int64_t version) {
    auto* import = exported_.model.add_opset_import();
    import->set_domain(domain);
    import->set_version(version);
  }

  Status exportMainGraph(onnx::GraphProto& proto) {
    const Region& body = graph_.body();
    proto.set_name(graphNames_.take(graph_.name.empty() ? "main" : graph_.name));
    Target target{proto};
    std::unordered_map<std::string, const Value*> ports;
    for (const Value* input : body.arguments()) {
      const Port& port = graph_.inputs[input->index()];
      const std::string& name = names_[input] = valueNames_.take(port.name);
      ports[name] = input;
      onnx::ValueInfoProto& info = *proto.add_input();
      describePort(port, name, input->type(), true, info);
      if (sharesName(info, input->type())) misleading_.insert(input);
      if (port.defaultValue) addInitializer(name, *port.defaultValue, target);
    }
    // An output names the node's result that it is, unless another has done so. Else it is a copy.
    std::vector<std::pair<const Value*, std::string>> copies;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Port& port = graph_.outputs[i];
      const Value* value = body.results()[i];
      std::string name = validUtf8(port.name);
      if (ports[name] != value) {
        name = valueNames_.take(name);
        ports[name] = value;
        if (!value->producer() || !names_.try_emplace(value, name).second)
          copies.emplace_back(value, name);
      }
      onnx::ValueInfoProto& info = *proto.add_output();
      describePort(port, name, value->type(), false, info);
      if (sharesName(info, value->type())) misleading_.insert(value);
    }
    for (const Node* node : body.nodes()) CF_TRY(exportNode(*node, target));
    for (const auto& [value, name] : copies) addCopy(value, name, target);
    for (size_t i = 0; i < weightNames_.size(); ++i) {
      onnx::TensorProto& initializer = *proto.add_initializer();
      initializer.set_name(weightNames_[i]);
      describeTensor(exported_.weights[i], initializer);
    }
    return ok();
  }

  Status exportSubgraph(const Region& region, const std::string& name, onnx::GraphProto& proto) {
    proto.set_name(graphNames_.take(name));
    Target target{proto};
    for (const Value* argument : region.arguments())
      describeInner(define(argument, name + "_in"), argument->type(), *proto.add_input());
    for (const Node* node : region.nodes()) CF_TRY(exportNode(*node, target));
    // Runtimes want each output to come from a node of its own in the subgraph.
    std::unordered_set<const Value*> yielded;
    for (const Value* result : region.results()) {
      const bool isOwn = result->producer() && result->region() == &region;
      std::string output;
      if (isOwn && yielded.insert(result).second) {
        output = names_.at(result);
      } else {
        output = valueNames_.take(name + "_out");
        addCopy(result, output, target);
      }
      describeInner(output, result->type(), *proto.add_output());
    }
    return ok();
  }

  Status exportNode(const Node& node, Target& target) {
    CF_ASSIGN(const Spelling spelling, spell(node, opset_));
    onnx::NodeProto& proto = *target.proto.add_node();
    proto.set_op_type(node.foreign() ? node.foreign()->name : node.opName());
    proto.set_name(nodeNames_.take(node.loc().empty() ? proto.op_type() : node.loc()));
    for (const Value* operand : spelling.operands)
      proto.add_input(operand ? use(operand, target) : "");
    for (const Value* result : node.results())
      proto.add_output(spelling.omitted[result->index()] ? "" : define(result, proto.name()));
    for (const auto& [name, value] : spelling.attrs) {
      AttributeProto& attribute = *proto.add_attribute();
      storeAttribute(value, attribute);
      attribute.set_name(name);
    }
    for (size_t i = 0; i < node.regions().size(); ++i) {
      AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(regionNamesOf(node)[i]);
      attribute.set_type(AttributeProto::GRAPH);
      CF_TRY(exportSubgraph(*node.regions()[i], proto.name() + "/" + attribute.name(),
                            *attribute.mutable_g()));
    }
    if (const ForeignOp* foreign = node.foreign()) {
      proto.set_domain(foreign->domain);
      if (!foreign->overload.empty()) proto.set_overload(foreign->overload);
      domains_.insert(foreign->domain);
      hasUnknownOperator_ |= !foreign->domain.empty() && !isQuantizedLstm(node);
    } else {
      while (proto.output_size() > 1 && proto.output().rbegin()->empty())
        proto.mutable_output()->RemoveLast();
    }
    // Inference knows nothing of a foreign result, and would pass a misleading name on.
    const auto misleads = [&](const Value* operand) { return misleading_.contains(operand); };
    const bool isMisled = std::ranges::any_of(node.operands(), misleads);
    if (node.foreign() || isMisled) describeResults(node, isMisled, target);
    return ok();
  }

  void describeResults(const Node& node, bool namesAll, Target& target) {
    // Outputs are described already.
    const auto isYield = [&](const Use& use) { return use.user == &node.parent()->terminator(); };
    for (const Value* result : node.results())
      if (result->dtype() != DType::Unknown && names_.contains(result) &&
          std::ranges::none_of(result->uses(), isYield))
        describeInner(names_.at(result), result->type(), *target.proto.add_value_info(), namesAll);
  }

  const std::string& define(const Value* value, const std::string& otherwise) {
    const auto [entry, isNew] = names_.try_emplace(value);
    if (isNew) entry->second = valueNames_.take(value->name.empty() ? otherwise : value->name);
    return entry->second;
  }

  const std::string& use(const Value* value, Target& target) {
    const Tensor* tensor = value->constant();
    if (!tensor) return names_.at(value);
    const auto [entry, isNew] = (isWeight(*tensor) ? names_ : target.constants).try_emplace(value);
    if (isNew) {
      entry->second = valueNames_.take(value->name.empty() ? "constant" : value->name);
      addInitializer(entry->second, *tensor, target);
    }
    return entry->second;
  }

  void addInitializer(const std::string& name, const Tensor& tensor, Target& target) {
    if (isWeight(tensor)) {
      weightNames_.push_back(name);
      exported_.weights.push_back(tensor);
      return;
    }
    onnx::TensorProto& initializer = *target.proto.add_initializer();
    initializer.set_name(name);
    storeTensor(tensor, initializer);
  }

  void addCopy(const Value* value, const std::string& name, Target& target) {
    onnx::NodeProto& node = *target.proto.add_node();
    node.set_op_type("Identity");
    node.set_name(nodeNames_.take(name));
    node.add_input(use(value, target));
    node.add_output(name);
  }

  const Graph& graph_;
  /// The ports for which sharesName() holds.
  std::unordered_set<const Value*> misleading_;
  int64_t opset_;
  ExportedModel exported_;
  Strings weightNames_;
  UniqueNames valueNames_;
  UniqueNames nodeNames_;
  UniqueNames graphNames_;
  std::unordered_map<const Value*, std::string> names_;
  std::set<std::string> domains_;
  bool hasUnknownOperator_ = false;
};

}  // namespace

void ExportedModel::storeElsewhere(size_t weight, const Metadata& place) {
  onnx::TensorProto& tensor = initializerOf(weight);
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  tensor.clear_external_data();
  for (const auto& [key, value] : place) {
    auto* entry = tensor.add_external_data();
    entry->set_key(key);
    entry->set_value(value);
  }
}

Result<ExportedModel> exportModel(const Graph& graph, int64_t opset) {
  return Exporter(graph, opset).run();
}

}  // namespace cellfuse::onnx_writer
