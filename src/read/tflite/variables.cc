#include "read/tflite/variables.h"

#include <algorithm>

#include "ir/kept_state.h"
#include "ir/query.h"
#include "rewrite/builder.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

bool mayAssign(const Model& model, Indices subgraphs) {
  std::set<int> seen;
  for (size_t i = 0; i < subgraphs.size(); ++i) {
    if (!seen.insert(subgraphs[i]).second) continue;
    for (const OperatorEntry& op : model.subgraphs[subgraphs[i]].operators) {
      if (op.code == ASSIGN_VARIABLE) return true;
      subgraphs.insert(subgraphs.end(), op.callees.begin(), op.callees.end());
    }
  }
  return false;
}

}  // namespace

Handle handleOf(const Subgraph& graph, const TensorEntry& state) {
  return {fmt::format("tensor {} of {}", state.index, graph.index), state.name()};
}

std::optional<Handle> handleIn(const Value* value) {
  const Tensor* held = value ? value->constant() : nullptr;
  return held && held->dtype() == DType::String ? std::optional(held->strings()) : std::nullopt;
}

void VariableStore::resetStates() {
  Builder b(graph_.body());
  for (const Subgraph& graph : model_.subgraphs) {
    for (const TensorEntry& tensor : graph.tensors) {
      const DType dtype = tensor.isQuantized ? DType::F32 : tflite::dtypeOf(tensor.type());
      if (!tensor.isState || !isNumeric(dtype) || !checkedElementCount(tensor.dims())) continue;
      b.setLoc(tensor.name());
      current[handleOf(graph, tensor)] = {b.fill(b.ints(tensor.dims()), dtype, 0), true};
    }
  }
}

Status VariableStore::handOut() {
  for (const Handle& handle : handedOut_) {
    const auto found = current.find(handle);
    if (found == current.end() || std::ranges::count(inputOrder_, handle) > 0) continue;
    Value*& value = found->second.value;
    const std::optional<Ints> dims = value->shape().constant();
    const std::optional<double> element = splatOf(value);
    if (!value->constant() && !(dims && element))
      return refuse(Reason::UnsupportedFeature, handle[1],
                    "this variable's first value is not a constant, so it cannot stream");
    const Tensor saved =
        value->constant() ? *value->constant() : Tensor::filled(value->dtype(), *dims, *element);
    value = addKeptInput(graph_, handle[1], Type::of(saved), saved);
    inputOrder_.push_back(handle);
  }
  return ok();
}

Result<Value*> VariableStore::read(const Handle& handle) {
  const auto found = current.find(handle);
  if (found == current.end())
    return refuse(Reason::UnsupportedFeature, handle[1],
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
  }
  // Which variable a subgraph assigns is known only by lowering it.
  if (mayAssign(model_, std::move(skippedCallees)))
    written_.insert(readFromLastCall_.begin(), readFromLastCall_.end());
}

std::set<Handle> VariableStore::kept() const {
  std::set<Handle> both;
  std::ranges::set_intersection(readFromLastCall_, written_, std::inserter(both, both.end()));
  return both;
}

}  // namespace cellfuse::lite
