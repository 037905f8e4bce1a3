#include "read/onnx/functions.h"

#include <algorithm>

#include "formats/onnx/schema.h"

namespace cellfuse::onnx_reader {
namespace {

constexpr int64_t kMostNodes = 5'000'000;
constexpr int kDeepestNesting = 100;

const onnx::AttributeProto* argumentFor(const std::string& name,
                                        const onnx::FunctionProto& function,
                                        const onnx::NodeProto& call) {
  for (const auto* attributes : {&call.attribute(), &function.attribute_proto()})
    for (const auto& attribute : *attributes)
      if (attribute.name() == name) return &attribute;
  return nullptr;
}

void bindAttributes(NodeProtos& nodes, const onnx::FunctionProto& function,
                    const onnx::NodeProto& call) {
  for (onnx::NodeProto& node : nodes) {
    for (int i = node.attribute_size() - 1; i >= 0; --i) {
      onnx::AttributeProto& attribute = *node.mutable_attribute(i);
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g())
          bindAttributes(*attribute.mutable_g()->mutable_node(), function, call);
      } else if (const auto* argument = argumentFor(attribute.ref_attr_name(), function, call)) {
        const std::string name = attribute.name();
        attribute = *argument;
        attribute.set_name(name);
      } else {
        node.mutable_attribute()->DeleteSubrange(i, 1);
      }
    }
  }
}

}  // namespace

Functions::Functions(const onnx::ModelProto& model) {
  for (const auto& function : model.functions()) {
    const std::string domain = canonicalDomain(function.domain());
    // A function cannot redefine a standard operator.
    if (domain.empty() && onnx_format::schemaOf(function.name(), onnx_format::newestOpset()))
      continue;
    byName_[{domain, function.name(), function.overload()}] = &function;
  }
  Extents known;
  measure(model.graph().node(), 0, known);
}

const onnx::FunctionProto* Functions::calledBy(const onnx::NodeProto& node) const {
  if (byName_.empty()) return nullptr;
  const auto found =
      byName_.find({canonicalDomain(node.domain()), node.op_type(), node.overload()});
  return found == byName_.end() ? nullptr : found->second;
}

Functions::Extent Functions::measure(const NodeProtos& nodes, int depth, Extents& known) const {
  const auto tooDeep = [] {
    reject(Reason::Limit, {}, "functions and subgraphs are nested more than {} deep",
           kDeepestNesting);
  };
  if (depth > kDeepestNesting) tooDeep();
  Extent total;
  const auto include = [&](const Extent& inner) {
    total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
  };
  for (const onnx::NodeProto& node : nodes) {
    ++total.nodes;
    for (const auto& attribute : node.attribute())
      if (attribute.has_g()) include(measure(attribute.g().node(), depth + 1, known));
    if (const onnx::FunctionProto* function = calledBy(node)) {
      const auto [entry, isNew] = known.try_emplace(function);
      if (isNew) entry->second = measure(function->node(), depth + 1, known);
      if (!entry->second)
        malformedAt(labelOf(node), "the function {} is recursive", function->name());
      include(*entry->second);
    }
    if (total.depth > kDeepestNesting) tooDeep();
    if (total.nodes > kMostNodes)
      reject(Reason::Limit, labelOf(node),
             "with its functions inlined, the model has more than {} nodes", kMostNodes);
  }
  return total;
}

NodeProtos instantiate(const onnx::FunctionProto& function, const onnx::NodeProto& call) {
  for (const auto* attributes : {&call.attribute(), &function.attribute_proto()})
    for (const auto& attribute : *attributes)
      if (attribute.has_g())
        reject(Reason::UnsupportedFeature, labelOf(call),
               "a graph is passed to the function {} as its attribute {}", function.name(),
               attribute.name());
  NodeProtos nodes = function.node();
  bindAttributes(nodes, function, call);
  return nodes;
}

}  // namespace cellfuse::onnx_reader
