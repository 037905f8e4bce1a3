#include "read/tflite/variables.h"

#include <algorithm>

#include "ir/size_names.h"
#include "ops/query.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

/// `entries`, and the subgraphs that they run at every call.
std::vector<const Subgraph*> subgraphsOfCall(const Model& model, Indices entries) {
  std::set<int> seen;
  std::vector<const Subgraph*> subgraphs;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!seen.insert(entries[i]).second) continue;
    subgraphs.push_back(&model.subgraphs[entries[i]]);
    for (const OperatorEntry& op : subgraphs.back()->operators)
      if (op.code != CALL_ONCE) entries.insert(entries.end(), op.callees.begin(), op.callees.end());
  }
  return subgraphs;
}

bool mayAssign(const Model& model, Indices subgraphs) {
  return std::ranges::any_of(
      subgraphsOfCall(model, std::move(subgraphs)), [](const Subgraph* graph) {
        return std::ranges::count(graph->operators, ASSIGN_VARIABLE, &OperatorEntry::code) > 0;
      });
}

struct Accesses {
  std::set<Handle> used;
  std::set<Handle> assigned;
};

Accesses accessesFrom(const Model& model, int entry) {
  Accesses accesses;
  bool assignsUnknown = false;
  for (const Subgraph* graph : subgraphsOfCall(model, {entry})) {
    const std::map<int, Handle> handles = handlesIn(*graph);
    for (const auto& [tensor, handle] : handles) accesses.used.insert(handle);
    for (const TensorEntry& tensor : graph->tensors) {
      if (!tensor.isState) continue;
      accesses.used.insert(handleOf(*graph, tensor));
      accesses.assigned.insert(handleOf(*graph, tensor));
    }
    for (const OperatorEntry& op : graph->operators) {
      if (op.code != ASSIGN_VARIABLE || op.inputs.empty()) continue;
      const auto handle = handles.find(op.inputs[0]);
      assignsUnknown |= handle == handles.end();
      if (handle != handles.end()) accesses.assigned.insert(handle->second);
    }
  }
  if (assignsUnknown) accesses.assigned = accesses.used;
  return accesses;
}

}  // namespace

Handle handleOf(const Subgraph& graph, const TensorEntry& state) {
  return {fmt::format("tensor {} of {}", state.index, graph.index), state.name()};
}

Handle handleOf(const OperatorEntry& varHandle) {
  const auto* options = varHandle.table->builtin_options_as_VarHandleOptions();
  return {fmt::format("container {}", options ? textOf(options->container()) : ""),
          std::string(options ? textOf(options->shared_name()) : "")};
}

std::optional<Handle> handleIn(const Value* value) {
  const Tensor* held = value ? value->constant() : nullptr;
  return held && held->dtype() == DType::String ? std::optional(held->strings()) : std::nullopt;
}

std::map<int, Handle> handlesIn(const Subgraph& graph) {
  std::map<int, Handle> handles;
  for (const OperatorEntry& op : graph.operators)
    if (op.code == VAR_HANDLE && !op.outputs.empty()) handles[op.outputs[0]] = handleOf(op);
  return handles;
}

const TensorEntry* stateReadFirstIn(const Subgraph& graph) {
  std::set<int> written(graph.inputs.begin(), graph.inputs.end());
  for (const OperatorEntry& op : graph.operators) {
    for (const int index : op.inputs)
      if (graph.holdsState(index) && !written.contains(index)) return &graph.tensors[index];
    written.insert(op.outputs.begin(), op.outputs.end());
  }
  return nullptr;
}

Schedule VariableStore::scheduleFor(const Subgraph& graph, const Indices& inputs,
                                    Indices outputs) const {
  for (const TensorEntry& tensor : graph.tensors)
    if (tensor.isState && handedOut_.contains(handleOf(graph, tensor)))
      outputs.push_back(tensor.index);
  const std::map<int, Handle> handles = handlesIn(graph);
  return scheduleOf(graph, inputs, outputs, [&](const OperatorEntry& op) {
    if (handedOut_.empty()) return false;
    if (op.code != ASSIGN_VARIABLE) return op.code == CALL_ONCE || mayAssign(model_, op.callees);
    const auto handle = op.inputs.empty() ? handles.end() : handles.find(op.inputs[0]);
    return handle == handles.end() || handedOut_.contains(handle->second);
  });
}

void VariableStore::resetStates() {
  Builder b(graph_.body());
  for (const Subgraph& graph : model_.subgraphs) resetStatesOf(graph, b);
  for (auto& [handle, variable] : current) {
    tensors_.insert(handle);
    variable.isFromLastCall = true;
  }
}

