#include "read/tensorflow/saved_variables.h"

#include "read/tensorflow/flow/calls.h"
#include "read/tensorflow/flow/variables.h"

namespace cellfuse::tf {
namespace {

std::optional<std::string> stringAt(const Edge& strings, int index) {
  const Result<Tensor> tensor = beforeIdentities(strings).from->def.tensorAttr("value");
  if (!tensor || tensor->dtype() != DType::String || index >= tensor->size()) return std::nullopt;
  return tensor->strings()[index];
}

bool fits(const Tensor& value, const Vertex& variable) {
  const DType dtype = variable.def.typeAttr("dtype");
  if (isComplex(dtype)) return value.dtype() == partTypeOf(dtype);
  const Shape shape = variable.def.shapeAttr("shape");
  // Old graphs declare a scalar where the shape is unknown.
  if (shape.rank() > 0 && shape.rank() != value.rank()) return false;
  for (int i = 0; i < shape.rank(); ++i)
    if (shape[i].isConstant() && !shape[i].is(value.dim(i))) return false;
  return value.dtype() == dtype;
}

}  // namespace

std::optional<SavedVariables::Entry> SavedVariables::entryBehind(Edge value) {
  value = beforeIdentities(value);
  const Vertex& restore = *value.from;
  if (restore.op != "RestoreV2" && restore.op != "RestoreSlice") return std::nullopt;
  if (restore.inputs.size() != 3) return std::nullopt;
  const std::optional<std::string> key = stringAt(restore.inputs[1], value.index);
  const std::optional<std::string> slice = stringAt(restore.inputs[2], value.index);
  return key && slice ? std::optional(Entry{*key, *slice}) : std::nullopt;
}

Status SavedVariables::open() {
  CF_ASSIGN(checkpoint_, Checkpoint::open(prefix_));
  CF_ASSIGN(const std::unique_ptr<FlowGraph> graph, FlowGraph::build(model_.graph));
  const std::optional<Edge> restore = graph->findTensor(model_.restoreOp);
  if (!restore) return ok();
  expandCalls(*graph, {restore->from});
  for (const Vertex* assign : verticesBehind({restore->from}, Follow::DataAndControl)) {
    if (!assign->op.starts_with("Assign") || assign->inputs.size() != 2) continue;
    const Vertex& variable = *beforeIdentities(assign->inputs[0]).from;
    const std::optional<Entry> entry = entryBehind(assign->inputs[1]);
    if (entry && variable.role == Role::Variable) entries_[variableKey(variable)] = *entry;
  }
  return ok();
}

Result<Tensor> SavedVariables::valueOf(const Vertex& variable) {
  const std::string advice = fmt::format("--inputs {}:0 makes it an input", variable.name);
  if (prefix_.empty())
    return refuse(Reason::UnsupportedFeature, variable.name,
                  "the graph is not frozen: it holds no value for this variable")
        .note("convert the checkpoint (its .meta file) or the SavedModel instead")
        .note(advice);
  if (!checkpoint_) CF_TRY(open());
  // Without a restore operation, TensorFlow builds one that goes by name.
  if (model_.restoreOp.empty() && checkpoint_->contains(variable.name))
    entries_[variableKey(variable)] = {variable.name, {}};

  const auto entry = entries_.find(variableKey(variable));
  if (entry == entries_.end())
    return refuse(Reason::UnsupportedFeature, variable.name,
                  "the model does not restore this variable from its checkpoint")
        .note(advice);
  CF_ASSIGN(Tensor value, checkpoint_->read(entry->second.key, entry->second.slice));
  if (fits(value, variable)) return value;
  return refuse(Reason::MalformedModel, variable.name,
                "the checkpoint's tensor '{}' is {}, which does not fit this variable",
                entry->second.key, Type::of(value).str());
}

}  // namespace cellfuse::tf
