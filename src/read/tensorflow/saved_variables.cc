#include "read/tensorflow/saved_variables.h"

#include "ops/query.h"
#include "read/tensorflow/flow/calls.h"
#include "read/tensorflow/flow/variables.h"
#include "read/tensorflow/importer.h"

namespace cellfuse::tf {
namespace {

using Assignments = std::unordered_map<std::string, Edge>;

// (prefix, keys, slices) -> one tensor for each key. The oldest form has no slices.
bool isRestore(const Vertex& vertex) {
  if (vertex.op == "Restore") return vertex.inputs.size() == 2;
  return (vertex.op == "RestoreV2" || vertex.op == "RestoreSlice") && vertex.inputs.size() == 3;
}

std::optional<std::string> stringAt(const Edge& strings, int index) {
  const std::optional<Tensor> tensor = beforeIdentities(strings).from->def.findTensorAttr("value");
  if (!tensor || tensor->dtype() != DType::String || index >= tensor->size()) return std::nullopt;
  return tensor->strings()[index];
}

Assignments assignmentsOf(FlowGraph& graph, const std::string& restoreOp) {
  const std::optional<Edge> restore = graph.findTensor(restoreOp);
  if (!restore) return {};
  expandCalls(graph, {restore->from});
  Assignments assignments;
  for (const Vertex* assign : verticesBehind({restore->from}, Follow::DataAndControl)) {
    if (!assign->op.starts_with("Assign") || assign->inputs.size() != 2) continue;
    const Vertex& variable = *beforeIdentities(assign->inputs[0]).from;
    if (variable.role == Role::Variable)
      assignments[variableKey(variable)] = beforeIdentities(assign->inputs[1]);
  }
  return assignments;
}

// Null if there is none.
Vertex* initializer(FlowGraph& graph, const Model& model) {
  const std::optional<Edge> root = graph.findTensor(model.initOp);
  if (!root) return nullptr;
  expandCalls(graph, {root->from});
  return root->from;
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

Tensor SavedVariables::restored(const Edge& result) {
  const std::optional<std::string> key = stringAt(result.from->inputs[1], result.index);
  const std::optional<std::string> slice =
      result.from->op == "Restore" ? "" : stringAt(result.from->inputs[2], result.index);
  if (key && slice) return checkpoint_->read(*key, *slice);
  reject(Reason::UnsupportedFeature, result.from->name, "its keys are not constants");
}

// A variable may be saved in another form, as cuDNN's weights are. The nodes that turn it back are
// converted like a model, which folds them.
Tensor SavedVariables::computed(const std::string& key) {
  FlowGraph graph(model_.graph);
  Vertex* output = graph.add({}, "_Output", {assignmentsOf(graph, model_.restoreOp).at(key)});
  output->role = Role::Output;
  std::unordered_map<const Vertex*, Edge> sources;
  for (Vertex* user : verticesBehind({output}, Follow::Data))
    for (Edge& input : user->inputs) {
      if (!isRestore(*input.from)) continue;
      Vertex* source = graph.add(input.from->name, "_Restored");
      source->role = Role::Variable;
      sources[source] = std::exchange(input, {source, 0});
    }
  const Refusal unknown = refuse(Reason::UnsupportedFeature, {},
                                 "this variable is not restored from saved tensors alone");
  const std::unique_ptr<Structure> structure = findStructure(graph, {output});
  const auto valueOf = [&](const Vertex& source) {
    if (!sources.contains(&source)) reject(unknown);
    return restored(sources[&source]);
  };
  const auto imported = importProgram({structure.get(), {}, {output}, valueOf});
  const Tensor* value = imported->body().results().front()->constant();
  if (!value) reject(unknown);
  return *value;
}

// A read after the initialising operation is converted like a model, which folds it.
Tensor SavedVariables::initializedValueOf(const Vertex& variable) {
  FlowGraph graph(model_.graph);
  Vertex* output = graph.add({}, "_Output", {}, {initializer(graph, model_)});
  output->role = Role::Output;
  for (Vertex& vertex : graph.vertices())
    if (vertex.role == Role::Variable && variableKey(vertex) == variableKey(variable))
      output->inputs = {{&vertex, 0}};
  const std::unique_ptr<Structure> structure = findStructure(graph, {output});
  orderVariables(graph, *structure);
  const auto valueOf = [&](const Vertex& source) { return restoredValueOf(source); };
  const auto imported = importProgram({structure.get(), {}, {output}, valueOf});
  if (const Tensor* value = imported->body().results().front()->constant()) return *value;
  const Value* value = imported->body().results().front();
  const std::optional<Ints> dims = value->shape().constant();
  if (const std::optional<double> splat = splatOf(value); splat && dims)
    return Tensor::filled(value->dtype(), *dims, *splat);
  reject(refuse(Reason::UnsupportedFeature, variable.name,
                "{} gives this variable a value that is not a constant when the model is loaded",
                model_.initOp)
             .advise(fmt::format("--inputs {}:0 makes it an input", variable.name)));
}

Tensor SavedVariables::valueOf(const Vertex& variable) {
  if (!initialized_) {
    FlowGraph graph(model_.graph);
    initialized_.emplace();
    if (Vertex* root = initializer(graph, model_))
      for (const Vertex* vertex : verticesBehind({root}, Follow::DataAndControl))
        if (vertex->role == Role::Variable) initialized_->insert(variableKey(*vertex));
  }
  return initialized_->contains(variableKey(variable)) ? initializedValueOf(variable)
                                                       : restoredValueOf(variable);
}

Tensor SavedVariables::restoredValueOf(const Vertex& variable) {
  const std::string advice = fmt::format("--inputs {}:0 makes it an input", variable.name);
  if (place_.prefix.empty())
    reject(refuse(Reason::UnsupportedFeature, variable.name,
                  "the graph is not frozen: it holds no value for this variable")
               .note("convert the checkpoint (its .meta file) or the SavedModel instead")
               .note(advice));
  if (!checkpoint_) {
    assigned_ = assignmentsOf(restoration_.emplace(model_.graph), model_.restoreOp);
    checkpoint_.emplace(place_);
  }

  const auto assigned = assigned_.find(variableKey(variable));
  Tensor value;
  if (assigned != assigned_.end()) {
    const Edge source = assigned->second;
    value = isRestore(*source.from) ? restored(source) : computed(assigned->first);
  } else if (model_.restoreOp.empty()) {
    // Without a restore operation, TensorFlow builds one that goes by name.
    value = checkpoint_->read(variable.name, {});
  } else {
    reject(refuse(Reason::UnsupportedFeature, variable.name,
                  "the model does not restore this variable from its checkpoint")
               .note(advice));
  }
  if (fits(value, variable)) return value;
  malformedAt(variable.name, "the checkpoint holds {} for this variable, which does not fit it",
              Type::of(value).str());
}

}  // namespace cellfuse::tf