void VariableStore::resetStatesOf(const Subgraph& graph, Builder& b) {
  for (const TensorEntry& tensor : graph.tensors) {
    const DType dtype = tensor.isQuantized ? DType::F32 : tflite::dtypeOf(tensor.type());
    if (!tensor.isState || !isNumeric(dtype) || !checkedElementCount(tensor.dims())) continue;
    const Location before = b.loc();
    b.setLoc(tensor.name());
    current[handleOf(graph, tensor)] = {b.fill(b.ints(tensor.dims()), dtype, 0)};
    b.setLoc(before);
  }
}

void VariableStore::handOut() {
  for (const auto& [handle, variable] : handedOut_) {
    const auto found = current.find(handle);
    if (found == current.end() || std::ranges::count(inputOrder_, handle) > 0) continue;
    Value*& value = found->second.value;
    const std::optional<Ints> dims = unpinned(value->shape()).constant();
    const std::optional<double> element = splatOf(value);
    if (!value->constant() && !(dims && element))
      reject(cannotKeep(handle[1], "its first value is not a constant"));
    const Tensor saved =
        value->constant() ? *value->constant() : Tensor::filled(value->dtype(), *dims, *element);
    value = variable.shape.hasRank()
                ? addKeptInput(graph_, variable.keeper, {saved.dtype(), variable.shape}, {})
                : addKeptInput(graph_, variable.keeper, Type::of(saved), saved);
    inputOrder_.push_back(handle);
  }
}

Values VariableStore::lastValues() {
  for (const auto& [handle, variable] : handedOut_)
    if (std::ranges::count(inputOrder_, handle) == 0)
      reject(cannotKeep(handle[1], "signatures share it, and this one gives it no first value"));
  Values values;
  for (const Handle& handle : inputOrder_) values.push_back(read(handle));
  return values;
}

Value* VariableStore::read(const Handle& handle) {
  const auto found = current.find(handle);
  if (found == current.end())
    reject(Reason::UnsupportedFeature, handle[1],
           "this variable may be read before it has a value");
  if (found->second.isFromLastCall) readFromLastCall_.insert(handle);
  return found->second.value;
}

void VariableStore::write(const Handle& handle, Value* value) {
  current[handle] = {value, isInitializing};
  if (!isInitializing) written_.insert(handle);
}

void VariableStore::noteSkippedWrites(const Subgraph& graph, const Values& values,
                                      const Schedule& schedule) {
  Indices skippedCallees;
  for (const OperatorEntry& op : graph.operators) {
    if (op.code != CALL_ONCE && !std::ranges::binary_search(schedule, &op))
      skippedCallees.insert(skippedCallees.end(), op.callees.begin(), op.callees.end());
    if (op.code == ASSIGN_VARIABLE && !op.inputs.empty() && op.inputs[0] >= 0)
      if (const std::optional<Handle> handle = handleIn(values[op.inputs[0]]))
        written_.insert(*handle);
    for (const int index : op.outputs)
      if (graph.tensors[index].isState) written_.insert(handleOf(graph, graph.tensors[index]));
    for (const int index : op.inputs)
      if (graph.holdsState(index) && overwritesStates(op.code))
        written_.insert(handleOf(graph, graph.tensors[index]));
  }
  // Which variable a subgraph assigns is known only by lowering it.
  if (mayAssign(model_, std::move(skippedCallees)))
    written_.insert(readFromLastCall_.begin(), readFromLastCall_.end());
}

// The file gives a variable tensor the batch size 1 if the model leaves it open.
Shape VariableStore::keptShapeOf(const Value* last) const {
  const auto isSteady = [&](const Dim& size) {
    return size.isConstant() ||
           (size.symbolName() &&
            std::ranges::any_of(graph_.body().arguments(), [&](const Value* input) {
              return std::ranges::count(input->shape().dims(), size) > 0;
            }));
  };
  const Shape shape = unpinned(last->shape());
  return std::ranges::all_of(shape.dims(), isSteady) ? shape : Shape();
}

KeptVariables VariableStore::kept() const {
  KeptVariables kept;
  for (const Handle& handle : readFromLastCall_) {
    if (!written_.contains(handle)) continue;
    const bool isTensor = tensors_.contains(handle);
    kept[handle] = {{handle[1], isTensor},
                    isTensor ? keptShapeOf(current.at(handle).value) : Shape()};
  }
  return kept;
}

std::set<Handle> variablesSharedBy(const Model& model, const Subgraph& entry) {
  std::map<Handle, int> users;
  std::set<Handle> assigned;
  for (const Signature& signature : model.signatures) {
    Accesses accesses = accessesFrom(model, signature.subgraph);
    for (const Handle& handle : accesses.used) ++users[handle];
    assigned.merge(accesses.assigned);
  }
  std::set<Handle> shared = accessesFrom(model, entry.index).used;
  std::erase_if(shared, [&](const Handle& handle) {
    return users[handle] < 2 || !assigned.contains(handle);
  });
  return shared;
}

}  // namespace cellfuse::lite
